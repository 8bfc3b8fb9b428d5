//! SUSPECT_NODE: a Node is ready, but work fails there that passes elsewhere.
//!
//! A run is a *trial* of its Node only if the run before it in its series passed on another Node. So a broken series
//! counts once at most, even if all its runs are on one Node. Each trial has an *expected* failure rate: that of its series
//! on other Nodes, or that of the whole cluster just then if that is higher. The Node is suspect if its trials fail far
//! more often than expected.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{
    Time,
    v1::{
        build::FailureClass,
        finding::{Member, Type},
        problem::Severity,
    },
};
use muster_model::{kinds::NODE_SUBJECT, signal::Signal};

use super::{
    audience::{Audience, Viewer, short_hash},
    cause::NodeFault,
    chance,
    report::{Report, Topic, counted, member},
    series::{Series, SeriesRun},
};

const TRIALS_KEPT: usize = 96;
/// The test looks at this many of the latest trials, in turn. The short ones find a Node that has just gone bad.
const LOOKS: [usize; 5] = [6, 12, 24, 48, TRIALS_KEPT];
const LEAST_FAILURES: usize = 4;
/// The chance of a false alarm that all Nodes share, each time that they are all tested (Bonferroni's correction).
const SIGNIFICANCE: f64 = 1e-3;
/// A small cluster is tested as if it had this many Nodes.
const LEAST_NODES: usize = 10;
/// An open finding stays open while its chance is below this.
const LASTING_SIGNIFICANCE: f64 = 1e-2;
/// After this many passes in a row, the failures before them no longer count.
const CLEAN_TRIALS: usize = 25;
/// A run that is this likely to fail anywhere says too little about its Node.
const HIGHEST_EXPECTED_RATE: f64 = 0.3;
const LOWEST_EXPECTED_RATE: f64 = 0.01;
/// Failures this close together may be one event, if the cluster caused them or if they are of one commit.
const BURST: Duration = Duration::from_secs(600);
/// The window of a Node that has had no trial for this long is dropped.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(7 * 86_400);

pub(crate) const RESOLUTION: &str = "Builds pass on the Node again.";

/// The latest trials of one Node, oldest first.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct NodeWindow {
    /// The Node's name.
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub trials: Vec<Trial>,
    /// When it last took a trial in.
    #[prost(message, optional, tag = "3")]
    pub update_time: Option<Time>,
}

muster_model::memo!(NodeWindow, "node_window");

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Trial {
    #[prost(message, optional, tag = "1")]
    pub audience: Option<Audience>,
    #[prost(float, tag = "2")]
    pub expected_rate: f32,
    /// Set if the run failed.
    #[prost(message, optional, boxed, tag = "3")]
    pub failure: Option<Box<Member>>,
    /// Failures that may be one event have the same number here. Zero for one that stands alone.
    #[prost(fixed32, tag = "4")]
    pub burst: u32,
}

/// The latest trials of all Nodes, oldest first. They show when much fails everywhere.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClusterWindow {
    #[prost(string, tag = "1")]
    pub id: String,
    /// A hash of each trial's Node.
    #[prost(fixed32, repeated, tag = "2")]
    pub nodes: Vec<u32>,
    /// Whether each failed.
    #[prost(bool, repeated, tag = "3")]
    pub failures: Vec<bool>,
    /// A hash of each trial's series.
    #[prost(fixed32, repeated, tag = "4")]
    pub series: Vec<u32>,
}

muster_model::memo!(ClusterWindow, "cluster_window");

impl ClusterWindow {
    const KEPT: usize = 200;
    /// If a third of this many latest trials have failed, something is down everywhere.
    const LATEST: usize = 12;
    const SERIES_IN_OUTAGE: usize = 3;

    fn add(&mut self, run: &SeriesRun, series: &Series) {
        self.series.push(short_hash(&[&series.id]));
        self.nodes.push(run.node);
        self.failures.push(run.has_failed());
        let excess = self.nodes.len().saturating_sub(Self::KEPT);
        self.nodes.drain(..excess);
        self.failures.drain(..excess);
        self.series.drain(..excess);
    }

