//! One watch request.

use std::{future::pending, io, sync::Arc, time::Duration};

use async_stream::try_stream;
use bytes::Bytes;
use futures::Stream;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{etcd::Path, model::ModelCluster};
use crate::network::{Link, is_in_future};

/// Less than the silence after which the watcher takes a watch to have no backlog.
const TRICKLE_PAUSE: Duration = Duration::from_millis(300);

/// The events of the kind and namespace of `scope` after a revision. One from the future brings silence, not an error.
pub(super) fn events(
    cluster: Arc<ModelCluster>,
    link: Arc<Link>,
    scope: Path,
    mut after: u64,
    length: Duration,
) -> impl Stream<Item = io::Result<Bytes>> {
    let watch_faults = {
        let (cluster, kind) = (cluster.clone(), scope.kind);
        move || {
            cluster
                .watch_faults
                .lock()
                .get(kind)
                .map(|it| (it.cuts, it.silences, it.lag, it.trickle))
                .unwrap_or_default()
        }
    };
    let (end, (cuts, silences, ..)) = (Instant::now() + length, watch_faults());
    try_stream! {
        loop {
            let changed = cluster.changed.notified();
            let cached = cluster.cut_from_etcd().map_or(u64::MAX, |cut| cut.revision);
            let next = cluster.with(|etcd| {
                let unsent = &etcd.history[etcd.history.partition_point(|change| change.revision <= after)..];
                let is_in_scope = |path: &Path| path.kind == scope.kind && ["", &path.namespace].contains(&&*scope.namespace);
                let next = unsent.iter().find(|change| is_in_scope(&change.path) && change.revision <= cached);
                (after >= etcd.oldest_revision).then(|| (next.map_or(etcd.revision.min(cached), |it| it.revision), next.map(|it| it.line.clone())))
            });
            let (.., lag, trickle) = watch_faults();
            if let Some(until) = lag.filter(is_in_future) {
                sleep_until(until).await;
            }
            link.until_running().await;
            if watch_faults().1 != silences {
                pending::<()>().await;
            }
            (watch_faults().0 == cuts).then_some(()).ok_or(io::ErrorKind::ConnectionReset)?;

            let Some((revision, event)) = next else {
                yield line_of("ERROR", json!({"kind": "Status", "code": 410, "message": "too old resource version"}));
                break;
            };
            let is_future = revision < after;
            after = after.max(revision);
            match event {
                Some(event) if trickle.is_some_and(|until| is_in_future(&until)) => {
                    yield event;
                    sleep(TRICKLE_PAUSE).await;
                    if !is_in_future(&end) {
                        break;
                    }
                }
                Some(event) => yield event,
                None if is_in_future(&end) => drop(timeout_at(end, changed).await),
                None => {
                    if cluster.bookmarks && !is_future {
                        yield line_of("BOOKMARK", json!({"metadata": {"resourceVersion": after.to_string()}}));
                    }
                    break;
                }
            }
        }
    }
}

fn line_of(r#type: &str, object: serde_json::Value) -> Bytes {
    format!("{}\n", json!({"type": r#type, "object": object})).into()
}
