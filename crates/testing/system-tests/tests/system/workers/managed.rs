//! Pools that Muster runs.

use futures::future::try_join_all;
use muster_api::error::Fault;

use super::*;
use crate::harness::{Proxy, ProxyFault, assert_refused, until};

/// A Muster that manages the pool `queue`, and a proxy between its registry and the cluster.
pub(super) async fn managing(replicas: u32, settings: &[(&str, &str)]) -> (Lab, Proxy, Value) {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::start(&lab).await;
    for service in [Service::KubeWatcher, Service::WorkerRegistry] {
        lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default");
    }
    lab.set(Service::WorkerRegistry, "KUBECONFIG", &proxy.kubeconfig);
    lab.start_all().await;
    let queue = lab.deploy("queue", replicas, settings).await;
    lab.update_pool("queue", &[], WorkerPool { managed: true, ..Default::default() }).await.unwrap();
    (lab, proxy, queue)
}

async fn desire(lab: &Lab, desired: i32) {
    lab.update_pool("queue", &["desired"], WorkerPool { desired, ..Default::default() }).await.unwrap();
}

async fn replicas(lab: &Lab, queue: &Value) -> Value {
    lab.get(queue).await.unwrap()["spec"]["replicas"].clone()
}

#[tokio::test]
async fn growing_makes_three_records_then_scales_and_a_crash_in_between_makes_no_fourth() {
    let (mut lab, proxy, queue) = managing(0, &[]).await;
    proxy.set(ProxyFault::Hold { method: "PATCH", after: false });
    desire(&lab, 3).await;
    proxy.until_injected(1).await;
    let waiting = lab.workers_where("reason = WaitingForPod", 3).await;
    assert_eq!(replicas(&lab, &queue).await, 0);

    // Both the dead leader's request and its successor's arrive.
    lab.crash(Service::WorkerRegistry).await;
    proxy.until_injected(2).await;
    proxy.release().await;
    lab.workers_where("phase = READY", 3).await;
    lab.catch_up().await;
    let uids = |workers: Vec<Worker>| workers.into_iter().map(|worker| worker.uid).collect::<Vec<_>>();
    assert_eq!(uids(lab.workers("").await.unwrap().workers), uids(waiting));
    let pool = lab.pool("queue", |pool| pool.replicas == 3).await;
    assert_eq!((pool.reason.as_str(), pool.reconcile_error.as_str()), ("AsExpected", ""));

    let fourth = lab.create_worker("queue", "").await.unwrap();
    lab.worker(&fourth, "phase = READY").await;
    assert_eq!((lab.pool("queue", |_| true).await.desired, lab.workers("").await.unwrap().workers.len()), (4, 4));

    // All these write the pool's record, and none gives an etag.
    let creations = (0..32).map(|_| lab.create_worker("queue", ""));
    let updates = (1..=16).map(|count| {
        let settings = Some(PoolSettings { max_replacements: Some(count), ..Default::default() });
        lab.update_pool("queue", &["settings"], WorkerPool { settings, ..Default::default() })
    });
    tokio::try_join!(try_join_all(creations), try_join_all(updates)).unwrap();
    assert_eq!(lab.pool("queue", |_| true).await.desired, 36);
    lab.workers_where("phase = READY", 36).await;
}

#[tokio::test]
async fn shrinking_takes_the_idle_worker_and_the_record_that_ends_is_the_pod_that_went() {
    let (mut lab, _proxy, queue) = managing(3, &[]).await;
    let (pods, mut workers) = (lab.running_pods(&queue).await, Vec::new());
    for (number, pod) in pods.iter().enumerate() {
        workers.push(lab.register("queue", pod).await.unwrap());
        lab.heartbeat(&workers[number], number != 1).await;
    }
    lab.crash(Service::WorkerRegistry).await;
    desire(&lab, 2).await;
    lab.worker(&workers[1], "phase = STOPPING").await;
    assert_eq!(replicas(&lab, &queue).await, 3);
    assert_eq!(lab.heartbeat(&workers[1], false).await, Instruction::Drain);
    lab.crash(Service::WorkerRegistry).await;

    lab.worker(&workers[1], "phase = STOPPED AND reason = ScaledDown").await;
    lab.catch_up().await;
    assert_eq!((lab.get(&pods[1]).await, replicas(&lab, &queue).await), (None, json!(2)));
    assert_eq!(
        (lab.workers("phase = READY").await.unwrap().workers.len(), lab.workers("").await.unwrap().workers.len()),
        (2, 3)
    );
}

