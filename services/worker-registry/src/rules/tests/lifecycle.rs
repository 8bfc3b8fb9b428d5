//! A worker follows its pod.

use muster_testkit::{job, node, stateful_set};
use serde_json::json;

use super::*;

#[test]
fn worker_follows_its_pod_from_start_to_deletion() {
    let mut world = world();
    let unready = ready().condition("Ready=False", "13:01:00", "", "probe failed");
    // Whether a deleted pod is Failed or Succeeded depends only on its container's exit code.
    let killed = ready().deleting("13:02:00").exited("13:02:30", 137, "Error", "");
    for (pod, expected) in [
        (starting(), "STARTING Starting"),
        (starting().waiting("ErrImagePull", "not found"), "STARTING ImagePullBackOff"),
        (ready(), "READY Ready"),
        (unready, "UNREADY NotReady"),
        (ready().crashed("13:01:30", 137, "OOMKilled"), "UNREADY CrashLoopBackOff"),
        (ready().deleting("13:02:00"), "STOPPING PodDeleted"),
        (killed.clone(), "STOPPING PodDeleted"),
    ] {
        assert_eq!(world.see(&pod).state::<Workers>(), expected);
    }
    assert_eq!(world.delete(&killed).state::<Workers>(), "STOPPED PodDeleted");
    let worker = world.only::<Workers>();
    assert_eq!((worker.pool.as_str(), worker.node.as_str()), ("queue", "node-1"));
    assert_eq!((worker.start_time, worker.end_time), (at("13:00:05"), at("13:02:30")));
}

#[test]
fn restart_is_counted_and_its_cause_given() {
    let worker = world().see(&ready()).see(&ready().crashed("13:01:30", 137, "OOMKilled")).only::<Workers>();
    assert_eq!(worker.restart_count, 1);
    assert!(worker.message.contains("OOMKilled at its memory limit of 64Mi"), "{}", worker.message);
}

#[test]
fn pod_that_was_ready_while_the_registry_was_down_is_unready_not_starting() {
    let unready = ready().condition("Ready=False", "13:01:00", "", "");
    assert_eq!(world().stop().see(&ready()).see(&unready).start().state::<Workers>(), "UNREADY NotReady");
}

#[test]
fn evicted_pod_fails_and_stays_failed_when_it_is_cleared_away() {
    let evicted = ready().exited("13:05:00", 137, "Error", "").set("status/reason", "Evicted");
    let mut world = world();
    assert_eq!(world.see(&evicted).state::<Workers>(), "FAILED Evicted");
    assert_eq!(world.delete(&evicted.deleting("14:00:00")).state::<Workers>(), "FAILED Evicted");
}

#[test]
fn evicted_pod_that_exits_with_0_has_not_completed() {
    let disrupted = |reason| ready().condition("DisruptionTarget=True", "13:04:58", reason, "low on memory");
    let exited = |pod: Object| pod.exited("13:05:00", 0, "Completed", "");
    for (pod, expected) in [
        (exited(disrupted("TerminationByKubelet")), "FAILED TerminationByKubelet"),
        (exited(disrupted("TerminationByKubelet")).set("status/reason", "Evicted"), "FAILED Evicted"),
        (exited(ready()).set("status/reason", "Evicted"), "FAILED Evicted"),
        (exited(ready()), "STOPPED PodCompleted"),
    ] {
        let mut world = world();
        assert_eq!(state(world.see(&ready()).clock("13:05:00").see(&pod)), expected);
        assert_eq!(worker(&world).end_time, at("13:05:00"));
    }
    // The Node's clock may put the exit before the deletion that caused it.
    for deleted in ["13:04:58", "13:05:02"] {
        let evicted = exited(disrupted("EvictionByEvictionAPI")).deleting(deleted);
        assert_eq!(state(world().see(&ready()).clock("13:05:05").delete(&evicted)), "STOPPED EvictionByEvictionAPI");
    }
}

