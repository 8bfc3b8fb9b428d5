//! What each rule reads.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{
    store::{ConfigMapState, Entry, EventState, JobState, NodeState, PodState, observation::Presence},
    v1::{Build, BuildDefinition},
};
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, Observed, RecordUid, Route, Scope, Seen,
    Update, View, marks::BUILD_LABEL, tracked_uid,
};
use muster_telemetry::past;
use prost::Message;

use crate::{
    lifetime, metrics,
    record::{Builds, Definitions},
    rules::{
        self, Evidence, Pod, definition,
        effect::Effect,
        managed,
        nodes::{self, Coverage, Node},
    },
};

pub(crate) const SERIES_LABEL: &str = "muster.dev/series";
/// The link that every Node has. It cannot be the name of one.
const EVERY_NODE: &str = "*";

#[derive(Default)]
pub(crate) struct BuildDomain {
    pub jobs: Scope,
    /// A plain pod is a build if it is in any of these.
    pub pods: Vec<Scope>,
    pub series_label: String,
    pub managed_namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The build that tracks the Job with this UID.
    Job(ObjectUid),
    /// The build that tracks the plain pod with this UID.
    Pod(ObjectUid),
    /// The managed build with this uid.
    Managed(RecordUid),
    /// The definition with this uid.
    Definition(RecordUid),
}

impl Domain for BuildDomain {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        let tracks_pods = !self.pods.is_empty();
        vec![
            Follow::objects::<JobState>(|job| {
                let made_for = job.labels.get(BUILD_LABEL);
                let managed = made_for.map(|uid| Key::Managed(RecordUid::new(uid)));
                Route::to(managed.into_iter().chain([Key::Job(job.object_uid())])).linked(made_for.cloned())
            }),
            Follow::objects::<PodState>(move |pod| match pod.owner_in("batch", JobState::KIND) {
                Some(job) => Route::default().linked([job.uid.clone()]),
                None if tracks_pods => Route::to([Key::Pod(pod.object_uid())]),
                None => Route::nowhere(),
            }),
            Follow::objects::<EventState>(|event| Route::default().linked([event.state.object_uid.clone()]))
                .as_detail(),
            Follow::objects::<NodeState>(|node| Route::default().linked([node.name.clone(), EVERY_NODE.to_owned()]))
                .as_detail(),
            Follow::objects::<ConfigMapState>(|map| {
                Route::default().linked([format!("{}/{}", map.namespace, map.name)])
            })
            .as_detail(),
            Follow::records::<Builds>(|build| match &build.source {
                _ if build.managed => Route::to([Key::Managed(RecordUid::new(&build.uid))]),
                Some(source) if source.kind == PodState::KIND => Route::to([Key::Pod(source.object_uid())]),
                source => Route::to(source.as_ref().map(|job| Key::Job(job.object_uid()))),
            }),
            Follow::records::<Definitions>(|definition| Route::to([Key::Definition(RecordUid::new(&definition.uid))])),
        ]
    }

    fn witness(&self, before: Option<&[u8]>, after: &Entry) {
        let decode = |body| Build::decode(body).ok();
        if after.ended
            && after.key().kind == Builds::NAME
            && let Some(build) = decode(&after.body[..])
            && lifetime::is_completed_by(before.and_then(decode).as_ref(), &build)
        {
            metrics::time(&build);
            past::export(&build.trace_id, build.phase().as_str_name(), || lifetime::draw(&build));
        }
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Effect> {
        match key {
            Key::Job(uid) => self.track_job(uid, view),
            Key::Pod(uid) => self.track_pod(uid, view),
            Key::Managed(uid) => self.run_build(uid, view),
            Key::Definition(uid) => self.keep_built(uid, view),
        }
    }
}

impl BuildDomain {
    fn track_job(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let job = view.guarded_object::<JobState>(uid).unless(|job| self.jobs.exclusion(job));
        let build = view.guarded_record::<Builds>(&tracked_uid::<Builds>(uid));
        if let Some(last) = job.last().filter(|_| build.is_none())
            && let Some(made_for) = last.labels.get(BUILD_LABEL)
            && managed::accounts_for(view.guarded_record::<Builds>(&RecordUid::new(made_for)).as_ref(), last)
        {
            return Decision::default();
        }
        let evidence = job.last().map(|job| job_evidence(job, build.as_ref(), view)).unwrap_or_default();
        store(rules::track_job(build, &job, &evidence, &self.series_label), &job, &evidence, view)
    }

