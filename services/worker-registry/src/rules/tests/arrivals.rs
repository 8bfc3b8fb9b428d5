//! Record, pod and registration in any order; and heartbeats.

use muster_testkit::refusal;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

fn create<'a>(world: &'a mut TestWorld, uid: &str, time: &str) -> &'a mut TestWorld {
    let worker = arrival::waiting(&pool(world), uid.into(), at(time).unwrap());
    world.clock(time).put::<Workers>(&worker)
}

#[test]
fn pod_is_linked_to_the_oldest_waiting_record_at_once_and_is_ready_when_it_is() {
    let (mut world, pod) = (world(), starting().created("13:01:00"));
    create(create(&mut world, "z-older", "13:00:10"), "a-newer", "13:00:20").see(&pod);
    let linked = records_of(&world, &pod).remove(0);
    assert_eq!(
        (linked.uid.as_str(), linked.name.as_str(), linked.create_time),
        ("z-older", "queue-z-older", at("13:00:10"))
    );
    assert_eq!(phases(world.see(&pod.running("13:01:05"))), ["READY", "STARTING"]);
}

#[test]
fn waiting_record_outlasts_fresh_lists_and_restarts() {
    let mut world = world();
    create(&mut world, "waiting", "13:00:00");
    for minute in 1..10 {
        world.list(&deployment("queue")).confirm(&format!("13:0{minute}:00")).stop().start();
    }
    assert_eq!(state(&world), "STARTING WaitingForPod");
}

#[test]
fn record_that_gets_no_pod_fails_with_the_cause_and_frees_its_slot() {
    let mut world = world();
    create(&mut world, "waiting", "13:00:00").see(&refusal(&set_of("queue"), "13:00:01", "exceeded quota: compute"));
    assert_eq!(state(&world), "STARTING QuotaExceeded");
    assert_says(&degraded(&world), &["True QuotaExceeded"]);
    assert_eq!(
        (state(world.confirm("13:10:00")).as_str(), worker(&world).end_time),
        ("FAILED StartTimeout", at("13:10:00"))
    );
    assert_says(&worker(&world).message, &["exceeded quota: compute"]);
    assert!(pool(&world).phase_counts.is_empty());
    assert_eq!(phases(world.see(&ready().created("13:11:00"))), ["FAILED", "READY"]);
}

#[test]
fn old_pod_with_no_record_is_adopted_as_it_stands_and_takes_no_newer_record() {
    let mut world = world();
    create(&mut world, "waiting", "20:00:00").list(&ready());
    let adopted = records_of(&world, &ready()).remove(0);
    assert_eq!(
        (adopted.name.as_str(), adopted.create_time, phases(&world)),
        ("queue-abc-1", at("13:00:00"), vec!["READY", "STARTING"])
    );
}

#[test]
fn two_waiting_records_and_one_pod_link_exactly_one_and_no_other_pools() {
    let mut world = world();
    create(create(&mut world, "first", "13:00:00"), "second", "13:00:00");
    world
        .see(&deployment("queue-12"))
        .see(&set_of("queue-12"))
        .see(&pod("queue-12-abc-1").owned_by(&set_of("queue-12")))
        .see(&ready());
    let linked: Vec<_> = world
        .records::<Workers>()
        .into_iter()
        .filter(|worker| worker.pool == "queue")
        .map(|worker| worker.pod.is_some())
        .collect();
    assert_eq!(linked.iter().filter(|linked| **linked).count(), 1);
    assert_eq!(linked.len(), 2);
}

#[test]
fn waiting_record_ends_with_its_pool() {
    assert_eq!(state(create(&mut world(), "waiting", "13:00:00").delete(&deployment("queue"))), "STOPPED PoolDeleted");
}

#[test]
fn waiting_record_is_lost_while_its_pool_is_ignored_and_then_waits_again() {
    let ignored = deployment("queue").annotation("muster.dev/ignore", "true");
    let while_ignored = || {
        let mut world = world();
        create(&mut world, "waiting", "13:00:00").clock("13:01:00").see(&ignored);
        assert_eq!(state(world.confirm("13:20:00").stop().start()), "LOST OutOfScope");
        world
    };

    let mut world = while_ignored();
    assert_eq!(state(world.see(&deployment("queue")).confirm("13:29:59")), "STARTING WaitingForPod");
    assert_eq!(state(world.confirm("13:30:00")), "FAILED StartTimeout");

    let mut world = while_ignored();
    world.see(&starting().created("13:19:00").running("13:19:05")).see(&deployment("queue"));
    assert_eq!((state(&world).as_str(), worker(&world).uid.as_str()), ("READY Ready", "waiting"));

    assert_eq!(state(while_ignored().delete(&ignored)), "STOPPED PoolDeleted");
}

