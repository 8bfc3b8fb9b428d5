//! What stands before every method.

use muster_api::{
    error::Fault,
    format::{SCHEMA_VERSION, SCHEMA_VERSION_HEADER},
    store::{state_store_client::StateStoreClient, *},
    v1::{ListBuildsRequest, WatchBuildsRequest},
};
use muster_store_client::transaction;
use prost_reflect::DescriptorPool;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::*;
use crate::harness::{ProxyFault, assert_refused, fault, until};

/// What a method makes of an empty request.
async fn knock(connection: Connection, path: &str) -> Option<Fault> {
    let mut client = tonic::client::Grpc::new(connection);
    client.ready().await.unwrap();
    let answer = client
        .server_streaming(tonic::Request::new(()), path.parse().unwrap(), tonic_prost::ProstCodec::<(), ()>::default())
        .await;
    answer.err().and_then(|status| Fault::of(&status))
}

#[tokio::test]
async fn no_method_in_the_descriptors_answers_without_authorization() {
    let (mut lab, proxy) = Lab::secured().await;
    lab.set(Service::StateStore, "MUSTER_AUTH_CACHE", "10m");
    let boss = lab.start_secured().await;
    lab.start_findings().await;
    let (stranger, forged) = (lab.token("default", "default", json!({})).await, lab.file("forged"));
    let elsewhere = lab.token("default", "boss", json!({"audiences": ["another.example"]})).await;
    std::fs::write(&forged, "hunter2").unwrap();

    let mut methods = Vec::new();
    for service in DescriptorPool::decode(muster_api::DESCRIPTORS).unwrap().services() {
        let served_by = Service::with_findings().find(|found| format!("{found:?}") == service.name()).unwrap();
        methods
            .extend(service.methods().map(|method| (served_by, format!("/{}/{}", service.full_name(), method.name()))));
    }
    assert!(methods.len() > 50, "{methods:?}");
    for (service, path) in &methods {
        for (token, expected) in [
            (None, Fault::Unauthenticated),
            (Some(&forged), Fault::Unauthenticated),
            (Some(&elsewhere), Fault::Unauthenticated),
            (Some(&stranger), Fault::PermissionDenied),
        ] {
            assert_eq!(knock(lab.connect(*service, token), path).await, Some(expected), "{path}");
        }
        // Not even an administrator of the cluster is one of the store's callers.
        let is_denied = knock(lab.connect(*service, Some(&boss)), path).await == Some(Fault::PermissionDenied);
        assert_eq!(is_denied, *service == Service::StateStore, "{path}");
    }

    let unreviewed = lab.token("default", "boss", json!({})).await;
    proxy.set(ProxyFault::RefuseAll);
    for (service, path) in &methods {
        assert_eq!(knock(lab.connect(*service, Some(&unreviewed)), path).await, Some(Fault::AuthUnavailable), "{path}");
    }
    HealthClient::new(lab.connect(Service::BuildTracker, None)).check(HealthCheckRequest::default()).await.unwrap();
    let secret = std::fs::read_to_string(&boss).unwrap();
    assert!(Service::with_findings().all(|service| {
        [&secret, "hunter2"].iter().all(|secret| !lab.replica(service).program.output().contains(secret))
    }));
}

