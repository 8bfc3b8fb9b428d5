//! A seeded history of builds, with faults planted in it, and what is true of it.
//!
//! With nothing planted, series still break for a commit or two, a few builds fail for no reason, the odd one is evicted,
//! and load is uneven: the busiest series runs 30 times as often as the quietest, and the busiest Node 15 times.

use std::{collections::BTreeSet, ops::Range};

use fastrand::Rng;
use muster_api::{duration::to_proto, v1::finding::Type};

use super::*;

/// The time between two builds, so that 100,000 take two weeks.
const SPACING: Duration = Duration::from_secs(12);
const REGISTRY: &str = "registry.example";

#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: usize,
    pub series: usize,
    pub builds: usize,
}

#[derive(Default)]
struct Node {
    /// From which build on it fails what runs there, and how often.
    goes_bad: Option<(usize, f64)>,
}

#[derive(Default)]
struct Series {
    bad_commit_rate: f64,
    flake_rate: f64,
    pinned_to: Option<usize>,
    /// The builds during which all its commits are bad.
    broken: Vec<Range<usize>>,
    slow_from: Option<usize>,
    seconds: f64,
    commit: usize,
    is_commit_bad: bool,
    /// How often the commit has run, and whether its last run failed.
    commit_runs: usize,
    last_failed: bool,
}

pub struct History {
    random: Rng,
    size: Size,
    nodes: Vec<Node>,
    series: Vec<Series>,
    node_weights: Vec<f64>,
    series_weights: Vec<f64>,
    /// While something that all builds call is down, and while the registry is.
    outage: Range<usize>,
    registry_outage: Range<usize>,
    /// From which build on a Node takes twelve with it.
    lost_nodes: Vec<(usize, usize)>,
}

fn running_totals(weights: impl Iterator<Item = f64>) -> Vec<f64> {
    weights.scan(0.0, |sum, weight| Some(*sum + weight).inspect(|total| *sum = *total)).collect()
}

impl History {
    pub fn with_nothing_planted(seed: u64, size: Size) -> Self {
        let mut random = Rng::with_seed(seed);
        let new_series = |_| Series {
            bad_commit_rate: random.f64() * 0.08,
            seconds: 60.0 + random.f64() * 900.0,
            ..Series::default()
        };
        let series = (0..size.series).map(new_series).collect();
        Self {
            series,
            nodes: (0..size.nodes).map(|_| Node::default()).collect(),
            node_weights: running_totals((0..size.nodes).map(|_| 0.2 * 15_f64.powf(random.f64()))),
            series_weights: running_totals(
                (0..size.series).map(|rank| 1.0 / (rank as f64 + size.series as f64 / 30.0)),
            ),
            outage: 0..0,
            registry_outage: 0..0,
            lost_nodes: Vec::new(),
            random,
            size,
        }
    }

    /// One Node in 20 goes bad, and one series in 12 is flaky. The rest is there to confound.
    pub fn planted(seed: u64, size: Size) -> Self {
        let mut history = Self::with_nothing_planted(seed, size);
        let random = &mut history.random.fork();
        let sometime = |random: &mut Rng| random.usize(size.builds / 10..size.builds * 7 / 10);
        let (mut nodes, mut series) = (Vec::from_iter(0..size.nodes), Vec::from_iter(0..size.series));
        random.shuffle(&mut nodes);
        random.shuffle(&mut series);

        for node in nodes.drain(..size.nodes / 20) {
            history.nodes[node].goes_bad = Some((sometime(random), 0.25 + random.f64() * 0.45));
        }
        for flaky in series.drain(..size.series / 12) {
            history.series[flaky].flake_rate = 0.1 + random.f64() * 0.25;
        }
        for pinned in series.drain(..size.series / 30) {
            history.series[pinned].pinned_to = nodes.pop();
            history.series[pinned].broken.push(sometime(random)..size.builds);
        }
        for slower in series.drain(..size.series / 30) {
            history.series[slower].slow_from = Some(sometime(random).max(size.builds / 2));
        }
        // One bad commit in a shared library breaks a tenth of the series for five hours, and some break for a day.
        let shared = sometime(random);
        for (place, broken) in series.drain(..size.series / 7).enumerate() {
            let own = sometime(random);
            history.series[broken].broken.push(if place < size.series / 10 {
                shared..shared + 1500
            } else {
                own..own + 7000
            });
        }
        let [outage, registry_outage] =
            [300, 100].map(|length| Some(sometime(random)).map(|start| start..start + length).unwrap());
        (history.outage, history.registry_outage) = (outage, registry_outage);
        history.lost_nodes = nodes.drain(..size.nodes / 20).map(|node| (sometime(random), node)).collect();
        history
    }

