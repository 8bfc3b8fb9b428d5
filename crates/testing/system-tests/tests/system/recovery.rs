//! The promise: kill any part, and the records come out as they would have anyway.

use muster_api::{
    error::Fault,
    store::{Fence, Key, Write},
    v1::{Build, Machine, Worker},
};
use muster_sandbox::{
    Service, http_get,
    manifests::{job, workload},
};
use muster_store_client::transaction;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Lab, Proxy, ProxyFault, assert_times_are_the_jobs, fault, run_fleeting_job, until, until_ok};

async fn everything(lab: &Lab) -> (Vec<Build>, Vec<Worker>, Vec<Machine>) {
    (
        lab.builds("").await.unwrap().builds,
        lab.workers("").await.unwrap().workers,
        lab.machines("").await.unwrap().machines,
    )
}

#[tokio::test]
async fn jobs_that_end_while_all_five_are_dead_succeed_with_their_own_times() {
    let mut lab = Lab::start().await;
    lab.create(&workload("Deployment", "queue", 2, &[])).await;
    lab.create(&workload("StatefulSet", "db", 1, &[])).await;
    let long = lab.running_job("long").await;
    let workers = lab.workers_where("phase = READY", 3).await;

    Service::ALL.into_iter().for_each(|service| lab.kill(service));
    lab.finish(&long, "0").await;
    let long = lab.when_set(&long, "/status/completionTime").await;
    let fleeting = run_fleeting_job(&lab, "fleeting").await;
    lab.start_all().await;

    for (name, job) in [("long", long), ("fleeting", fleeting)] {
        let build = lab.build(name, "SUCCEEDED").await;
        assert_times_are_the_jobs(&build, &job);
        assert_eq!(lab.explain(&build).await.coverage_gaps, []);
    }
    assert_eq!(lab.workers("").await.unwrap().workers, workers);
}

#[tokio::test]
async fn job_that_comes_and_goes_while_postgres_is_down_is_recorded() {
    let mut lab = Lab::start().await;
    lab.backend.postgres.program.kill();
    for service in [Service::StateStore, Service::BuildTracker, Service::KubeWatcher] {
        let admin = lab.replica(service).admin.address();
        let (_, reason) = until(async || http_get(admin, "/readyz").await.unwrap(), |(code, _)| *code == 503).await;
        assert!(reason.contains("Postgres"), "{reason}");
        assert_eq!(http_get(admin, "/livez").await.unwrap().0, 200);
    }
    let fleeting = run_fleeting_job(&lab, "fleeting").await;
    // The cluster forgets its history too, so only what the watcher buffered can give the outcome.
    lab.cluster.start().await.unwrap();
    lab.backend.postgres.start().await.unwrap();
    assert_times_are_the_jobs(&lab.build("fleeting", "SUCCEEDED").await, &fleeting);
}

#[tokio::test]
async fn watcher_with_a_full_buffer_pauses_and_loses_nothing() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::KubeWatcher, "MUSTER_BUFFER_MIB", "1");
    lab.start_all().await;
    lab.kill(Service::StateStore);
    // Sixty Jobs of 50 KB each, gone again before the store is back.
    for number in 0..60 {
        let mut manifest = job(&format!("bulky-{number}"), &[]);
        manifest["metadata"]["labels"] = (0..700).map(|label| (format!("label-{label}"), "x".repeat(60))).collect();
        manifest["spec"]["suspend"] = json!(true);
        lab.delete(&lab.create(&manifest).await).await;
    }
    let admin = lab.replica(Service::KubeWatcher).admin.address();
    until(async || http_get(admin, "/metrics").await.unwrap().1, |metrics| metrics.contains("buffer_full")).await;
    lab.restart(Service::StateStore);
    lab.catch_up().await;
    let count = "SELECT count(*) FROM builds WHERE phase = 'CANCELLED'";
    assert_eq!(sqlx::query_scalar::<_, i64>(count).fetch_one(&mut lab.backend.sql().await).await.unwrap(), 60);
    // A page of such builds must still fit what a gRPC client accepts by default.
    let page = lab.builds("").await.unwrap();
    assert!(page.builds.len() < 60 && !page.next_page_token.is_empty());
}

