//! Connects the rules to the reconcile loop: the keys, which entries wake each, and which rule decides it.

mod decisions;
mod parents;
mod reads;
mod retries;

use muster_api::{
    store::{
        AdmissionState, ConfigMapState, CronJobState, Entry, JobState, NodeState, Observation, PodState, RunState,
        RunnerState,
    },
    v1::Build,
};
use muster_causes::events::CLAIM_KIND;
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, Observed, RecordUid, Route, Scope, View,
    kinds::{Builds, Definitions, Schedules, is_run},
    marks::BUILD_LABEL,
};
use muster_observe::owner_with_state;
use muster_telemetry::past;
use prost::Message;

use self::reads::{EVERY_NODE, WAS_SEEN, config_map_link};
pub(crate) use self::{decisions::BuildDomain, retries::RetryPolicy};
use crate::{
    lifetime, metrics,
    rules::{copying, effect::Effect, inferred, retry::Budget},
};

pub(crate) const SERIES_LABEL: &str = "muster.dev/series";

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

impl Domain for BuildDomain {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        follows(!self.pods.is_empty())
    }

    fn standing_keys(&self) -> Vec<Key> {
        vec![Key::RetryQueue]
    }

    fn witness(&self, before: Option<&[u8]>, after: &Entry) {
        let decode = |body| Build::decode(body).ok();
        if after.ended
            && after.key().kind == Builds::NAME
            && let Some(build) = decode(&after.body[..])
            && lifetime::is_completed_by(before.and_then(decode).as_ref(), &build)
        {
            metrics::time(&build);
            past::export(&build.trace_id, build.phase().as_str_name(), || lifetime::root_span(&build));
        }
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Effect> {
        match key {
            Key::Job(uid) => self.decide_job(uid, view),
            Key::Pod(uid) => self.decide_pod(uid, view),
            Key::Run(uid) => self.decide_run(uid, view),
            Key::Schedule(uid) => self.decide_schedule(uid, view),
            Key::Managed(uid) => self.decide_managed(uid, view),
            Key::Definition(uid) => self.decide_definition(uid, view),
            Key::Retry(uid) => self.retries.decide(uid, view),
            Key::RetryQueue => self.retries.decide_queue(view),
        }
    }
}

/// `tracks_pods` says that a plain pod may be a build.
fn follows(tracks_pods: bool) -> Vec<Follow<Key>> {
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
