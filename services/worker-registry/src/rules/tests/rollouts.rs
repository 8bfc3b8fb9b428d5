//! The records of rollouts.

use muster_api::v1::Rollout;
use muster_model::kinds::Rollouts;
use muster_testkit::{custom, event, stamp};
use serde_json::{Value, json};

use super::*;

fn template(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": format!("registry.example/app:{image}")}]}})
}

/// The Deployment at a revision, with one old pod and one new pod that is not available.
fn rolling(revision: i64, template: Value) -> Object {
    let status = json!({"observedGeneration": revision, "replicas": 2, "updatedReplicas": 1, "availableReplicas": 1});
    let deployment = deployment("queue").set("metadata/generation", revision).set("spec/template", template);
    deployment.annotation("deployment.kubernetes.io/revision", &revision.to_string()).set("status", status)
}

fn available(deployment: Object) -> Object {
    deployment.set("status/replicas", 1)
}

fn set_at(revision: i64, template: Value) -> Object {
    let set = replica_set(&format!("queue-{revision}")).owned_by(&deployment("queue")).set("spec/template", template);
    set.annotation("deployment.kubernetes.io/revision", &revision.to_string())
        .label("pod-template-hash", &revision.to_string())
}

fn pod_at(revision: i64) -> Object {
    let pod = pod(&format!("queue-{revision}-a")).owned_by(&set_at(revision, Value::Null)).created("13:10:00");
    pod.label("pod-template-hash", &revision.to_string()).scheduled("node-1", "13:10:00")
}

/// A world in which the second revision has just begun.
fn updating() -> TestWorld {
    let mut world = World::new(WorkerDomain::default());
    world.list(&available(rolling(1, template("v1")))).see(&set_at(1, template("v1"))).clock("13:10:00");
    world.see(&rolling(2, template("v2"))).see(&set_at(2, template("v2")));
    world
}

fn latest(world: &TestWorld) -> Rollout {
    world.records::<Rollouts>().pop().unwrap()
}

fn states(world: &TestWorld) -> Vec<String> {
    world
        .records::<Rollouts>()
        .iter()
        .map(|it| format!("{} {} {}", it.revision, it.phase().as_str_name(), it.reason))
        .collect()
}

#[test]
fn a_rollout_is_complete_only_once_its_pods_have_stayed_available() {
    let (done, mut world) = (available(rolling(2, template("v2"))), updating());
    world.clock("13:11:00").see(&done).confirm("13:11:05").see(&done.clone().set("status/availableReplicas", 0));
    assert_eq!(
        states(world.confirm("13:12:00").see(&done).confirm("13:12:09")),
        ["1 COMPLETE Available", "2 PROGRESSING RollingOut"]
    );
    let rollout = latest(world.confirm("13:12:10"));
    assert_eq!(rollout.message, "Revision 2 changed the image from v1 to v2. All its pods became available.");
    assert_eq!((rollout.create_time, rollout.end_time), (at("13:10:00"), at("13:12:00")));
}

#[test]
fn only_a_plain_cause_stalls_a_rollout_before_its_deadline() {
    let crashed = |pod: Object, time| pod.running("13:10:01").crashed(time, 1, "Error");
    let old_crashing = crashed(crashed(pod_at(1), "13:10:02"), "13:10:12");
    for (pod, expected, cause) in [
        (pod_at(2).waiting("ImagePullBackOff", "not found"), "2 STALLED ImagePullBackOff", "not found"),
        (pod_at(2).waiting("ImagePullBackOff", "429 Too Many Requests"), "2 PROGRESSING RollingOut", "429"),
        (crashed(pod_at(2), "13:10:02"), "2 PROGRESSING RollingOut", "exited with code 1"),
        (crashed(crashed(pod_at(2), "13:10:02"), "13:10:12"), "2 STALLED CrashLoop", "Its pods keep crashing."),
        (old_crashing, "2 PROGRESSING RollingOut", "v2. 1 of 1 pods are updated."),
    ] {
        let mut world = updating();
        assert_eq!(states(world.clock("13:10:20").see(&pod))[1], expected);
        assert_says(&latest(&world).message, &[cause]);
    }
}

#[test]
fn a_failing_probe_is_shown_until_the_deadline_and_the_failed_rollout_outlasts_its_rollback() {
    let unready = pod_at(2).running("13:10:01").condition("Ready=False", "13:10:01", "", "");
    let mut world = updating();
    world.clock("13:10:20").see(&unready).see(&event(
        &unready,
        "13:10:05",
        "Unhealthy",
        "Readiness probe failed: HTTP 404",
    ));
    let cause = "Revision 2 changed the image from v1 to v2. The pod fails its readiness probe: HTTP 404.";
    assert_eq!(latest(&world).message, format!("{cause} 1 of 1 pods are updated."));

    world.clock("13:20:00").see(&rolling(2, template("v2")).condition(
        "Progressing=False",
        "13:20:00",
        "ProgressDeadlineExceeded",
        "",
    ));
    assert_eq!(latest(&world).message, format!("{cause} It is past its progress deadline."));
    assert_eq!(pool(&world).preceding_rollout, "Revision 2 changed the image from v1 to v2.");

    world.clock("13:21:00").see(&rolling(3, template("v1"))).delete(&unready);
    assert_eq!(states(&world), ["1 COMPLETE Available", "2 ROLLED_BACK RolledBack", "3 PROGRESSING RollingOut"]);
    assert_says(&world.records::<Rollouts>()[1].message, &[cause, "It was rolled back to revision 1."]);
    assert_eq!(latest(&world).summary, "Revision 3 rolled back to revision 1 and changed the image from v2 to v1.");
}

