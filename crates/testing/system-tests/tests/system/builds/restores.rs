//! Effects pause when the database may have lost commits that led to some, and at no other time.

use muster_api::error::Fault;

use super::*;
use crate::harness::{Proxy, ProxyFault, fault, next};

/// A Muster that manages `default`, with a proxy between its build-tracker and the cluster.
async fn behind_a_proxy() -> (Lab, Proxy) {
    let mut lab = managing().await;
    let proxy = Proxy::start(&lab).await;
    lab.set(Service::BuildTracker, "KUBECONFIG", &proxy.kubeconfig);
    (lab, proxy)
}

async fn resume_token(lab: &Lab) -> String {
    let mut watch = lab.tracker().watch_builds(WatchBuildsRequest::default()).await.unwrap().into_inner();
    until(async || next(&mut watch).await.unwrap().resume_token, |token| !token.is_empty()).await
}

#[tokio::test]
async fn switchover_that_loses_nothing_pauses_nothing_and_a_loaded_dump_runs_no_build_twice() {
    let (mut lab, proxy) = behind_a_proxy().await;
    lab.start_all().await;
    let pods = PodLog::start(&lab).await;
    lab.define(definition("before")).await.unwrap();
    lab.current("before", "RUNNING").await;

    let incarnation = lab.backend.incarnation().await;
    lab.backend.switch_over().await;
    until(async || lab.backend.incarnation().await, |new| *new != incarnation).await;
    lab.succeed("before", &image('a')).await;
    lab.no_jobs().await;
    assert_eq!(lab.builds("").await.unwrap().freshness.unwrap().conditions, []);

    // The dump has the build, but not its Job. The Job then runs and is removed.
    lab.define(BuildDefinition { paused: true, ..definition("once") }).await.unwrap();
    proxy.set(ProxyFault::Hold { method: "POST", after: false });
    lab.redefine("once", "paused", BuildDefinition::default()).await.unwrap();
    proxy.until_injected(1).await;
    lab.backend.dump().await;
    let token = resume_token(&lab).await;
    proxy.release().await;
    lab.succeed("once", &image('b')).await;
    lab.no_jobs().await;

    // The watcher would soon replay the Job's life. Until it does, only the pause keeps the build from running again.
    lab.kill(Service::KubeWatcher);
    lab.kill(Service::StateStore);
    lab.backend.load_dump().await;
    lab.backend.restart().await;
    lab.build_where("series = once AND reconcile_error = 'effects are paused*'").await;
    lab.restart(Service::KubeWatcher);
    lab.build_where("series = once AND phase = SUCCEEDED").await;
    lab.catch_up().await;
    let problems = lab.own_problem("the database has lost changes").await;
    assert_eq!(problems.iter().filter(|problem| problem["cause"].to_string().contains("are paused")).count(), 1);
    assert_eq!(pods.count(&lab, "once").await, 1);

    let resumed = async {
        let request = WatchBuildsRequest { resume_token: token, ..Default::default() };
        next(&mut lab.tracker().watch_builds(request).await?.into_inner()).await
    };
    assert_eq!(fault(resumed.await), Fault::StoreRestored);

    assert!(lab.tell_store("resume").await.contains("Effects are resumed. This is for the cluster default"));
    lab.define(definition("after")).await.unwrap();
    lab.current("after", "RUNNING").await;
}

#[tokio::test]
async fn no_job_is_made_or_removed_while_the_lease_is_forbidden_or_after_an_operator_says_restored() {
    let (mut lab, proxy) = behind_a_proxy().await;
    proxy.target_path("/leases");
    proxy.set(ProxyFault::Forbid);
    lab.start_all().await;
    lab.define(definition("old")).await.unwrap();
    lab.own_problem("cannot use the Lease default/muster-effects-default").await;
    assert_eq!(lab.get(&job_of(&lab.build_where("reconcile_error:*").await)).await, None);
    proxy.set(ProxyFault::None);
    let old = lab.current("old", "RUNNING").await;

    assert!(lab.tell_store("restored").await.contains("Clusters in the database: default."));
    lab.own_problem("muster store resume").await;
    lab.define(definition("new")).await.unwrap();
    lab.end(&old, "0", "").await;
    for series in ["new", "old"] {
        let build = lab.build_where(&format!("series = {series} AND reconcile_error:*")).await;
        assert!(build.reconcile_error.contains("muster store resume"), "{build:?}");
        assert_eq!(lab.get(&job_of(&build)).await.is_some(), series == "old");
    }
    lab.tell_store("resume").await;
    lab.current("new", "RUNNING").await;
    lab.gone(&job_of(&old)).await;
    until(async || lab.problems().await, Vec::is_empty).await;
}