    /// Whether several other series have just failed, as when something that they all call is down.
    pub fn is_outage_beside(&self, series: &Series) -> bool {
        let own = short_hash(&[&series.id]);
        let latest = self.series.iter().zip(&self.failures).rev().take(Self::LATEST);
        let failed: BTreeSet<_> = latest.filter(|(other, failed)| **failed && **other != own).collect();
        failed.len() >= Self::SERIES_IN_OUTAGE
    }

    fn failure_rate_elsewhere(&self, node: u32) -> f64 {
        let elsewhere = self.nodes.iter().zip(&self.failures).rev().filter(|(other, _)| **other != node);
        let outcomes: Vec<_> = elsewhere.map(|(_, failed)| *failed).collect();
        let failures = |outcomes: &[bool]| outcomes.iter().filter(|failed| **failed).count();
        let latest = failures(&outcomes[..outcomes.len().min(Self::LATEST)]);
        if latest * 3 >= Self::LATEST {
            return latest as f64 / Self::LATEST as f64;
        }
        failures(&outcomes) as f64 / outcomes.len().max(1) as f64
    }
}

pub(crate) fn topic(node: &str) -> Topic {
    Topic::new(Type::SuspectNode, NODE_SUBJECT, "", node)
}

/// The trial that a run is, if it is one. Call this before the run is added to its `series`.
pub(crate) fn trial(build: &Signal, run: &SeriesRun, series: &Series, cluster: &mut ClusterWindow) -> Option<Trial> {
    let earlier = series.runs_before(run);
    let follows_pass_elsewhere = earlier.last().is_some_and(|last| !last.has_failed() && last.node != run.node);
    let trouble = build.trouble.as_ref();
    let may_be_nodes_fault = match run.failure() {
        FailureClass::Unspecified | FailureClass::Workload => true,
        FailureClass::Infrastructure => trouble.and_then(NodeFault::of).is_some_and(NodeFault::leaves_node_ready),
        _ => false,
    };
    if build.node.is_empty() || !follows_pass_elsewhere || !may_be_nodes_fault {
        return None;
    }
    let expected_rate = breakage_rate_elsewhere(earlier, run.node).max(cluster.failure_rate_elsewhere(run.node));
    cluster.add(run, series);

    let commit = run.inputs.as_ref().map_or("", |inputs| &inputs.commit);
    let burst = match run.failure() {
        FailureClass::Infrastructure => short_hash(&["infrastructure"]),
        FailureClass::Workload if !commit.is_empty() => short_hash(&["commit", commit]),
        _ => 0,
    };
    (expected_rate <= HIGHEST_EXPECTED_RATE).then(|| Trial {
        audience: None,
        expected_rate: expected_rate.max(LOWEST_EXPECTED_RATE) as f32,
        failure: trouble.map(|trouble| Box::new(member(build, trouble.start_time))),
        burst,
    })
}

/// The failure before `run`, if `run` shows that it was not its Node's fault, by failing on another Node too.
pub(crate) fn cleared_by<'a>(run: &SeriesRun, series: &'a Series) -> Option<&'a Member> {
    let last = series.runs_before(run).last().filter(|last| last.has_failed() && last.node != run.node)?;
    last.build.as_deref().filter(|_| run.failure() == FailureClass::Workload)
}

/// How often a pass of the series is followed by a failure, on other Nodes. Half a failure is added for a short history.
fn breakage_rate_elsewhere(runs: &[SeriesRun], node: u32) -> f64 {
    let outcomes: Vec<_> = runs.iter().filter(|run| run.node != node).map(SeriesRun::has_failed).collect();
    let breakages = outcomes.windows(2).filter(|pair| *pair == [false, true]).count();
    let passes = outcomes.iter().filter(|failed| !**failed).count();
    (breakages as f64 + 0.5) / (passes as f64 + 1.0)
}

