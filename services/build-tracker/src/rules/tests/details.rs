//! How long an ended build waits for its details, and which tombstones it keeps meanwhile.

use muster_api::store::{Key, Observation, Write, observation::Presence};
use muster_model::feed;
use muster_observe::{FoldContext, SOURCES};
use muster_testkit::at;

use super::*;

const PODS: usize = 21;

fn done() -> Object {
    started().set("status/succeeded", PODS).completed("13:22:18")
}

fn shard(number: usize) -> Object {
    pod(&format!("ci-{number}")).owned_by(&done()).running("13:20:00").exited("13:22:00", 0, "Completed", "")
}

/// Stores what the watcher writes when the namespace of these objects is taken out of MUSTER_NAMESPACES.
fn stop_watching(world: &mut World<BuildDomain>, objects: &[Object]) {
    let context = FoldContext {
        hash_key: &[],
        group: "",
        deleted: false,
        listed: true,
        now: at("13:40:00").unwrap(),
        annotations: &[],
    };
    let out_of_scope = |object: &Object| {
        let kind = SOURCES.iter().find(|kind| kind.kind == object.kind()).unwrap();
        let last = kind.fold(&object.0.to_string(), context, &|_| None).unwrap().observation;
        Write::put(feed::observation_entry(
            kind.stored_kind,
            &Observation { presence: Presence::OutOfScope.into(), ..last },
        ))
    };
    world.clock("13:40:00").commit([Write::delete(Key::new(feed::FEED, "Pod"))]);
    world.commit(objects.iter().map(out_of_scope));
}

fn keeps_no_tombstones(world: &mut World<BuildDomain>) -> bool {
    // A feed that is behind keeps tombstones for up to an hour in any case, so go past that hour.
    world.confirm_kind("Job", "15:00:00").engine().settled_through() == Some(world.revision())
}

#[test]
fn job_with_more_pods_than_the_record_keeps_has_its_details_once_they_are_all_seen() {
    let mut world = world();
    world.clock("13:22:19").see(&done());
    for number in 0..PODS {
        assert!(build(&world).details_pending);
        world.see(&shard(number));
    }
    assert!(!build(&world).details_pending);
}

#[test]
fn pod_that_a_suspension_deleted_is_not_taken_for_the_one_that_failed_the_job() {
    let mut world = world();
    world.confirm("13:00:00").clock("13:19:45").see(&started()).delete(&running().deleting("13:19:40"));
    world.clock("13:21:01").see(&started().set("status/failed", 1).failed("13:21:00", "BackoffLimitExceeded"));
    assert!(build(world.confirm_kind("Event", "13:21:05").confirm_kind("Node", "13:21:05")).details_pending);
    world.see(&second_pod().exited("13:20:58", 137, "OOMKilled", "")).confirm("13:21:10");
    assert_eq!((class(&world).as_str(), build(&world).details_pending), ("WORKLOAD OOMKilled", false));
}

#[test]
fn dropping_a_namespace_neither_reopens_details_nor_holds_back_pruning() {
    for (seen_pods, was_confirmed) in [(PODS, true), (3, true), (3, false)] {
        let objects: Vec<_> = (0..seen_pods).map(shard).chain([done()]).collect();
        let mut world = world();
        objects.iter().fold(world.confirm("13:00:00").clock("13:22:19"), |world, object| world.see(object));
        if was_confirmed {
            world.confirm("13:30:00");
        }
        assert_eq!(build(&world).details_pending, !was_confirmed);
        stop_watching(&mut world, &objects);
        assert!(!build(&world).details_pending && keeps_no_tombstones(&mut world), "{seen_pods} {was_confirmed}");
    }
}

#[test]
fn build_whose_pods_cannot_be_watched_waits_for_them_an_hour_at_most() {
    for (pods_were_listed, job_is_deleted) in [(true, true), (true, false), (false, true)] {
        let mut world = world();
        if pods_were_listed {
            world.confirm("13:00:00");
        }
        world.clock("13:22:19").delete(&shard(0)).see(&done());
        if job_is_deleted {
            world.delete(&done());
        }
        assert!(build(world.confirm_kind("Job", "14:22:00")).details_pending);
        assert!(keeps_no_tombstones(&mut world) && !build(&world).details_pending);
    }
}