    fn track_pod(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let exclusion = |pod: &Pod| {
            let reasons: Option<Vec<_>> = self.pods.iter().map(|scope| scope.exclusion(pod)).collect();
            reasons.map(|reasons| reasons.first().copied().unwrap_or("does not match the selector"))
        };
        let pod = view.guarded_object::<PodState>(uid).unless(exclusion);
        let build = view.guarded_record::<Builds>(&tracked_uid::<Builds>(uid));
        let evidence = Evidence { pods: pod.last().cloned().into_iter().collect(), ..Evidence::default() };
        let evidence = with_nodes(evidence, build.as_ref(), false, view);
        view.decision::<Builds, _, _>(rules::track_pod(build, &pod, &evidence, &self.series_label), pod.last())
    }

    fn run_build(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(build) = view.guarded_record::<Builds>(uid).filter(|build| build.managed) else {
            return Decision::default();
        };
        let definition = standing(&RecordUid::new(&build.definition_uid), view);
        let mut made_for_it = view.linked_objects::<JobState>(uid);
        made_for_it.retain(|job| managed::is_named_for(&build, job));
        let job_uid = build.source.as_ref().map(|job| &job.uid).or(made_for_it.first().map(|job| &job.uid));
        let job = job_uid.map_or(Seen::Absent, |uid| view.guarded_object::<JobState>(&ObjectUid::new(uid)));

        let situation = managed::Situation {
            config_map: definition.as_ref().and_then(|definition| config_map(definition, view)),
            definition,
            evidence: job.last().map(|job| job_evidence(job, Some(&build), view)).unwrap_or_default(),
            jobs_proven: view.proof::<JobState>(&build.namespace).time(),
            effect_error: view.effect_error().cloned(),
            may_write: self.managed_namespaces.contains(&build.namespace),
            made_for_it,
            job,
        };
        let (update, effects) = managed::decide(build, &situation);
        Decision { effects, ..store(Some(update), &situation.job, &situation.evidence, view) }
    }

    fn keep_built(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(definition) = standing(uid, view) else { return Decision::default() };
        let situation = definition::Situation {
            current: definition
                .current_build
                .as_ref()
                .and_then(|current| view.guarded_record::<Builds>(&RecordUid::new(&current.uid))),
            config_map: config_map(&definition, view),
            config_maps_proven: view.proof::<ConfigMapState>(&definition.namespace).time(),
            may_write: self.managed_namespaces.contains(&definition.namespace),
        };
        let (update, builds) =
            definition::decide(definition, &situation, |uid| view.guarded_record::<Builds>(&RecordUid::new(uid)));
        let mut decision = view.decision::<Definitions, _, _>(Some(update), situation.config_map.as_ref());
        decision.writes.extend(builds.into_iter().filter_map(|build| view.write_beside::<Builds>(build)));
        decision
    }
}

fn standing(uid: &RecordUid, view: &mut View<'_>) -> Option<BuildDefinition> {
    view.guarded_record::<Definitions>(uid).filter(|definition| !Definitions::is_ended(definition))
}

fn store(
    mut update: Option<Update<Build>>,
    job: &Seen<JobState>,
    evidence: &Evidence,
    view: &mut View<'_>,
) -> Decision<Effect> {
    let (mut awaited, mut keeps_tombstones) = (None, false);
    if let Some((Update { record: build, .. }, job)) = update.as_mut().zip(job.last()) {
        awaited = rules::awaits_pods(build, job, evidence);
        let lacks_pods = awaited.is_some() || build.details_pending;
        if lacks_pods && has_waited_too_long(job, view) {
            (awaited, build.details_pending) = (None, false);
        } else {
            // Only the last state of a Job that has gone must be kept. The record has what those of its pods said.
            // With no proof at all the namespace may have left the scope, and then none will come.
            keeps_tombstones = lacks_pods && !job.is_present() && evidence.pods_proven.is_some();
        }
    }
    let mut decision = Decision { keeps_tombstones, ..view.decision::<Builds, _, _>(update, job.last()) };
    decision.wake_at(awaited);
    decision
}

