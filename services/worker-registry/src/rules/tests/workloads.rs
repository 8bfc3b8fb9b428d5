//! The pools of DaemonSets and Argo Rollouts.

use muster_testkit::custom;
use serde_json::json;

use super::*;

#[test]
fn a_daemon_set_is_a_pool_of_as_many_workers_as_it_has_nodes() {
    let status = json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "updatedNumberScheduled": 2});
    let set = custom("apps/v1", "DaemonSet", "queue").set("status", status);
    let mut world = World::new(WorkerDomain::default());
    world.see(&ready().owned_by(&set).crashed("13:01:00", 1, "Error")).see(&set);
    assert_eq!((worker(&world).pool.as_str(), pool(&world).desired), ("queue", 2));
    assert_says(&degraded(&world), &["True CrashLoopBackOff", "exited with code 1"]);
    assert_eq!(world.delete(&set).state::<Pools>(), "DELETED DaemonSetDeleted");
}

#[test]
fn an_argo_rollout_is_a_pool_that_an_abort_degrades_until_its_spec_changes() {
    let rollout = custom("argoproj.io/v1alpha1", "Rollout", "queue").set("metadata/generation", 2);
    let rollout = rollout.set("status", json!({"observedGeneration": "2", "replicas": 1, "updatedReplicas": 1}));
    let mut world = World::new(WorkerDomain::default());
    world.see(&ready()).see(&set_of("queue").owned_by(&rollout)).see(&rollout);
    assert_eq!((state(&world).as_str(), worker(&world).workload.unwrap().kind.as_str()), ("READY Ready", "Rollout"));

    let aborted = rollout.condition("Progressing=False", "13:05:00", "RolloutAborted", "metric web failed");
    assert_eq!(
        degraded(world.see(&aborted)),
        "True RolloutAborted Argo Rollouts aborted its update: metric web failed."
    );
    assert_says(&degraded(world.see(&aborted.set("metadata/generation", 3))), &["False AsExpected"]);
}