#[test]
fn owners_of_another_api_group_make_no_workers_even_with_a_familiar_kind() {
    let in_group = |mut child: Object, api_version: &str| {
        child.0["metadata"]["ownerReferences"][0]["apiVersion"] = api_version.into();
        child
    };
    let (stateful, set) = (stateful_set("db"), set_of("queue"));
    for (api_version, workers) in [("apps/v1", 1), ("apps.kruise.io/v1beta1", 0), ("argoproj.io/v1alpha1", 0)] {
        let of_stateful_set = in_group(pod("db-0").owned_by(&stateful), api_version);
        assert_eq!(phases(world().see(&stateful).see(&of_stateful_set)).len(), workers, "{api_version}");
        assert_eq!(phases(world().see(&in_group(ready(), api_version))).len(), workers, "{api_version}");
        assert_eq!(phases(world().see(&in_group(set.clone(), api_version)).see(&ready())).len(), workers);
    }
    // A worker whose ReplicaSet passes to such an owner has left its pool. It does not wait for that owner to be seen.
    let adopted = in_group(set.owned_by(&deployment("foreign")), "example.com/v1");
    assert_eq!(state(world().see(&ready()).see(&adopted)), "LOST OutOfScope");
}

#[test]
fn pod_first_listed_after_its_final_delete_is_not_blamed_for_its_own_kill() {
    for code in [143, 137, 0, 1] {
        // The final delete has no grace, and moves the deletion's time to after the exit.
        let killed = ready().set("spec/restartPolicy", "Always").exited("13:05:00", code, "Error", "");
        let killed = killed
            .set("metadata/deletionTimestamp", at("13:05:01").unwrap().to_string())
            .set("metadata/deletionGracePeriodSeconds", 0);
        let mut world = world();
        assert_eq!(state(world.clock("13:05:02").list(&killed)), "STOPPING PodDeleted", "{code}");
        assert_eq!(state(world.delete(&killed)), "STOPPED PodDeleted", "{code}");
        assert_eq!(worker(&world).end_time, at("13:05:00"));
    }
}

#[test]
fn pod_that_vanishes_unseen_is_lost() {
    assert_eq!(world().see(&ready()).vanish(&ready()).state::<Workers>(), "LOST PodVanished");
}

#[test]
fn pod_seen_before_its_owners_waits_and_its_last_state_is_kept_meanwhile() {
    let mut world = World::new(WorkerDomain::default());
    world.see(&ready()).delete(&ready().deleting("13:00:30"));
    let tombstone = world.revision();
    assert_eq!(world.confirm_kind("Pod", "13:30:00").records::<Workers>(), []);
    assert!(world.engine().settled_through() < Some(tombstone));

    world.see(&set_of("queue")).see(&deployment("queue"));
    assert_eq!(
        (world.state::<Workers>().as_str(), world.only::<Workers>().pool.as_str()),
        ("STOPPED PodDeleted", "queue")
    );
    world.confirm("13:30:00");
    assert_eq!(world.engine().settled_through(), Some(world.revision()));
}

#[test]
fn pod_whose_owner_is_proven_gone_is_no_worker_and_holds_back_no_pruning() {
    let mut world = World::new(WorkerDomain::default());
    world.delete(&ready()).confirm("13:00:10");
    assert_eq!((world.records::<Workers>(), world.engine().settled_through()), (vec![], Some(world.revision())));
}

#[test]
fn pools_are_told_apart_by_uid_not_by_name() {
    let mut world = world();
    world.see(&deployment("queue-1")).see(&set_of("queue-1")).see(&pod("queue-abc-2").owned_by(&set_of("queue-1")));
    assert_eq!(world.only::<Workers>().pool, "queue-1");
}

#[test]
fn stateful_pod_made_again_under_its_name_is_a_new_worker() {
    let first = pod("db-0").owned_by(&stateful_set("db"));
    let mut world = world();
    world.see(&stateful_set("db")).see(&first).delete(&first).see(&first.clone().set("metadata/uid", "second"));
    let workers = world.records::<Workers>();
    assert_eq!(workers.iter().map(|worker| worker.phase().as_str_name()).collect::<Vec<_>>(), ["STOPPED", "STARTING"]);
    assert_ne!(workers[0].uid, workers[1].uid);
}