#[test]
fn rollouts_that_pass_while_the_registry_is_away_get_their_records_and_only_the_latest_stays_in_memory() {
    let mut world = updating();
    let size = world.engine().size();
    world.stop().clock("13:11:00").see(&available(rolling(2, template("v2")))).see(&rolling(3, template("v3")));
    world.see(&rolling(4, template("v4"))).list(&rolling(6, template("v6"))).start();
    let expected = [
        "1 COMPLETE Available",
        "2 COMPLETE Available",
        "3 SUPERSEDED NewRevision",
        "4 LOST RolloutUnseen",
        "6 PROGRESSING RollingOut",
    ];
    assert_eq!(states(&world), expected);
    let revision = world.revision();
    assert_eq!((world.stop().start().revision(), world.engine().size()), (revision, size));
}

#[test]
fn changes_name_what_differs_and_store_no_value_that_may_be_secret() {
    let with = |secret: &str, memory: &str, path: &str| {
        let probe = json!({"httpGet": {"path": format!("{path}?key={secret}"), "port": 80, "httpHeaders": [{"value": secret}]}});
        let container = json!({
            "name": "main", "image": "app", "args": [secret], "resources": {"limits": {"memory": memory}},
            "env": [{"name": "DATABASE", "value": secret}, {"name": "SAME", "value": "private-same"}],
            "readinessProbe": probe, "livenessProbe": {"exec": {"command": [secret]}},
        });
        json!({"spec": {"containers": [container]}})
    };
    let mut new = with("private-b", "2Gi", "/ready");
    new["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "keys", "mountPath": "/keys"}]);
    new["spec"]["initContainers"] = json!([{"name": "migrate", "image": "app", "args": ["private-c"]}]);
    let writer =
        |manager, time| json!({"manager": manager, "time": stamp(time), "fieldsV1": {"f:spec": {"f:template": {}}}});
    let changed = rolling(2, new)
        .set("metadata/managedFields", json!([writer("helm", "13:00:00"), writer("kubectl-set", "13:09:58")]));
    let changed = changed.annotation("kubernetes.io/change-cause", "kubectl set env deploy/queue DATABASE=private-b");

    let mut world = World::new(WorkerDomain::default());
    let rollout = latest(world.see(&rolling(1, with("private-a", "1Gi", "/"))).clock("13:10:00").see(&changed));
    assert_eq!(
        Vec::from_iter(rollout.changes.iter().map(|change| &change.description)),
        [
            "changed the arguments of main",
            "changed the memory limit of main from 1Gi to 2Gi",
            "changed the readiness probe of main from GET / on port 80 to GET /ready on port 80",
            "changed the liveness probe of main",
            "set the mount /keys of main to the volume keys",
            "changed the variable DATABASE of main",
            "added the container migrate",
        ]
    );
    let author = rollout.author.unwrap();
    assert_eq!([author.field_manager, author.change_cause], ["kubectl-set", "kubectl set env"]);
    assert_eq!(rollout.create_time, at("13:09:58"));
    assert!(!world.stored_text().contains("private-"));
}

#[test]
fn scaling_is_no_rollout() {
    let scaled = rolling(2, template("v2")).set("metadata/generation", 3).set("spec/replicas", 5);
    assert_eq!(states(updating().see(&scaled)).len(), 2);
}

#[test]
fn a_rollout_that_began_before_muster_did_gets_its_changes_from_the_replica_sets() {
    let mut world = World::new(WorkerDomain::default());
    world.list(&rolling(7, template("v2"))).list(&set_at(5, template("v1"))).list(&set_at(7, template("v2")));
    assert_eq!(latest(&world).summary, "Revision 7 changed the image from v1 to v2.");
}

#[test]
fn a_stateful_set_stalls_at_its_pools_start_timeout() {
    let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "updateRevision": "a"});
    let set = custom("apps/v1", "StatefulSet", "queue")
        .set("metadata/generation", 1)
        .set("spec/template", template("v1"))
        .set("status", status);
    let waiting = starting()
        .owned_by(&set)
        .label("controller-revision-hash", "a")
        .waiting("CreateContainerConfigError", "no Secret");
    let mut world = World::new(WorkerDomain::default());
    assert_eq!(states(world.see(&set).see(&waiting).confirm("13:09:59")), ["1 PROGRESSING RollingOut"]);
    assert_eq!(states(world.confirm("13:10:00")), ["1 STALLED ProgressDeadlineExceeded"]);
}

#[test]
fn revisions_that_repeat_after_a_restore_of_etcd_get_records_of_their_own() {
    let mut world = updating();
    world.clock("13:11:00").list(&rolling(1, template("v1"))).clock("13:12:00").see(&rolling(2, template("v3")));
    assert_eq!(
        states(&world),
        ["1 COMPLETE Available", "2 LOST RolloutUnseen", "1 SUPERSEDED NewRevision", "2 PROGRESSING RollingOut"]
    );
    assert_eq!(latest(&world).summary, "Revision 2 changed the image from v1 to v3.");
}

#[test]
fn rollout_finds_its_pods_when_a_restore_of_etcd_takes_its_number_back() {
    // In the second case the generation has caught up again, so only the template shows which ReplicaSet is current.
    for (generation, expected) in [(2, "2 STALLED ImagePullBackOff"), (4, "4 STALLED ImagePullBackOff")] {
        let mut world = updating();
        world.clock("13:11:00").see(&rolling(3, template("v3"))).clock("13:12:00").see(&rolling(4, template("v2")));
        world.clock("13:13:00").list(&rolling(2, template("v2")).set("metadata/generation", generation));
        world.see(&pod_at(2).waiting("ImagePullBackOff", "not found"));
        assert_eq!(states(&world).last().unwrap(), expected);
    }
}
