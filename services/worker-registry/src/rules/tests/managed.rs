//! Pools that Muster scales and repairs.

use muster_api::v1::{PoolControl, PoolSettings};

use super::*;
use crate::rules::{effect::Effect, reason::Reason, stopping::ask_to_stop};

fn scaled(replicas: i32, generation: i64) -> Object {
    deployment("queue").set("spec/replicas", replicas).set("metadata/generation", generation)
}

fn ready_pod(number: usize) -> Object {
    numbered(number).running("13:00:05")
}

/// A managed pool with `size` ready workers.
fn managed(size: usize) -> TestWorld {
    let (mut world, replicas) = (world(), size.try_into().unwrap());
    world.see(&scaled(replicas, 1)).confirm("13:00:00");
    (0..size).for_each(|number| _ = world.see(&ready_pod(number)));
    let control = Some(PoolControl { recorded: replicas, ..PoolControl::default() });
    world.put::<Pools>(&WorkerPool { managed: true, control, ..pool(&world) });
    world
}

fn desire(world: &mut TestWorld, desired: i32) -> &mut TestWorld {
    world.put::<Pools>(&WorkerPool { desired, ..pool(world) })
}

/// Takes the effects that have been asked for since the last call, as words.
fn effects(world: &mut TestWorld) -> Vec<String> {
    let words = |effect| match effect {
        Effect::Scale { replicas, .. } => format!("scale {replicas}"),
        Effect::Mark(pod) => format!("mark {}", pod.name),
        Effect::Delete(pod) => format!("delete {}", pod.name),
    };
    std::mem::take(&mut world.effects).into_iter().map(words).collect()
}

#[test]
fn growing_makes_the_records_then_scales_then_links_and_a_crash_makes_no_fourth() {
    let mut world = managed(0);
    assert_eq!((phases(desire(&mut world, 3)), effects(&mut world)), (vec!["STARTING"; 3], vec!["scale 3".to_owned()]));
    assert_eq!((phases(world.stop().start()).len(), effects(&mut world)), (3, vec!["scale 3".to_owned()]));
    world.see(&scaled(3, 2)).see(&ready_pod(0)).stop().see(&ready_pod(1)).see(&ready_pod(2)).start();
    assert_eq!((phases(&world), effects(&mut world)), (vec!["READY"; 3], vec![]));
}

#[test]
fn shrinking_prefers_unstarted_then_unready_then_idle() {
    let mut world = managed(4);
    let uid = register(&mut world, &ready_pod(3), "13:00:10").unwrap();
    beat(&mut world, &uid, "13:00:20", true).see(&ready_pod(1).condition("Ready=False", "13:00:30", "", ""));
    world.delete(&ready_pod(0)).see(&numbered(4));
    for (desired, chosen) in [(3, 4), (2, 1), (1, 2)] {
        assert_eq!(effects(desire(&mut world, desired)), [format!("mark queue-abc-{chosen}")]);
    }
}

#[test]
fn shrinking_scales_only_once_the_pod_is_marked_and_the_record_that_ends_is_the_pod_that_went() {
    let mut world = managed(3);
    assert_eq!(effects(desire(&mut world, 2)), ["mark queue-abc-0"]);
    let marked = ready_pod(0).annotation("muster.dev/leaving", "true");
    assert_eq!(effects(world.see(&marked)), ["scale 2"]);

    // Kubernetes removes a pod other than the marked pod. The drained pod is then replaced.
    world.see(&scaled(2, 2)).delete(&ready_pod(1));
    assert_eq!((phases(&world), effects(&mut world)), (vec!["STOPPING", "STOPPED", "READY"], vec![]));
    assert_eq!(effects(world.confirm("13:00:30")), ["delete queue-abc-0"]);
    assert_eq!(records_of(world.delete(&marked), &marked)[0].reason, "ScaledDown");
}

