//! Outcomes that are inferred from Events, for Jobs that went during a coverage gap.

use muster_model::Scope;
use muster_testkit::{at, event};

use super::*;

fn verdict(reason: &str) -> Object {
    event(&started(), "13:21:00", reason, "So it ended")
}

#[test]
fn lost_build_is_corrected_whether_the_event_comes_before_the_loss_or_long_after() {
    for (reason, expected) in [("Completed", "SUCCEEDED Completed"), ("DeadlineExceeded", "FAILED DeadlineExceeded")] {
        let (mut early, mut late) = (world(), world());
        early.see(&started()).see(&verdict(reason)).clock("13:25:00").vanish(&started());
        late.see(&started()).close_gap("Job", "13:20:00", "13:25:00").vanish(&started()).prune(&started());
        assert!(state(&late).starts_with("LOST"));
        late.see(&verdict(reason));
        for world in [&mut early, &mut late] {
            let build = build(world.confirm("13:40:00").expire_events());
            assert_eq!((state(world).as_str(), build.inferred, build.end_time), (expected, true, at("13:21:00")));
            assert_eq!(build.message.matches("inferred from Events").count(), 1, "{}", build.message);
        }
    }
}

#[test]
fn events_that_contradict_each_other_leave_a_build_lost() {
    let other = event(&started(), "13:21:01", "BackoffLimitExceeded", "");
    let mut world = world();
    world.see(&started()).see(&verdict("Completed")).see(&other).clock("13:25:00").vanish(&started());
    assert!(state(&world).starts_with("LOST"));
}

#[test]
fn event_makes_a_record_only_for_a_job_that_ended_in_a_gap_and_only_with_no_selector() {
    let selecting = || Scope("team=web".parse().unwrap());
    for (jobs, gap_start, count) in
        [(Scope::default(), "13:20:00", 1), (Scope::default(), "13:24:00", 0), (selecting(), "13:20:00", 0)]
    {
        let mut world = World::new(BuildDomain { jobs, ..domain() });
        world.confirm("13:00:00").clock("13:25:00").see(&verdict("Completed")).close_gap("Job", gap_start, "13:25:00");
        assert_eq!(world.records::<Builds>().iter().filter(|build| build.inferred).count(), count, "{gap_start}");
    }
}

#[test]
fn ignored_job_gets_no_record_from_its_events() {
    let ignored = started().annotation("muster.dev/ignore", "true");
    let mut world = world();
    world.confirm("13:00:00").see(&ignored).see(&verdict("Completed")).clock("13:25:00").vanish(&ignored);
    world.close_gap("Job", "13:20:00", "13:25:00").prune(&ignored);
    assert_eq!(world.records::<Builds>(), []);
}

#[test]
fn tombstone_of_an_ignored_job_stays_until_its_events_have_had_time_to_arrive() {
    let ignored = started().annotation("muster.dev/ignore", "true");
    let keeps_tombstone = |world: &World<BuildDomain>| world.engine().settled_through() < Some(world.revision());
    for (kind, time) in [("Event", "13:22:01"), ("Job", "14:22:01")] {
        let mut world = world();
        world.confirm("13:00:00").see(&ignored).clock("13:22:00").delete(&ignored);
        for kind in muster_observe::SOURCES.iter().map(|source| source.kind).filter(|kind| *kind != "Event") {
            world.confirm_kind(kind, "13:30:00");
        }
        assert!(keeps_tombstone(&world));
        assert!(!keeps_tombstone(world.confirm_kind(kind, time)), "{kind}");
    }
}