#[tokio::test]
async fn busy_worker_that_is_stopped_drains_and_is_replaced_when_idle_or_when_its_grace_ends() {
    let (mut lab, _proxy, queue) = managing(1, &[]).await;
    for goes_idle in [true, false] {
        let pod = lab.running_pods(&queue).await.remove(0);
        let worker = lab.register("queue", &pod).await.unwrap();
        lab.heartbeat(&worker, true).await;
        let stop = StopWorkerRequest { uid: worker.uid.clone(), ..Default::default() };
        let stopping = lab.registry().stop_worker(stop.clone()).await.unwrap().into_inner();
        lab.crash(Service::WorkerRegistry).await;
        assert_eq!(lab.registry().stop_worker(stop).await.unwrap().get_ref().stop, stopping.stop);
        assert_eq!(
            (stopping.phase(), lab.heartbeat(&worker, true).await),
            (worker::Phase::Stopping, Instruction::Drain)
        );
        lab.catch_up().await;
        assert_eq!(lab.get(&pod).await.as_ref(), Some(&pod));

        if goes_idle {
            lab.heartbeat(&worker, false).await;
        } else {
            lab.patch(&queue, json!({"metadata": {"annotations": {"muster.dev/stop-grace": "1s"}}})).await;
        }
        lab.worker(&worker, "phase = STOPPED AND reason = StopRequested").await;
        assert_eq!(lab.heartbeat(&worker, false).await, Instruction::Ended);
        lab.workers_where("phase = READY", 1).await;
    }
    assert_eq!(lab.pool("queue", |pool| pool.replicas == 1).await.reason, "AsExpected");
}

#[tokio::test]
async fn silent_worker_is_replaced_and_a_crash_loop_halts_the_pool_until_its_template_changes() {
    let settings = [
        ("heartbeat-period", "1s"),
        ("heartbeat-timeout", "2s"),
        ("halt-on-crash-loop", "true"),
        ("crash-loop-restarts", "1"),
    ];
    let (lab, _proxy, queue) = managing(1, &settings).await;
    let pod = lab.running_pods(&queue).await.remove(0);
    lab.worker(&lab.register("queue", &pod).await.unwrap(), "reason = HeartbeatTimeout").await;
    lab.gone(&pod).await;
    lab.workers_where("phase = READY", 1).await;

    let script =
        |run_for| json!({"spec": {"template": {"metadata": {"annotations": {"sandbox.muster.dev/run-for": run_for}}}}});
    lab.patch(&queue, script("1s")).await;
    lab.pool("queue", |pool| pool.halted && pool.replicas == 0 && pool.phase_counts.is_empty()).await;
    lab.patch(&queue, script("forever")).await;
    lab.pool("queue", |pool| pool.reason == "AsExpected" && pool.phase_counts == [("READY".to_owned(), 1)].into())
        .await;
}

#[tokio::test]
async fn autoscaler_is_named_a_rival_is_backed_off_from_and_a_stateful_set_is_refused() {
    let (lab, _proxy, queue) = managing(1, &[]).await;
    lab.pool("queue", |pool| pool.control.as_ref().unwrap().asked == [1]).await;
    lab.scale(&queue, 2).await;
    until(async || replicas(&lab, &queue).await, |replicas| replicas == 1).await;
    lab.scale(&queue, 2).await;
    lab.pool("queue", |pool| pool.reason == "ReplicasContested").await;

    let manage = || WorkerPool { managed: true, ..Default::default() };
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "queue"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 5});
    lab.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "burst"}, "spec": spec})).await;
    lab.pool("queue", |pool| pool.reason == "AutoscalerConflict" && pool.message.contains("burst")).await;
    lab.update_pool("queue", &["managed"], WorkerPool::default()).await.unwrap();
    assert_refused(lab.update_pool("queue", &[], manage()).await, Fault::WrongState, "HorizontalPodAutoscaler burst");

    lab.create(&workload("StatefulSet", "db", 0, &[])).await;
    lab.pool("db", |_| true).await;
    assert_refused(lab.update_pool("db", &[], manage()).await, Fault::WrongState, "only the pool of a Deployment");
}

#[tokio::test]
async fn large_pool_links_every_record_and_sheds_exactly_those_that_it_chose() {
    let (lab, _proxy, _) = managing(0, &[]).await;
    // More than one decision makes, and than one pass links.
    for (desired, stopped) in [(250, 0), (200, 50)] {
        desire(&lab, desired).await;
        let pool = lab
            .pool("queue", |pool| {
                pool.replicas == desired && pool.phase_counts == [("READY".to_owned(), desired)].into()
            })
            .await;
        assert_eq!(pool.reason, "AsExpected");
        lab.workers_where("phase = STOPPED AND reason = ScaledDown", stopped).await;
    }
    assert_eq!(lab.workers("").await.unwrap().workers.len(), 250);
}

#[tokio::test]
async fn stopping_a_worker_asks_its_own_pool_and_not_a_newer_one_of_that_name() {
    let (lab, _proxy, _) = managing(1, &[]).await;
    lab.workers_where("phase = READY", 1).await;
    lab.create(&muster_sandbox::manifests::workload("StatefulSet", "queue", 1, &[])).await;
    let stop = async |kind: &str| {
        let uid = lab.workers_where(&format!("phase = READY AND workload.kind = {kind}"), 1).await.remove(0).uid;
        lab.registry().stop_worker(StopWorkerRequest { uid, ..Default::default() }).await
    };
    assert_refused(stop("StatefulSet").await, Fault::NotManaged, "only tracks this pool");
    assert_eq!(stop("Deployment").await.unwrap().get_ref().phase(), worker::Phase::Stopping);
}