#[test]
fn record_that_no_pod_will_come_for_is_stopped_and_does_not_time_out() {
    let mut world = managed(1);
    // While the watcher is away the pool grows and shrinks. Only the growth reaches the cluster.
    desire(desire(&mut world, 2), 1).see(&scaled(2, 2)).see(&ready_pod(1));
    assert_eq!(phases(desire(&mut world, 2)).iter().filter(|phase| **phase == "STARTING").count(), 1);
    assert!(phases(world.confirm("13:00:09")).contains(&"STARTING"));

    let mut ended = phases(world.confirm("13:00:20").confirm("14:00:00"));
    ended.sort_unstable();
    assert_eq!(ended, ["READY", "READY", "STOPPED", "STOPPED"]);
    assert_says(&degraded(&world), &["False"]);
}

#[test]
fn surge_of_a_rollout_is_left_alone() {
    let mut world = managed(2);
    assert_eq!(
        effects(
            world.see(&scaled(2, 2)).see(&ready_pod(2)).see(&ready_pod(3)).delete(&ready_pod(0)).delete(&ready_pod(1))
        ),
        [""; 0]
    );
    assert_eq!(phases(&world), ["STOPPED", "STOPPED", "READY", "READY"]);
}

#[test]
fn busy_worker_that_is_stopped_is_replaced_once_it_is_idle_or_its_grace_ends() {
    for goes_idle in [true, false] {
        let mut world = managed(1);
        let uid = register(&mut world, &ready_pod(0), "13:00:10").unwrap();
        world.put::<Workers>(&ask_to_stop(worker(&world), Reason::StopRequested, at("13:00:20")).record);
        for minute in 1..=10 {
            let time = format!("13:{minute:02}:00");
            assert_eq!(
                (state(beat(&mut world, &uid, &time, true).confirm(&time)).as_str(), effects(&mut world)),
                ("STOPPING StopRequested", vec![])
            );
        }
        if goes_idle {
            beat(&mut world, &uid, "13:10:05", false)
        } else {
            world.confirm("13:10:20")
        };
        assert_eq!(effects(&mut world), ["delete queue-abc-0"]);
        assert_eq!(state(world.delete(&ready_pod(0))), "STOPPED StopRequested");
    }
}

#[test]
fn worker_that_times_out_is_replaced_with_growing_back_off() {
    let mut world = managed(1);
    let settings =
        PoolSettings { start_timeout: Some(prost_types::Duration { seconds: 1, nanos: 0 }), ..PoolSettings::default() };
    world.put::<Pools>(&WorkerPool { settings: Some(settings), ..pool(&world) }).delete(&ready_pod(0));
    let (mut deleted_at, mut number) = (Vec::new(), 1);
    world.see(&numbered(number));
    for second in 1..80 {
        let time = format!("13:{:02}:{:02}", second / 60, second % 60);
        if effects(world.confirm(&time)) == [format!("delete queue-abc-{number}")] {
            assert_eq!(records_of(&world, &numbered(number))[0].reason, "StartTimeout");
            deleted_at.push(second);
            world.delete(&numbered(number)).see(&numbered(number + 1).created(&time));
            number += 1;
        }
    }
    assert_eq!(deleted_at, [1, 11, 31, 71]);
}

#[test]
fn no_worker_times_out_while_effects_are_paused_and_each_gets_a_whole_timeout_afterwards() {
    let mut world = managed(0);
    desire(world.set_effects_paused(true), 2).see(&numbered(1));
    assert_eq!(phases(world.confirm("13:30:00").confirm("15:00:00")), ["STARTING"; 2]);
    assert_eq!(phases(world.set_effects_paused(false).confirm("15:09:59")), ["STARTING"; 2]);
    assert_eq!(phases(world.confirm("15:10:00"))[..2], ["FAILED"; 2]);
}

#[test]
fn pause_of_effects_does_not_hide_the_silence_of_a_worker_that_is_only_tracked() {
    let mut world = world();
    register(world.see(&ready()).set_effects_paused(true), &ready(), "13:00:10");
    assert_eq!(state(world.confirm("14:00:00")), "FAILED HeartbeatTimeout");
}

#[test]
fn when_every_worker_times_out_at_once_deletions_are_limited_and_the_pool_says_why() {
    let mut world = managed(10);
    (0..10).for_each(|number| _ = register(&mut world, &ready_pod(number), "13:00:10"));
    assert_eq!((effects(world.confirm("13:02:10")).len(), phases(&world)), (2, vec!["FAILED"; 10]));
    assert_says(&degraded(&world), &["True ReplacementsLimited", "8 dead", "at most 2", "no heartbeat", "And 5 more"]);
    // No more pods are deleted while the first two still exist.
    world.confirm("13:10:00");
    assert_eq!(world.records::<Workers>().iter().filter(|worker| worker.replace_time.is_some()).count(), 2);
}

