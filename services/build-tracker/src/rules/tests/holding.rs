//! The hold on a managed build's Job, which must keep the Job from running even if someone resumes it.

use muster_model::kinds::Definitions;
use serde_json::{Value, json};

use super::{
    managed::{created, submitted, watched},
    *,
};
use crate::rules::effect::Effect;

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";

fn held_job(template: &Value) -> (World<BuildDomain>, Object) {
    let mut definition = submitted("first", "");
    definition.job_template = muster_testkit::to_struct(template);
    let mut world = watched();
    let held = created(world.put::<Definitions>(&definition));
    (world, held)
}

fn release_of(world: &mut World<BuildDomain>, job: &Object) -> Value {
    let Some(Effect::Release(_, patch)) = world.see(job).effects.pop() else { panic!("the Job was not released") };
    patch
}

#[test]
fn held_job_can_make_no_pod_and_gets_its_parallelism_back() {
    for (spec, completions, parallelism) in [
        (json!({}), json!(1), 1),
        (json!({"parallelism": 3}), json!(null), 3),
        (json!({"completions": 5}), json!(5), 1),
    ] {
        let (mut world, held) = held_job(&json!({"spec": spec}));
        assert_eq!((&held.0["spec"]["parallelism"], &held.0["spec"]["completions"]), (&json!(0), &completions));
        assert_eq!(release_of(&mut world, &held)["spec"], json!({"suspend": false, "parallelism": parallelism}));
    }
}

#[test]
fn job_for_a_queue_joins_it_only_when_released_and_is_left_for_kueue_to_resume() {
    let metadata = json!({"labels": {QUEUE: "ci"}, "annotations": {MIN_PARALLELISM: "2"}});
    let (mut world, held) = held_job(&json!({"metadata": metadata, "spec": {"parallelism": 4}}));
    assert!(!held.0.to_string().contains("kueue"), "{held:?}");

    let patch = release_of(&mut world, &held);
    assert_eq!(patch["spec"], json!({"suspend": true, "parallelism": 4}));
    assert_eq!(patch["metadata"]["labels"], json!({QUEUE: "ci"}));
    assert_eq!(patch["metadata"]["annotations"][MIN_PARALLELISM], "2");

    let queued = held.label(QUEUE, "ci").set("metadata/annotations", json!({}));
    assert_eq!(state(world.see(&queued)), "SUSPENDED Suspended");
    assert_says(&build(&world).message, &["Kueue", "queue ci"]);
}

#[test]
fn job_that_kueue_put_in_its_default_queue_and_resumed_is_handed_back_suspended() {
    let (mut world, held) = held_job(&json!({"spec": {}}));
    let admitted = held.label(QUEUE, "default").set("spec/suspend", false);
    assert_eq!(release_of(&mut world, &admitted)["spec"], json!({"suspend": true, "parallelism": 1}));
}

#[test]
fn job_that_an_older_release_holds_keeps_its_parallelism() {
    let (mut world, held) = held_job(&json!({"spec": {}}));
    let old = held.set("metadata/annotations", json!({"muster.dev/held": "true"})).set("spec/parallelism", 3);
    assert_eq!(release_of(&mut world, &old)["spec"], json!({"suspend": false}));
}
