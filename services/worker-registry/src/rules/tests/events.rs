//! What Events add to a worker.

use muster_testkit::event;

use super::*;

#[test]
fn worker_that_cannot_mount_a_volume_says_so_after_the_event_has_expired() {
    let failure = event(&starting(), "13:00:03", "FailedMount", r#"secret "key" not found"#);
    let mut world = world();
    world.see(&starting().waiting("ContainerCreating", "")).see(&failure).expire_events();
    assert_eq!(state(&world), "STARTING FailedMount");
    assert_eq!(state(world.see(&ready())).split(' ').next(), Some("READY"));
    assert_eq!(world.kept_events::<Workers>(), ["FailedMount"]);
}

#[test]
fn restart_after_a_failed_probe_names_the_probe() {
    let mut world = world();
    world.see(&ready()).clock("13:01:01").see(&ready().crashed("13:01:00", 137, "Error"));
    world.see(&event(&ready(), "13:00:50", "Unhealthy", "Liveness probe failed: HTTP 500"));
    world.see(&event(&ready(), "13:00:51", "Killing", "Container main failed liveness probe"));
    let message = worker(&world).message;
    assert!(message.contains("failed its liveness probe: HTTP 500"), "{message}");
}
