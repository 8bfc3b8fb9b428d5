use muster_api::v1::build::Phase;
use muster_model::Scope;
use muster_testkit::{Object, World, at, job, pod};
use serde_json::json;

use crate::{domain::BuildDomain, record::Builds};

fn world() -> World<BuildDomain> {
    World::new(BuildDomain::default())
}

fn started() -> Object {
    job("ci").started("13:19:19")
}

fn its_pod() -> Object {
    pod("ci-1").owned_by(&job("ci")).created("13:19:19").scheduled("node-1", "13:19:20")
}

#[test]
fn job_first_seen_finished_keeps_its_own_times() {
    let mut world = world();
    world.clock("13:28:12").see(&started().completed("13:22:18"));
    let build = world.only::<Builds>();
    assert_eq!(build.phase(), Phase::Succeeded);
    assert_eq!(
        (build.start_time, build.end_time, build.observe_time),
        (at("13:19:19"), at("13:22:18"), at("13:28:12"))
    );
}

#[test]
fn every_step_goes_to_history_with_the_version_behind_it() {
    let mut world = world();
    world.see(&started()).see(&its_pod()).see(&its_pod().running("13:19:30")).see(&started().completed("13:22:18"));
    let history = world.history::<Builds>();
    let steps: Vec<_> =
        history.iter().map(|step| (step.previous_phase.as_str(), step.reason.as_str(), step.event_time)).collect();
    let expected = [
        ("", "WaitingForPod", at("13:00:00")),
        ("PENDING", "Starting", at("13:19:19")),
        ("PENDING", "Running", at("13:19:30")),
        ("RUNNING", "Completed", at("13:22:18")),
    ];
    assert_eq!(steps, expected);
    assert_ne!(history[0].resource_version, history[3].resource_version);
}

#[test]
fn job_deleted_before_any_verdict_is_cancelled_whatever_it_says_later() {
    let late = started().deleting("13:20:00").failed("13:20:00", "BackoffLimitExceeded");
    let mut world = world();
    world.stop().see(&started().deleting("13:20:00")).delete(&late).start();
    assert_eq!(world.state::<Builds>(), "CANCELLED JobDeleted");
    assert_eq!(world.only::<Builds>().end_time, at("13:20:00"));
}

#[test]
fn job_that_vanishes_is_lost_unless_its_last_state_had_a_verdict() {
    for (last, expected) in [(started(), "LOST JobVanished"), (started().completed("13:22:18"), "SUCCEEDED Completed")]
    {
        assert_eq!(world().stop().see(&last).vanish(&last).start().state::<Builds>(), expected);
    }
}

#[test]
fn lost_build_is_corrected_when_its_job_returns_even_after_leaving_memory() {
    let mut world = world();
    world.see(&started()).vanish(&started()).prune(&started());
    assert_eq!((world.state::<Builds>().as_str(), world.engine().size()), ("LOST JobVanished", 0));
    assert_eq!(world.list(&started().completed("13:22:18")).state::<Builds>(), "SUCCEEDED Completed");
    assert_eq!(world.history::<Builds>().last().unwrap().previous_phase, "LOST");
}

#[test]
fn job_that_cannot_be_parsed_ends_nothing_until_it_is_deleted() {
    let garbled = started().set("status/conditions", "garbled");
    let mut world = world();
    assert_eq!(world.see(&started()).see(&garbled).confirm("14:00:00").state::<Builds>(), "PENDING WaitingForPod");
    assert_eq!(world.delete(&garbled).state::<Builds>(), "LOST JobUnreadable");
}

#[test]
fn job_outside_the_scope_has_no_build_and_one_that_leaves_it_is_lost() {
    let mut world = World::new(BuildDomain { scope: Scope("team=infra".parse().unwrap()) });
    let ours = started().label("team", "infra");
    assert_eq!(
        world.see(&started()).see(&ours.clone().annotation("muster.dev/ignore", "true")).records::<Builds>(),
        []
    );
    assert_eq!(world.see(&ours).see(&started()).state::<Builds>(), "LOST OutOfScope");
    assert_eq!(world.see(&started().completed("13:22:18")).state::<Builds>(), "LOST OutOfScope");
}

#[test]
fn work_in_an_init_container_is_running() {
    let pod = (its_pod().set("spec/initContainers", json!([{"name": "build"}])).set("status/phase", "Pending")).set(
        "status/initContainerStatuses",
        json!([{"name": "build", "state": {"running": {"startedAt": "2026-03-01T13:19:30Z"}}}]),
    );
    assert_eq!(world().see(&started()).see(&pod).state::<Builds>(), "RUNNING Running");
}
