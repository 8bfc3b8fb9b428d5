//! Whether the findings service keeps up with 2,000 endings a second, and whether its memory grows with them.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::Time;
use muster_model::{kinds::Builds, signal_between};
use muster_sandbox::{Sandbox, Service};
use tokio::time::sleep_until;

use crate::{
    builds,
    history::put,
    installation::Installation,
    load::{time, until},
    report::{Figure, Report, Target},
    size::Size,
};

const ENDINGS_PER_BATCH: usize = 100;
const TIME_BETWEEN_BATCHES: Duration = Duration::from_millis(50);
/// The windows of 500 series and 1,000 Nodes are full after the first stretch.
const ENDINGS_PER_STRETCH: usize = 100_000;
const WAITING: &str = "SELECT count(*) FROM store.entries
                       WHERE cluster = 'default' AND kind = 'signal' AND id <> 'pulse' AND (ended_at IS NULL OR create_time IS NULL)";

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let sandbox = Sandbox::new()?;
    let mut muster = Installation::start(&sandbox, None).await?;
    muster.run(&[Service::Findings]).await?;
    let (store, count, mut peaks) = (muster.store()?, size.of(ENDINGS_PER_STRETCH), Vec::new());
    for stretch in 0..3 {
        let began = Instant::now();
        // Each build commits with its signal, as the build-tracker's would.
        let commit = async |(turn, numbers): (usize, Vec<usize>)| {
            sleep_until((began + TIME_BETWEEN_BATCHES * u32::try_from(turn)?).into()).await;
            let created = Time::from(jiff::Timestamp::now()) - Duration::from_secs(700);
            let ended: Vec<_> = numbers.into_iter().map(|number| builds::build(number, created)).collect();
            let signals = ended.iter().filter_map(|build| Some(signal_between::<Builds>(None, build)?.send()));
            put(&store, ended.iter().map(|build| builds::creation(build, 0)).chain(signals).collect()).await
        };
        let batches = stream::iter(stretch * count..(stretch + 1) * count).chunks(ENDINGS_PER_BATCH).enumerate();
        batches.map(commit).buffered(4).try_collect::<()>().await?;
        let rate = count as f64 / began.elapsed().as_secs_f64();
        let is_drained = async || Ok(muster.number(WAITING).await? == 0);
        let lag = time(until("every ending has been taken in", Duration::from_millis(50), is_drained)).await?;

        let work = format!("Endings {} to {}", stretch * count, (stretch + 1) * count);
        // The last batch takes its time too, so the rate is a little under the one that is offered.
        report.figure(
            &format!("{work}, offered at 2,000 a second: stored"),
            Figure(rate, "/s"),
            Target::AtLeast(1980.0),
        );
        report.figure(&format!("{work}: from the last until all are taken in"), lag, Target::AtMost(2000.0));
        peaks.extend(muster.peaks()?.into_iter().filter(|(it, _)| *it == "findings").map(|(_, peak)| peak));
    }
    if let [first, .., last] = peaks[..] {
        report.ratio("Peak memory of findings after all", last, ("after a third", first), Target::AtMost(1.2));
    }
    Ok(())
}
