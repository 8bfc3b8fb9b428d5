//! Renewing certificates and tokens under running services.

use muster_sandbox::manifests::job;

use super::*;
use crate::harness::until;

#[tokio::test]
async fn certificates_and_tokens_are_renewed_with_no_restart_and_a_broken_file_changes_nothing() {
    let (mut lab, _proxy) = Lab::secured().await;
    let watchers_token = lab.token("muster", "m-kube-watcher", json!({})).await;
    lab.set(Service::KubeWatcher, "MUSTER_TOKEN_FILE", &watchers_token);
    let boss = lab.start_secured().await;
    let list = async |lab: &Lab| {
        BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&boss)))
            .list_builds(ListBuildsRequest::default())
            .await
    };
    assert!(lab.builds("").await.is_err(), "it answered with no TLS");
    // A client that never finishes its handshake holds up nobody.
    let _silent = tokio::net::TcpStream::connect(lab.replica(Service::BuildTracker).grpc.address()).await.unwrap();

    std::fs::write(lab.file("tls.key"), "-----BEGIN PRIVATE KEY-----\nhunter2").unwrap();
    let has_noticed = async || {
        list(&lab).await.unwrap();
        lab.replica(Service::BuildTracker).program.output()
    };
    assert!(!until(has_noticed, |log| log.contains("keeping the earlier one")).await.contains("hunter2"));

    // The new certificate is the only one that this client and the other services trust.
    lab.renew_certificate();
    until_ok(async || list(&lab).await, |_| true).await;
    lab.delete(&lab.get(&account("muster", "m-kube-watcher")).await.unwrap()).await;
    lab.create(&account("muster", "m-kube-watcher")).await;
    until(
        async || lab.replica(Service::KubeWatcher).program.output(),
        |log| log.contains("did not accept MUSTER_TOKEN_FILE"),
    )
    .await;
    std::fs::rename(lab.token("muster", "m-kube-watcher", json!({})).await, &watchers_token).unwrap();
    lab.restart(Service::StateStore);
    lab.create(&job("after", &[])).await;
    until_ok(async || list(&lab).await, |list| list.get_ref().builds.len() == 1).await;
}
