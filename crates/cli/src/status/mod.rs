//! `muster status`: the whole cluster on one screen, problems first.

pub(crate) mod findings;
mod problems;
mod screen;

use std::{process::ExitCode, time::Duration};

use muster_api::{Time, v1::*};

use crate::{
    json::Format,
    kind,
    kind::Record,
    now,
    reach::{Service, Target},
    select::Scope,
    session::{Refusal, Session},
    summary::summarize,
    terminal::{Terminal, print},
};

/// How many failed builds are looked at. The counts come from the summary, and cover them all.
const FAILURES: usize = 1000;

/// The arguments of `muster status`.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only this namespace [default: all]")))]
pub struct Status {
    #[command(flatten)]
    scope: Scope,
    /// How far back to count builds
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = muster_text::parse_duration)]
    since: Duration,
    /// Show every problem in full, instead of what fits on a screen
    #[arg(long)]
    all: bool,
    /// Print every problem in this format
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

#[derive(Default)]
pub(crate) struct Builds {
    pub series: Vec<BuildSummary>,
    pub gaps: Vec<CoverageGap>,
    pub open: Vec<Build>,
    /// Newest first.
    pub failed: Vec<Build>,
    pub definitions: Vec<BuildDefinition>,
}

#[derive(Default)]
pub(crate) struct Machines {
    pub fleets: Vec<FleetStatus>,
    pub machines: Vec<Machine>,
    pub sets: Vec<MachineSet>,
    pub hosts: Vec<Host>,
}

/// What one service said and how fresh that is, or why it did not answer.
pub(crate) type Answer<T> = Result<(T, Option<Freshness>), Refusal>;

/// All that the screen is drawn from.
pub(crate) struct Survey {
    pub place: String,
    pub now: Time,
    pub since: Duration,
    pub builds: Answer<Builds>,
    pub pools: Answer<Vec<WorkerPool>>,
    pub machines: Answer<Machines>,
}

impl Survey {
    /// How each service answered.
    fn answers(&self) -> [(Service, Result<&Option<Freshness>, &Refusal>); 3] {
        [
            (Service::Builds, self.builds.as_ref().map(|answer| &answer.1)),
            (Service::Workers, self.pools.as_ref().map(|answer| &answer.1)),
            (Service::Machines, self.machines.as_ref().map(|answer| &answer.1)),
        ]
    }
}

impl Status {
    pub(crate) async fn run(&self) -> anyhow::Result<ExitCode> {
        let (session, namespace) = (&Session::open(&self.target).await?, self.scope.given());
        let (builds, pools, machines) = tokio::join!(
            builds(session, namespace, now() - self.since),
            every::<WorkerPool>(session, namespace, "phase = ACTIVE"),
            machines(session, namespace)
        );
        let builds = match (builds, &pools, &machines) {
            (Err(refusal), Err(_), Err(_)) => return Err(refusal.into()),
            (builds, ..) => builds,
        };
        let within = if namespace.is_empty() { String::new() } else { format!(", namespace {namespace}") };
        let place = format!("{}{within}", session.found.place);
        let survey = Survey { place, now: now(), since: self.since, builds, pools, machines };
        print(&match self.output {
            Some(format) => format.write(&survey.to_value()?),
            None => survey.render(Terminal::stdout(), self.all),
        })?;
        Ok(if survey.answers().iter().all(|(_, answer)| answer.is_ok()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

async fn every<R: Record>(session: &Session, namespace: &str, filter: &str) -> Answer<Vec<R>> {
    session.list(namespace, filter, usize::MAX).await.map(|page| (page.records, page.freshness))
}

async fn builds(session: &Session, namespace: &str, since: Time) -> Answer<Builds> {
    let filter = format!("end_time > \"{since}\" OR (phase = LOST AND observe_time > \"{since}\")");
    let failures = format!("phase = FAILED OR phase = LOST AND {filter}");
    let request = SummarizeBuildsRequest {
        namespace: namespace.to_owned(),
        filter,
        group_by: "series".to_owned(),
        ..Default::default()
    };
    let (summary, (open, freshness), failed, (definitions, _)) = tokio::try_join!(
        summarize(session, request),
        every(session, namespace, kind::OPEN),
        session.list(namespace, &failures, FAILURES),
        every(session, namespace, ""),
    )?;
    let gaps = summary.coverage_gaps.into_iter().filter(|gap| gap.end_time > Some(since)).collect();
    Ok((Builds { series: summary.groups, gaps, open, failed: failed.records, definitions }, freshness))
}

async fn machines(session: &Session, namespace: &str) -> Answer<Machines> {
    let ((fleets, _), (machines, freshness), (sets, _), (hosts, _)) = tokio::try_join!(
        every(session, namespace, ""),
        every(session, namespace, kind::LIVE),
        every(session, namespace, kind::LIVE),
        every(session, namespace, kind::LIVE),
    )?;
    Ok((Machines { fleets, machines, sets, hosts }, freshness))
}