    fn pick(random: &mut Rng, totals: &[f64]) -> usize {
        let point = random.f64() * totals[totals.len() - 1];
        totals.partition_point(|total| *total < point)
    }

    pub fn time_of(number: usize) -> Time {
        start() + SPACING * u32::try_from(number).unwrap()
    }

    pub fn build(&mut self, number: usize) -> Build {
        let random = &mut self.random;
        let (series_number, mut node) =
            (Self::pick(random, &self.series_weights), Self::pick(random, &self.node_weights));
        let series = &mut self.series[series_number];
        let lost = self.lost_nodes.iter().find(|(start, _)| (*start..start + 12).contains(&number));
        // Even a pinned series runs elsewhere now and then.
        node = lost.map(|(_, node)| *node).or(series.pinned_to.filter(|_| random.f64() < 0.9)).unwrap_or(node);

        // People run a failed build again about half the time, and otherwise push a fix.
        let repeats = series.commit_runs == 1 && random.f64() < if series.last_failed { 0.6 } else { 0.2 };
        if !repeats {
            series.is_commit_bad = series.broken.iter().any(|period| period.contains(&number))
                || (!series.last_failed && random.f64() < series.bad_commit_rate);
            (series.commit, series.commit_runs) = (number, 0);
        }
        series.commit_runs += 1;

        let slowdown = if series.slow_from.is_some_and(|start| number >= start) { 1.6 } else { 1.0 };
        let seconds =
            series.seconds * slowdown * (0.85 + random.f64() * 0.3) * if random.f64() < 0.03 { 3.0 } else { 1.0 };
        let passed = Build {
            namespace: format!("team-{}", series_number % 10),
            name: format!("series-{series_number}-{number}"),
            uid: format!("{number:036}"),
            phase: Phase::Succeeded.into(),
            create_time: Some(Self::time_of(number)),
            end_time: Some(Self::time_of(number)),
            series: format!("series-{series_number}"),
            attempts: vec![Attempt { node: format!("node-{node}"), ..Attempt::default() }],
            run_duration: Some(to_proto(Duration::from_secs_f64(seconds))),
            queue_duration: Some(to_proto(Duration::from_secs_f64(-20.0 * (1.0 - random.f64()).ln()))),
            ..Build::default()
        };
        let passed = of_commit(passed, &series.commit.to_string());

        let of_node = self.nodes[node].goes_bad.filter(|(start, _)| number >= *start).map_or(0.0, |(_, rate)| rate);
        let of_outage = if self.outage.contains(&number) { 0.6 } else { 0.0 };
        let fails_by_chance = [0.002, series.flake_rate, of_node, of_outage].iter().any(|rate| random.f64() < *rate);
        let pull = format!("Failed to pull image \"{REGISTRY}/app:1\": 503 Service Unavailable");
        let build = match () {
            () if lost.is_some() || random.f64() < 0.004 => evicted(passed),
            () if random.f64() < 0.003 => {
                failed(passed, FailureClass::Infrastructure, "Evicted", "The node was low on memory.")
            }
            () if self.registry_outage.contains(&number) => {
                failed(passed, FailureClass::Infrastructure, "ImagePullBackOff", &pull)
            }
            () if series.is_commit_bad || fails_by_chance => exited(passed),
            () => passed,
        };
        series.last_failed = build.phase() == Phase::Failed;
        build
    }

    /// The planted Nodes or series of a type of finding.
    pub fn subjects(&self, r#type: Type) -> BTreeSet<String> {
        let series = |is_one: fn(&Series) -> bool| {
            (0..self.size.series)
                .filter(|number| is_one(&self.series[*number]))
                .map(|number| format!("series-{number}"))
                .collect()
        };
        let name = |node: usize| format!("node-{node}");
        match r#type {
            Type::SuspectNode => {
                (0..self.size.nodes).filter(|node| self.nodes[*node].goes_bad.is_some()).map(name).collect()
            }
            Type::FlakySeries => series(|series| series.flake_rate > 0.0),
            Type::FailingSeries => series(|series| !series.broken.is_empty()),
            Type::SlowerSeries => series(|series| series.slow_from.is_some()),
            _ => {
                let registry = (!self.registry_outage.is_empty()).then(|| REGISTRY.to_owned());
                self.lost_nodes.iter().map(|(_, node)| name(*node)).chain(registry).collect()
            }
        }
    }
}
