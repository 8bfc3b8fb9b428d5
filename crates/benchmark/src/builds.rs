//! Ended builds, as the build-tracker would store them.

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::Write,
    v1::{
        Attempt, Build, ObjectReference, Transition, attempt,
        build::{FailureClass, Phase},
    },
};
use muster_model::{derived_uid, kinds::Builds, to_write};

pub const TEAMS: usize = 20;
pub const SERIES: usize = 500;
pub const NODES: usize = 997;

/// Only 50 of the oldest builds are, so that a list of them is as long with a tenth of the history as with all.
fn is_release(number: usize) -> bool {
    number < 100_000 && number.is_multiple_of(2000)
}

/// A time as Kubernetes gives it, in whole seconds.
fn in_seconds(time: Time) -> Time {
    Time::from_micros(time.micros() - time.micros().rem_euclid(1_000_000))
}

/// The build with this number. It takes about 600 bytes. One in ten of each series has failed, and the cluster
/// failed a seventh of those.
pub fn build(number: usize, created: Time) -> Build {
    let created = in_seconds(created);
    let [job_uid, pod_uid] = ["job", "pod"].map(|kind| derived_uid::<Builds>(&[&format!("{kind}-{number}")]));
    let (series, has_failed) = (format!("series-{}", number * 7 % SERIES), (number + number / SERIES) % 10 == 3);
    let (name, run) = (format!("{series}-{number}"), Duration::from_secs(30 + number as u64 * 37 % 600));
    let after = |seconds| Some(created + Duration::from_secs(seconds));
    let (end_time, seconds) = (Some(created + run), |seconds| Some(duration::to_proto(Duration::from_secs(seconds))));
    let labels = [
        ("batch.kubernetes.io/controller-uid", Some(job_uid.clone())),
        ("batch.kubernetes.io/job-name", Some(name.clone())),
        ("team", Some(format!("team-{}", number / 3 % TEAMS))),
        ("release", is_release(number).then(|| "yes".to_owned())),
    ];
    let attempt = Attempt {
        pod: Some(ObjectReference { kind: "Pod".into(), name: format!("{name}-x7k2p"), uid: pod_uid }),
        node: format!("node-{:04}", number * 13 % NODES),
        phase: if has_failed { attempt::Phase::Failed } else { attempt::Phase::Succeeded }.into(),
        create_time: Some(created),
        start_time: after(5),
        end_time,
        exit_code: Some(has_failed.into()),
        ..Attempt::default()
    };
    let (failure_class, failure_reason, failure_node) = match (has_failed, number % 7) {
        (false, _) => (FailureClass::Unspecified, "", String::new()),
        (true, 0) => (FailureClass::Infrastructure, "Evicted", attempt.node.clone()),
        (true, _) => (FailureClass::Workload, "ExitCode", String::new()),
    };
    Build {
        namespace: format!("builds-{}", number % 4),
        uid: derived_uid::<Builds>(&[&job_uid]),
        labels: labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
        phase: if has_failed { Phase::Failed } else { Phase::Succeeded }.into(),
        reason: if has_failed { "BackoffLimitExceeded" } else { "Completed" }.into(),
        message: "The Job has ended.".into(),
        failure_class: failure_class.into(),
        failure_reason: failure_reason.into(),
        failure_node,
        source: Some(ObjectReference { kind: "Job".into(), name: name.clone(), uid: job_uid }),
        create_time: Some(created),
        start_time: Some(created),
        observe_time: end_time,
        end_time,
        queue_duration: seconds(1),
        startup_duration: seconds(4),
        run_duration: seconds(run.as_secs() - 5),
        duration: seconds(run.as_secs()),
        attempts: vec![attempt],
        name,
        series,
        ..Build::default()
    }
}

/// The write that stores a build for the first time, with one transition. `sequence` stands for its Job's first
/// resourceVersion.
pub fn creation(build: &Build, sequence: usize) -> Write {
    let transition = Transition { object: build.source.clone(), ..Transition::default() };
    to_write::<Builds>(None, build, sequence as i64, transition)
}