#[test]
fn crash_loop_halts_the_pool_until_the_template_changes_or_it_is_resumed() {
    for changes_template in [true, false] {
        let mut world = managed(1);
        let halting = |deployment: Object| {
            deployment
                .annotation("muster.dev/halt-on-crash-loop", "true")
                .annotation("muster.dev/crash-loop-restarts", "0")
        };
        world.see(&halting(scaled(1, 2))).see(&ready_pod(0).crashed("13:01:00", 1, "Error"));
        assert_eq!((effects(&mut world), pool(&world).reason.as_str()), (vec!["scale 0".to_owned()], "Halted"));
        assert_eq!(effects(world.see(&halting(scaled(0, 3))).delete(&ready_pod(0)).confirm("20:00:00")), [""; 0]);

        if changes_template {
            world.see(&halting(scaled(0, 4)).set("spec/template", "fixed"));
        } else {
            world.put::<Pools>(&WorkerPool { halted: false, ..pool(&world) });
        }
        assert_eq!((effects(&mut world), phases(&world)), (vec!["scale 1".to_owned()], vec!["STOPPED", "STARTING"]));
    }
}

#[test]
fn upgrade_of_kubernetes_does_not_resume_a_halted_pool() {
    let version = |generation, template: serde_json::Value| scaled(0, generation).set("spec/template", template);
    let before = serde_json::json!({"metadata": {"creationTimestamp": null, "labels": {"app": "queue"}}});
    let after = serde_json::json!({"metadata": {"labels": {"app": "queue"}}});
    let mut world = managed(1);
    let halting = version(2, before).set("spec/replicas", 1).annotation("muster.dev/halt-on-crash-loop", "true");
    world
        .see(&halting.annotation("muster.dev/crash-loop-restarts", "0"))
        .see(&ready_pod(0).crashed("13:01:00", 1, "Error"));
    assert!(pool(world.delete(&ready_pod(0))).halted);
    assert!(pool(world.see(&version(3, after.clone()))).halted);

    // This is how release 0.1.0 stored it: the hash of the text that Kubernetes 1.33 gives.
    let control = PoolControl { halted_template: "2a0489f610d9b547".into(), ..pool(&world).control.unwrap() };
    world.put::<Pools>(&WorkerPool { control: Some(control), ..pool(&world) });
    assert!(pool(&world).halted);

    let with_new_default = version(3, after).set("spec/template/spec/newDefault", true);
    assert!(pool(world.list(&with_new_default)).halted);
    assert!(!pool(world.see(&with_new_default.set("metadata/generation", 4).set("spec/template/spec/fix", 1))).halted);
}

#[test]
fn autoscaler_of_another_projects_deployment_is_no_conflict() {
    let target = serde_json::json!({"apiVersion": "example.com/v1", "kind": "Deployment", "name": "queue"});
    let autoscaler = pod("burst").set("kind", "HorizontalPodAutoscaler").set("spec/scaleTargetRef", target);
    assert_eq!(effects(desire(managed(1).see(&autoscaler), 2)), ["scale 2"]);
}

#[test]
fn pool_that_an_autoscaler_targets_or_that_is_paused_is_not_written_to() {
    let autoscaler = pod("burst")
        .set("kind", "HorizontalPodAutoscaler")
        .set("spec/scaleTargetRef", serde_json::json!({"kind": "Deployment", "name": "queue"}));
    let mut world = managed(1);
    assert_eq!(effects(desire(world.see(&autoscaler), 2)), [""; 0]);
    assert_says(&degraded(&world), &["True AutoscalerConflict", "burst"]);
    world.put::<Pools>(&WorkerPool { paused: true, ..pool(&world) }).delete(&autoscaler);
    assert_eq!((effects(&mut world), pool(&world).reason.as_str()), (vec![], "Paused"));
    assert_eq!(effects(world.put::<Pools>(&WorkerPool { paused: false, ..pool(&world) })), ["scale 2"]);
}

