//! What the rules for retries read.

use muster_api::{
    store::{JobState, Key, Observation, RunState, Write},
    v1::{Build, retry::Phase},
};
use muster_model::{
    BUILT_IN, Decision, HasObjectUid, Memo, ObjectState, RecordUid, Update, View, kinds::Builds,
    marks::RETRY_ANNOTATION,
};

use crate::rules::{
    copy::{Copyable, Served},
    copying::{self, Situation},
    details,
    effect::Effect,
    retry::{self, Budget},
};

/// The link of every build whose retry is WAITING. A second link, which begins with this, orders them by due time.
const WAITING: &str = "waiting-retry";
const BUDGET_ID: &str = "cluster";

/// Where tracked builds may be run again, and how many builds in an hour.
#[derive(Default)]
pub(crate) struct RetryPolicy {
    pub namespaces: Vec<String>,
    pub budget: usize,
}

/// The links by which the queue of retries finds a build.
pub(super) fn queue_links(build: &Build) -> Vec<String> {
    match build.retry.as_ref().filter(|retry| retry.phase() == Phase::Waiting) {
        Some(retry) => {
            vec![WAITING.to_owned(), format!("{WAITING}/{:020}", retry.due_time.unwrap_or_default().micros())]
        }
        None => Vec::new(),
    }
}

/// The link by which a build finds an object that says that it is the build's copy.
pub(super) fn copy_link(object: &Observation) -> Option<String> {
    copying::claimed_original(object).map(|build_uid| link_to_original(build_uid))
}

fn link_to_original(build_uid: &str) -> String {
    format!("copy-of/{build_uid}")
}

/// Notes in the build of a copy which build it repeats.
pub(super) fn link_to_repeated(build: &mut Build, source: &Observation, view: &mut View<'_>) {
    let Some(claimed) = copying::claimed_original(source).filter(|_| build.retry_of.is_empty()) else { return };
    let original = view.guarded_record::<Builds>(&RecordUid::new(claimed));
    if let Some(original) = original.filter(|original| copying::is_copy_of(original, source)) {
        build.retry_number = original.retry_number.saturating_add(1);
        build.retry_of = original.uid;
        if build.series.is_empty() {
            build.series = original.series;
        }
    }
}

impl RetryPolicy {
    /// Plans the retry of a build whose failure is settled by the decision that is being made.
    pub(super) fn plan(&self, build: &mut Build, view: &mut View<'_>) {
        let is_asked_for = build.retry.is_none() && build.annotations.contains_key(RETRY_ANNOTATION);
        if is_asked_for && details::are_settled(build) {
            let stored = view.guarded_record::<Builds>(&RecordUid::new(&build.uid));
            if !stored.as_ref().is_some_and(details::are_settled) {
                build.retry = retry::plan(build, self.namespaces.contains(&build.namespace));
            }
        }
    }

    pub(super) fn decide_queue(&self, view: &mut View<'_>) -> Decision<Effect> {
        let stored = view.guarded_memo::<Budget>(BUDGET_ID);
        if view.count_records::<Builds>(WAITING) == 0 || view.effects_paused() {
            return Decision::default();
        }
        // A back-off needs no proof. Any feed of Jobs that moves wakes the queue, so a blind namespace holds up no other.
        view.without_awaiting(|view| view.proof::<JobState>(""));
        let now = view.status().latest_commit.unwrap_or_default();
        let mut budget = stored.unwrap_or_else(|| Budget { id: BUDGET_ID.to_owned(), ..Budget::default() });
        let prefix = format!("{WAITING}/");
        let changed = retry::admit(view.peek_records::<Builds>(&prefix), &mut budget, self.budget, now);

        let mut decision = Decision::default();
        decision.writes.extend((!changed.is_empty()).then(|| budget.put()));
        decision
            .writes
            .extend(changed.into_iter().flat_map(|build| view.write_beside::<Builds>(Update::new(build, None))));
        decision
    }

    /// Decides the retry of a tracked build.
    pub(super) fn decide(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(mut build) = view.guarded_record::<Builds>(uid) else {
            // The build may only have left memory. Its held copy, if it has one, must then still be dealt with.
            let has_copy = has_held_copy::<JobState>(uid, view) || has_held_copy::<RunState>(uid, view);
            // Deleting what is absent writes nothing, but its guard conflicts if the build is stored, which loads it.
            let probe = has_copy.then(|| Write::delete(Key::new(Budget::KIND, uid)));
            return Decision { writes: Vec::from_iter(probe), ..Decision::default() };
        };
        let situation = match Copyable::of(&build).filter(|_| !build.managed) {
            None => return Decision::default(),
            Some(Copyable::Workflow) => self.situation::<RunState>(&build, Copyable::Workflow, view, |run| {
                Some(run.unedited_generation).filter(|generation| *generation > 0)
            }),
            Some(Copyable::Job) => {
                self.situation::<JobState>(&build, Copyable::Job, view, |_| first_generation(&build))
            }
            Some(kind) => self.situation::<RunState>(&build, kind, view, |_| first_generation(&build)),
        };
        let step = copying::decide(&mut build, &situation);
        Decision {
            keeps_tombstones: build.is_retry_open(),
            writes: view.write_beside::<Builds>(Update::new(build, None)),
            effects: step.effects,
            deadline: step.deadline,
        }
    }

    fn situation<T: ObjectState>(
        &self,
        build: &Build,
        kind: Copyable,
        view: &mut View<'_>,
        unedited_generation: impl FnOnce(&T) -> Option<i64>,
    ) -> Situation {
        let original = view.guarded_object::<T>(&build.source.clone().unwrap_or_default().object_uid());
        let copies = view.linked_objects::<T>(&link_to_original(&build.uid));
        let group = if kind == Copyable::Job { BUILT_IN } else { kind.resource().1 };
        let version = view.peek_served_version::<T>(&kind.to_string()).filter(|_| kind != Copyable::Job);
        Situation {
            served: Served { kind, version: version.unwrap_or_else(|| "v1".to_owned()) },
            unedited_generation: original.last().and_then(|original| unedited_generation(&original.state)),
            original: original.last().map(|original| Observation::clone(original)),
            copies: copies.iter().map(|copy| Observation::clone(copy)).collect(),
            proof: view.proof_in_group::<T>(group, &build.namespace),
            acting_since: view.status().acting_since,
            effect_error: view.effect_error().cloned(),
            may_copy: self.namespaces.contains(&build.namespace),
        }
    }
}

/// The generation of an object whose spec nobody else has changed. Releasing a copy is one change.
fn first_generation(build: &Build) -> Option<i64> {
    Some(if build.retry_number > 0 { 2 } else { 1 })
}

fn has_held_copy<T: ObjectState>(build_uid: &str, view: &mut View<'_>) -> bool {
    let copies = view.linked_objects::<T>(&link_to_original(build_uid));
    copies.iter().any(|copy| copy.is_present() && copying::is_held_copy(copy))
}