#[tokio::test]
async fn restart_on_a_quiet_cluster_changes_no_record() {
    let mut lab = Lab::start().await;
    lab.create(&muster_sandbox::manifests::node("sick", Some(std::time::Duration::from_secs(600)))).await;
    lab.create(&workload("Deployment", "queue", 2, &[])).await;
    lab.create(&job("passed", &[("run-for", "0s")])).await;
    lab.create(&job("failed", &[("run-for", "0s"), ("exit-code", "1")])).await;
    lab.running_job("running").await;
    lab.build("passed", "SUCCEEDED").await;
    lab.build("failed", "FAILED").await;
    lab.workers_where("phase = READY", 2).await;
    lab.rollouts_where("phase = COMPLETE", 1).await;
    lab.catch_up().await;

    let mut sql = lab.backend.sql().await;
    let latest = "SELECT kind, max(revision) FROM store.entries WHERE kind <> 'feed' GROUP BY kind ORDER BY kind";
    let revisions: Vec<(String, i64)> = sqlx::query_as(latest).fetch_all(&mut sql).await.unwrap();
    let before = everything(&lab).await;
    assert_eq!((before.0.len(), before.1.len(), before.2.len()), (3, 2, 3));
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        for service in Service::ALL.into_iter().rev() {
            let program = &mut lab.replica(service).program;
            program.signal(signal);
            assert_eq!(program.wait().await.unwrap().success(), signal == Signal::SIGTERM);
        }
        lab.start_all().await;
        assert_eq!(everything(&lab).await, before);
        assert_eq!(sqlx::query_as::<_, (String, i64)>(latest).fetch_all(&mut sql).await.unwrap(), revisions);
    }
}

#[tokio::test]
async fn paused_leader_that_wakes_after_its_lease_has_gone_cannot_commit() {
    let mut lab = Lab::start().await;
    let mut standby = lab.another(Service::KubeWatcher);
    standby.program.start().unwrap();
    standby.ready().await.unwrap();
    let job = lab.running_job("ci").await;
    let store = lab.backend.store.clone();
    let first = store.lease(muster_kube_watcher::LEASE).await.unwrap().holder;

    // Events pile up on the paused leader's connections. It will try to commit them when it wakes.
    lab.replica(Service::KubeWatcher).program.signal(Signal::SIGSTOP);
    lab.finish(&job, "0").await;
    until_ok(
        async || store.lease(muster_kube_watcher::LEASE).await,
        |lease| ![&first, ""].contains(&lease.holder.as_str()),
    )
    .await;
    let build = lab.build("ci", "SUCCEEDED").await;
    lab.catch_up().await;
    standby.program.kill();

    let mut sql = lab.backend.sql().await;
    let latest = "SELECT max(revision) FROM store.entries WHERE kind <> 'feed'";
    let before: i64 = sqlx::query_scalar(latest).fetch_one(&mut sql).await.unwrap();
    // Whichever of its calls lands first, this is the answer that its fence now gets.
    let fence =
        Fence { lease: muster_kube_watcher::LEASE.into(), epoch: 1, incarnation: lab.backend.incarnation().await };
    let stale = transaction(Vec::new(), vec![Write::delete(Key::new("build", &build.uid))]);
    assert_eq!(fault(store.commit(fence.incarnation, Some(fence), vec![stale]).await), Fault::LeaseLost);
    let woken = &mut lab.replica(Service::KubeWatcher).program;
    woken.signal(Signal::SIGCONT);
    until(async || woken.output(), |log| log.contains(r#"epoch 1 of the lease \"kube-watcher\" is over"#)).await;
    // It then wins the lease afresh, and finds nothing to do.
    lab.catch_up().await;
    assert_eq!(sqlx::query_scalar::<_, i64>(latest).fetch_one(&mut sql).await.unwrap(), before);
    assert_eq!(lab.build("ci", "SUCCEEDED").await, build);
}

#[tokio::test]
async fn leader_that_is_told_to_stop_hands_its_lease_over() {
    let mut lab = Lab::prepare().await;
    lab.set(Service::BuildTracker, "MUSTER_LEASE_DURATION", "1h");
    lab.start_all().await;
    let mut standby = lab.another(Service::BuildTracker);
    standby.program.start().unwrap();
    standby.ready().await.unwrap();

    lab.replica(Service::BuildTracker).program.signal(Signal::SIGTERM);
    until(async || standby.program.output(), |log| log.contains("\"leading\"")).await;
}

#[tokio::test]
async fn watcher_that_is_cut_off_from_kubernetes_gives_way_to_one_that_is_not() {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    lab.start_all().await;
    let mut standby = lab.another(Service::KubeWatcher);
    standby.program.start().unwrap();
    standby.ready().await.unwrap();

    proxy.set(ProxyFault::RefuseAll);
    proxy.until_injected(20).await;
    lab.running_job("ci").await;
    assert!(standby.program.output().contains("\"leading\""));
}
