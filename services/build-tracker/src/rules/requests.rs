//! What a caller's request does to a definition or a build. The handlers store the result, and the other rules act on it.
//!
//! An `Err` tells the caller why the record's state does not allow the request.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{Build, BuildDefinition, build, build_definition::Phase},
};
use muster_model::{
    Kind, derived_uid,
    kinds::{Builds, Definitions},
};

use super::{
    definition::{Reason, begin_build, follow_current, reference, set_phase},
    retry,
    status::{Reason as BuildReason, enter, status},
};
use crate::template;

pub(crate) fn create_definition(mut definition: BuildDefinition, now: Time) -> BuildDefinition {
    definition.managed = true;
    definition.create_time = Some(now);
    definition.input_change_time = Some(now);
    definition.edit_time = Some(now);
    set_phase(definition, Phase::Waiting, Reason::Submitted, "It has just been created.".to_owned(), Some(now)).record
}

pub(crate) fn check_can_update(definition: &BuildDefinition) -> Result<(), &'static str> {
    if Definitions::is_ended(definition) { Err("the definition has been deleted") } else { Ok(()) }
}

/// Dates the changes from `old` to `new`.
pub(crate) fn update_definition(old: &BuildDefinition, mut new: BuildDefinition, now: Time) -> BuildDefinition {
    if new != *old {
        new.edit_time = Some(now);
    }
    if has_new_inputs(old, &new) {
        new.input_change_time = Some(now);
    }
    if new.input_config_map != old.input_config_map {
        new.config_map_hash.clear();
    }
    new
}

/// Whether an update can make Muster delete a Job, either by superseding its build or by ending its retention.
pub(crate) fn update_may_delete_job(old: &BuildDefinition, new: &BuildDefinition) -> bool {
    has_new_inputs(old, new) || new.failed_job_retention != old.failed_job_retention
}

/// The ConfigMap's name counts as an input here. Its content does not, because an update cannot change that.
fn has_new_inputs(old: &BuildDefinition, new: &BuildDefinition) -> bool {
    template::input_hash(new, "") != template::input_hash(old, "")
}

/// The record stays for the sake of its history. It loses its template and inputs, which can contain secrets.
pub(crate) fn delete_definition(definition: BuildDefinition) -> BuildDefinition {
    let BuildDefinition { namespace, name, uid, labels, create_time, managed, .. } = definition;
    let kept = BuildDefinition { namespace, name, uid, labels, create_time, managed, ..Default::default() };
    let reason = Reason::Deleted.to_string();
    BuildDefinition { phase: Phase::Deleted.into(), reason, message: "It was deleted.".to_owned(), ..kept }
}

/// The current build of a definition that is being deleted stops being current, and is cancelled if it is open.
pub(crate) fn detach_build(build: Build, now: Time) -> Build {
    let build = retry::no_longer_current(build);
    let ending =
        status(build::Phase::Cancelled, BuildReason::DefinitionDeleted, "Its definition was deleted.", Some(now));
    if Builds::is_ended(&build) { build } else { enter(build, ending).record }
}

/// Cancelling a cancelled build changes nothing, so a caller may repeat the request.
pub(crate) fn cancel_build(build: Build, now: Time) -> Result<Build, String> {
    let ending = status(build::Phase::Cancelled, BuildReason::CancelRequested, "A caller cancelled it.", Some(now));
    match build.phase() {
        build::Phase::Cancelled => Ok(build),
        phase if Builds::is_ended(&build) => Err(format!("the build has already ended as {}", phase.as_str_name())),
        _ => Ok(enter(build, ending).record),
    }
}

/// Starts the retry of a definition's `failed` build. Returns the records that change.
pub(crate) fn start_retry(definition: BuildDefinition, failed: Build, now: Time) -> (BuildDefinition, Vec<Build>) {
    let uid = derived_uid::<Builds>(&["automatic retry", &failed.uid]);
    // Builds are listed by creation time, so a build must be created after its predecessor.
    let now = now.max(failed.create_time.unwrap_or_default() + Duration::from_micros(1));
    retry_build(Some(definition.clone()), Some(failed.clone()), &failed, uid, now)
        .unwrap_or_else(|why| (definition, vec![Build { retry: Some(retry::refused(&why)), ..failed }]))
}

/// Builds a definition's current inputs again, as a new build with `uid` that repeats `repeated`. Returns the
/// records that change.
pub(crate) fn retry_build(
    definition: Option<BuildDefinition>,
    current: Option<Build>,
    repeated: &Build,
    uid: String,
    now: Time,
) -> Result<(BuildDefinition, Vec<Build>), String> {
    let Some(mut definition) = definition.filter(|definition| !Definitions::is_ended(definition)) else {
        return Err("the build's definition has been deleted".to_owned());
    };
    if let Some(open) = current.as_ref().filter(|build| !Builds::is_ended(build)) {
        return Err(format!("the build {} is still under way; wait for it or cancel it", open.name));
    }
    if definition.paused {
        return Err("the build's definition is paused; resume it first".to_owned());
    }
    if !definition.input_config_map.is_empty() && definition.config_map_hash.is_empty() {
        return Err(format!("the ConfigMap {} has not been seen", definition.input_config_map));
    }

    definition.current_build = current.as_ref().map(reference).or(definition.current_build);
    let build = Build {
        retry_of: repeated.uid.clone(),
        // A caller's retry of a build that no annotation retries starts the count again.
        retry_number: if repeated.is_retry_open() { repeated.retry_number + 1 } else { 0 },
        avoided_node: retry::node_to_avoid(repeated),
        ..begin_build(&mut definition, uid, now)
    };
    // The caller wants a fresh image, so an earlier success of these inputs must not be reused later.
    definition.reusable_builds.retain(|success| success.input_hash != build.input_hash);
    let definition = follow_current(definition, Some(&build)).record;
    let replaced = current.map(|current| match current.is_retry_open() {
        true => Build { current: false, retry: Some(retry::started(&build.name, build.uid.clone())), ..current },
        false => retry::no_longer_current(current),
    });
    Ok((definition, replaced.into_iter().chain([build]).collect()))
}