#[tokio::test]
async fn each_of_musters_accounts_writes_only_its_own_kinds_lease_and_cluster() {
    let (mut lab, _proxy) = Lab::secured().await;
    lab.start_secured().await;
    let client = async |name| {
        StateStoreClient::new(lab.connect(Service::StateStore, Some(&lab.token("muster", name, json!({})).await)))
    };
    let (mut tracker, mut operator) = (client("m-build-tracker").await, client("m-state-store").await);
    let incarnation =
        tracker.get(GetRequest { cluster: "default".into(), keys: Vec::new() }).await.unwrap().get_ref().incarnation;
    let commit = |cluster: &str, kinds: &[&str], lease: Option<&str>| CommitRequest {
        cluster: cluster.into(),
        incarnation,
        fence: lease.map(|lease| Fence { lease: lease.into(), ..Default::default() }),
        transactions: kinds
            .iter()
            .map(|kind| transaction(Vec::new(), vec![Write::delete(Key::new(kind, "x"))]))
            .collect(),
    };
    let mut own_kind = tonic::Request::new(commit("default", &["build"], None));
    own_kind.metadata_mut().insert(SCHEMA_VERSION_HEADER, SCHEMA_VERSION.into());
    tracker.commit(own_kind).await.unwrap();
    for (request, words) in [
        (commit("default", &["build", "worker"], None), r#"kind "worker""#),
        (commit("default", &["Job"], None), r#"kind "Job""#),
        (commit("default", &["build"], Some("kube-watcher")), r#"lease "kube-watcher""#),
        (commit("other", &["build"], None), r#"cluster "other""#),
    ] {
        assert_refused(tracker.commit(request).await, Fault::PermissionDenied, words);
    }
    let (cluster, lease) = (|| "default".to_owned(), || "worker-registry".to_owned());
    let fence = Some(Fence { lease: lease(), ..Default::default() });
    for refused in [
        fault(
            tracker
                .acquire_lease(AcquireLeaseRequest { cluster: cluster(), lease: lease(), ..Default::default() })
                .await,
        ),
        fault(
            tracker
                .pause_effects(PauseEffectsRequest { cluster: cluster(), fence: fence.clone(), ..Default::default() })
                .await,
        ),
        fault(tracker.renew_lease(RenewLeaseRequest { cluster: cluster(), fence, ..Default::default() }).await),
        fault(tracker.interrupt_lease(InterruptLeaseRequest { cluster: cluster(), lease: lease() }).await),
        fault(
            tracker.put_beats(PutBeatsRequest { cluster: cluster(), kind: "worker".into(), signs: Vec::new() }).await,
        ),
        fault(tracker.mark_restored(MarkRestoredRequest {}).await),
        fault(tracker.resume_effects(ResumeEffectsRequest { cluster: cluster() }).await),
        fault(tracker.unbind_cluster(UnbindClusterRequest { cluster: cluster() }).await),
        fault(operator.commit(commit("default", &["build"], None)).await),
    ] {
        assert_eq!(refused, Fault::PermissionDenied);
    }
    operator.resume_effects(ResumeEffectsRequest { cluster: cluster() }).await.unwrap();
}

#[tokio::test]
async fn limits_refuse_one_caller_and_not_the_rest() {
    let (mut lab, _proxy) = Lab::secured().await;
    lab.replica(Service::BuildTracker).program.command.envs([
        ("MUSTER_RATE_LIMIT", "5"),
        ("MUSTER_MAX_OPEN_CALLS", "10"),
        ("MUSTER_AUTH_CACHE", "10m"),
    ]);
    let mut boss = BuildTrackerClient::new({
        let token = lab.start_secured().await;
        lab.connect(Service::BuildTracker, Some(&token))
    });
    let mut eager = BuildTrackerClient::new(
        lab.connect(Service::BuildTracker, Some(&lab.user("eager", &["list", "watch"]).await.0)),
    );
    let (watch, list) = (
        WatchBuildsRequest { namespace: "default".into(), ..Default::default() },
        ListBuildsRequest { namespace: "default".into(), ..Default::default() },
    );
    let open = [
        until_ok(async || eager.watch_builds(watch.clone()).await, |_| true).await,
        until_ok(async || eager.watch_builds(watch.clone()).await, |_| true).await,
    ];
    let refusal = async |client: &mut BuildTrackerClient<Connection>, request: &ListBuildsRequest, wanted: Fault| {
        until(
            async || client.list_builds(request.clone()).await,
            |answer| answer.as_ref().is_err_and(|status| Fault::of(status) == Some(wanted)),
        )
        .await
    };
    assert_refused(
        refusal(&mut eager, &list, Fault::Overloaded).await,
        Fault::Overloaded,
        "one caller may have 2 calls open",
    );
    let mut nobody = tonic_health::pb::health_client::HealthClient::new(lab.connect(Service::BuildTracker, None));
    let health = tonic_health::pb::HealthCheckRequest::default;
    let _open_for_ever = until_ok(async || nobody.watch(health()).await, |_| true).await;
    assert_refused(nobody.watch(health()).await, Fault::Overloaded, "all callers together may have 1 calls open");
    until_ok(async || boss.list_builds(list.clone()).await, |_| true).await;
    drop(open);
    let burst = async || {
        futures::future::join_all((0..20).map(|_| async { eager.clone().list_builds(list.clone()).await.err() })).await
    };
    until(burst, |answers| {
        answers.iter().flatten().any(|status| {
            Fault::of(status) == Some(Fault::RateLimited) && status.message().contains("5 calls a second")
        })
    })
    .await;
    let huge = ListBuildsRequest { filter: "x".repeat(2 << 20), ..list };
    assert_refused(refusal(&mut boss, &huge, Fault::MessageTooLarge).await, Fault::MessageTooLarge, "1048576 bytes");
}
