use muster_api::v1::retry::Phase;
use muster_model::{EffectError, marks::RETRY_ANNOTATION};
use muster_testkit::{at, custom};
use serde_json::{Value, json};

use super::*;
use crate::rules::{
    copy::{Copyable, Order, Served},
    effect::Effect,
    retry,
};

fn annotated(job: Object, count: &str) -> Object {
    let container = json!({"name": "main", "env": [{"name": "TOKEN", "value": "hunter2"}]});
    let pod = json!({"metadata": {"labels": {"job-name": "ci", "team": "web"}}, "spec": {"containers": [container]}});
    job.annotation(RETRY_ANNOTATION, count)
        .set("metadata/generation", 1)
        .set("spec/template", pod)
        .set("spec/selector", json!({}))
}

/// A Job with the annotation has been evicted.
fn failed(count: &str) -> World<BuildDomain> {
    let mut world = world();
    world.clock("13:20:02").delete(&evicted()).see(&annotated(gave_up(), count)).confirm("13:20:05");
    world
}

fn original(world: &World<BuildDomain>) -> Build {
    world.records::<Builds>().into_iter().find(|build| build.name == "ci").unwrap()
}

/// The copy that the latest effect makes, as the API server would then have it.
fn made_copy(world: &mut World<BuildDomain>, uid: &str) -> Object {
    let Some(Effect::Copy(order)) = world.effects.pop() else { panic!("no copy was asked for") };
    Object(order.manifest(&annotated(gave_up(), "1").0).unwrap())
        .set("kind", "Job")
        .set("apiVersion", "batch/v1")
        .set("metadata/uid", uid)
        .created("13:20:13")
}

fn released(copy: &Object) -> Object {
    let mut copy = copy.clone().set("spec/suspend", false);
    copy.0["metadata"]["annotations"].as_object_mut().unwrap().retain(|key, _| !key.contains("held"));
    copy
}

