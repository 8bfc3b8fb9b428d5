//! Playing many schedules on every core, and comparing each with its run with no faults.

use std::{collections::BTreeMap, fmt, num::NonZeroUsize, ops::Range, thread};

use anyhow::anyhow;
use muster_invariants::Violation;
use parking_lot::Mutex;
use strum::VariantArray;

use crate::{
    run::{Report, run},
    schedule::Schedule,
    workloads::{Scenario, Workload},
};

/// So many seeds in a row share a workload, and with it the run that they are compared with.
const SEEDS_PER_WORKLOAD: u64 = 20;

/// A schedule that broke the promise.
#[derive(Debug)]
pub struct Failure {
    /// The schedule.
    pub schedule: Schedule,
    /// What it broke.
    pub violations: Vec<Violation>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.schedule)?;
        self.violations.iter().try_for_each(|violation| writeln!(f, "  {violation}"))
    }
}

/// What many schedules came to.
#[derive(Debug, Default)]
pub struct Batch {
    /// How many were played, not counting those with no faults.
    pub played: usize,
    /// How often each sort of fault and mishap struck.
    pub fault_counts: BTreeMap<String, usize>,
    /// Those that failed.
    pub failures: Vec<Failure>,
}

impl Batch {
    /// Plays the random schedule of each seed.
    pub fn of_seeds(seeds: Range<u64>) -> anyhow::Result<Self> {
        let workloads = seeds.start / SEEDS_PER_WORKLOAD..seeds.end.div_ceil(SEEDS_PER_WORKLOAD);
        Self::play(workloads.map(Workload::numbered), |workload, faultless| {
            let own = workload.seed * SEEDS_PER_WORKLOAD..(workload.seed + 1) * SEEDS_PER_WORKLOAD;
            own.filter(|seed| seeds.contains(seed))
                .map(|seed| Schedule::random(workload, seed, &faultless.request_counts))
                .collect()
        })
    }

    /// Plays the [sweep](Schedule::sweep) of one workload for each scenario.
    pub fn of_sweep(seed: u64, stride: NonZeroUsize) -> anyhow::Result<Self> {
        let scenarios = Scenario::VARIANTS.iter().filter(|scenario| **scenario != Scenario::Everything);
        Self::play(scenarios.map(|&scenario| Workload { scenario, seed }), |workload, faultless| {
            Schedule::sweep(workload, &faultless.request_counts, stride)
        })
    }

    /// Plays one schedule.
    pub fn of_one(schedule: &Schedule) -> anyhow::Result<Self> {
        Self::play([schedule.workload].into_iter(), |_, _| vec![schedule.clone()])
    }

    /// The random schedule of a seed.
    pub fn schedule(seed: u64) -> anyhow::Result<Schedule> {
        let workload = Workload::numbered(seed / SEEDS_PER_WORKLOAD);
        Ok(Schedule::random(workload, seed, &run(&Schedule::faultless(workload), false)?.request_counts))
    }

    fn play(
        workloads: impl Iterator<Item = Workload> + Send,
        schedules: impl Fn(Workload, &Report) -> Vec<Schedule> + Sync,
    ) -> anyhow::Result<Self> {
        let (workloads, batch) = (Mutex::new(workloads), Mutex::new(Self::default()));
        let next = || workloads.lock().next();
        let work = || {
            while let Some(workload) = next() {
                let faultless = run(&Schedule::faultless(workload), false)?;
                batch.lock().judge(Schedule::faultless(workload), &faultless, &faultless);
                for schedule in schedules(workload, &faultless) {
                    let report = run(&schedule, false)?;
                    let mut batch = batch.lock();
                    batch.played += 1;
                    batch.judge(schedule, &report, &faultless);
                }
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a run panicked"))?)
        })?;
        Ok(batch.into_inner())
    }

    fn judge(&mut self, schedule: Schedule, report: &Report, faultless: &Report) {
        let faults = schedule.faults.iter().map(|(_, fault, _)| <&str>::from(fault).to_owned());
        for name in faults.chain(report.reached.iter().map(|point| format!("{:?}", point.fault))) {
            *self.fault_counts.entry(name).or_default() += 1;
        }
        let violations = [report.violations.clone(), report.outcomes.differences(&faultless.outcomes)].concat();
        if !violations.is_empty() {
            self.failures.push(Failure { schedule, violations });
        }
    }
}
