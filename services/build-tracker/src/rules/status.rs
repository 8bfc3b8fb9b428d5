//! A build's phase and reason, and the fields that change with them.

use muster_api::{
    Time, duration,
    v1::{Build, build::Phase},
};
use muster_model::{Kind, Update, kinds::Builds};

/// Muster's own reasons for a build's phase. A build can also have a reason that Kubernetes gave.
#[derive(Clone, Copy, strum::Display, strum::IntoStaticStr)]
pub(super) enum Reason {
    CreatingJob,
    WaitingForPod,
    Starting,
    Running,
    NodeNotReady,
    SlowStart,
    SidecarRunning,
    ContainerFailed,
    Suspended,
    Completed,
    /// The Job failed and gave no reason.
    Failed,
    JobDeleted,
    PodDeleted,
    PodFailed,
    RunDeleted,
    RunnerFinished,
    TemplateRejected,
    InputsChanged,
    CancelRequested,
    DefinitionDeleted,
}

muster_model::compare_with_text!(Reason);

/// A phase, why a build is in it, and since when.
pub(super) struct Status {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

pub(super) fn status(phase: Phase, reason: impl ToString, message: impl Into<String>, since: Option<Time>) -> Status {
    Status { phase, reason: reason.to_string(), message: message.into(), since }
}

/// What to call a build's source in a sentence, such as `Job` or `PipelineRun`.
pub(super) fn source_kind(build: &Build) -> &str {
    match build.source.as_ref().map_or("Job", |source| &source.kind) {
        "Pod" => "pod",
        kind => kind,
    }
}

/// Gives a build a status. If the status is an ending, its time becomes the build's `end_time`.
pub(super) fn enter(build: Build, Status { phase, reason, message, since }: Status) -> Update<Build> {
    let mut build = Build { phase: phase.into(), reason, message, ..build };
    if Builds::is_ended(&build) {
        build.end_time = since;
        build.obstacle = None;
        build.trace_id = build.uid.replace('-', "");
    }
    set_durations(&mut build);
    Update::new(build, since)
}

pub(super) fn set_durations(build: &mut Build) {
    let between = |start: Option<Time>, end: Option<Time>| Some(duration::to_proto(end?.since(start?)));
    build.queue_duration = between(build.create_time, build.schedule_time);
    build.startup_duration = between(build.schedule_time, build.run_start_time);
    build.run_duration = between(build.run_start_time, build.end_time);
    build.duration = between(build.start_time, build.end_time);
}
