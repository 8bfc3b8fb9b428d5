//! Reading the end of one container's log through the API server.

use std::{collections::VecDeque, time::Duration};

use http_body_util::BodyExt;
use kube::{Client, api::LogParams};
use muster_api::{
    store::{Feed, PodState},
    v1::container_log::Stage,
};
use muster_logs::{WantedLog, stage_of, stored::READ_BYTES};
use muster_model::{ObjectState, Observed};
use muster_observe::{FoldContext, find_source};
use prost::Message;
use tokio::time::timeout;

use crate::collection::{Collection, Error};

/// The kubelet can count only lines from the end. This many are a little over [`READ_BYTES`] in most logs.
const TAIL_LINES: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(20);
/// The kubelet sends these as the log itself, with the status 200, if the container's files have gone.
const GONE: [&str; 3] =
    ["unable to retrieve container logs for ", "failed to try resolving symlinks in path ", "failed to open log file "];

/// Why there is no log.
pub(super) struct Miss {
    pub why: String,
    /// Whether another try could succeed.
    pub may_pass: bool,
}

impl Miss {
    pub(super) fn lasting(why: impl ToString) -> Self {
        Self { why: why.to_string(), may_pass: false }
    }

    fn passing(why: impl ToString) -> Self {
        Self { why: why.to_string(), may_pass: true }
    }
}

/// The end of a run's log, and whether the run wrote more before that.
pub(super) async fn log(
    client: &Client,
    pod: &Observed<PodState>,
    wanted: &WantedLog,
) -> Result<(Vec<u8>, bool), Miss> {
    let fetched = timeout(TIMEOUT, fetch_checked(client, pod, wanted)).await;
    fetched.unwrap_or_else(|_| {
        Err(Miss::passing(format!("the Node {} did not answer in {}s", pod.state.node, TIMEOUT.as_secs())))
    })
}

/// A request names a pod and says "current" or "previous". So the pod is read again afterwards, to make sure that those
/// still meant the wanted run.
async fn fetch_checked(client: &Client, pod: &Observed<PodState>, wanted: &WantedLog) -> Result<(Vec<u8>, bool), Miss> {
    let (source, group) = find_source("v1", PodState::KIND).ok_or_else(|| Miss::lasting("pods are not watched"))?;
    let pods = Collection::new(client.clone(), source, &Feed { namespace: pod.namespace.clone(), ..Feed::default() });
    let is_previous = wanted.stage == Stage::Restarted;
    let fetched = fetch(&pods, &pod.name, &wanted.container, is_previous).await;

    let found =
        pods.find(&pod.name).await.map_err(|error| Miss::passing(format!("its pod could not be checked: {error}")))?;
    let Some(json) = found else { return fetched.map_err(|_| Miss::lasting("its pod had already gone")) };
    let context = FoldContext {
        hash_key: &[],
        group,
        deleted: false,
        listed: true,
        now: pod.observe_time.unwrap_or_default(),
        annotations: &[],
    };
    let now = source.fold(json.get(), context, &|_| None).map_err(Miss::lasting)?.observation;
    if now.uid != pod.uid {
        return Err(Miss::lasting("another pod had taken the name of its pod"));
    }
    let containers = PodState::decode(now.state).unwrap_or_default().containers;
    let container = containers.iter().find(|container| container.name == wanted.container);
    match container.and_then(|container| stage_of(wanted.run, container)) {
        Some(Stage::Restarted) if !is_previous => fetch(&pods, &pod.name, &wanted.container, true).await,
        Some(_) => fetched,
        None => Err(Miss::lasting("the container had restarted again, and Kubernetes keeps only its last two runs")),
    }
}

async fn fetch(pods: &Collection, pod: &str, container: &str, previous: bool) -> Result<(Vec<u8>, bool), Miss> {
    let describe = |error| match error {
        Error::Forbidden(_) => Miss::lasting("the kube-watcher lacks the right to get pods/log"),
        other => Miss::passing(other),
    };
    let tail_lines = TAIL_LINES.try_into().ok();
    let params = LogParams { container: Some(container.to_owned()), previous, tail_lines, ..LogParams::default() };
    let mut body = pods.log(pod, &params).await.map_err(describe)?;

    // The parameter limitBytes would cut off the end, which matters most. So the start is dropped here.
    let (mut end, mut is_cut) = (VecDeque::new(), false);
    while let Some(frame) = body.frame().await {
        end.extend(frame.map_err(|error| describe(error.into()))?.data_ref().map_or(&[][..], |data| data));
        is_cut |= end.drain(..end.len().saturating_sub(READ_BYTES)).len() > 0;
    }
    let end = Vec::from(end);
    let line_count = end.iter().filter(|byte| **byte == b'\n').count();
    if line_count <= 1 && GONE.iter().any(|start| end.starts_with(start.as_bytes())) {
        return Err(Miss::lasting("the kubelet had already removed the container"));
    }
    Ok((end, is_cut || line_count >= TAIL_LINES))
}
