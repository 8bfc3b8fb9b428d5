//! A definition: exactly one current build, for the current inputs.
//!
//! Only the current build is ever open. When the inputs change it ends first, and then its successor begins.

use std::time::Duration;

use muster_api::{
    Time,
    store::ConfigMapState,
    v1::{
        Build, BuildDefinition, build,
        build_definition::{BuildReference, Phase},
    },
};
use muster_model::{Kind, Observed, Update, derived_uid, marks::BUILD_INPUT_LABEL, set_condition};

use super::{
    Reason as BuildReason, enter,
    managed::{CREATING_JOB, saw_change},
    status,
};
use crate::{record::Builds, template};

const REUSABLE_KEPT: usize = 50;

pub(crate) struct Situation {
    /// The record of the current build. That of a reused one may have been pruned.
    pub current: Option<Build>,
    pub config_map: Option<Observed<ConfigMapState>>,
    pub config_maps_proven: Option<Time>,
    pub may_write: bool,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Reason {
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

/// Returns the definition as it should be, and the builds that change with it. `look_up` gets a build by its uid.
pub(crate) fn decide(
    mut definition: BuildDefinition,
    situation: &Situation,
    mut look_up: impl FnMut(&str) -> Option<Build>,
) -> (Update<BuildDefinition>, Vec<Update<Build>>) {
    let Situation { current, config_map, config_maps_proven, may_write } = situation;
    let uses_config_map = !definition.input_config_map.is_empty();
    definition.config_map_hash = config_map.as_ref().map(|map| map.state.hash.clone()).unwrap_or_default();
    definition.current_build = current.as_ref().map(reference).or(definition.current_build);
    let is_missing = uses_config_map && config_map.is_none();
    let wanted = template::input_hash(&definition, &definition.config_map_hash);
    let is_trusted =
        !current.as_ref().is_some_and(|build| saw_change(build, config_map.as_ref().map(|map| &map.state)));
    let stands = |current: &BuildReference| match current.phase() {
        build::Phase::Superseded => false,
        build::Phase::Succeeded if !is_trusted => false,
        _ => current.input_hash == wanted,
    };
    let is_open = current.as_ref().is_some_and(|build| !Builds::is_ended(build) || build.details_pending);

    if *may_write && (is_open || definition.current_build.as_ref().is_some_and(stands)) {
        // A build whose record was pruned, or had left memory, comes back as not current.
        let recalled = current
            .clone()
            .filter(|build| !build.current)
            .map(|build| Update::new(Build { current: true, ..build }, None));
        return (report(definition, current.as_ref()), recalled.into_iter().collect());
    }
    if is_trusted {
        note_image(&mut definition);
    }

    // Feeds replay after an outage. Waiting for the end of that keeps content that is already outdated from being built.
    let changed = definition.edit_time.max(config_map.as_ref().and_then(|map| map.observe_time));
    let obstacle = match () {
        () if !may_write => {
            Some((Reason::NamespaceNotManaged, "Its namespace is not in MUSTER_MANAGE_NAMESPACES.".to_owned()))
        }
        () if definition.paused => Some((Reason::Paused, "It is paused, and its inputs are not built.".to_owned())),
        () if uses_config_map && *config_maps_proven < changed => {
            let hint =
                if config_maps_proven.is_none() { " The kube-watcher needs MUSTER_MANAGE_NAMESPACES too." } else { "" };
            Some((Reason::ConfirmingInputs, format!("Muster is making sure that it has the latest ConfigMap.{hint}")))
        }
        () if is_missing => {
            let name = &definition.input_config_map;
            Some((
                Reason::ConfigMapMissing,
                format!("There is no ConfigMap {name} with the label {BUILD_INPUT_LABEL}."),
            ))
        }
        () => None,
    };
    if let Some((reason, message)) = obstacle {
        let deadline = changed.filter(|_| reason == Reason::ConfirmingInputs);
        return (Update { deadline, ..stand(definition, Phase::Waiting, reason, message, changed) }, Vec::new());
    }

    let last = definition.current_build.take();
    definition.reusable_builds.extend(last.filter(|last| last.phase() == build::Phase::Succeeded && is_trusted));
    let next = match definition.reusable_builds.iter().position(|success| success.input_hash == wanted) {
        Some(index) => {
            let success = definition.current_build.insert(definition.reusable_builds.remove(index));
            look_up(&success.uid).map(|build| Build { current: true, ..build })
        }
        None => {
            let uid = derived_uid::<Builds>(&[&definition.uid, &definition.build_count.to_string(), &wanted]);
            let after_last = current.as_ref().and_then(|last| Some(last.create_time? + Duration::from_micros(1)));
            Some(begin(&mut definition, uid, changed.max(after_last).unwrap_or_default()))
        }
    };
    definition.reusable_builds.drain(..definition.reusable_builds.len().saturating_sub(REUSABLE_KEPT));

    let retired = current.clone().map(|build| Build { current: false, ..build });
    let builds = retired.into_iter().chain(next.clone()).map(|build| Update {
        since: build.create_time,
        record: build,
        deadline: None,
    });
    (report(definition, next.as_ref()), builds.collect())
}

/// A definition that has just been created.
pub(crate) fn submitted(definition: BuildDefinition, now: Time) -> BuildDefinition {
    let definition = BuildDefinition {
        managed: true,
        create_time: Some(now),
        input_change_time: Some(now),
        edit_time: Some(now),
        ..definition
    };
    stand(definition, Phase::Waiting, Reason::Submitted, "It has just been created.".to_owned(), Some(now)).record
}

/// A definition that has been deleted. It stays so that its history does, but without its template and inputs, which can
/// hold secrets.
pub(crate) fn deleted(definition: BuildDefinition) -> BuildDefinition {
    let BuildDefinition { namespace, name, uid, labels, create_time, managed, .. } = definition;
    let kept = BuildDefinition { namespace, name, uid, labels, create_time, managed, ..Default::default() };
    let (reason, message) = (Reason::Deleted.to_string(), "It was deleted.".to_owned());
    BuildDefinition { phase: Phase::Deleted.into(), reason, message, ..kept }
}

/// Builds the current inputs afresh, after `current` has ended. Returns the definition and the new build.
pub(crate) fn retried(
    mut definition: BuildDefinition,
    current: Option<&Build>,
    uid: String,
    now: Time,
) -> (BuildDefinition, Build) {
    definition.current_build = current.map(reference).or(definition.current_build);
    let build = begin(&mut definition, uid, now);
    definition.reusable_builds.retain(|success| success.input_hash != build.input_hash);
    (report(definition, Some(&build)).record, build)
}

/// Makes a new build of the current inputs the current one.
pub(crate) fn begin(definition: &mut BuildDefinition, uid: String, now: Time) -> Build {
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
    note_image(definition);
    definition.current_build = Some(reference(&build));
    definition.build_count += 1;
    build
}

fn reference(build: &Build) -> BuildReference {
    let Build { name, uid, phase, input_hash, output_image, .. } = build.clone();
    BuildReference { name, uid, phase, input_hash, output_image }
}

fn note_image(definition: &mut BuildDefinition) {
    if let Some(current) = definition.current_build.as_ref().filter(|current| !current.output_image.is_empty()) {
        definition.last_good_image.clone_from(&current.output_image);
    }
}

/// Says how a definition stands by its current build, whose record may be gone.
fn report(mut definition: BuildDefinition, record: Option<&Build>) -> Update<BuildDefinition> {
    let current = definition.current_build.clone().unwrap_or_default();
    let (name, detail) = (&current.name, record.map_or("", |build| &build.message));
    let (phase, reason, message) = match current.phase() {
        // READY promises that the image is known.
        _ if record.is_some_and(|build| build.details_pending) => {
            (Phase::Building, Reason::Building, format!("The build {name} is ending."))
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
    note_image(&mut definition);
    let since = record.and_then(|build| {
        build.end_time.or(build.observe_time).filter(|_| Builds::is_ended(build)).or(build.create_time)
    });
    let since = since.max(definition.input_change_time);
    stand(definition, phase, reason, message, since)
}

fn stand(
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
