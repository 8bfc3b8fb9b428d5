//! What `muster check` found, told as `muster status` would tell it.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use muster_api::{Time, v1::*};
use serde_json::{Value, json};

use super::{Builds, Machines, Survey, problems::Problem, screen::phases};
use crate::{
    kind::Record,
    table::{Cell, Table},
    terminal::{Terminal, Tone},
};

/// Every record of a cluster at one time.
#[derive(Default)]
#[allow(missing_docs, reason = "each is all the records of its kind")]
pub struct Findings {
    pub time: Time,
    pub builds: Vec<Build>,
    pub workers: Vec<Worker>,
    pub pools: Vec<WorkerPool>,
    pub fleets: Vec<FleetStatus>,
    pub machines: Vec<Machine>,
    pub sets: Vec<MachineSet>,
    pub policies: Vec<MachineHealthPolicy>,
    pub hosts: Vec<Host>,
}

impl Findings {
    fn problems(&self) -> Vec<Problem> {
        let mut builds = self.builds.clone();
        builds.sort_by_key(|build| Reverse(build.create_time));
        let mut streaks = BTreeMap::<_, i32>::new();
        for build in builds.iter().rev() {
            let streak = streaks.entry((build.namespace.clone(), build.series.clone())).or_default();
            match build.phase() {
                build::Phase::Failed => *streak += 1,
                build::Phase::Succeeded => *streak = 0,
                _ => {}
            }
        }
        let summary = |((namespace, key), consecutive_failures)| BuildSummary {
            namespace,
            key,
            consecutive_failures,
            ..Default::default()
        };
        let (failed, open) = builds.into_iter().partition(|build| build.phase() == build::Phase::Failed);
        let builds = Builds { series: streaks.into_iter().map(summary).collect(), open, failed, ..Builds::default() };
        let (fleets, sets, hosts) = (self.fleets.clone(), self.sets.clone(), self.hosts.clone());
        let survey = Survey {
            place: String::new(),
            now: self.time,
            since: Duration::ZERO,
            builds: Ok((builds, None)),
            pools: Ok((self.pools.clone(), None)),
            machines: Ok((Machines { fleets, machines: self.machines.clone(), sets, hosts }, None)),
        };
        survey.problems()
    }

    /// Whether anything is wrong.
    pub fn has_problems(&self) -> bool {
        !self.problems().is_empty()
    }

    /// The problems with their causes, and then the totals.
    pub fn render(&self, terminal: Terminal) -> String {
        let problems = self.problems();
        let (tone, verdict) = match problems.len() {
            0 => (Tone::Good, "No problems".to_owned()),
            1 => (Tone::Bad, "1 problem".to_owned()),
            count => (Tone::Bad, format!("{count} problems")),
        };
        let mut text = format!("{} as of {}\n\n", terminal.paint(tone, &verdict), self.time);
        for problem in &problems {
            // A dump does not say when a state began, unless the object does.
            text += &problem.headline(terminal, problem.since.filter(|since| *since < self.time), self.time);
            text += &terminal.wrap(2, Tone::Plain, &problem.cause);
        }
        let mut totals = Table::new(&[]);
        for (name, counts) in [
            ("Builds", phases(&self.builds)),
            ("Workers", phases(&self.workers)),
            ("Machines", super::screen::health(&self.machines)),
            ("Hosts", phases(&self.hosts)),
            ("Fleets", phases(&self.fleets)),
        ] {
            if counts != "none" {
                totals.row([Cell::new(Tone::Strong, name), counts.into()]);
            }
        }
        text + if problems.is_empty() { "" } else { "\n" } + &totals.render(terminal)
    }

    /// The problems and every record.
    pub fn to_value(&self) -> anyhow::Result<Value> {
        fn all<R: Record>(records: &[R]) -> anyhow::Result<Vec<Value>> {
            records.iter().map(Record::to_value).collect()
        }
        Ok(json!({
            "asOf": self.time.to_string(),
            "problems": self.problems().into_iter().map(Problem::into_value).collect::<Vec<_>>(),
            "builds": all(&self.builds)?,
            "workers": all(&self.workers)?,
            "workerPools": all(&self.pools)?,
            "fleetStatuses": all(&self.fleets)?,
            "machines": all(&self.machines)?,
            "machineSets": all(&self.sets)?,
            "machineHealthPolicies": all(&self.policies)?,
            "hosts": all(&self.hosts)?,
        }))
    }
}