/// Whether Jobs are confirmed so far past a Job's last change that its pods must be given up on. Waiting holds back
/// the pruning of all last states, and the feed of pods may be forbidden or broken for good.
fn has_waited_too_long(job: &Observed<JobState>, view: &mut View<'_>) -> bool {
    const LONGEST_WAIT: Duration = Duration::from_secs(3600);
    let proven = view.without_awaiting(|view| view.proof::<JobState>(&job.namespace)).time();
    job.observe_time.is_some_and(|changed| proven >= Some(changed + LONGEST_WAIT))
}

fn config_map(definition: &BuildDefinition, view: &mut View<'_>) -> Option<Observed<ConfigMapState>> {
    let name = Some(&definition.input_config_map).filter(|name| !name.is_empty())?;
    view.linked_objects::<ConfigMapState>(&format!("{}/{name}", definition.namespace))
        .into_iter()
        .rfind(Observed::is_present)
}

fn job_evidence(job: &Observed<JobState>, build: Option<&Build>, view: &mut View<'_>) -> Evidence {
    let failure = job.state.failing.as_ref().or(job.state.failed.as_ref());
    let evidence = Evidence {
        pods: view.linked_objects(&job.uid),
        refusals: view.linked_objects(&job.uid),
        pods_proven: view.proof::<PodState>(&job.namespace).time(),
        give_up_time: failure.and_then(|failure| failure.time),
        ..Evidence::default()
    };
    let is_out_of_time = failure.is_some_and(|failure| failure.reason == "DeadlineExceeded");
    with_nodes(evidence, build, is_out_of_time, view)
}

/// Nodes are read only for pods that ended badly, so that a change to a Node does not wake every build.
fn with_nodes(mut evidence: Evidence, build: Option<&Build>, is_out_of_time: bool, view: &mut View<'_>) -> Evidence {
    let ended_badly = |pod: &&Pod| {
        let has_ended = pod.state.failed.is_some() || pod.deletion_began().is_some() || evidence.give_up_time.is_some();
        has_ended && pod.state.succeeded.is_none()
    };
    let (unscheduled, scheduled): (Vec<&Pod>, Vec<&Pod>) =
        evidence.pods.iter().filter(ended_badly).partition(|pod| pod.state.node.is_empty());
    let names: BTreeSet<&String> = scheduled.iter().map(|pod| &pod.state.node).collect();
    evidence.nodes = names.into_iter().flat_map(|name| watched_nodes(name, view)).collect();

    // These pods raise questions that only a complete list of Nodes can answer.
    let seen: BTreeSet<&String> = evidence.nodes.iter().map(|node| &node.name).collect();
    let on_unseen_nodes = scheduled.into_iter().filter(|pod| !seen.contains(&pod.state.node));
    let never_placed = if is_out_of_time { unscheduled } else { Vec::new() };
    let in_question: Vec<&Pod> = on_unseen_nodes.chain(never_placed.iter().copied()).collect();
    if in_question.is_empty() || build.is_some_and(|build| nodes::is_settled(build, &in_question)) {
        return evidence;
    }
    // Nodes need not be watched at all, so their feed must hold up no deadline.
    let proven = view.without_awaiting(|view| view.proof::<NodeState>("")).time();
    evidence.node_coverage = proven.map_or(Coverage::Unlisted, Coverage::Through);
    if proven.is_some() && !never_placed.is_empty() {
        evidence.all_nodes = watched_nodes(EVERY_NODE, view);
    }
    evidence
}

/// The Nodes that have a link. The last state of one that is no longer watched says nothing about later times.
fn watched_nodes(link: &str, view: &mut View<'_>) -> Vec<Node> {
    let mut nodes: Vec<Node> = view.linked_objects(link);
    nodes.retain(|node| node.presence() != Presence::OutOfScope);
    nodes
}
