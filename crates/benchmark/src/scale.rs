//! The largest cluster that Kubernetes supports, beside a tenth of it.

use std::time::Duration;

use muster_sandbox::Sandbox;

use crate::{
    installation::Installation,
    load::time,
    objects::{PODS_PER_NODE, POOL},
    report::{Figure, Report, Target},
    size::Size,
    stand_in::StandIn,
};

pub async fn measure(size: Size, report: &mut Report) -> anyhow::Result<()> {
    let tenth = size.of(15_000).next_multiple_of(POOL);
    let (small, large) = (first_sync(tenth).await?, first_sync(tenth * 10).await?);
    let work = format!("First sync of {} pods and {} Nodes", tenth * 10, tenth * 10 / PODS_PER_NODE);
    report.ratio(&work, large.time, ("a tenth", small.time), Target::AtMost(12.0));
    report.ratio("Peak memory of all five", large.memory, ("a tenth", small.memory), Target::AtMost(12.0));
    for (name, peak) in large.peaks {
        report.figure(&format!("… of the {name}"), peak, Target::None);
    }
    Ok(())
}

struct Cost {
    time: Duration,
    memory: Figure,
    peaks: Vec<(&'static str, Figure)>,
}

async fn first_sync(pods: usize) -> anyhow::Result<Cost> {
    let (sandbox, nodes) = (Sandbox::new()?, pods / PODS_PER_NODE);
    let stand_in = StandIn::start(&sandbox, pods, nodes).await?;
    let mut muster = Installation::start(&sandbox, Some(stand_in.kubeconfig.clone())).await?;
    let time = time(muster.first_sync(pods, nodes)).await?;
    // The last records have yet to be read back and decided once more.
    tokio::time::sleep(Duration::from_secs(3)).await;
    Ok(Cost { time, memory: muster.peak_memory()?, peaks: muster.peaks()? })
}
