//! What the watcher makes of an etcd that is paused, that is compacted, or that deletes many Events at once.

use std::time::{Duration, Instant};

use muster_api::Time;
use muster_sandbox::{Service, manifests};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{all_gaps, feed, live_observations, problem};
use crate::harness::{Lab, Proxy, ProxyFault, call_etcd, until, until_ok};

fn now() -> Time {
    jiff::Timestamp::now().into()
}

fn signal_etcd(lab: &mut Lab, signal: Signal) {
    let [_, _, etcd] = lab.cluster.programs();
    etcd.signal(signal);
}

/// Makes a revision of etcd that is no Event, and returns it.
async fn new_revision(lab: &Lab, name: &str) -> u64 {
    let map = lab.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})).await;
    map["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn no_feed_is_confirmed_while_etcd_is_paused_and_retry_after_is_honoured() {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    lab.set(Service::BuildTracker, "MUSTER_STALE_AFTER", "5s");
    lab.start_all().await;

    // The feeds share their consistent reads, so those are few beside the watches.
    let latest_requests = async || {
        let reads = proxy.reads();
        let count = |word: &str| reads.iter().rev().take(60).filter(|uri| uri.contains(word)).count();
        (count("muster-probe"), count("watch=true"))
    };
    until(latest_requests, |(probes, watches)| *watches >= 30 && probes * 2 <= *watches).await;

    // Its timeout of five minutes passes during the pause.
    lab.create(&manifests::node("sick", Some(Duration::from_secs(290)))).await;
    let timeout = now() + Duration::from_secs(10);
    lab.catch_up().await;
    signal_etcd(&mut lab, Signal::SIGSTOP);
    let paused = now();
    until_ok(async || lab.builds("").await, |list| list.freshness.as_ref().unwrap().stale).await;
    problem(&lab, "cannot be followed").await;
    until(async || now(), |now| *now > timeout + Duration::from_secs(3)).await;
    // A read that began just before the pause may have been answered just before it, too.
    for kind in ["Job", "Pod", "Node", "Event", "Machine.cluster.x-k8s.io"] {
        let confirmed = feed(&lab, kind).await.confirmed_through.unwrap();
        assert!(confirmed < paused + Duration::from_millis(500), "{kind} is confirmed through {confirmed}");
    }
    let timed_out = async || lab.machines("reason = NodeNotReadyTimeout").await.unwrap().machines.len();
    assert!(paused + Duration::from_secs(2) > timeout || timed_out().await == 0);

    signal_etcd(&mut lab, Signal::SIGCONT);
    lab.catch_up().await;
    until_ok(async || lab.machines("reason = NodeNotReadyTimeout").await, |list| list.machines.len() == 1).await;

    proxy.set(ProxyFault::Throttle { seconds: 3 });
    let throttled = Instant::now();
    problem(&lab, "Jobs cannot be followed: the API server answered 429").await;
    proxy.until_injected(3).await;
    // The first two refusals may be of a watch and a read that were sent together.
    assert!(throttled.elapsed() >= Duration::from_secs(3), "{:?}", throttled.elapsed());
    proxy.set(ProxyFault::None);
    lab.catch_up().await;
}

#[tokio::test]
async fn events_outlast_their_expiry_and_a_compaction_is_no_gap() {
    let lab = Lab::start().await;
    for name in ["quota-1", "quota-2", "quota-3", "quota-4"] {
        let about = json!({"kind": "Job", "namespace": "default", "name": name, "uid": name});
        let reason = if name == "quota-3" { "Resumed" } else { "FailedCreate" };
        let metadata = json!({"name": name});
        lab.create(&json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "reason": reason, "involvedObject": about}))
            .await;
    }
    let names = async || {
        let names = live_observations(&lab, "Event").await.into_iter().map(|it| it.name);
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    until(names, |names| *names == ["quota-1", "quota-2", "quota-4"]).await;

    // One revision deletes them all, as when their lease expires. The keys are /registry/events/default/quota-*.
    let range = json!({"key": "L3JlZ2lzdHJ5L2V2ZW50cy9kZWZhdWx0L3F1b3RhLQ==", "range_end": "L3JlZ2lzdHJ5L2V2ZW50cy9kZWZhdWx0L3F1b3RhLg=="});
    assert_eq!(call_etcd(&lab.cluster, "deleterange", range).await["deleted"], "4");

    // With no Event at all the checkpoint still keeps up, so a usual compaction stays behind it.
    let revision = new_revision(&lab, "quiet").await;
    until(async || feed(&lab, "Event").await, |feed| feed.checkpoint.parse().is_ok_and(|at: u64| at >= revision)).await;
    assert_eq!(names().await, ["quota-1", "quota-2", "quota-4"]);

    // A compaction right up to the present does overtake it.
    new_revision(&lab, "skipped").await;
    call_etcd(&lab.cluster, "compaction", json!({"revision": new_revision(&lab, "present").await})).await;
    let two_rounds_later = Some(now() + Duration::from_secs(2));
    until(async || feed(&lab, "Event").await, |feed| feed.confirmed_through > two_rounds_later).await;
    assert_eq!(all_gaps(&lab).await, [""; 0]);
}
