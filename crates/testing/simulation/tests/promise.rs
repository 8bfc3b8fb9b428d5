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
    for (seed, what_happens) in [
        (6978, "a stuck pod is replaced too late"),
        (7369, "a build is stuck, and then fails"),
        (8111, "a failure that was not seen has a retry annotation"),
        (11816, "a restore of etcd runs the pod of a retried build again"),
        (11858, "generations repeat after a restore of etcd"),
        (11909, "the Events of a managed Job come long after its deletion"),
        (21527, "the last pod of a Job comes and goes in a gap"),
        (25218, "a later pod gets the name of one that was never seen"),
        (26050, "the store's clock steps back as a Job fails"),
        (37711, "a restore of etcd takes back the number of a revision"),
        (111_117, "a pod is preempted while its Job's deadline stops it"),
        (111_513, "the pod of an OpenShift build is evicted while it is being deleted"),
        (118_230, "the owner of a runner is seen long after the runner has gone"),
        (121_373, "the Event that explains a pod comes long after the pod has gone"),
        (141_912, "the request that made a feed arrives again after the change log is pruned"),
        (169_802, "a worker ends while it registers"),
    ] {
        println!("{seed}: {what_happens}");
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
