//! A build definition, which keeps exactly one *current* build: the build of its current inputs.
//!
//! Only the current build is ever open. When the inputs change, that build ends first, and then its successor begins.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Build, BuildDefinition, build,
        build_definition::{BuildReference, Phase},
    },
};
use muster_model::{
    Kind, Proof, RecordUid, Update, derived_uid, kinds::Builds, marks::BUILD_INPUT_LABEL, set_condition,
};

use super::{
    managed::{CREATING_JOB, config_map_changed_during},
    observations::ConfigMap,
    retry,
    status::{Reason as BuildReason, enter, status},
};
use crate::template;

const MAX_REUSABLE_BUILDS: usize = 50;

/// What the rule for a definition reads.
pub(crate) struct Situation {
    /// The record of the current build. If that build is a reused one, its record may have been pruned.
    pub current: Option<Build>,
    pub config_map: Option<ConfigMap>,
    pub config_map_proof: Proof,
    /// Whether the definition's namespace is managed.
    pub may_write: bool,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub(super) enum Reason {
    Submitted,
    ConfirmingInputs,
    ConfigMapMissing,
    NamespaceNotManaged,
    Paused,
    Building,
    Built,
    BuildFailed,
    BuildLost,
    BuildCancelled,
    Deleted,
}

/// Returns the definition as it should be, and the builds that change with it. `look_up` reads a build's record.
pub(crate) fn decide(
    mut definition: BuildDefinition,
    situation: &Situation,
    look_up: impl FnOnce(&RecordUid) -> Option<Build>,
) -> (Update<BuildDefinition>, Vec<Update<Build>>) {
    let current = situation.current.as_ref();
    let config_map = situation.config_map.as_ref();
    definition.config_map_hash = config_map.map(|map| map.state.hash.clone()).unwrap_or_default();
    definition.current_build = current.map(reference).or(definition.current_build);
    let wanted_hash = template::input_hash(&definition, &definition.config_map_hash);
    // The image of a build that ran while its ConfigMap changed may match neither the old content nor the new.
    let is_image_trusted = !current.is_some_and(|build| config_map_changed_during(build, config_map));

    // Keep the current build while it is open, or while it matches the inputs.
    let is_open = current.is_some_and(|build| !Builds::is_ended(build) || build.details_pending);
    let is_up_to_date = definition.current_build.as_ref().is_some_and(|current| match current.phase() {
        build::Phase::Superseded => false,
        build::Phase::Succeeded if !is_image_trusted => false,
        _ => current.input_hash == wanted_hash,
    });
    if situation.may_write && (is_open || is_up_to_date) {
        // A build that was reused while its record was not cached has not been marked as current yet.
        let unmarked = current.filter(|build| !build.current);
        let marked = unmarked.map(|build| Update::new(Build { current: true, ..build.clone() }, None));
        return (follow_current(definition, current), Vec::from_iter(marked));
    }
    if is_image_trusted {
        set_last_good_image(&mut definition);
    }

    let last_change = definition.edit_time.max(config_map.and_then(|map| map.observe_time));
    if let Some((reason, message)) = reason_to_wait(&definition, situation, last_change) {
        let deadline = last_change.filter(|_| reason == Reason::ConfirmingInputs);
        return (
            Update { deadline, ..set_phase(definition, Phase::Waiting, reason, message, last_change) },
            Vec::new(),
        );
    }

    // Replace the current build with an earlier success of the same inputs, or else with a new build.
    let previous = definition.current_build.take();
    definition
        .reusable_builds
        .extend(previous.filter(|build| build.phase() == build::Phase::Succeeded && is_image_trusted));
    let next = match definition.reusable_builds.iter().position(|success| success.input_hash == wanted_hash) {
        Some(index) => {
            let success = definition.current_build.insert(definition.reusable_builds.remove(index));
            look_up(&RecordUid::new(&success.uid)).map(|build| Build { current: true, ..build })
        }
        None => {
            let uid = derived_uid::<Builds>(&[&definition.uid, &definition.build_count.to_string(), &wanted_hash]);
            // Builds are listed by creation time, so a build must be created after its predecessor.
            let after_previous = current.and_then(|build| Some(build.create_time? + Duration::from_micros(1)));
            Some(begin_build(&mut definition, uid, last_change.max(after_previous).unwrap_or_default()))
        }
    };
    definition.reusable_builds.drain(..definition.reusable_builds.len().saturating_sub(MAX_REUSABLE_BUILDS));

    let replaced = current.cloned().map(retry::no_longer_current);
    let to_update = |build: Build| Update { since: build.create_time, record: build, deadline: None };
    let builds = replaced.into_iter().chain(next.clone()).map(to_update).collect();
    (follow_current(definition, next.as_ref()), builds)
}

/// Why a definition cannot get a new current build yet, if it cannot.
fn reason_to_wait(
    definition: &BuildDefinition,
    situation: &Situation,
    last_change: Option<Time>,
) -> Option<(Reason, String)> {
    let map_name = &definition.input_config_map;
    if !situation.may_write {
        Some((Reason::NamespaceNotManaged, "Its namespace is not in MUSTER_MANAGE_NAMESPACES.".to_owned()))
    } else if definition.paused {
        Some((Reason::Paused, "It is paused, and its inputs are not built.".to_owned()))
    } else if map_name.is_empty() {
        None
    } else if last_change.is_some_and(|time| !situation.config_map_proof.reaches(time)) {
        // After an outage the feed replays old versions of the ConfigMap. Only the last version should be built.
        let hint = if situation.config_map_proof.exists() {
            ""
        } else {
            " The kube-watcher needs MUSTER_MANAGE_NAMESPACES too."
        };
        Some((Reason::ConfirmingInputs, format!("Muster is making sure that it has the latest ConfigMap.{hint}")))
    } else if situation.config_map.is_none() {
        Some((
            Reason::ConfigMapMissing,
            format!("There is no ConfigMap {map_name} with the label {BUILD_INPUT_LABEL}."),
        ))
    } else {
        None
    }
}

/// Creates a build of the definition's current inputs, and makes it the current build.
pub(crate) fn begin_build(definition: &mut BuildDefinition, uid: String, now: Time) -> Build {
    let build = Build {
        namespace: definition.namespace.clone(),
        name: format!("{}-{}", definition.name, uid.chars().take(8).collect::<String>()),
        uid,
        labels: definition.labels.clone(),
        managed: true,
        create_time: Some(now),
        observe_time: Some(now),
        series: definition.name.clone(),
        definition_uid: definition.uid.clone(),
        input_hash: template::input_hash(definition, &definition.config_map_hash),
        current: true,
        ..Build::default()
    };
    let build = enter(build, status(build::Phase::Pending, BuildReason::CreatingJob, CREATING_JOB, None)).record;
    set_last_good_image(definition);
    definition.current_build = Some(reference(&build));
    definition.build_count += 1;
    build
}

pub(super) fn reference(build: &Build) -> BuildReference {
    let Build { name, uid, phase, input_hash, output_image, .. } = build.clone();
    BuildReference { name, uid, phase, input_hash, output_image }
}

fn set_last_good_image(definition: &mut BuildDefinition) {
    if let Some(current) = definition.current_build.as_ref().filter(|current| !current.output_image.is_empty()) {
        definition.last_good_image.clone_from(&current.output_image);
    }
}

/// Sets a definition's phase from its current build. `record` is that build's record, unless it has been pruned.
pub(super) fn follow_current(mut definition: BuildDefinition, record: Option<&Build>) -> Update<BuildDefinition> {
    let current = definition.current_build.clone().unwrap_or_default();
    let name = &current.name;
    let detail = record.map_or("", |build| &build.message);
    let (phase, reason, message) = match current.phase() {
        // READY promises that the image is known, and the image is one of the details.
        _ if record.is_some_and(|build| build.details_pending) => {
            (Phase::Building, Reason::Building, format!("The build {name} is ending."))
        }
        _ if record.is_some_and(Build::is_retry_open) => {
            (Phase::Building, Reason::Building, format!("The build {name} failed, and is to be run again. {detail}"))
        }
        build::Phase::Succeeded if current.output_image.is_empty() => {
            (Phase::Ready, Reason::Built, format!("The build {name} succeeded, with no image."))
        }
        build::Phase::Succeeded => (Phase::Ready, Reason::Built, format!("The build {name} succeeded.")),
        build::Phase::Failed => (Phase::Failed, Reason::BuildFailed, format!("The build {name} failed. {detail}")),
        build::Phase::Lost => (Phase::Failed, Reason::BuildLost, format!("The build {name} was lost. {detail}")),
        build::Phase::Cancelled => (
            Phase::Waiting,
            Reason::BuildCancelled,
            format!("The build {name} was cancelled. Retry it, or change the inputs."),
        ),
        _ => (Phase::Building, Reason::Building, format!("The build {name} is under way. {detail}")),
    };
    set_last_good_image(&mut definition);
    let ended = record.filter(|build| Builds::is_ended(build)).and_then(|build| build.end_time.or(build.observe_time));
    let build_changed = ended.or(record.and_then(|build| build.create_time));
    let since = build_changed.max(definition.input_change_time);
    set_phase(definition, phase, reason, message, since)
}

/// Also sets the `Degraded` condition, which follows from the phase and the reason.
pub(super) fn set_phase(
    mut definition: BuildDefinition,
    phase: Phase,
    reason: Reason,
    message: String,
    since: Option<Time>,
) -> Update<BuildDefinition> {
    let is_degraded =
        phase == Phase::Failed || matches!(reason, Reason::ConfigMapMissing | Reason::NamespaceNotManaged);
    set_condition(&mut definition.conditions, "Degraded", is_degraded, (reason.to_string(), message.clone()), since);
    let observe_time = if definition.phase() == phase { definition.observe_time } else { since };
    Update::new(
        BuildDefinition { phase: phase.into(), reason: reason.to_string(), message, observe_time, ..definition },
        since,
    )
}
