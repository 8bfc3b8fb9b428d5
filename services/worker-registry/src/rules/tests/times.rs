//! A worker's history is true and in order, even if clocks are wrong or Muster began to watch late.

use std::time::Duration;

use muster_api::Time;
use muster_testkit::node;
use serde_json::json;

use super::*;

/// The worker's transitions, as reason and time.
fn steps(world: &TestWorld) -> Vec<(String, Option<Time>)> {
    world.history::<Workers>().into_iter().map(|step| (step.reason, step.event_time.or(step.record_time))).collect()
}

#[track_caller]
fn assert_in_order(world: &TestWorld) {
    assert!(steps(world).is_sorted_by_key(|(_, time)| *time), "{:#?}", steps(world));
}

/// Shows the pod crashing at the start of each minute, and ready ten seconds later.
fn crash_each_minute(world: &mut TestWorld, mut pod: Object, minutes: std::ops::RangeInclusive<u32>) -> Object {
    for minute in minutes {
        let (crash, restart) = (format!("13:{minute:02}:00"), format!("13:{minute:02}:10"));
        pod = pod.crashed(&crash, 1, "Error");
        world.clock(&crash).see(&pod);
        pod = pod.running(&restart);
        world.clock(&restart).see(&pod);
    }
    pod
}

#[test]
fn worker_leaves_a_crash_loop_when_the_window_has_passed_and_not_when_it_last_started() {
    let mut world = world();
    crash_each_minute(world.see(&ready()), ready(), 1..=8);
    assert_eq!(steps(world.confirm("13:20:00")).pop().unwrap(), ("Ready".to_owned(), at("13:18:00")));
    assert_in_order(&world);
}

#[test]
fn worker_that_crashes_without_ever_being_ready_is_not_dated_back_to_its_creation() {
    let run = |start: Option<Time>, end: Option<Time>| {
        let [start, end] = [start, end].map(|time| time.unwrap().to_string());
        json!({"terminated": {"exitCode": 1, "startedAt": start, "finishedAt": end}})
    };
    let unready = starting().set("status/phase", "Running").condition("Ready=False", "13:00:02", "", "");
    let mut world = world();
    let mut last_run = json!({});
    for restarts in 0..3 {
        let (start, end) = (at(&format!("13:0{restarts}:05")), at(&format!("13:0{restarts}:30")));
        let running = json!({"running": {"startedAt": start.unwrap().to_string()}});
        let states = [(running, last_run), (json!({"waiting": {"reason": "CrashLoopBackOff"}}), run(start, end))];
        for (state, last_state) in states {
            let status = json!([{"name": "main", "restartCount": restarts, "state": state, "lastState": last_state}]);
            world.clock(&format!("13:0{restarts}:30")).see(&unready.clone().set("status/containerStatuses", status));
        }
        last_run = run(start, end);
    }
    assert_in_order(&world);
    assert_eq!(steps(&world)[2], ("Starting".to_owned(), at("13:01:05")));
    assert!(worker(world.confirm("13:10:00")).stalled);
}

#[test]
fn history_stays_in_order_through_a_lost_node_and_a_time_out_of_scope() {
    let unready = ready().condition("Ready=False", "13:02:00", "", "");
    let mut world = world();
    world.see(&ready()).clock("13:02:00").see(&unready);
    world.clock("13:05:00").see(&node("node-1").condition("Ready=Unknown", "13:05:00", "", ""));
    world.clock("13:06:00").see(&node("node-1").condition("Ready=True", "13:06:00", "", ""));
    world.clock("13:07:00").see(&deployment("queue").annotation("muster.dev/ignore", "true"));
    world.clock("13:08:00").see(&deployment("queue"));
    assert_eq!(steps(&world).len(), 6);
    assert_in_order(&world);
}

#[test]
fn one_exit_time_in_the_future_hides_no_later_crash_loop_and_spoils_no_later_time() {
    for wrong_time in ["13:25:00", "23:59:00"] {
        let mut world = world();
        let pod = ready().crashed(wrong_time, 1, "Error");
        world.see(&ready()).clock("13:00:30").see(&pod).clock("13:00:40").see(&pod.clone().running("13:00:40"));
        crash_each_minute(&mut world, pod.running("13:00:40"), 1..=10);
        assert_eq!((state(&world).as_str(), worker(&world).restarts.len()), ("UNREADY CrashLoop", 11), "{wrong_time}");
        assert_eq!(state(world.confirm("13:20:00")), "READY Ready");

        assert_in_order(&world);
        assert_eq!(steps(&world)[3], ("CrashLoopBackOff".to_owned(), at("13:01:00")));
        let is_past = |step: &muster_api::v1::Transition| {
            step.event_time <= step.record_time.map(|stored| stored + Duration::from_secs(30))
        };
        assert!(world.history::<Workers>().iter().all(is_past));
    }
}

#[test]
fn pod_that_was_ready_before_muster_first_saw_it_is_not_said_never_to_have_been() {
    let failing_probe = ready().condition("Ready=False", "13:30:00", "", "");
    // This pod was last ready long before the earliest run that its status still shows.
    let mut restarted = ready().running("13:40:00").crashed("13:41:00", 1, "Error");
    restarted.0["status"]["containerStatuses"][0]["restartCount"] = json!(4);
    let restarted = restarted.condition("Ready=False", "13:30:00", "", "");
    for pod in [failing_probe, restarted] {
        let mut world = world();
        world.put::<Pools>(&WorkerPool { managed: true, paused: true, ..pool(&world) });
        world.clock("14:00:00").list(&pod).confirm("15:00:00");
        let worker = worker(&world);
        assert_eq!((worker.phase().as_str_name(), worker.stalled), ("UNREADY", false));
        assert!(!worker.message.contains("has not become ready"), "{}", worker.message);
        assert_says(&degraded(&world), &["True", "unready for over 10m"]);
    }

    let never_ready = ready().condition("Ready=False", "13:00:02", "", "");
    assert_says(&worker(world().clock("14:00:00").list(&never_ready).confirm("15:00:00")).message, &["has not become"]);
}
