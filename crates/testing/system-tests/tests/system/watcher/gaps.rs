//! When the watch cannot be resumed.

use std::process::Command;

use muster_sandbox::{
    ControlPlane, Sandbox, Service, http_get,
    manifests::{job, workload},
};
use serde_json::json;

use super::{job_gaps, problem};
use crate::harness::{FOREVER, Lab, Proxy, ProxyFault, binary, until};

#[tokio::test]
async fn after_a_410_a_build_whose_job_is_gone_is_lost_but_a_cut_list_ends_nothing() {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    lab.set(Service::KubeWatcher, "MUSTER_LIST_PAGE_SIZE", "2");
    lab.start_all().await;
    let pool = lab.create(&workload("Deployment", "queue", 1, &[])).await;
    let mut jobs = Vec::new();
    for name in ["a", "b", "c", "d", "gone"] {
        jobs.push(lab.running_job(name).await);
    }
    lab.workers_where("phase = READY", 1).await;

    lab.kill(Service::KubeWatcher);
    let pod = lab.running_pods(&pool).await.remove(0);
    lab.delete(&pool).await;
    lab.gone(&pod).await;
    lab.delete(&jobs[4]).await;
    lab.finish(&jobs[0], "0").await;
    lab.when_set(&jobs[0], "/status/completionTime").await;
    // A restarted API server has no history, so it answers the old checkpoints with a real 410.
    lab.cluster.start().await.unwrap();

    proxy.set(ProxyFault::CutLists);
    lab.restart(Service::KubeWatcher);
    proxy.until_injected(3).await;
    problem(&lab, "Jobs cannot be followed: a list is cut off").await;
    // What the first page showed counts, and so do the other feeds. What the list never reached is untouched.
    lab.build("a", "SUCCEEDED").await;
    assert_eq!(lab.workers_where("phase = LOST", 1).await[0].reason, "PodVanished");
    assert_eq!(lab.builds("phase = RUNNING").await.unwrap().builds.len(), 4);

    // Dying in the middle of a list must not lose the need for one.
    lab.restart(Service::KubeWatcher);
    proxy.set(ProxyFault::None);
    let lost = lab.build("gone", "LOST").await;
    assert_eq!((lost.reason.as_str(), lost.end_time), ("JobVanished", None));
    lab.catch_up().await;
    assert_eq!(lab.builds("phase = RUNNING").await.unwrap().builds.len(), 3);

    let gaps = lab.explain(&lost).await.coverage_gaps;
    let gap = gaps.iter().find(|gap| gap.kind == "Job").unwrap();
    assert_eq!(gap.reason, "HistoryExpired");
    assert!(gap.start_time < gap.end_time && gap.end_time == lost.observe_time, "{gap:?} {lost:?}");
    // A build that began after the gap is not burdened with it.
    until(async || jiff::Timestamp::now().as_second(), |now| now * 1_000_000 > gap.end_time.unwrap().micros()).await;
    lab.running_job("later").await;
    assert_eq!(lab.explain(&lab.build("later", "RUNNING").await).await.coverage_gaps, []);
}

#[tokio::test]
async fn restored_etcd_is_noticed_although_its_watch_would_be_silent() {
    let mut lab = Lab::start().await;
    let (data, backup) = (lab.cluster.etcd_data.clone(), lab.cluster.etcd_data.with_extension("backup"));
    lab.cluster.stop();
    assert!(Command::new("cp").arg("-a").arg(&data).arg(&backup).status().unwrap().success());
    lab.cluster.start().await.unwrap();

    let undone = lab.running_job("undone").await;
    for count in 0..300 {
        lab.patch(&undone, json!({"metadata": {"annotations": {"count": count.to_string()}}})).await;
    }
    lab.catch_up().await;
    lab.cluster.stop();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&backup, &data).unwrap();
    lab.cluster.start().await.unwrap();

    lab.build("undone", "LOST").await;
    // The simulated kubelet has no such check, so its own watch stays silent and no pod runs.
    lab.create(&job("after", FOREVER)).await;
    lab.build("after", "PENDING").await;
    assert_eq!(job_gaps(&lab).await.last().unwrap(), "ClusterRestored");
}

#[tokio::test]
async fn second_cluster_under_the_same_name_is_refused_until_it_is_rebound() {
    let mut lab = Lab::start().await;
    lab.running_job("old").await;
    lab.kill(Service::KubeWatcher);
    lab.cluster.stop();
    let other = ControlPlane::create(&Sandbox::new().unwrap()).await.unwrap();
    muster_sandbox::manifests::create(&other.client, &job("new", FOREVER)).await.unwrap();

    lab.set(Service::KubeWatcher, "KUBECONFIG", &other.kubeconfig);
    lab.restart(Service::KubeWatcher);
    let admin = lab.replica(Service::KubeWatcher).admin.address();
    until(
        async || http_get(admin, "/readyz").await,
        |answer| answer.as_ref().is_some_and(|(_, why)| why.contains("muster store rebind")),
    )
    .await;
    assert_eq!(lab.builds("").await.unwrap().builds, [lab.build("old", "RUNNING").await]);

    let rebind = Command::new(binary())
        .args(["store", "rebind", "--cluster=default", "--store", &lab.backend.replica.grpc.url()])
        .output();
    assert!(rebind.unwrap().status.success());
    lab.build("old", "LOST").await;
    lab.build("new", "PENDING").await;
    until(async || job_gaps(&lab).await, |gaps| *gaps == ["ClusterReplaced"]).await;
}
