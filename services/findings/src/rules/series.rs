//! The window of a series: its latest runs that passed, or failed by their own fault.

use std::{borrow::Cow, time::Duration};

use muster_api::{
    Time,
    v1::{
        build::FailureClass,
        finding::{Member, Type},
    },
};
use muster_model::{
    Kind,
    kinds::Builds,
    signal::{Inputs, Run, Signal},
};

use super::{
    audience::{Viewer, short_hash},
    report::Topic,
};

const RUNS_KEPT: usize = 100;
/// How many of the latest passes keep their names, as the members of a finding that the series is slower.
pub(super) const NAMED_PASSES: usize = 10;
/// How many of the failures since the last pass keep their inputs. Runs may arrive out of order, so one is too few.
const FAILURES_WITH_INPUTS: usize = 3;
/// The window of a series that has not run for this long is dropped.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Series {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    /// In order of creation.
    #[prost(message, repeated, tag = "4")]
    pub runs: Vec<SeriesRun>,
    /// How many of the failures since the last pass are no longer among `runs`.
    #[prost(uint32, tag = "5")]
    pub dropped_failures: u32,
    /// When it last took a run in.
    #[prost(message, optional, tag = "6")]
    pub update_time: Option<Time>,
}

muster_model::memo!(Series, "series_window");

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SeriesRun {
    /// When it was created, in seconds since 1970.
    #[prost(int64, tag = "1")]
    pub create_second: i64,
    /// Unspecified for a run that passed.
    #[prost(enumeration = "FailureClass", tag = "2")]
    pub failure: i32,
    /// True if it passed only on a later attempt.
    #[prost(bool, tag = "3")]
    pub passed_late: bool,
    /// A hash of its Node's name.
    #[prost(fixed32, tag = "4")]
    pub node: u32,
    /// A hash of its inputs. Zero if none is known.
    #[prost(fixed32, tag = "5")]
    pub input_hash: u32,
    /// True if those inputs say which code ran. An image's tag and a command do not.
    #[prost(bool, tag = "6")]
    pub names_code: bool,
    #[prost(uint32, optional, tag = "7")]
    pub run_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "8")]
    pub queue_seconds: Option<u32>,
    /// Which build it is. Most passes have none, which keeps a window small. The Node is that of the attempt that failed.
    #[prost(message, optional, boxed, tag = "9")]
    pub build: Option<Box<Member>>,
    /// Kept only for the last pass and the first failures after it.
    #[prost(message, optional, boxed, tag = "10")]
    pub inputs: Option<Box<Inputs>>,
    /// True if several other series were failing at the time.
    #[prost(bool, tag = "11")]
    pub in_outage: bool,
    /// True if the Node that it failed on is suspect, or has been since.
    #[prost(bool, tag = "12")]
    pub on_suspect_node: bool,
    /// The [selections](super::choice::Choice::selection) of routes that take the build in.
    #[prost(fixed32, repeated, tag = "13")]
    pub selections: Vec<u32>,
}