#[test]
fn other_pods_are_no_workers() {
    let bare = replica_set("bare");
    let mut world = world();
    world.see(&bare).see(&pod("a").owned_by(&bare)).see(&pod("b").owned_by(&job("ci"))).see(&pod("c"));
    assert_eq!(world.records::<Workers>(), []);
}

#[test]
fn pod_that_leaves_its_pool_or_whose_pool_is_ignored_is_lost_until_it_returns() {
    let orphan = ready().set("metadata/ownerReferences", Vec::<bool>::new());
    let mut world = world();
    assert_eq!(world.see(&ready()).see(&orphan).state::<Workers>(), "LOST OutOfScope");
    assert_eq!(world.see(&ready()).state::<Workers>(), "READY Ready");
    assert_eq!(
        world.see(&deployment("queue").annotation("muster.dev/ignore", "true")).state::<Workers>(),
        "LOST OutOfScope"
    );
    world.see(&set_of("queue").annotation("muster.dev/ignore", "true"));
    assert_eq!(world.see(&deployment("queue")).state::<Workers>(), "READY Ready");
}

#[test]
fn pod_that_is_orphaned_and_then_deleted_has_stopped_whether_or_not_the_registry_saw_both() {
    let orphan = ready().set("metadata/ownerReferences", Vec::<bool>::new());
    assert_eq!(world().see(&ready()).see(&orphan).delete(&orphan).state::<Workers>(), "STOPPED PodDeleted");
    assert_eq!(
        world().see(&ready()).stop().see(&orphan).delete(&orphan).start().state::<Workers>(),
        "STOPPED PodDeleted"
    );
}

#[test]
fn owner_that_cannot_be_parsed_still_gives_its_pods_their_pool() {
    let garbled = deployment("queue").set("spec/replicas", "many");
    assert_eq!(world().see(&garbled).see(&ready()).only::<Workers>().pool, "queue");
}

#[test]
fn pod_on_a_dead_node_ends_when_it_was_collected_not_when_its_init_container_did() {
    let init = json!([{"name": "setup", "state": {"terminated": {"finishedAt": "2026-03-01T13:00:03Z"}}}]);
    let pod = ready().set("spec/initContainers", json!([{"name": "setup"}])).set("status/initContainerStatuses", init);
    let collected =
        pod.condition("DisruptionTarget=True", "18:00:00", "DeletionByPodGC", "").set("status/phase", "Failed");
    assert_eq!(world().clock("18:00:00").see(&collected).only::<Workers>().end_time, at("18:00:00"));
}

#[test]
fn failure_with_no_time_of_its_own_keeps_the_time_when_it_was_first_seen() {
    let rejected =
        pod("queue-abc-1").owned_by(&set_of("queue")).set("status/phase", "Failed").set("status/reason", "OutOfcpu");
    let mut world = world();
    world.stop().clock("13:01:00").see(&rejected).clock("15:00:00").delete(&rejected.deleting("15:00:00")).start();
    assert_eq!(
        (world.state::<Workers>().as_str(), world.only::<Workers>().end_time),
        ("FAILED OutOfcpu", at("13:01:00"))
    );
}

#[test]
fn last_pod_of_the_cluster_ends_when_an_empty_list_is_complete() {
    let mut world = world();
    assert_eq!(state(world.see(&ready()).vanish(&ready())), "LOST PodVanished");
    assert!(pool(&world).phase_counts.is_empty());
}

#[test]
fn nothing_ends_while_the_pod_feed_proves_nothing() {
    let mut world = world();
    world.see(&ready());
    world.put::<Workers>(&arrival::waiting(&pool(&world), "waiting".into(), at("13:00:00").unwrap()));
    register(&mut world, &ready(), "13:00:10");
    world.confirm_kind("ReplicaSet", "20:00:00").confirm_kind("Deployment", "20:00:00");
    assert_eq!(phases(&world), ["STARTING", "READY"]);
}