#[test]
fn registration_before_the_pod_is_seen_gives_the_same_record_as_after() {
    for has_waiting_record in [false, true] {
        let [mut early, mut late] = [world(), world()];
        if has_waiting_record {
            create(&mut early, "waiting", "13:00:00");
            create(&mut late, "waiting", "13:00:00");
        }
        register(&mut early, &ready(), "13:00:00");
        assert_eq!(state(early.confirm("13:00:04").clock("13:00:00")), "STARTING Starting");
        register(late.see(&ready()), &ready(), "13:00:00");
        assert_eq!(worker(early.see(&ready())), worker(&late));
    }
}

#[test]
fn registration_of_a_pod_that_is_proven_absent_is_lost_until_the_pod_is_seen() {
    let mut world = world();
    register(&mut world, &ready(), "13:00:10");
    assert_eq!(state(world.confirm("13:00:15")), "LOST PodNeverSeen");
    assert_eq!(state(world.see(&ready())), "READY Ready");
}

#[test]
fn container_that_is_oom_killed_and_registers_again_is_the_same_worker() {
    let mut world = world();
    let first = register(world.see(&ready()), &ready(), "13:00:10");
    world.see(&ready().crashed("13:01:00", 137, "OOMKilled").running("13:01:10"));
    assert_eq!(register(&mut world, &ready(), "13:01:11"), first);
    let worker = worker(&world);
    assert_eq!(
        (worker.restart_count, worker.restarts[0].reason.as_str(), worker.restarts[0].time),
        (1, "OOMKilled", at("13:01:00"))
    );
}

#[test]
fn registered_worker_that_goes_silent_fails_with_its_last_note_and_others_need_no_heartbeat() {
    let mut world = world();
    let uid =
        register(world.see(&ready()).see(&numbered(2).created("13:00:02").running("13:00:05")), &ready(), "13:00:10")
            .unwrap();
    let steps = world.history::<Workers>().len();
    assert_eq!(phases(beat(&mut world, &uid, "13:01:00", true).confirm("13:02:59")), ["READY", "READY"]);
    assert_eq!(world.history::<Workers>().len(), steps);

    assert_eq!(phases(world.confirm("13:03:00")), ["FAILED", "READY"]);
    let dead = records_of(&world, &ready()).remove(0);
    assert_eq!(
        (dead.reason.as_str(), dead.end_time, dead.heartbeat.unwrap().note.as_str()),
        ("HeartbeatTimeout", at("13:03:00"), "order 7")
    );
    assert_says(&degraded(&world), &["True HeartbeatTimeout", "queue-abc-1"]);
    assert_eq!(world.effects, []);
}

#[test]
fn timeout_does_not_commit_over_a_heartbeat_that_the_reconciler_had_not_heard() {
    let mut world = world();
    let uid = register(world.see(&ready()), &ready(), "13:00:10").unwrap();
    assert_eq!(
        state(world.clock("13:02:00").beat(&uid, &Heartbeat::default(), false).confirm("13:03:00")),
        "READY Ready"
    );
}

#[test]
fn after_an_outage_every_worker_gets_a_full_timeout_again() {
    let mut world = world();
    register(world.see(&ready()), &ready(), "13:00:10");
    assert_eq!(state(world.stop().confirm("15:00:00").start().confirm("15:01:59")), "READY Ready");
    assert_eq!(state(world.confirm("15:02:00")), "FAILED HeartbeatTimeout");
}

#[test]
fn pod_of_a_failed_record_gets_a_new_one_only_on_a_sign_of_life() {
    for registers in [false, true] {
        let mut world = world();
        register(world.see(&ready()), &ready(), "13:00:10");
        assert_eq!(phases(world.confirm("13:05:00").stop().start().list(&ready()).confirm("13:20:00")), ["FAILED"]);
        if registers {
            register(&mut world, &ready(), "13:21:00");
        } else {
            world.see(&ready().crashed("13:20:30", 1, "Error").running("13:21:00"));
        }
        assert_eq!((phases(&world), pool(&world).reason.as_str()), (vec!["FAILED", "READY"], "AsExpected"));
    }
}

