//! Pools that others run.

use std::time::Duration;

use muster_api::error::Fault;
use muster_sandbox::Replica;

use super::*;
use crate::harness::{Proxy, ProxyFault, assert_refused};

#[tokio::test]
async fn waiting_records_outlast_restarts_and_relists_and_one_pod_links_only_the_oldest() {
    let mut lab = Lab::start().await;
    let mut rival = lab.another(Service::WorkerRegistry);
    rival.program.start().unwrap();
    let queue = lab.deploy("queue", 0, &[]).await;
    let (older, again) = tokio::try_join!(lab.create_worker("queue", "a"), lab.create_worker("queue", "a")).unwrap();
    let newer = lab.create_worker("queue", "b").await.unwrap();
    assert_eq!(older.uid, again.uid);

    lab.cluster.start().await.unwrap();
    lab.start_all().await;
    assert_eq!(lab.workers("").await.unwrap().workers, [newer.clone(), older.clone()]);

    // The pod registers with both replicas while the leader is linking it.
    lab.scale(&queue, 1).await;
    let pod = lab.running_pods(&queue).await.remove(0);
    let [pod_name, pod_uid] = ["name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap().to_owned());
    let request = RegisterWorkerRequest {
        namespace: "default".into(),
        pool: "queue".into(),
        pod_name,
        pod_uid,
        ..Default::default()
    };
    let register = async |replica: &Replica| {
        let call = async || {
            anyhow::Ok(
                worker_registry_client::WorkerRegistryClient::connect(replica.grpc.url())
                    .await?
                    .register_worker(request.clone())
                    .await?,
            )
        };
        until_ok(call, |_| true).await.into_inner().worker.unwrap()
    };
    let (here, there) = tokio::join!(lab.register("queue", &pod), register(&rival));
    assert_eq!([&here.unwrap().uid, &there.uid], [&older.uid; 2]);
    assert_eq!(lab.worker(&older, "phase = READY").await.name, older.name);
    lab.catch_up().await;
    assert_eq!(lab.worker(&newer, "phase = STARTING").await.pod, None);

    // A worker that knows nothing of Muster is linked as well, after a crash.
    lab.kill(Service::WorkerRegistry);
    rival.program.kill();
    lab.scale(&queue, 2).await;
    lab.restart(Service::WorkerRegistry);
    lab.worker(&newer, "phase = READY").await;
    assert_eq!(lab.workers("").await.unwrap().workers.len(), 2);
}

#[tokio::test]
async fn record_that_gets_no_pod_fails_with_the_cause_and_an_old_pod_is_adopted() {
    let mut lab = Lab::prepare().await;
    let old = lab.running_pods(&lab.create(&workload("StatefulSet", "db", 1, &[])).await).await.remove(0);
    lab.start_all().await;
    let adopted = lab.workers_where("pool = db AND phase = READY", 1).await.remove(0);
    assert_eq!(
        (adopted.name.as_str(), adopted.create_time),
        ("db-0", crate::harness::time_at(&old, "/metadata/creationTimestamp"))
    );

    let queue = lab.deploy("queue", 0, &[("start-timeout", "4s")]).await;
    lab.patch(&queue, json!({"spec": {"replicas": 1, "template": {"spec": {"serviceAccountName": "absent"}}}})).await;
    let pool = lab.pool("queue", |pool| pool.reason == "ServiceAccountMissing").await;
    assert_eq!(pool.conditions[0].status, "True");
    let waiting = lab.create_worker("queue", "").await.unwrap();
    lab.crash(Service::WorkerRegistry).await;
    let failed = lab.worker(&waiting, "phase = FAILED AND reason = StartTimeout").await;
    assert!(failed.message.contains(r#"serviceaccount "absent" not found"#), "{failed:?}");
    assert_eq!(failed.end_time, waiting.create_time.map(|created| created + Duration::from_secs(4)));
    lab.pool("queue", |pool| pool.phase_counts.is_empty()).await;
}

#[tokio::test]
async fn registration_before_the_watcher_has_seen_the_pod_is_the_same_record_and_no_orphan() {
    let mut lab = Lab::start().await;
    let queue = lab.deploy("queue", 0, &[]).await;
    lab.kill(Service::KubeWatcher);
    lab.scale(&queue, 1).await;
    let pod = lab.running_pods(&queue).await.remove(0);
    let early = lab.register("queue", &pod).await.unwrap();
    lab.crash(Service::WorkerRegistry).await;
    assert_eq!(lab.heartbeat(&early, true).await, Instruction::Continue);
    lab.restart(Service::KubeWatcher);

    let seen = lab.worker(&early, "phase = READY").await;
    assert_eq!(
        (&json!(seen.name), seen.heartbeat.as_ref().unwrap().note.as_str()),
        (&pod["metadata"]["name"], "order 7")
    );
    assert_eq!(lab.register("queue", &pod).await.unwrap().etag, seen.etag);
    lab.heartbeat(&early, false).await;
    lab.catch_up().await;
    assert_eq!(
        lab.workers("").await.unwrap().workers.iter().map(|worker| &worker.etag).collect::<Vec<_>>(),
        [&seen.etag]
    );
}

#[tokio::test]
async fn silent_watch_half_a_list_and_a_forbidden_list_end_nothing_and_show_as_stale() {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    proxy.target_path("/pods");
    lab.set(Service::KubeWatcher, "MUSTER_LIST_PAGE_SIZE", "1");
    lab.set(Service::WorkerRegistry, "MUSTER_STALE_AFTER", "3s");
    lab.start_all().await;
    let queue = lab.deploy("queue", 4, &[]).await;
    let stays_whole = async |lab: &Lab, words: &str| {
        let is_blind = |list: &ListWorkersResponse| {
            list.freshness.as_ref().is_some_and(|fresh| fresh.stale && fresh.problems.concat().contains(words))
        };
        assert_eq!(until_ok(async || lab.workers("phase = READY").await, is_blind).await.workers.len(), 4);
    };

    proxy.set(ProxyFault::SilenceWatches);
    proxy.until_injected(1).await;
    let pods = lab.running_pods(&queue).await;
    lab.scale(&queue, 3).await;
    crate::harness::until(
        async || futures::future::join_all(pods.iter().map(|pod| lab.get(pod))).await,
        |now| now.contains(&None),
    )
    .await;
    stays_whole(&lab, "gone silent").await;

    lab.kill(Service::KubeWatcher);
    lab.cluster.start().await.unwrap();
    proxy.set(ProxyFault::CutLists);
    lab.restart(Service::KubeWatcher);
    stays_whole(&lab, "a list is cut off").await;
    proxy.set(ProxyFault::Forbid);
    lab.crash(Service::WorkerRegistry).await;
    stays_whole(&lab, "answered 403").await;
    proxy.set(ProxyFault::None);
    lab.workers_where("phase = LOST", 1).await;
}

#[tokio::test]
async fn outage_longer_than_the_heartbeat_timeout_fails_nobody_but_silence_after_it_does() {
    const TIMEOUT: Duration = Duration::from_secs(10);
    let mut lab = Lab::start().await;
    let queue = lab.deploy("queue", 1, &[("heartbeat-period", "1s"), ("heartbeat-timeout", "10s")]).await;
    let pod = lab.running_pods(&queue).await.remove(0);
    for victim in [Some(Service::WorkerRegistry), None] {
        let worker = lab.register("queue", &pod).await.unwrap();
        match victim {
            Some(service) => lab.kill(service),
            None => lab.backend.postgres.program.kill(),
        }
        tokio::time::sleep(TIMEOUT + Duration::from_secs(2)).await;
        let back = muster_api::Time::from(jiff::Timestamp::now());
        match victim {
            Some(service) => lab.restart(service),
            None => lab.backend.postgres.start().await.unwrap(),
        }
        let failed = lab.worker(&worker, "reason = HeartbeatTimeout").await;
        assert!(failed.end_time >= Some(back + TIMEOUT), "{back} {failed:?}");
        assert_eq!(lab.heartbeat(&worker, false).await, Instruction::Ended);
    }
    // The pool is only tracked, so its pod is left alone.
    assert_eq!((lab.workers("").await.unwrap().workers.len(), lab.running_pods(&queue).await), (2, vec![pod]));
}

#[tokio::test]
async fn rollout_and_a_stateful_pod_made_again_give_each_pod_one_record_in_its_own_pool() {
    let mut lab = Lab::prepare().await;
    let proxy = Proxy::install(&mut lab).await;
    proxy.target_path("/replicasets");
    lab.start_all().await;
    let (queue, db) =
        (lab.deploy("queue", 3, &[]).await, lab.create(&workload("StatefulSet", "queue-db", 1, &[])).await);
    lab.workers_where("phase = READY", 4).await;

    // The new pods are seen before their ReplicaSet is.
    proxy.set(ProxyFault::CloseWatches);
    proxy.until_injected(1).await;
    lab.patch(&queue, json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})).await;
    lab.workers_where("pool = queue AND phase = STOPPED", 3).await;
    Service::ALL.into_iter().for_each(|service| lab.kill(service));
    lab.delete(&lab.running_pods(&db).await[0]).await;
    proxy.set(ProxyFault::None);
    lab.start_all().await;

    lab.workers_where("pool = queue AND phase = READY AND labels.version = 2", 3).await;
    lab.workers_where("name = queue-db-0 AND pool = queue-db AND (phase = READY OR phase = STOPPED)", 2).await;
    assert_eq!(lab.workers("").await.unwrap().workers.len(), 8);
}

#[tokio::test]
async fn bad_writes_are_refused_with_their_cause_and_change_nothing() {
    let lab = Lab::start().await;
    let queue = lab.deploy("queue", 1, &[("stop-grace", "soon")]).await;
    let (before, pod) = (lab.pool("queue", |_| true).await, lab.running_pods(&queue).await.remove(0));
    assert!(before.conditions[1].message.contains("muster.dev/stop-grace"), "{before:?}");
    let timeout = |seconds| WorkerPool {
        settings: Some(PoolSettings {
            heartbeat_timeout: Some(prost_types::Duration { seconds, nanos: 0 }),
            ..Default::default()
        }),
        ..Default::default()
    };
    for (paths, change, fault, words) in [
        (&["desired"][..], WorkerPool { desired: -1, ..Default::default() }, Fault::InvalidField, "from 0 to 10000"),
        (&[], timeout(5), Fault::InvalidField, "heartbeat_timeout (5s) must be longer than heartbeat_period (10s)"),
        (&[], timeout(-5), Fault::InvalidField, "heartbeat_timeout must be a duration from 1s"),
        (&[], WorkerPool { etag: "0-0".into(), ..timeout(60) }, Fault::StaleEtag, "get it again"),
        (&["settings.speed"], timeout(60), Fault::InvalidField, "cannot be set"),
        (&[], WorkerPool { desired: 5, ..Default::default() }, Fault::NotManaged, "only tracks this pool"),
        (&[], WorkerPool { managed: true, ..Default::default() }, Fault::NotManaged, "MUSTER_MANAGE_NAMESPACES"),
    ] {
        assert_refused(lab.update_pool("queue", paths, change).await, fault, words);
    }
    assert_refused(
        lab.update_pool("nope", &[], timeout(60)).await,
        Fault::NotFound,
        "no worker pool named default/nope",
    );
    assert_refused(
        lab.create_worker("nope", "").await,
        Fault::NotFound,
        r#"no Deployment, StatefulSet, DaemonSet or Argo Rollout "nope""#,
    );
    assert_refused(
        lab.register("nope", &json!({"metadata": {"name": "a", "uid": "b"}})).await,
        Fault::NotFound,
        "pool:",
    );
    assert_refused(lab.register("other", &pod).await, Fault::InvalidField, "in the pool queue");
    let workers = lab.workers_where("NOT register_time:*", 1).await;
    let stop = StopWorkerRequest { uid: workers[0].uid.clone(), ..Default::default() };
    assert_refused(lab.registry().stop_worker(stop).await, Fault::NotManaged, "delete the pod with kubectl");
    assert_eq!((lab.pool("queue", |_| true).await, lab.workers_where("", 1).await), (before.clone(), workers));

    lab.update_pool("queue", &[], WorkerPool { etag: before.etag, ..timeout(60) }).await.unwrap();
    lab.pool("queue", |pool| pool.effective_settings.unwrap().heartbeat_timeout.unwrap().seconds == 60).await;
    let list = ListWorkerPoolsRequest { filter: "degraded = false AND desired = 1".into(), ..Default::default() };
    assert_eq!(lab.registry().list_worker_pools(list).await.unwrap().get_ref().worker_pools.len(), 1);
}

#[tokio::test]
async fn a_pod_gets_no_record_in_another_namespace_and_takes_none_that_waits_for_a_pool_it_is_not_in() {
    let lab = Lab::start().await;
    lab.deploy("queue", 1, &[]).await;
    lab.add_namespace("other").await;
    let mut elsewhere = muster_sandbox::manifests::job("elsewhere", crate::harness::FOREVER);
    elsewhere["metadata"]["namespace"] = "other".into();
    let jobs = [lab.create(&elsewhere).await, lab.running_job("stranger").await];
    let (foreign, stranger) = (lab.running_pods(&jobs[0]).await.remove(0), lab.running_pods(&jobs[1]).await.remove(0));
    lab.catch_up().await;
    assert_refused(lab.register("queue", &foreign).await, Fault::InvalidField, "a pod in another namespace");

    let waiting = lab.create_worker("queue", "").await.unwrap();
    assert_ne!(lab.register("queue", &stranger).await.unwrap().uid, waiting.uid);
}
