//! Feeds deliver versions in any order between objects, repeat some and skip others. The build must end the same.

use muster_testkit::{node, refusal};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

/// The versions of one object, in order, and whether the last version is its deletion.
type Life = (Vec<Object>, bool);

/// A pod that runs in the given minute and ends at random. Also returns whether the pod succeeded.
fn random_pod(random: &mut StdRng, minute: usize) -> (Life, bool) {
    let time = |second: u32| format!("13:{}:{second:02}", 20 + minute);
    let new = pod(&format!("ci-{minute}")).owned_by(&job("ci")).created(&time(0));
    let placed = new.clone().scheduled(["node-1", "node-2"].choose(random).unwrap(), &time(1));
    let (stuck, running) = (placed.clone().waiting("ErrImagePull", "slow"), placed.clone().running(&time(10)));
    let evicted =
        running.clone().condition("DisruptionTarget=True", &time(30), "EvictionByEvictionAPI", "").deleting(&time(30));
    let (ending, succeeded) = match random.random_range(0..6) {
        0 | 1 => (vec![running.clone(), running.exited(&time(30), 0, "Completed", &image())], true),
        2 => (vec![running.clone(), running.exited(&time(30), 137, "OOMKilled", "")], false),
        3 => (vec![running, evicted.clone(), evicted.exited(&time(31), 143, "Error", "")], false),
        4 => (
            vec![
                running.clone(),
                running.clone().crashed(&time(20), 3, "Error"),
                running.crashed(&time(20), 3, "Error").deleting(&time(30)),
            ],
            false,
        ),
        _ => (
            vec![
                stuck.clone().deleting(&time(30)),
                stuck.clone().deleting(&time(30)).exited(&time(31), 137, "ContainerStatusUnknown", ""),
            ],
            false,
        ),
    };
    (([vec![new, placed, stuck], ending].concat(), random.random()), succeeded)
}

fn random_lives(random: &mut StdRng) -> Vec<Life> {
    let (mut lives, mut job, mut failures, mut succeeded) = (Vec::new(), vec![job("ci"), started()], 0, false);
    while !succeeded && failures < random.random_range(1..5) {
        let (life, success) = random_pod(random, lives.len());
        (succeeded, failures) = (success, failures + u32::from(!success));
        job.push(started().set("status/failed", failures).set("status/succeeded", u32::from(succeeded)));
        lives.push(life);
    }
    let last = job.last().unwrap().clone();
    job.extend(match random.random_range(0..4) {
        0 => vec![
            last.clone().deleting("13:29:00"),
            last.deleting("13:29:00").failed("13:29:01", "BackoffLimitExceeded"),
        ],
        _ if succeeded => vec![last.clone().completed("13:29:00"), last.completed("13:29:00").deleting("13:29:00")],
        1 => vec![last.failed("13:29:00", "DeadlineExceeded")],
        _ => vec![last.failed("13:29:00", "BackoffLimitExceeded")],
    });
    let readiness = [
        ("Ready=True", "13:00:00"),
        ("Ready=False", "13:20:20"),
        ("Ready=Unknown", "13:21:00"),
        ("Ready=True", "13:21:40"),
    ];
    let node = readiness.map(|(condition, time)| node("node-1").condition(condition, time, "", ""));
    lives.extend([
        (job, random.random()),
        (node.into(), false),
        (vec![refusal(&started(), "13:19:19", "exceeded quota")], random.random()),
    ]);
    lives
}

/// Delivers every version. Each object's versions stay in order, and `choose` picks which object goes next.
fn play(
    lives: &[Life],
    mut choose: impl FnMut(usize) -> usize,
    mut between: impl FnMut(&mut World<BuildDomain>, &Object),
) -> Build {
    let (mut world, mut left) =
        (world(), lives.iter().map(|(versions, deleted)| (&versions[..], *deleted)).collect::<Vec<_>>());
    // The clock stands still, so that observation times are the same in every order.
    world.clock("14:00:00");
    while !left.is_empty() {
        let index = choose(left.len());
        let (version, rest) = left[index].0.split_first().unwrap();
        between(&mut world, version);
        if rest.is_empty() && left[index].1 {
            world.delete(version)
        } else {
            world.see(version)
        };
        left[index].0 = rest;
        left.retain(|(versions, _)| !versions.is_empty());
    }
    build(world.stop().start().confirm("14:00:00"))
}

#[test]
fn any_order_repetition_or_coalescing_gives_the_same_record() {
    let mut endings = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let lives = random_lives(&mut random);
        let expected = play(&lives, |_| 0, |_, _| {});
        endings.insert((expected.reason.clone(), expected.failure_reason.clone()));
        for _ in 0..8 {
            let mut chaos = StdRng::seed_from_u64(random.random());
            let between = |world: &mut World<BuildDomain>, version: &Object| {
                match chaos.random_range(0..10) {
                    0 | 1 => world.see(version),
                    // While the tracker is down, versions coalesce.
                    2 => world.stop(),
                    3 => world.start(),
                    _ => world,
                };
            };
            assert_eq!(play(&lives, |count| random.random_range(0..count), between), expected, "seed {seed}");
        }
    }
    assert!(endings.len() >= 10, "the cases are too alike: {endings:?}");
}

#[test]
fn jobs_end_before_its_pods_gives_the_same_record_as_after() {
    let (job, pod) = (
        started().set("status/succeeded", 1).completed("13:22:18"),
        running().exited("13:22:15", 0, "Completed", &image()),
    );
    let pod_first = build(world().see(&running()).see(&pod).see(&job));
    assert_eq!(build(world().see(&running()).see(&job).see(&pod)), pod_first);
    assert_eq!((pod_first.output_image, pod_first.details_pending), (image(), false));
}
