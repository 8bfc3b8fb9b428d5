//! Plays simulated schedules by the thousand, or tells the story of one.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
    time::Instant,
};

use clap::Parser;
use muster_simulation::{Batch, run};

/// A third of the time goes to the system's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Muster against a modelled cluster and store, with faults, and checks its promise
#[derive(Parser)]
struct Flags {
    /// The seed of the first schedule
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..1 << 48))]
    from: u64,
    /// How many schedules to play
    #[arg(long, default_value_t = 2000)]
    count: u32,
    /// Play only the schedule of this seed, and print all that happens in it
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "count"])]
    #[arg(value_parser = clap::value_parser!(u64).range(..1 << 48))]
    replay: Option<u64>,
    /// Instead of random faults, crash the workloads of this seed before and after every commit and effect
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "count", "replay"])]
    sweep: Option<u64>,
}

fn main() -> anyhow::Result<ExitCode> {
    let (flags, began, mut out) = (Flags::parse(), Instant::now(), io::stdout());
    let batch = match (flags.replay, flags.sweep) {
        (_, Some(seed)) => Batch::of_sweep(seed, NonZeroUsize::MIN)?,
        (Some(seed), _) => {
            let schedule = Batch::schedule(seed)?;
            writeln!(out, "{}", run(&schedule, true)?.trace.join("\n"))?;
            Batch::of_one(&schedule)?
        }
        _ => Batch::of_seeds(flags.from..flags.from + u64::from(flags.count))?,
    };
    let mut broken = BTreeMap::<_, usize>::new();
    for failure in &batch.failures {
        writeln!(out, "{failure}")?;
        failure.violations.iter().for_each(|violation| *broken.entry(violation.invariant).or_default() += 1);
    }
    writeln!(out, "Struck: {:?}", batch.fault_counts)?;
    let (played, failed, seconds) = (batch.played, batch.failures.len(), began.elapsed().as_secs());
    writeln!(out, "{played} schedules in {seconds} s, of which {failed} failed. Violations: {broken:?}")?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