#[test]
fn in_any_order_no_pod_has_two_live_records_and_no_record_is_lost() {
    let mut reasons = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let (mut random, mut world) = (StdRng::seed_from_u64(seed), world());
        // How far each pod has got: unseen, starting, ready, deleted.
        let (mut stages, mut promised, mut seconds) = ([0; 4], Vec::new(), 0);
        for step in 0..40 {
            seconds += random.random_range(1..40);
            let time = format!("13:{:02}:{:02}", seconds / 60, seconds % 60);
            let number = random.random_range(0..stages.len());
            let pod = numbered(number).created(&time);
            world.clock(&time);
            match random.random_range(0..10) {
                0 => promised.push(format!("made-{step}")),
                1 | 2 => promised.extend(register(&mut world, &pod, &time)),
                3 => records_of(&world, &pod)
                    .iter()
                    .for_each(|worker| _ = beat(&mut world, &worker.uid, &time, random.random())),
                4 => _ = world.confirm(&time),
                5 => _ = if random.random() { world.stop() } else { world.start() },
                _ => {
                    stages[number] += 1;
                    match stages[number] {
                        1 => world.see(&pod),
                        2..=4 => world.see(&pod.running(&time)),
                        5 => world.delete(&pod),
                        _ => &mut world,
                    };
                }
            }
            if promised.last() == Some(&format!("made-{step}")) {
                create(&mut world, &format!("made-{step}"), &time);
            }
            for number in 0..stages.len() {
                let live =
                    records_of(&world, &numbered(number)).iter().filter(|worker| !Workers::is_ended(worker)).count();
                assert!(live <= 1, "seed {seed}, step {step}");
            }
        }

        let records = world.stop().start().records::<Workers>();
        assert!(promised.iter().all(|uid| records.iter().any(|worker| worker.uid == *uid)), "seed {seed}");
        assert!(records.iter().all(|worker| worker.reconcile_error.is_empty()), "seed {seed}");
        for (number, stage) in stages.into_iter().enumerate().filter(|(_, stage)| *stage > 0) {
            let own = records_of(&world, &numbered(number));
            let accounted_for = own.iter().filter(|worker| !Workers::is_ended(worker) || worker.pod_lingers).count();
            assert_eq!((own.is_empty(), accounted_for), (false, usize::from(stage < 5)), "seed {seed}: {own:#?}");
        }
        reasons.extend(records.into_iter().map(|worker| worker.reason));
    }
    assert!(reasons.len() >= 7, "the cases are too alike: {reasons:?}");
}

#[test]
fn worker_that_is_waiting_to_restart_owes_no_heartbeat() {
    let (mut world, crashed) = (world(), ready().crashed("13:00:20", 1, "Error"));
    register(world.see(&ready()), &ready(), "13:00:10");
    assert_eq!(state(world.see(&crashed).confirm("13:05:20")), "UNREADY CrashLoopBackOff");
    assert_eq!(state(world.see(&crashed.running("13:05:20")).confirm("13:07:19")), "READY Ready");
    assert_eq!(state(world.confirm("13:07:20")), "FAILED HeartbeatTimeout");
}

#[test]
fn worker_that_comes_back_from_lost_is_not_failed_for_the_heartbeats_that_were_refused() {
    let mut world = world();
    register(world.see(&ready()), &ready(), "13:00:10");
    world.see(&deployment("queue").annotation("muster.dev/ignore", "true")).confirm("14:00:00");
    assert_eq!(state(world.see(&deployment("queue")).confirm("15:00:00")), "READY Ready");
}

#[test]
fn shorter_heartbeat_period_binds_a_worker_only_once_it_has_been_told() {
    let timing = |period, timeout| {
        deployment("queue")
            .annotation("muster.dev/heartbeat-period", period)
            .annotation("muster.dev/heartbeat-timeout", timeout)
    };
    let mut world = world();
    let uid = register(world.see(&timing("60s", "180s")).see(&ready()), &ready(), "13:00:10").unwrap();
    assert_eq!(state(world.clock("13:00:20").see(&timing("5s", "15s")).confirm("13:01:10")), "READY Ready");
    assert_eq!(state(beat(&mut world, &uid, "13:01:10", false).confirm("13:01:25")), "FAILED HeartbeatTimeout");
}
