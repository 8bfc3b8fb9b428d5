//! Exactly one Job ever runs, whatever happens around its creation.

use muster_api::v1::build_tracker_client::BuildTrackerClient;
use nix::sys::signal::Signal;
use tonic::transport::Endpoint;

use super::*;
use crate::harness::{Proxy, ProxyFault};

/// Stops the leader at each step. Another replica finishes the build, and only then does the first one's request land.
async fn exactly_one_job_runs_if_the_leader_gets(signal: Signal) {
    let mut lab = managing().await;
    lab.start_all().await;
    let (proxy, pods) = (Proxy::start(&lab).await, PodLog::start(&lab).await);
    let mut leader = lab.another(Service::BuildTracker);
    leader.program.command.env("KUBECONFIG", &proxy.kubeconfig).env("MUSTER_MANAGE_NAMESPACES", "default");
    let channel = Endpoint::from_shared(leader.grpc.url()).unwrap().connect_lazy();

    for (method, after) in [("POST", false), ("POST", true), ("PATCH", false), ("PATCH", true)] {
        lab.kill(Service::BuildTracker);
        leader.program.start().unwrap();
        let id = format!("/{}/", leader.program.id().unwrap());
        until_ok(
            async || lab.backend.store.lease(muster_build_tracker::NAME).await,
            |lease| lease.holder.contains(&id),
        )
        .await;

        let name = format!("{method}-{after}").to_lowercase();
        proxy.set(ProxyFault::Hold { method, after });
        let build_definition = Some(definition(&name));
        let request = CreateBuildDefinitionRequest { build_definition, request_id: name.clone(), validate_only: false };
        let define = async || BuildTrackerClient::new(channel.clone()).create_build_definition(request.clone()).await;
        until_ok(define, |_| true).await;
        proxy.until_injected(1).await;
        // The other replica starts only now, or it could take the lease from a leader that is merely slow.
        lab.restart(Service::BuildTracker);
        leader.program.signal(signal);
        lab.succeed(&name, &image('a')).await;
        lab.no_jobs().await;

        proxy.release().await;
        leader.program.signal(Signal::SIGCONT);
        lab.no_jobs().await;
        assert_eq!((pods.count(&lab, &name).await, lab.phases(&name).await), (1, vec!["SUCCEEDED"]), "{name}");
    }
    assert_eq!(lab.builds("").await.unwrap().builds.len(), 4);
}

#[tokio::test]
async fn exactly_one_job_runs_if_the_leader_is_killed_around_its_creation() {
    exactly_one_job_runs_if_the_leader_gets(Signal::SIGKILL).await;
}

#[tokio::test]
async fn exactly_one_job_runs_if_the_leader_is_paused_past_its_lease_around_its_creation() {
    exactly_one_job_runs_if_the_leader_gets(Signal::SIGSTOP).await;
}
