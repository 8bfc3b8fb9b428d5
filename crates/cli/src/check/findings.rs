//! What `muster check` found, told as `muster status` would tell it.

use std::cmp::Reverse;

use muster_api::{Time, v1::*};
use muster_model::kinds::{self, AnyRecord};
use serde_json::{Value, json};

use crate::{
    kind::record_value,
    status::{health, phases, problem},
    table::{Cell, Table},
    terminal::{Terminal, Tone},
};

/// Every record of a cluster at one time.
#[derive(Default)]
#[allow(missing_docs, reason = "each is all the records of its kind")]
pub struct Findings {
    pub time: Time,
    pub builds: Vec<Build>,
    pub schedules: Vec<Schedule>,
    pub workers: Vec<Worker>,
    pub pools: Vec<WorkerPool>,
    pub rollouts: Vec<Rollout>,
    pub fleets: Vec<FleetStatus>,
    pub machines: Vec<Machine>,
    pub sets: Vec<MachineSet>,
    pub policies: Vec<MachineHealthPolicy>,
    pub hosts: Vec<Host>,
}

impl Findings {
    /// The records of each kind, under the kind's key in the JSON output.
    fn by_kind(&self) -> [(&'static str, Vec<&dyn AnyRecord>); 10] {
        fn any(records: &[impl AnyRecord]) -> Vec<&dyn AnyRecord> {
            records.iter().map(|record| record as _).collect()
        }
        [
            ("builds", any(&self.builds)),
            ("schedules", any(&self.schedules)),
            ("workers", any(&self.workers)),
            ("workerPools", any(&self.pools)),
            ("rollouts", any(&self.rollouts)),
            ("fleetStatuses", any(&self.fleets)),
            ("machines", any(&self.machines)),
            ("machineSets", any(&self.sets)),
            ("machineHealthPolicies", any(&self.policies)),
            ("hosts", any(&self.hosts)),
        ]
    }

    /// What `ListProblems` would answer.
    fn problems(&self) -> Vec<Problem> {
        let mut builds = self.builds.clone();
        builds.sort_by_key(|build| Reverse(build.create_time));
        let series = kinds::summarize_streaks(&builds);
        builds.retain(|build| build.phase() == build::Phase::Failed);
        let mut problems = kinds::failed_build_problems(&builds, &series);
        problems.extend(self.by_kind().iter().flat_map(|(_, records)| records).flat_map(|it| it.live_problems()));
        kinds::arrange_problems(&mut problems);
        problems
    }

    /// Whether anything is wrong.
    pub fn has_problems(&self) -> bool {
        !self.problems().is_empty()
    }

    /// The problems with their causes, and then the totals.
    pub fn render(&self, terminal: Terminal) -> String {
        let problems = self.problems();
        let (tone, verdict) = problem::verdict(&problems);
        let mut text = format!("{} as of {}\n\n", terminal.paint(tone, &verdict), self.time);
        for problem in &problems {
            // A dump does not say when a state began, unless the object does.
            let since = problem.start_time.filter(|since| *since < self.time);
            text += &problem::headline(problem, terminal, since, self.time);
            text += &terminal.wrap(2, Tone::Plain, &problem.cause);
        }
        let mut totals = Table::new(&[]);
        for (name, counts) in [
            ("Builds", phases(&self.builds)),
            ("Schedules", phases(&self.schedules)),
            ("Workers", phases(&self.workers)),
            ("Machines", health(&self.machines)),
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
        let problems = Vec::from_iter(self.problems().iter().map(problem::to_value));
        let mut value = json!({"asOf": self.time.to_string(), "problems": problems});
        for (key, records) in self.by_kind() {
            value[key] = records.into_iter().map(record_value).collect::<Result<_, _>>()?;
        }
        Ok(value)
    }
}