#[test]
fn linked_pod_that_never_starts_shows_why_at_once_and_later_stalls_its_pool() {
    let mut world = world();
    assert_eq!(
        state(world.see(&starting().waiting("ErrImagePull", "no such tag")).confirm("13:09:59")),
        "STARTING ImagePullBackOff"
    );
    assert_eq!((worker(&world).stalled, pool(&world).reason.as_str()), (false, "AsExpected"));
    assert_eq!(
        (state(world.confirm("20:00:00")).as_str(), worker(&world).stalled),
        ("STARTING ImagePullBackOff", true)
    );
    assert_says(&degraded(&world), &["True Stalled", "queue-abc-1", "no such tag"]);
    assert_says(&degraded(world.see(&ready())), &["False"]);
    assert_eq!(world.effects, []);
}

#[test]
fn six_restarts_in_the_window_are_a_crash_loop_but_five_or_six_far_apart_are_not() {
    let restarted = |world: &mut TestWorld, times: &[String]| {
        times.iter().fold(ready(), |pod, time| {
            let pod = pod.crashed(time, 137, "OOMKilled").running(time);
            world.clock(time).see(&pod);
            pod
        });
    };
    let minutes = |count| (1..=count).map(|minute| format!("13:0{minute}:00")).collect::<Vec<_>>();
    let hours: Vec<_> = (14..20).map(|hour| format!("{hour}:00:00")).collect();
    for (times, expected) in [(minutes(5), "READY Ready"), (hours, "READY Ready"), (minutes(6), "UNREADY CrashLoop")] {
        let mut world = world();
        restarted(&mut world, &times);
        assert_eq!((state(&world).as_str(), worker(&world).restarts.len()), (expected, times.len()));
    }
    let mut world = world();
    restarted(&mut world, &minutes(6));
    assert_says(&degraded(world.confirm("13:15:59")), &["True CrashLoop", "queue-abc-1", "OOMKilled"]);
    assert_eq!(state(world.confirm("13:16:00")), "READY Ready");

    // The kubelet then spaces the restarts five minutes apart, and it is still the same loop.
    let mut world = super::world();
    restarted(&mut world, &[minutes(6), (2..12).map(|step| format!("13:{}:00", step * 5)).collect()].concat());
    assert_eq!(state(world.confirm("13:59:00")), "UNREADY CrashLoop");
}

#[test]
fn worker_whose_node_is_lost_says_so() {
    let (mut world, unready) = (world(), ready().condition("Ready=False", "13:05:00", "", ""));
    world.see(&ready()).see(&node("node-1").condition("Ready=Unknown", "13:05:00", "", ""));
    assert_eq!(state(world.see(&unready)), "UNREADY NodeLost");
    let collected =
        unready.condition("DisruptionTarget=True", "13:10:00", "DeletionByPodGC", "").set("status/phase", "Failed");
    assert_eq!(state(world.delete(&collected)), "FAILED NodeLost");
}