impl NodeWindow {
    pub fn add(&mut self, trial: Trial) {
        let time_of = |trial: &Trial| trial.failure.as_ref().and_then(|failure| failure.time).unwrap_or_default();
        let is_same_event =
            |earlier: &Trial| earlier.burst == trial.burst && time_of(&trial).since(time_of(earlier)) < BURST;
        if trial.burst == 0 || !self.trials.iter().any(is_same_event) {
            self.trials.push(trial);
            self.trials.drain(..self.trials.len().saturating_sub(TRIALS_KEPT));
        }
    }

    /// Takes back the failure of a build, because its series has gone on to fail on another Node too.
    pub fn retract(&mut self, build_uid: &str) {
        self.trials.retain(|trial| trial.failure.as_ref().is_none_or(|failure| failure.uid != build_uid));
    }

    /// The latest trials that speak most strongly against the Node, if they speak strongly enough.
    /// `since` is when the Node was created. An earlier failure was on another Node of its name.
    pub fn evidence(&self, node_count: usize, since: Option<Time>, is_open: bool) -> Option<&[Trial]> {
        let is_too_old = |trial: &Trial| trial.failure.as_ref().is_some_and(|failure| failure.time < since);
        let trials = &self.trials[self.trials.iter().rposition(is_too_old).map_or(0, |last| last + 1)..];
        let is_clean = |stretch: &[Trial]| stretch.iter().all(|trial| trial.failure.is_none());
        let trials = &trials[trials.windows(CLEAN_TRIALS).rposition(is_clean).unwrap_or(0)..];

        let bound = if is_open { LASTING_SIGNIFICANCE } else { SIGNIFICANCE / node_count.max(LEAST_NODES) as f64 };
        let looks = LOOKS.iter().map(|length| &trials[trials.len().saturating_sub(*length)..]);
        let tested = looks.map(|look| (Tally::of(look), look)).filter(|(tally, _)| tally.failures >= LEAST_FAILURES);
        let (chance, look) = tested.map(|(tally, look)| (tally.chance(), look)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (chance < bound).then_some(look)
    }
}

#[derive(Default)]
struct Tally {
    trials: usize,
    failures: usize,
    expected_failures: f64,
}

impl Tally {
    fn of<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Self {
        trials.into_iter().fold(Self::default(), |sum, trial| Self {
            trials: sum.trials + 1,
            failures: sum.failures + usize::from(trial.failure.is_some()),
            expected_failures: sum.expected_failures + f64::from(trial.expected_rate),
        })
    }

    fn chance(&self) -> f64 {
        chance::of_at_least(self.failures, self.trials, self.expected_failures / self.trials.max(1) as f64)
    }
}

pub(crate) fn report(node: &str, evidence: &[Trial], viewer: Viewer<'_>) -> Option<Report> {
    let seen: Vec<_> = evidence.iter().filter(|trial| viewer.sees(&trial.audience)).collect();
    let tally = Some(Tally::of(seen.iter().copied())).filter(|tally| tally.failures > 0)?;
    let (Tally { trials, failures, expected_failures }, chance) = (&tally, tally.chance());
    Some(Report {
        title: format!("The Node {node} is suspect"),
        message: format!(
            "Builds fail on the Node {node} that pass elsewhere: {failures} of {} there, where other Nodes would fail \
             about {expected_failures:.1}.{}",
            counted(*trials, "recent build"),
            chance::in_words(chance)
        ),
        advice: "Cordon the Node, and check its disk, memory and network. Muster does not cordon it.".to_owned(),
        class: FailureClass::Infrastructure,
        severity: Severity::Warning,
        figures: vec![
            ("runs", *trials as f64),
            ("failures", *failures as f64),
            ("expected_failures", *expected_failures),
            ("p_value", chance),
        ],
        members: seen.iter().filter_map(|trial| trial.failure.as_deref().cloned()).collect(),
        ..Report::default()
    })
}
