//! Making load, and timing it.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;

use crate::report::Figure;

/// How many clients call at once.
pub const CLIENTS: usize = 64;

/// Has each client take one step after another, and counts what they get done. The first fifth is not counted.
pub async fn rate<C>(
    clients: impl IntoIterator<Item = C>,
    length: Duration,
    step: impl AsyncFn(&mut C) -> anyhow::Result<usize>,
) -> anyhow::Result<Figure> {
    let (warm, done) = (Instant::now() + length / 4, Cell::new(0));
    let work = async |mut client| {
        while Instant::now() < warm + length {
            let count = step(&mut client).await?;
            if (warm..warm + length).contains(&Instant::now()) {
                done.set(done.get() + count);
            }
        }
        anyhow::Ok(())
    };
    try_join_all(clients.into_iter().map(work)).await?;
    Ok(Figure(done.get() as f64 / length.as_secs_f64(), "a second"))
}

/// Times some work.
pub async fn time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Duration> {
    let began = Instant::now();
    work.await?;
    Ok(began.elapsed())
}

/// A percentile, by nearest rank.
pub fn percentile(samples: &[Duration], percent: usize) -> anyhow::Result<Duration> {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().context("there are no samples")
}

/// Waits until something holds, looking at intervals.
pub async fn until(
    what: &str,
    interval: Duration,
    mut holds: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < Duration::from_secs(1200), "gave up waiting until {what}");
        tokio::time::sleep(interval).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_sample_by_nearest_rank() {
        let samples: Vec<_> = (1..=200).rev().map(Duration::from_secs).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile(&samples, percent).unwrap().as_secs()), [100, 198, 200]);
        assert!(percentile(&[], 99).is_err());
    }
}
