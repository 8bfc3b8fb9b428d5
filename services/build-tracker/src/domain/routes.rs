//! The keys, and which entries wake each.

use muster_api::{
    store::{
        AdmissionState, ConfigMapState, CronJobState, JobState, NodeState, Observation, PodState, RunState, RunnerState,
    },
    v1::Build,
};
use muster_causes::events::CLAIM_KIND;
use muster_model::{
    Follow, HasObjectUid, ObjectState, ObjectUid, Observed, RecordUid, Route, Scope,
    kinds::{Builds, Definitions, Schedules, is_run},
    marks::BUILD_LABEL,
};
use muster_observe::owner_with_state;

use super::{reads::EVERY_NODE, retries};
use crate::rules::{copying, inferred, retry::Budget};

/// The note that a Job was seen, and rightly has no tracked build. It keeps the Job's Events from making one later.
pub(super) const WAS_SEEN: &str = "job_was_seen";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The build that tracks the Job with this UID.
    Job(ObjectUid),
    /// The build that tracks the plain pod with this UID.
    Pod(ObjectUid),
    /// The builds that track the run with this UID.
    Run(ObjectUid),
    /// The schedule of the CronJob with this UID.
    Schedule(ObjectUid),
    /// The managed build with this uid.
    Managed(RecordUid),
    /// The definition with this uid.
    Definition(RecordUid),
    /// The retry of the tracked build with this uid.
    Retry(RecordUid),
    /// The retries that wait, and the budget.
    RetryQueue,
}

/// `tracks_pods` says that a plain pod may be a build.
pub(super) fn follows(tracks_pods: bool) -> Vec<Follow<Key>> {
    vec![
        Follow::objects::<JobState>(|job| {
            let build_uid = job.labels.get(BUILD_LABEL);
            let managed = build_uid.map(|uid| Key::Managed(RecordUid::new(uid)));
            let links = build_uid.cloned().into_iter().chain(owning_run(job)).chain(retries::copy_link(job));
            Route::to(managed.into_iter().chain([Key::Job(job.object_uid())]).chain(retry_key(job))).linked(links)
        }),
        Follow::objects::<PodState>(move |pod| match owner_with_state::<JobState>(pod) {
            Some(job) => Route::default().linked([job.uid.clone()]),
            None if tracks_pods || pod.state.runner.is_some() || owning_run(pod).is_some() => {
                Route::to([Key::Pod(pod.object_uid())]).linked(owning_run(pod))
            }
            None => Route::nowhere(),
        }),
        Follow::objects::<RunState>(|run| {
            let summary = (run.create_time, run.state.reopen_count, &run.labels, Scope::is_ignored(run));
            let keys = [Key::Run(run.object_uid())].into_iter().chain(retry_key(run));
            Route::to(keys).linked(owning_run(run).into_iter().chain(retries::copy_link(run))).summarized_by(summary)
        })
        .as_detail(),
        Follow::objects::<RunnerState>(|runner| {
            Route::default().summarized_by((&runner.state.url, &runner.state.series))
        })
        .as_detail(),
        Follow::objects::<AdmissionState>(|workload| {
            let by_label = workload.labels.get("kueue.x-k8s.io/job-uid");
            Route::default().linked(by_label.or(workload.owner.as_ref().map(|owner| &owner.uid)).cloned())
        })
        .as_detail(),
        Follow::objects::<CronJobState>(|cron_job| Route::to([Key::Schedule(cron_job.object_uid())])).as_detail(),
        Follow::events(&[JobState::KIND, PodState::KIND, CLAIM_KIND, CronJobState::KIND, NodeState::KIND], |events| {
            let has_verdict = events.state.object_kind == JobState::KIND && inferred::end_time(&events.state).is_some();
            has_verdict.then(|| Key::Job(ObjectUid::new(&events.state.object_uid)))
        }),
        Follow::notes(WAS_SEEN),
        Follow::objects::<NodeState>(|node| Route::default().linked([node.name.clone(), EVERY_NODE.to_owned()]))
            .as_detail(),
        Follow::objects::<ConfigMapState>(|map| Route::default().linked([config_map_link(&map.namespace, &map.name)]))
            .as_detail(),
        Follow::records::<Builds>(route_of_build),
        Follow::memos::<Budget>(|_| Route::default()),
        Follow::records::<Schedules>(|schedule| {
            Route::to(schedule.source.as_ref().map(|source| Key::Schedule(source.object_uid())))
        }),
        Follow::records::<Definitions>(|definition| Route::to([Key::Definition(RecordUid::new(&definition.uid))])),
    ]
}

fn route_of_build(build: &Build) -> Route<Key> {
    let uid = RecordUid::new(&build.uid);
    let retry = (build.is_retry_open() && !build.managed).then(|| Key::Retry(uid.clone()));
    let mut links = retries::queue_links(build);
    let queue = (!links.is_empty()).then_some(Key::RetryQueue);
    let own = match &build.source {
        _ if build.managed => Some(Key::Managed(uid)),
        Some(source) if source.kind == PodState::KIND => Some(Key::Pod(source.object_uid())),
        Some(source) if is_run(build) => {
            links.push(source.uid.clone());
            Some(Key::Run(source.object_uid()))
        }
        source => source.as_ref().map(|job| Key::Job(job.object_uid())),
    };
    Route::to([own, retry, queue].into_iter().flatten()).linked(links)
}

/// The retry that must release or remove a held copy.
fn retry_key(object: &Observation) -> Option<Key> {
    let build_uid = copying::claimed_original(object).filter(|_| copying::is_held_copy(object))?;
    Some(Key::Retry(RecordUid::new(build_uid)))
}

/// The link by which a run finds an object that it owns.
fn owning_run<T>(object: &Observed<T>) -> Option<String> {
    owner_with_state::<RunState>(object).map(|run| run.uid.clone())
}

pub(super) fn config_map_link(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