#[test]
fn annotations_override_settings_and_a_bad_one_is_reported_and_ignored() {
    let annotated =
        deployment("queue").annotation("muster.dev/start-timeout", "2m").annotation("muster.dev/stop-grace", "soon");
    let mut world = world();
    world.see(
        &annotated.annotation("muster.dev/heartbeat-timeout", "5s").annotation("muster.dev/halt-on-crash-loop", "TRUE"),
    );
    let limits = Limits::of(Some(&pool(&world)));
    let seconds = [limits.start_timeout, limits.stop_grace, limits.heartbeat_timeout].map(|length| length.as_secs());
    assert_eq!((seconds, limits.halt_on_crash_loop), ([120, 600, 120], true));
    let validity = &pool(&world).conditions[1];
    assert_eq!(validity.status, "False");
    assert_says(&validity.message, &[r#"muster.dev/stop-grace is "soon""#, "must be longer than heartbeat_period"]);
    assert!(worker(world.see(&starting()).confirm("13:02:00")).stalled);
}

#[test]
fn rollout_costs_the_same_for_each_pod_in_a_pool_of_any_size() {
    let decisions_for_ten = |size: usize| {
        let mut world = world();
        for number in 0..size {
            world.see(&numbered(number).running("13:00:05"));
        }
        world.decisions = 0;
        for number in 0..10 {
            world.see(&deployment("queue").set("metadata/generation", number).set("spec/replicas", size + number));
            world
                .see(&numbered(size + number))
                .see(&numbered(size + number).running("13:01:00"))
                .delete(&numbered(number));
        }
        assert_eq!(pool(&world).phase_counts, [("READY".to_owned(), size.try_into().unwrap())].into());
        world.decisions
    };
    assert_eq!(decisions_for_ten(1000), decisions_for_ten(10));
}

#[test]
fn crash_loop_that_began_before_muster_was_watching_is_recognized() {
    let mut pod = ready()
        .crashed("13:00:10", 1, "Error")
        .waiting("CrashLoopBackOff", "back-off 5m0s restarting failed container");
    pod.0["status"]["containerStatuses"][0]["restartCount"] = json!(400);
    assert_eq!(state(world().list(&pod)), "UNREADY CrashLoop");
}

#[test]
fn pod_that_a_restore_of_etcd_brings_back_has_a_new_worker_and_the_ending_stands() {
    let mut world = world();
    world.see(&ready()).delete(&ready().deleting("13:02:00")).clock("13:05:00").list(&ready());
    let mut phases = phases(&world);
    phases.sort_unstable();
    assert_eq!(phases, ["READY", "STOPPED"]);
}

#[test]
fn deletion_that_a_restore_of_etcd_takes_back_no_longer_holds() {
    let mut world = world();
    assert_eq!(state(world.see(&ready().deleting("13:02:00"))), "STOPPING PodDeleted");
    assert_eq!(state(world.list(&ready())), "READY Ready");
}

#[test]
fn pod_that_had_failed_and_is_listed_running_after_a_restore_of_etcd_has_a_new_worker() {
    let mut world = world();
    world.see(&ready()).see(&ready().exited("13:01:00", 1, "Error", "")).clock("13:05:00").list(&ready());
    let phases: Vec<_> = world.records::<Workers>().iter().map(|worker| worker.phase().as_str_name()).collect();
    assert_eq!(phases, ["FAILED", "READY"]);
}

#[test]
fn last_states_of_a_pods_owners_are_kept_until_the_feeds_below_them_have_caught_up() {
    let (workload, set) = (deployment("queue"), set_of("queue"));
    for (owner, behind) in [(&workload, "ReplicaSet"), (&workload, "Pod"), (&set, "Pod"), (&set, "Event")] {
        let mut world = world();
        let tombstone = world.confirm("13:00:10").revision() + 1;
        world.clock("13:01:00").delete(owner);
        for kind in muster_observe::SOURCES.iter().map(|source| source.kind).filter(|kind| *kind != behind) {
            world.confirm_kind(kind, "13:30:00");
        }
        assert_eq!(world.engine().settled_through(), Some(tombstone - 1), "{behind}");
        world.confirm_kind(behind, "13:30:00");
        assert_eq!(world.engine().settled_through(), Some(world.revision()), "{behind}");
    }
}

#[test]
fn feed_that_is_never_confirmed_holds_back_pruning_for_an_hour_only() {
    let mut world = world();
    let tombstone = world.clock("13:01:00").delete(&ready()).revision();
    assert!(world.confirm_kind("Pod", "14:00:59").engine().settled_through() < Some(tombstone));
    assert!(world.confirm_kind("Pod", "14:01:00").engine().settled_through() > Some(tombstone));
}

#[test]
fn a_worker_that_went_with_its_node_says_who_took_the_node() {
    let leaving = muster_testkit::node("node-1")
        .set("spec/taints", serde_json::json!([{"key": "ToBeDeletedByClusterAutoscaler"}]));
    let evicted =
        ready().condition("DisruptionTarget=True", "13:05:00", "EvictionByEvictionAPI", "").deleting("13:05:00");
    let stopped = worker(world().see(&ready()).clock("13:05:00").see(&leaving).delete(&evicted));
    assert_eq!(stopped.message, "An autoscaler scaled down the Node node-1. The pod went with it.");
}
