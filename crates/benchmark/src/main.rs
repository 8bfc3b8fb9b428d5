//! Measures Muster and its baselines side by side: real processes on loopback, with fsync on.
//!
//! It runs the `muster` binary that is beside its own. `crates/benchmark/run` builds both.

mod builds;
mod cluster;
mod clusters;
mod findings;
mod history;
mod installation;
mod lists;
mod load;
mod memory;
mod namespaces;
mod objects;
mod pages;
mod populate;
mod report;
mod scale;
mod size;
mod stand_in;
mod storm;
mod upgrade;
mod watching;
mod writes;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::{report::Report, size::Size};

/// The load shares the machine with what it measures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Commits to the store, one at a time and in batches
    Writes,
    /// 30,000 pods on a real API server: first sync, restart, idling, latency, watchers and heartbeats
    Cluster,
    /// 1,000,000 ended builds: summaries, memory and disk. Then 10,000,000: lists and pruning. It needs 30 GB of disk
    History,
    /// 150,000 pods and 5,000 Nodes on a stand-in for the API server
    Scale,
    /// 1,000 Events a second beside 4,000 pods: latency and memory
    Storm,
    /// Every page, with 100,000 builds and 30,000 pods on a stand-in for the API server
    Pages,
    /// The same with 1,000,000 builds
    LargePages,
    /// 300,000 builds that end at 2,000 a second: the lag and the memory of the findings service
    Findings,
    /// 200 idle namespaces in `MUSTER_NAMESPACES`
    Namespaces,
    /// 20 clusters of 5,000 pods on one Postgres
    Clusters,
    /// The migration of 1,000,000 builds that release 0.1.0 stored
    Upgrade,
}

/// Measures Muster and its baselines. Exits with 1 if a target is missed
#[derive(Parser)]
struct Flags {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Make every count and duration this many times smaller. The targets hold only at 1
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
}

/// One thread, since waking another for each call would double what the load takes from the machine.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let flags = Flags::parse();
    let (size, mut report) = (Size(flags.shrink), Report::begin());
    for part in Part::value_variants().iter().filter(|part| flags.parts.is_empty() || flags.parts.contains(part)) {
        match part {
            Part::Writes => writes::measure(size, &mut report).await?,
            Part::Cluster => cluster::measure(size, &mut report).await?,
            Part::History => history::measure(size, &mut report).await?,
            Part::Scale => scale::measure(size, &mut report).await?,
            Part::Pages => pages::measure(100_000, size, &mut report).await?,
            Part::LargePages => pages::measure(1_000_000, size, &mut report).await?,
            Part::Findings => findings::measure(size, &mut report).await?,
            Part::Namespaces => namespaces::measure(size, &mut report).await?,
            Part::Clusters => clusters::measure(size, &mut report).await?,
            Part::Upgrade => upgrade::measure(size, &mut report).await?,
            Part::Storm => storm::measure(size, &mut report).await?,
        }
    }
    Ok(if report.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
