//! How much memory processes take.

use std::time::Duration;

use anyhow::Context;

use crate::report::Figure;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

fn read(process_id: u32, file: &str, field: &str) -> anyhow::Result<Figure> {
    let text = std::fs::read_to_string(format!("/proc/{process_id}/{file}"))?;
    let kib = text.split_whitespace().skip_while(|word| *word != field).nth(1);
    Ok(Figure(kib.context("a process has no size")?.parse::<f64>()? / 1024.0, "MiB"))
}

/// The most that a process has had resident.
pub fn peak_resident(process_id: u32) -> anyhow::Result<Figure> {
    read(process_id, "status", "VmHWM:")
}

/// The proportional set size (PSS) of each process, at the moment when their sum was largest. A page that several share,
/// such as one of the binary, counts once in the sum.
#[derive(Default)]
pub struct PeakShares(pub Vec<(&'static str, Figure)>);

impl PeakShares {
    pub fn total(&self) -> Figure {
        Figure(self.0.iter().map(|(_, share)| share.0).sum(), "MiB")
    }

    /// Samples the processes, given by name and id. It returns only if it fails.
    pub async fn follow(&mut self, processes: &[(&'static str, u32)]) -> anyhow::Result<std::convert::Infallible> {
        loop {
            let shares = processes.iter().map(|(name, id)| Ok((*name, read(*id, "smaps_rollup", "Pss:")?)));
            let sample = Self(shares.collect::<anyhow::Result<_>>()?);
            if sample.total().0 > self.total().0 {
                *self = sample;
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }
}