impl SeriesRun {
    pub fn new(build: &Signal, run: &Run) -> Self {
        let inputs = run.inputs.clone().unwrap_or_default();
        let names_code = !inputs.commit.is_empty() || !inputs.input_hash.is_empty();
        let input_hash = match () {
            () if names_code => short_hash(&[&inputs.commit, &inputs.input_hash, &inputs.images.join(" ")]),
            () if inputs.spec_hash.is_empty() => 0,
            () => short_hash(&[&inputs.spec_hash]),
        };
        let node = run.failed_attempt_node.as_ref().unwrap_or(&build.node).clone();
        let member =
            Member { name: build.name.clone(), uid: build.id.clone(), time: run.end_time, node, ..Member::default() };
        Self {
            create_second: build.create_time.unwrap_or_default().micros() / 1_000_000,
            failure: build.trouble.as_ref().map_or(0, |trouble| trouble.class.max(1)),
            passed_late: run.failed_attempt_node.is_some(),
            node: short_hash(&[&build.node]),
            input_hash,
            names_code,
            run_seconds: run.run_seconds,
            queue_seconds: run.queue_seconds,
            build: Some(Box::new(member)),
            inputs: Some(Box::new(inputs)),
            ..Self::default()
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure() != FailureClass::Unspecified
    }

    /// Whether the run says anything about its series. A failure that the cluster caused, or may have caused, does not.
    pub fn is_series_own(&self) -> bool {
        !matches!(self.failure(), FailureClass::Infrastructure | FailureClass::Unknown)
    }

    /// The name of the Node on which it failed, or on which its first attempt did.
    pub fn failure_node(&self) -> &str {
        self.build.as_ref().map_or("", |build| &build.node)
    }
}

impl Series {
    /// The series with only the runs that `viewer` may see. Its runs may differ in their labels.
    pub fn seen_by(&self, viewer: Viewer<'_>) -> Cow<'_, Self> {
        let is_seen = |run: &&SeriesRun| match viewer {
            Viewer::Everyone => true,
            Viewer::Namespace(namespace) => namespace == self.namespace,
            Viewer::Selection(selection) => run.selections.contains(&selection),
        };
        if self.runs.iter().all(|run| is_seen(&run)) {
            return Cow::Borrowed(self);
        }
        let (name, namespace) = (self.name.clone(), self.namespace.clone());
        Cow::Owned(Self {
            name,
            namespace,
            runs: self.runs.iter().filter(is_seen).cloned().collect(),
            ..Self::default()
        })
    }

    /// Marks the failures on Nodes that are suspect. The marks outlast those Nodes. Returns whether it made any.
    pub fn excuse_failures_on(&mut self, mut is_suspect: impl FnMut(&str) -> bool) -> bool {
        let troubled = self.runs.iter_mut().filter(|run| (run.has_failed() || run.passed_late) && !run.on_suspect_node);
        troubled.filter(|run| is_suspect(run.failure_node())).map(|run| run.on_suspect_node = true).count() > 0
    }

    pub fn topic(&self, r#type: Type) -> Topic {
        Topic::new(r#type, "Series", &self.namespace, &self.name)
    }

    /// The runs that were created no later than `run`.
    pub fn runs_before(&self, run: &SeriesRun) -> &[SeriesRun] {
        &self.runs[..self.runs.partition_point(|earlier| earlier.create_second <= run.create_second)]
    }

    /// `retry_of` is the uid of the build that `run` repeats, or is empty.
    pub fn add(&mut self, mut run: SeriesRun, retry_of: &str) {
        // A retry has the inputs of the build that it repeats, even if Muster knows nothing else about those.
        let is_repeated = |earlier: &&mut SeriesRun| earlier.build.as_ref().is_some_and(|build| build.uid == retry_of);
        if let Some(repeated) = self.runs.iter_mut().find(is_repeated).filter(|_| run.input_hash == 0) {
            if repeated.input_hash == 0 {
                (repeated.input_hash, repeated.names_code) = (short_hash(&[retry_of]), true);
            }
            (run.input_hash, run.names_code) = (repeated.input_hash, repeated.names_code);
        }
        let place = self.runs_before(&run).len();
        if !run.has_failed() && place == self.runs.len() {
            self.dropped_failures = 0;
        }
        self.runs.insert(place, run);
        self.shrink();
    }

    /// Where the failures since the last pass begin.
    pub fn streak_start(&self) -> usize {
        self.runs.iter().rposition(|run| !run.has_failed()).map_or(0, |last_pass| last_pass + 1)
    }

    fn shrink(&mut self) {
        if self.runs.len() > RUNS_KEPT {
            // However long a series fails, its last pass and its first failure stay.
            let is_all_streak = self.streak_start() <= 1;
            self.runs.remove(if is_all_streak { 2 } else { 0 });
            self.dropped_failures += u32::from(is_all_streak);
        }
        let streak_start = self.streak_start();
        let with_inputs = streak_start.saturating_sub(1)..streak_start + FAILURES_WITH_INPUTS;
        let mut newer_passes = 0;
        for (place, run) in self.runs.iter_mut().enumerate().rev() {
            if !with_inputs.contains(&place) {
                run.inputs = None;
            }
            if !run.has_failed() && !run.passed_late && newer_passes >= NAMED_PASSES {
                run.build = None;
            }
            newer_passes += usize::from(!run.has_failed());
        }
    }

    /// Those of `runs` that have kept their names, as the members of a finding.
    pub fn members<'a>(&self, runs: impl IntoIterator<Item = &'a SeriesRun>) -> Vec<Member> {
        let builds = runs.into_iter().filter_map(|run| run.build.as_deref().cloned());
        builds
            .map(|build| Member { kind: Builds::NAME.to_owned(), namespace: self.namespace.clone(), ..build })
            .collect()
    }
}
