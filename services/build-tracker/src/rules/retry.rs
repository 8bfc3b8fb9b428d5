//! Whether and when an ended build runs again.
//!
//! A retry is planned in the commit that settles the failure, so whoever waits for the build never sees it without.
//! It is WAITING until its time has come and the cluster's budget has room, and STARTING until the new build exists.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Build, Retry,
        build::{self, FailureClass},
        retry::Phase,
    },
};
use muster_causes::CauseRule;
use muster_model::{kinds::is_part_of_run, marks::RETRY_ANNOTATION};
use muster_text::{brief, quote};

use super::{copy::Copyable, failure::is_unexplained, status::source_kind};

/// The most retries of one build, whatever its annotation says.
const MOST_RETRIES: i32 = 5;
/// The wait before the first retry. It doubles with each later one.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// A retry that has not begun this long after it could have is given up. Nobody expects a build to start by then.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(3600);
/// The period that the budget is for.
const BUDGET_PERIOD: Duration = Duration::from_secs(3600);

/// When the automatic retries of the last hour began, in the whole cluster.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Budget {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub start_times: Vec<Time>,
}

muster_model::memo!(Budget, "retry_budget");

fn with_phase(phase: Phase, message: String) -> Retry {
    Retry { phase: phase.into(), message, ..Retry::default() }
}

/// `why` finishes the sentence "Muster does not run it again, because".
pub(crate) fn refused(why: &str) -> Retry {
    with_phase(Phase::Refused, format!("Muster does not run it again, because {}.", why.trim_end_matches('.')))
}

pub(crate) fn starting(due_time: Option<Time>) -> Retry {
    Retry { due_time, ..with_phase(Phase::Starting, "Muster is about to run it again.".to_owned()) }
}

pub(super) fn started(name: &str, build_uid: String) -> Retry {
    Retry { build_uid, ..with_phase(Phase::Started, format!("Muster ran it again as {name}.")) }
}

/// The retry that the annotation of a build asks for, at the moment when its failure is settled.
pub(crate) fn plan(build: &Build, may_copy: bool) -> Option<Retry> {
    let given = build.annotations.get(RETRY_ANNOTATION).filter(|_| build.phase() == build::Phase::Failed)?;
    let Ok(wanted @ 0..) = given.trim().parse::<i32>() else {
        return Some(refused(&format!("{RETRY_ANNOTATION} is {}, and not a number from 0 to 5", quote(given))));
    };
    let allowed = Some(wanted.min(MOST_RETRIES)).filter(|allowed| *allowed > 0)?;
    if let Some(refusal) = refusal_for_cause(build) {
        return Some(refusal);
    }
    let end = build.end_time.unwrap_or_default();
    let obstacle = match () {
        () if build.retry_number >= allowed => Some(format!("it has had all its retries, which are {allowed}")),
        () if build.observe_time > Some(end + LONGEST_DELAY) => {
            Some("it failed long before Muster saw that".to_owned())
        }
        () if build.managed => (!build.current).then(|| NOT_CURRENT.to_owned()),
        () => why_not_copied(build, may_copy),
    };
    if let Some(why) = obstacle {
        return Some(refused(&why));
    }
    let wait = FIRST_WAIT * 2_u32.pow(build.retry_number.unsigned_abs());
    let message =
        format!("Muster runs it again after {}, as retry {} of {allowed}.", brief(wait), build.retry_number + 1);
    Some(Retry { due_time: Some(end + wait), ..with_phase(Phase::Waiting, message) })
}

/// The refusal of an automatic retry, if the cause of the failure calls for one.
fn refusal_for_cause(build: &Build) -> Option<Retry> {
    let could_help = CauseRule::stored(&build.failure_reason, build.failure_class()).is_some_and(|it| it.retryable);
    if !could_help {
        return Some(refused("a retry would not help with this cause"));
    }
    is_unexplained(build).then(|| refused("it did not see the cause, which may be the build's own code"))
}

/// Why a tracked build cannot be run again, if its record shows that.
pub(crate) fn why_not_copied(build: &Build, may_copy: bool) -> Option<String> {
    if Copyable::of(build).is_none() {
        Some(format!("only a Job, a PipelineRun or a Workflow can be copied, and this is a {}", source_kind(build)))
    } else if is_part_of_run(build) {
        Some("it is a part of a run, which alone can be retried".to_owned())
    } else {
        let fix = "the chart's manage.retryNamespaces, or without the chart in MUSTER_RETRY_NAMESPACES";
        (!may_copy).then(|| format!("the namespace {} is not in {fix}", build.namespace))
    }
}

const NOT_CURRENT: &str = "it is no longer the current build of a definition";

/// A managed build that stops being current. Any retry of it is off.
pub(super) fn no_longer_current(build: Build) -> Build {
    let retry = if build.is_retry_open() { Some(refused(NOT_CURRENT)) } else { build.retry.clone() };
    Build { current: false, retry, ..build }
}

/// The Node that a build's retry should stay off. Empty if the Node had no part in the failure.
pub(super) fn node_to_avoid(build: &Build) -> String {
    let may_be_at_fault = matches!(build.failure_class(), FailureClass::Infrastructure | FailureClass::Unknown);
    if may_be_at_fault { build.failure_node.clone() } else { String::new() }
}

/// Starts the retries that are due, as far as the budget of `limit` an hour allows. `waiting` are in order of due time.
/// Returns the builds that change.
pub(crate) fn admit(waiting: impl Iterator<Item = Build>, budget: &mut Budget, limit: usize, now: Time) -> Vec<Build> {
    const MOST_IN_ONE_COMMIT: usize = 20;
    let mut changed = Vec::new();
    for mut build in waiting.take(MOST_IN_ONE_COMMIT) {
        let due_time = build.retry.as_ref().and_then(|retry| retry.due_time).unwrap_or_default();
        let spent = budget.start_times.iter().filter(|start| **start + BUDGET_PERIOD > now).count();
        // Evidence that came during the wait may have changed the cause.
        build.retry = Some(match refusal_for_cause(&build) {
            Some(refusal) => refusal,
            None if due_time > now => break,
            None if due_time + LONGEST_DELAY < now => {
                refused("it could not begin within an hour; see the cluster's MUSTER_RETRY_BUDGET")
            }
            None if spent >= limit => break,
            None => {
                budget.start_times.retain(|start| *start + BUDGET_PERIOD > now);
                budget.start_times.push(now);
                starting(Some(now))
            }
        });
        changed.push(build);
    }
    changed
}