#[test]
fn replicas_that_keep_being_reset_are_reported_and_set_less_and_less_often() {
    let mut world = managed(2);
    assert_eq!(effects(world.see(&scaled(5, 2))), ["scale 2"]);
    assert_eq!(effects(world.see(&scaled(2, 3)).see(&scaled(5, 4)).confirm("13:00:09")), [""; 0]);
    assert_says(&degraded(&world), &["True ReplicasContested", "2 times"]);
    assert_eq!(effects(world.confirm("13:00:10")), ["scale 2"]);
    assert_eq!(effects(world.see(&scaled(5, 6)).confirm("13:00:29")), [""; 0]);
    assert_eq!(effects(world.confirm("13:00:30")), ["scale 2"]);
    assert_says(&degraded(world.see(&scaled(2, 7)).confirm("14:00:00")), &["False"]);
}

#[test]
fn scale_that_a_restored_database_has_forgotten_is_no_reset() {
    let mut world = managed(2);
    world.incarnation += 1;
    world.stop().clock("13:01:00").start().see(&scaled(5, 2)).see(&scaled(2, 3)).confirm("13:00:59").see(&scaled(5, 4));
    assert_eq!(pool(&world).control.unwrap().reset_count, 0);
    world.confirm("13:01:00").see(&scaled(7, 5));
    assert_eq!(pool(&world).control.unwrap().reset_count, 1);
}

#[test]
fn musters_own_earlier_scale_is_no_reset() {
    let mut world = managed(0);
    for (desired, generation) in [(1, 2), (3, 4)] {
        desire(desire(&mut world, desired), desired + 1)
            .see(&scaled(desired, generation))
            .see(&scaled(desired + 1, generation + 1));
    }
    assert_eq!(pool(&world).control.unwrap().reset_count, 0);
}

#[test]
fn shrinking_takes_a_pod_that_is_dead_or_already_draining_before_any_other() {
    for is_dead in [true, false] {
        let mut world = managed(3);
        let uid = register(&mut world, &ready_pod(1), "13:00:10").unwrap();
        if is_dead {
            // The pool is paused, so that the dead worker is not replaced before the scale-down.
            world.put::<Pools>(&WorkerPool { paused: true, ..pool(&world) }).confirm("13:05:00");
        } else {
            beat(&mut world, &uid, "13:00:15", true);
            world.put::<Workers>(
                &ask_to_stop(records_of(&world, &ready_pod(1)).remove(0), Reason::StopRequested, at("13:00:20")).record,
            );
        }
        world.put::<Pools>(&WorkerPool { paused: false, desired: 2, ..pool(&world) });
        if !is_dead {
            assert_eq!(effects(&mut world), [""; 0]);
            beat(&mut world, &uid, "13:00:30", false);
        }
        assert_eq!(effects(&mut world)[0], "mark queue-abc-1");
        assert_eq!(
            effects(world.see(&ready_pod(1).annotation("muster.dev/leaving", "true"))).pop().unwrap(),
            "scale 2"
        );
        assert_eq!(pool(&world).phase_counts["READY"], 2);
    }
}

#[test]
fn neither_an_idle_heartbeat_from_before_the_stop_nor_an_unheard_heartbeat_counts_as_drained() {
    let mut world = managed(1);
    let uid = register(&mut world, &ready_pod(0), "13:00:10").unwrap();
    beat(&mut world, &uid, "13:00:21", false);
    world.put::<Workers>(&ask_to_stop(worker(&world), Reason::StopRequested, at("13:00:20")).record);
    world.clock("13:02:00").beat(&uid, &Heartbeat { busy: true, ..Heartbeat::default() }, false).confirm("13:03:00");
    assert_eq!(effects(&mut world), [""; 0]);
}

#[test]
fn worker_whose_pod_vanished_stays_lost_past_its_start_timeout() {
    let mut world = managed(1);
    world.see(&numbered(1)).vanish(&numbered(1)).confirm("15:00:00");
    world.put::<Pools>(&WorkerPool { paused: true, ..pool(&world) });
    assert_eq!(records_of(&world, &numbered(1))[0].reason, "PodVanished");
}
