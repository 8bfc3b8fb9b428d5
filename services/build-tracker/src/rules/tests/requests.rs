//! What callers' requests do to definitions and builds.

use muster_api::{
    Time,
    v1::{
        Build, BuildDefinition,
        build::Phase,
        build_definition::{self, BuildReference},
    },
};
use muster_testkit::at;

use super::managed::submitted;
use crate::{rules::requests::*, template};

fn now() -> Time {
    at("14:00:00").unwrap()
}

fn build_in(phase: Phase) -> Build {
    Build { name: "app-1".into(), uid: "1".into(), phase: phase.into(), current: true, ..Build::default() }
}

#[test]
fn update_dates_only_what_changed_and_says_whether_it_may_delete_a_job() {
    let old = BuildDefinition { config_map_hash: "abc".into(), ..submitted("first", "recipe") };
    let retention = Some(prost_types::Duration::default());
    for (new, is_edit, has_new_inputs, may_delete_job, hash) in [
        (old.clone(), false, false, false, "abc"),
        (BuildDefinition { paused: true, ..old.clone() }, true, false, false, "abc"),
        (BuildDefinition { failed_job_retention: retention, ..old.clone() }, true, false, true, "abc"),
        (BuildDefinition { inputs: [].into(), ..old.clone() }, true, true, true, "abc"),
        (BuildDefinition { input_config_map: "other".into(), ..old.clone() }, true, true, true, ""),
    ] {
        assert_eq!(update_may_delete_job(&old, &new), may_delete_job, "{new:?}");
        let new = update_definition(&old, new, now());
        assert_eq!(new.edit_time == Some(now()), is_edit, "{new:?}");
        assert_eq!(new.input_change_time == Some(now()), has_new_inputs, "{new:?}");
        assert_eq!(new.config_map_hash, hash);
    }
}

#[test]
fn deleted_definition_keeps_no_secrets_and_cannot_be_updated() {
    let definition = submitted("first", "");
    assert_eq!(check_can_update(&definition), Ok(()));
    let deleted = delete_definition(definition);
    assert!(deleted.job_template.is_none() && deleted.inputs.is_empty());
    assert!(check_can_update(&deleted).is_err());
}

#[test]
fn deleting_a_definition_cancels_only_an_open_build() {
    for (before, after) in
        [(Phase::Running, Phase::Cancelled), (Phase::Failed, Phase::Failed), (Phase::Lost, Phase::Lost)]
    {
        let build = detach_build(build_in(before), now());
        assert_eq!((build.phase(), build.current), (after, false));
    }
}

#[test]
fn cancel_can_be_repeated_but_changes_no_other_ending() {
    let cancelled = cancel_build(build_in(Phase::Running), now()).unwrap();
    assert_eq!((cancelled.reason.as_str(), cancelled.end_time), ("CancelRequested", Some(now())));
    assert_eq!(cancel_build(cancelled.clone(), at("15:00:00").unwrap()), Ok(cancelled));
    assert_eq!(cancel_build(build_in(Phase::Failed), now()).unwrap_err(), "the build has already ended as FAILED");
}

#[test]
fn retry_replaces_the_current_build_and_forgets_earlier_successes_of_the_same_inputs() {
    let mut definition = submitted("first", "");
    let success = |input_hash| BuildReference { input_hash, ..BuildReference::default() };
    definition.reusable_builds = vec![success(template::input_hash(&definition, "")), success("other".into())];
    let (definition, builds) =
        retry_build(Some(definition), Some(build_in(Phase::Failed)), &build_in(Phase::Failed), "2".into(), now())
            .unwrap();
    let builds: Vec<_> = builds.iter().map(|build| (build.uid.as_str(), build.phase(), build.current)).collect();
    assert_eq!(builds, [("1", Phase::Failed, false), ("2", Phase::Pending, true)]);
    assert_eq!(definition.phase(), build_definition::Phase::Building);
    assert_eq!(definition.reusable_builds, [success("other".into())]);
}

#[test]
fn retry_is_refused_while_no_new_build_can_start() {
    let definition = || submitted("first", "");
    for (definition, current, words) in [
        (None, Phase::Failed, "has been deleted"),
        (Some(delete_definition(definition())), Phase::Failed, "has been deleted"),
        (Some(definition()), Phase::Running, "app-1 is still under way"),
        (Some(BuildDefinition { paused: true, ..definition() }), Phase::Failed, "is paused"),
        (Some(submitted("first", "recipe")), Phase::Failed, "recipe has not been seen"),
    ] {
        let why = retry_build(definition, Some(build_in(current)), &build_in(current), "2".into(), now()).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}