#[test]
fn an_evicted_job_is_copied_after_a_wait_released_once_stored_and_a_second_copy_is_removed() {
    let mut world = failed("1");
    assert_eq!((original(&world).retry_phase(), world.effects.len()), (Phase::Waiting, 0));
    let copy = made_copy(world.confirm("13:20:13"), "copy");
    let pod = &copy.0["spec"]["template"];
    assert_eq!((&pod["metadata"]["labels"], &copy.0["spec"]["selector"]), (&json!({"team": "web"}), &Value::Null));
    assert!(pod["spec"]["affinity"].to_string().contains(r#""operator":"NotIn","values":["node-1"]"#));

    world.see(&copy).stop().start();
    assert!(matches!(world.effects.pop(), Some(Effect::ReleaseCopy(_, target, _)) if target.uid == "copy"));
    assert_eq!(world.records::<Builds>().len(), 1);
    world.delete(&released(&copy).started("13:20:14").completed("13:20:20"));
    let [first, second] = world.records::<Builds>().try_into().unwrap();
    assert_eq!((first.successor_uid(), &second.retry_of, second.retry_number), (Some(&*second.uid), &first.uid, 1));

    // A former leader's request arrives when all is over, and the failed build has left memory.
    world.delete(&annotated(gave_up(), "1")).prune(&gave_up()).effects.clear();
    world.see(&copy.set("metadata/uid", "late"));
    assert!(
        matches!(&world.effects[..], [Effect::RemoveCopy(_, target)] if target.uid == "late"),
        "{:?}",
        world.effects
    );
    assert!(!world.stored_text().contains("hunter2"));
}

#[test]
fn a_copy_that_a_restore_of_etcd_has_made_held_again_is_released_again() {
    let mut world = failed("1");
    let copy = made_copy(world.confirm("13:20:13"), "copy");
    world.see(&copy).see(&released(&copy)).effects.clear();
    assert_eq!(original(&world).retry_phase(), Phase::Started);
    world.list(&copy);
    assert!(matches!(&world.effects[..], [Effect::ReleaseCopy(_, target, _)] if target.uid == "copy"));
}

#[test]
fn a_refusal_says_why() {
    let refusal =
        |world: &World<BuildDomain>| original(world).retry.filter(|it| it.phase() == Phase::Refused).unwrap().message;
    assert_says(&refusal(&failed("many")), &["not a number from 0 to 5"]);
    assert_says(&refusal(failed("1").delete(&annotated(gave_up(), "1"))), &["its Job has gone"]);
    assert_eq!(original(&failed("0")).retry, None);

    let mut world = failed("1");
    world.effect_error = Some(EffectError { message: "a policy refuses it".into(), permanent: true });
    assert_says(&refusal(world.confirm("13:20:13")), &["because a policy refuses it."]);

    let mut world = super::world();
    world
        .clock("13:20:02")
        .see(&running().exited("13:20:00", 1, "Error", ""))
        .see(&annotated(gave_up(), "5"))
        .confirm("13:21:00");
    assert_says(&refusal(&world), &["would not help"]);

    let mut world = World::new(BuildDomain { retries: RetryPolicy::default(), ..domain() });
    world.clock("13:20:02").delete(&evicted()).see(&annotated(gave_up(), "1")).confirm("13:21:00");
    assert_says(&refusal(&world), &["manage.retryNamespaces"]);
    assert_eq!(world.effects, []);
}

#[test]
fn a_failure_whose_pod_was_never_seen_is_not_retried_since_its_own_code_may_be_at_fault() {
    let mut world = world();
    world.clock("13:20:02").see(&annotated(gave_up(), "5")).confirm("13:21:00");
    let build = original(&world);
    let retry = build.retry.unwrap();
    assert_eq!((build.failure_reason.as_str(), retry.phase()), ("NoEvidence", Phase::Refused));
    assert_says(&retry.message, &["did not see the cause"]);
    assert_eq!(world.effects, []);
}

#[test]
fn a_waiting_retry_is_refused_if_the_cause_turns_out_to_be_the_builds_own() {
    let mut waiting = original(&failed("1"));
    assert!(waiting.is_retry_open());
    waiting.set_failure_class(muster_api::v1::build::FailureClass::Workload);
    waiting.failure_reason = "NonZeroExit".to_owned();
    let mut budget = retry::Budget::default();
    let changed = retry::admit([waiting].into_iter(), &mut budget, 60, at("13:21:00").unwrap());
    assert_says(&changed[0].retry.as_ref().unwrap().message, &["would not help"]);
    assert_eq!(budget.start_times, []);
}

#[test]
fn a_build_is_retried_at_most_five_times_each_after_twice_the_wait() {
    let plan = |retry_number| {
        crate::rules::retry::plan(&Build { retry_number, ..original(&failed("99")) }, true).unwrap().message
    };
    assert_says(&plan(4), &["after 2m40s, as retry 5 of 5"]);
    assert_says(&plan(5), &["all its retries"]);
}

#[test]
fn an_annotation_makes_no_job_a_copy_and_retries_no_old_failure() {
    let mut world = world();
    world.clock("13:20:02").delete(&evicted()).see(&gave_up()).confirm("13:20:05");
    world.see(&annotated(gave_up(), "1")).confirm("13:30:00");
    let uid = original(&world).uid;
    world.see(&job("forged").annotation("muster.dev/retry-of", &uid));
    assert!(world.records::<Builds>().iter().all(|build| build.retry.is_none() && build.retry_of.is_empty()));
    assert_eq!(world.effects, []);
}

#[test]
fn the_budget_holds_for_the_whole_cluster_across_a_restart() {
    let mut world = world();
    for name in ["a", "b", "c"] {
        let job = annotated(
            job(name).started("13:19:19").set("status/failed", 1).failed("13:20:02", "BackoffLimitExceeded"),
            "1",
        );
        world.clock("13:20:02").delete(&evicted().set("metadata/uid", name).owned_by(&job)).see(&job);
    }
    world.confirm("13:20:13").stop().start().confirm("14:00:00");
    let mut phases: Vec<_> = world.records::<Builds>().iter().map(Build::retry_phase).collect();
    phases.sort();
    assert_eq!(phases, [Phase::Waiting, Phase::Starting, Phase::Starting]);
}

#[test]
fn a_copy_is_held_in_its_engines_way_and_an_edited_spec_is_not_copied() {
    for (kind, hold, affinity) in [
        (Copyable::PipelineRun, ("status", json!("PipelineRunPending")), "/spec/taskRunTemplate/podTemplate/affinity"),
        (Copyable::Workflow, ("suspend", json!(true)), "/spec/affinity"),
    ] {
        let run = custom("x/v1", "Run", "run").set("spec/params", "kept").set("metadata/generation", 1);
        let run = run.label("workflows.argoproj.io/completed", "true").set("status/phase", "Failed");
        let (namespace, name, uid) = Default::default();
        let order = Order {
            served: Served { kind, version: "v1".into() },
            original: muster_model::Target { namespace, name, uid, resource_version: None },
            generation: 1,
            name: "run-retry".into(),
            build_uid: "b".into(),
            avoided_node: "n".into(),
        };
        let copy = order.manifest(&run.0).unwrap();
        assert_eq!((&copy["spec"][hold.0], &copy["spec"]["params"]), (&hold.1, &json!("kept")));
        assert!(
            copy.pointer(affinity).is_some() && copy["status"].is_null() && copy["metadata"]["labels"] == json!({})
        );
        assert!(order.manifest(&run.set("metadata/generation", 2).0).is_err());
    }
}
