//! How many planted faults the rules find in seeded histories, and how many of their findings are true.
//!
//! With `MUSTER_HISTORY_SEEDS=FIRST..END`, the histories have their full size, and the figures are printed.

use std::collections::BTreeSet;

use muster_api::v1::finding::Type;

use super::{
    history::{History, Size},
    *,
};

const FULL: Size = Size { nodes: 200, series: 300, builds: 100_000 };
const SMALL: Size = Size { nodes: 20, series: 30, builds: 6000 };
/// How many builds end between two commits, which is ten minutes.
const BATCH: usize = 50;
const TYPES: [Type; 5] =
    [Type::SuspectNode, Type::FlakySeries, Type::FailingSeries, Type::SlowerSeries, Type::SharedCause];

fn seeds_and_size() -> (std::ops::Range<u64>, Size) {
    let Ok(given) = std::env::var("MUSTER_HISTORY_SEEDS") else { return (0..1, SMALL) };
    let (first, end) = given.split_once("..").expect("give FIRST..END");
    (first.parse().unwrap()..end.parse().unwrap(), FULL)
}

/// Every whole finding that a history ever had, resolved ones included.
fn play(history: &mut History, size: Size) -> Vec<Finding> {
    let mut bench = Bench::new([]);
    for first in (0..size.builds).step_by(BATCH) {
        let signal = |number| signal_between::<Builds>(None, &history.build(number)).unwrap().send();
        let signals: Vec<_> = (first..first + BATCH).map(signal).collect();
        bench.now = History::time_of(first + BATCH);
        bench.world.set_time(bench.now).commit(signals);
        bench.pulse(Pulse::default());
    }
    // An entry and a key for each Node and series, and a few for each finding that is open.
    assert!(bench.world.engine().size() < 3 * (size.nodes + size.series), "{}", bench.world.engine().size());
    bench.wholes()
}

#[test]
fn planted_faults_are_found_and_findings_are_true() {
    let (seeds, size) = seeds_and_size();
    let mut tallies = TYPES.map(|_| [0; 4]);
    for seed in seeds {
        let mut history = History::planted(seed, size);
        let findings = play(&mut history, size);
        for (r#type, [planted, found, made, right]) in TYPES.into_iter().zip(&mut tallies) {
            let (subjects, of_type) = (history.subjects(r#type), findings.iter().filter(|it| it.r#type() == r#type));
            let (true_ones, false_ones): (Vec<_>, Vec<_>) = of_type.partition(|it| subjects.contains(&it.subject));
            false_ones.iter().for_each(|finding| println!("False, on seed {seed}: {}", finding.message));
            *planted += subjects.len();
            *found += true_ones.iter().map(|finding| &finding.subject).collect::<BTreeSet<_>>().len();
            *made += true_ones.len() + false_ones.len();
            *right += true_ones.len();
        }
    }
    for (r#type, [planted, found, made, right]) in TYPES.into_iter().zip(tallies) {
        println!("{}: {found} of {planted} found; {right} of {made} findings true", r#type.as_str_name());
    }
    for [planted, found, ..] in &tallies[..2] {
        assert!(*planted > 0 && found * 100 >= planted * 90);
    }
    let [made, right] = [2, 3].map(|figure| tallies.iter().map(|tally| tally[figure]).sum::<usize>());
    assert!(right * 100 >= made * 95);
}

#[test]
fn with_nothing_planted_there_is_at_most_one_finding() {
    let (seeds, size) = seeds_and_size();
    let mut counts = Vec::new();
    for seed in seeds {
        let findings = play(&mut History::with_nothing_planted(seed, size), size);
        findings.iter().for_each(|finding| println!("False, on seed {seed}: {}", finding.message));
        counts.push(findings.len());
    }
    println!("Findings with nothing planted: {counts:?}");
    assert!(counts.iter().all(|count| *count <= 1));
}
