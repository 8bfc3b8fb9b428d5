//! The promise, over thousands of schedules. A failure prints its schedule, and `--replay` takes that one's seed.

use muster_simulation::{Campaign, Fault, Mishap, run};
use strum::{VariantArray, VariantNames};

#[track_caller]
fn assert_kept(campaign: &Campaign) {
    let first: Vec<_> = campaign.failures.iter().take(5).map(ToString::to_string).collect();
    assert!(first.is_empty(), "{} of {} failed:\n{}", campaign.failures.len(), campaign.played, first.join("\n"));
}

#[test]
fn promise_holds_through_random_faults_of_every_sort() {
    let campaign = Campaign::of_seeds(0..1200).unwrap();
    assert_kept(&campaign);
    assert_eq!(campaign.played, 1200);
    let mishaps = Mishap::VARIANTS.iter().map(|mishap| format!("{mishap:?}"));
    for sort in Fault::VARIANTS.iter().map(ToString::to_string).chain(mishaps) {
        assert!(campaign.struck.get(&sort) > Some(&10), "{sort} hardly struck: {:?}", campaign.struck);
    }
}

#[test]
fn promise_holds_through_a_crash_before_and_after_every_commit_and_effect() {
    let campaign = Campaign::of_sweep(1).unwrap();
    assert_kept(&campaign);
    assert!(campaign.played >= 800, "{}", campaign.played);
    assert_eq!(campaign.struck.values().sum::<usize>(), campaign.played, "a crash was never reached");
}

#[test]
fn seed_replays_to_the_byte_and_the_millisecond() {
    let mut digests = Vec::new();
    for seed in (0..25).map(|workload| workload * 20) {
        let schedule = Campaign::schedule(seed).unwrap();
        let [first, second] = [false, true].map(|tell_story| run(&schedule, tell_story).unwrap().digest);
        assert_eq!(first, second, "{schedule:?}");
        assert!(!digests.contains(&first));
        digests.push(first);
    }
}
