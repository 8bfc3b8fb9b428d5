//! The promise, over about a thousand schedules. A failure prints its schedule, and `--replay` takes that one's seed.

use muster_simulation::{Batch, Fault, RequestFault, Scenario, Workload, run};
use strum::{VariantArray, VariantNames};

#[track_caller]
fn assert_no_failures(batch: &Batch) {
    let first: Vec<_> = batch.failures.iter().take(5).map(ToString::to_string).collect();
    assert!(first.is_empty(), "{} of {} failed:\n{}", batch.failures.len(), batch.played, first.join("\n"));
}

#[test]
fn promise_holds_through_random_faults_of_every_sort() {
    let batch = Batch::of_seeds(0..400).unwrap();
    assert_no_failures(&batch);
    assert_eq!(batch.played, 400);
    let request_faults = RequestFault::VARIANTS.iter().map(|fault| format!("{fault:?}"));
    for name in Fault::VARIANTS.iter().map(ToString::to_string).chain(request_faults) {
        assert!(batch.fault_counts.get(&name) > Some(&10), "{name} hardly struck: {:?}", batch.fault_counts);
    }
}

#[test]
fn promise_holds_through_a_crash_before_and_after_every_effect_and_every_fourth_commit() {
    let batch = Batch::of_sweep(1, 4.try_into().unwrap()).unwrap();
    assert_no_failures(&batch);
    assert!(batch.played >= 500, "{}", batch.played);
    assert_eq!(batch.fault_counts.values().sum::<usize>(), batch.played, "a crash was never reached");
}

#[test]
fn promise_holds_in_rare_schedules_that_a_long_run_found() {
    let late_replacement_for_a_stuck_pod = 6978;
    let retry_of_a_failure_that_was_not_seen = 8111;
    let build_that_is_stuck_and_then_fails = 7369;
    for seed in
        [late_replacement_for_a_stuck_pod, retry_of_a_failure_that_was_not_seen, build_that_is_stuck_and_then_fails]
    {
        assert_no_failures(&Batch::of_one(&Batch::schedule(seed).unwrap()).unwrap());
    }
}

#[test]
fn seed_replays_to_the_byte_and_the_millisecond() {
    let mut digests = Vec::new();
    for seed in (0..12).map(|workload| workload * 20) {
        let schedule = Batch::schedule(seed).unwrap();
        let [first, second] = [false, true].map(|keep_trace| run(&schedule, keep_trace).unwrap().digest);
        assert_eq!(first, second, "{schedule:?}");
        assert!(!digests.contains(&first));
        digests.push(first);
    }
}

#[test]
fn every_source_is_watched_in_some_scenario() {
    let watched = Workload { scenario: Scenario::Everything, seed: 0 }.sources();
    let plurals =
        |sources: Vec<&'static muster_observe::SourceInfo>| sources.iter().map(|it| it.plural).collect::<Vec<_>>();
    assert_eq!(plurals(watched), plurals(muster_observe::SOURCES.iter().collect()));
}
