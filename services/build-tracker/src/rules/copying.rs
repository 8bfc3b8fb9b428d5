//! Running a tracked build again exactly once.
//!
//! Muster makes the [copy](super::copy) held, and releases it only after storing its UID in the failed build. A second
//! copy, from a former leader's late request, is therefore never released. Muster removes it.

use muster_api::{
    Time,
    store::{Observation, observation::Presence},
    v1::{Build, ObjectReference, Retry, retry::Phase},
};
use muster_model::{EffectError, HasObjectUid, Proof, Target, kinds::Builds, marks::RETRY_OF_ANNOTATION, tracked_uid};

use super::{
    copy::{self, Order, Served, WAS_EDITED},
    effect::Effect,
    hold::is_held,
    retry::{self, LONGEST_DELAY},
};

/// What the rule for a tracked build's retry reads.
pub(crate) struct Situation {
    pub served: Served,
    /// The last state of the build's own object.
    pub original: Option<Observation>,
    /// The generation that the original has if its spec was not edited. `None` if the spec is known to have been.
    pub unedited_generation: Option<i64>,
    /// Every object that says that it repeats the build.
    pub copies: Vec<Observation>,
    /// The proof of the feed of that kind.
    pub proof: Proof,
    /// Since when Muster has been free to write.
    pub acting_since: Option<Time>,
    pub effect_error: Option<EffectError>,
    /// Whether the build's namespace allows retries.
    pub may_copy: bool,
}

/// What to do next about a retry.
#[derive(Default)]
pub(crate) struct Step {
    pub effects: Vec<Effect>,
    pub deadline: Option<Time>,
}

/// The uid of the build that an object says that it repeats. Anyone can say so; see [`is_copy_of`].
pub(crate) fn claimed_original(object: &Observation) -> Option<&String> {
    object.annotations.get(RETRY_OF_ANNOTATION)
}

/// Whether an object is a copy that has not been let run. It has no build until it is.
pub(crate) fn is_held_copy(object: &Observation) -> bool {
    is_held(object) && claimed_original(object).is_some()
}

/// Whether Muster has stored that `object` is the copy of `original`.
pub(crate) fn is_copy_of(original: &Build, object: &Observation) -> bool {
    original.retry.as_ref().and_then(|retry| retry.copy.as_ref()).is_some_and(|copy| copy.uid == object.uid)
}

/// Brings the retry of `build` forward.
pub(crate) fn decide(build: &mut Build, situation: &Situation) -> Step {
    let name = copy::name(build);
    let is_own = |copy: &&Observation| copy.namespace == build.namespace && copy.name == name;
    let copies: Vec<_> = situation.copies.iter().filter(is_own).collect();

    let mut step = Step::default();
    if let Some(retry) = build.retry.clone().filter(|_| build.is_retry_open()) {
        build.retry = Some(advance(retry, build, &copies, situation, &mut step));
    }
    // A retry that waits has a copy only after a restore of the database, and will then take that copy.
    let has_begun = build.retry_phase() != Phase::Waiting && build.retry.is_some();
    for copy in copies.iter().filter(|copy| has_begun && is_held(copy) && is_present(copy)) {
        let (served, target) = (situation.served.clone(), Target::version_of(copy));
        // Even the copy of a retry that has started can be held, after a restore of etcd.
        step.effects.push(match is_copy_of(build, copy) && build.retry_phase() != Phase::Refused {
            true => Effect::ReleaseCopy(served, target, situation.served.kind.release(copy)),
            false => Effect::RemoveCopy(served, target),
        });
    }
    step.effects.retain(|_| situation.may_copy);
    step
}

fn is_present(object: &Observation) -> bool {
    object.presence() == Presence::Present && object.delete_time.is_none()
}

fn advance(mut retry: Retry, build: &Build, copies: &[&Observation], situation: &Situation, step: &mut Step) -> Retry {
    let kind = situation.served.kind;
    if retry.copy.is_none() && retry.phase() == Phase::Starting {
        let usable = copies.iter().find(|copy| !is_held(copy)).or(copies.iter().find(|copy| is_present(copy)));
        retry.copy = usable.map(|copy| ObjectReference {
            kind: kind.to_string(),
            name: copy.name.clone(),
            uid: copy.uid.clone(),
        });
    }
    let Some(stored) = retry.copy.clone() else { return make_copy(retry, build, situation, step) };
    let outcome = match copies.iter().find(|copy| copy.uid == stored.uid) {
        Some(copy) if !is_held(copy) => {
            retry::started(&stored.name, tracked_uid::<Builds>(&stored.object_uid()).to_string())
        }
        Some(_) if !situation.may_copy => retry::refused("its namespace no longer allows retries"),
        Some(copy) if is_present(copy) => return still_starting(retry, situation),
        _ => retry::refused(&format!("its copy {} went before Muster saw it run", stored.name)),
    };
    Retry { copy: Some(stored), ..outcome }
}

/// The next state of a retry that has no copy yet.
fn make_copy(retry: Retry, build: &Build, situation: &Situation, step: &mut Step) -> Retry {
    if let Some(why) = retry::why_not_copied(build, situation.may_copy) {
        return retry::refused(&why);
    }
    let Some(original) = situation.original.as_ref().filter(|original| is_present(original)) else {
        // A copy that was made before the original went is on the same feed, and so has been seen by now.
        return retry::refused(&format!("its {} has gone", situation.served.kind));
    };
    let Some(generation) = situation.unedited_generation else {
        return retry::refused(&format!("{WAS_EDITED}, or Muster did not see that creation"));
    };
    if retry.phase() == Phase::Waiting {
        return retry;
    }

    let give_up_time = retry.due_time.max(situation.acting_since).unwrap_or_default() + LONGEST_DELAY;
    match &situation.effect_error {
        Some(error) if error.permanent || situation.proof.reaches(give_up_time) => {
            return retry::refused(&error.message);
        }
        None if situation.proof.reaches(give_up_time) => return retry::refused("its copy has not appeared in an hour"),
        _ => step.deadline = Some(give_up_time),
    }
    step.effects.push(Effect::Copy(Order {
        served: situation.served.clone(),
        original: Target::of(original),
        generation,
        name: copy::name(build),
        build_uid: build.uid.clone(),
        avoided_node: retry::node_to_avoid(build),
    }));
    still_starting(retry, situation)
}

/// A retry that is STARTING, with whatever holds it up in its message.
fn still_starting(retry: Retry, situation: &Situation) -> Retry {
    let mut starting = retry::starting(retry.due_time);
    if let Some(error) = &situation.effect_error {
        starting.message = muster_text::sentence("Muster cannot run it again yet", &error.message);
    }
    Retry { copy: retry.copy, ..starting }
}
