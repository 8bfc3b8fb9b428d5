//! Timing lists of builds.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{ListBuildsRequest, build_tracker_client::BuildTrackerClient},
};
use tonic::transport::Channel;

use crate::{
    builds::{NODES, SERIES, TEAMS},
    load::time,
    size::Size,
};

const SAMPLES: usize = 500;

pub type Tracker = BuildTrackerClient<Channel>;

/// What is listed, and its filter for each sample. The time is some moment of history.
type Case = (&'static str, fn(usize, Time) -> String);

const CASES: [Case; 12] = [
    ("by label", |turn, _| format!("labels.team = team-{}", turn % TEAMS)),
    ("by a rare label", |_, _| "labels.release = yes".to_owned()),
    ("by an absent label", |turn, _| format!("labels.team = nobody-{turn}")),
    ("by a Job's own label", |turn, _| {
        format!("labels.\"batch.kubernetes.io/job-name\" = series-{}-{turn}", turn * 7 % SERIES)
    }),
    ("by namespace", |turn, _| format!("namespace = builds-{}", turn % 4)),
    ("by phase", |turn, _| format!("phase = {}", ["FAILED", "SUCCEEDED", "RUNNING"][turn % 3])),
    ("by series", |turn, _| format!("series = series-{}", turn % SERIES)),
    ("by series and phase", |turn, _| {
        format!("phase = {} AND series = series-{}", ["FAILED", "SUCCEEDED", "LOST"][turn % 3], turn % SERIES)
    }),
    ("by cause", |turn, _| format!("failure_reason = {}", ["Evicted", "ExitCode", "OOMKilled"][turn % 3])),
    ("by class", |turn, _| format!("failure_class = {}", ["INFRASTRUCTURE", "WORKLOAD", "UNKNOWN"][turn % 3])),
    ("by Node", |turn, _| format!("node = node-{:04}", turn % NODES)),
    ("by label, before any time", |_, time| format!("labels.team = team-7 AND create_time < '{time}'")),
];

/// The times of each sort of list, in a history that runs from `first` to `last`.
pub async fn times(
    tracker: &mut Tracker,
    [first, last]: [Time; 2],
    size: Size,
) -> anyhow::Result<Vec<(&'static str, Vec<Duration>)>> {
    let mut all = Vec::new();
    for (what, filter) in CASES {
        let mut samples = Vec::new();
        for turn in 0..size.of(SAMPLES) {
            let filter = filter(turn, first + last.since(first).mul_f64(rand::random()));
            let request = ListBuildsRequest { filter, page_size: 50, ..Default::default() };
            samples.push(time(async { Ok(tracker.list_builds(request).await?) }).await?);
        }
        all.push((what, samples));
    }
    Ok(all)
}
