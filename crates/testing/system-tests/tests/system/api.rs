//! The public API, as a client meets it.

use muster_api::{error::Fault, v1::*};
use muster_sandbox::{
    Service, Tool,
    manifests::{job, workload},
};
use nix::sys::signal::Signal;
use serde_json::json;
use sqlx::Executor;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::harness::{Lab, assert_refused, fault, next, until};

fn names(builds: &[Build]) -> Vec<&str> {
    builds.iter().map(|build| build.name.as_str()).collect()
}

#[tokio::test]
async fn records_are_listed_fetched_and_explained_and_the_sql_views_agree() {
    let lab = Lab::start().await;
    let pool = lab.create(&workload("StatefulSet", "db", 1, &[])).await;
    for (name, code, team) in [("one", "0", "infra"), ("two", "1", "infra"), ("three", "1", "web")] {
        let mut manifest = job(name, &[("run-for", "0s"), ("exit-code", code)]);
        manifest["metadata"]["labels"] = json!({"team": team});
        lab.create(&manifest).await;
        lab.build_where(&format!("name = {name} AND end_time:* AND details_pending = false")).await;
    }
    let failed =
        lab.build_where(r#"phase = FAILED AND labels.team = "infra" AND create_time > "2026-01-01T00:00:00Z""#).await;
    assert_eq!((failed.name.as_str(), failed.cluster.as_str()), ("two", "default"));

    let page = async |page_token| {
        lab.tracker()
            .list_builds(ListBuildsRequest { page_size: 2, page_token, ..Default::default() })
            .await
            .unwrap()
            .into_inner()
    };
    let first = page(String::new()).await;
    let second = page(first.next_page_token.clone()).await;
    assert_eq!(
        (names(&first.builds), names(&second.builds), second.next_page_token.as_str()),
        (vec!["three", "two"], vec!["one"], "")
    );

    let explanation = lab.explain(&failed).await;
    assert!(
        explanation
            .summary
            .starts_with("The build default/two is FAILED (WORKLOAD). The container main exited with code 1"),
        "{explanation:?}"
    );
    let last = explanation.transitions.last().unwrap();
    assert_eq!(
        (last.phase.as_str(), last.event_time, &last.object, last.trace_id.len()),
        ("FAILED", failed.end_time, &failed.source, 32)
    );

    // A name gives the newest, and a uid exactly one.
    let old = lab.workers_where("phase = READY", 1).await.remove(0);
    lab.delete(&lab.running_pods(&pool).await[0]).await;
    lab.workers_where("phase = STOPPED OR phase = READY", 2).await;
    let get = async |request| lab.registry().get_worker(request).await.unwrap().into_inner();
    let newest = get(GetWorkerRequest { namespace: "default".into(), name: "db-0".into(), ..Default::default() }).await;
    let stopped = get(GetWorkerRequest { uid: old.uid.to_uppercase(), ..Default::default() }).await;
    assert_eq!(
        (newest.phase(), stopped.phase(), &stopped.uid),
        (worker::Phase::Ready, worker::Phase::Stopped, &old.uid)
    );
    assert_ne!(stopped.etag, old.etag);

    let mut sql = lab.backend.sql().await;
    sql.execute("SET ROLE muster_reader").await.unwrap();
    let views = "SELECT (SELECT concat_ws(' ', phase, labels ->> 'team', extract(epoch FROM end_time)::bigint) FROM builds WHERE name = 'two'),
                        (SELECT concat_ws(' ', pool, workload_kind, restart_count) FROM workers WHERE phase = 'READY'),
                        (SELECT concat_ws(' ', health, provider_id) FROM machines WHERE name = 'node-1'),
                        (SELECT trace_id FROM transitions WHERE name = 'two' AND phase = 'FAILED')";
    let row: (String, String, String, String) = sqlx::query_as(views).fetch_one(&mut sql).await.unwrap();
    let ended = format!("FAILED infra {}", failed.end_time.unwrap().micros() / 1_000_000);
    assert_eq!(row, (ended, "db StatefulSet 0".into(), "HEALTHY sandbox://node-1".into(), last.trace_id.clone()));
    for forbidden in ["SELECT FROM store.entries", "DELETE FROM builds"] {
        assert!(sql.execute(forbidden).await.unwrap_err().to_string().contains("permission denied"), "{forbidden}");
    }
}

#[tokio::test]
async fn watching_client_resumes_across_a_shutdown_and_misses_nothing() {
    let mut lab = Lab::start().await;
    let job = lab.running_job("first").await;
    let request = WatchBuildsRequest { filter: "phase = RUNNING".into(), ..Default::default() };
    let mut stream = lab.tracker().watch_builds(request.clone()).await.unwrap().into_inner();
    let snapshot = next(&mut stream).await.unwrap();
    assert_eq!((names(&snapshot.builds), snapshot.resume_token.as_str()), (vec!["first"], ""));
    let resume_token = next(&mut stream).await.unwrap().resume_token;

    let mut health = HealthClient::new(lab.channel(Service::BuildTracker))
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(next(&mut health).await.unwrap().status(), ServingStatus::Serving);
    lab.replica(Service::BuildTracker).program.signal(Signal::SIGTERM);
    assert_eq!(fault(until(async || next(&mut stream).await, Result::is_err).await), Fault::ShuttingDown);
    assert_eq!(fault(next(&mut health).await), Fault::ShuttingDown);
    assert!(lab.replica(Service::BuildTracker).program.wait().await.unwrap().success());

    lab.restart(Service::BuildTracker);
    lab.running_job("second").await;
    lab.finish(&job, "0").await;
    lab.build("first", "SUCCEEDED").await;
    let mut stream =
        lab.tracker().watch_builds(WatchBuildsRequest { resume_token, ..request }).await.unwrap().into_inner();
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    while removed.is_empty() {
        let response = next(&mut stream).await.unwrap();
        assert_ne!(response.resume_token, "");
        added.extend(response.builds);
        removed.extend(response.removed_uids);
    }
    let etags: std::collections::BTreeSet<_> = added.iter().chain(&snapshot.builds).map(|build| &build.etag).collect();
    assert_eq!(etags.len(), added.len() + 1, "a version came twice");
    assert_eq!((names(&added)[0], removed), ("second", vec![snapshot.builds[0].uid.clone()]));

    let existing = async |changes_only| {
        let mut stream = lab
            .health()
            .watch_machines(WatchMachinesRequest { changes_only, ..Default::default() })
            .await
            .unwrap()
            .into_inner();
        next(&mut stream).await.unwrap().machines.len()
    };
    assert_eq!((existing(false).await, existing(true).await), (2, 0));
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let mut lab = Lab::start().await;
    let page_token = lab
        .health()
        .list_machines(ListMachinesRequest { page_size: 1, ..Default::default() })
        .await
        .unwrap()
        .into_inner()
        .next_page_token;
    let list = ListBuildsRequest::default;
    for (request, fault, words) in [
        (
            ListBuildsRequest { filter: "phaze = FAILED".into(), ..list() },
            Fault::InvalidFilter,
            r#"filter: unknown field "phaze""#,
        ),
        (
            ListBuildsRequest { page_token: "nonsense".into(), ..list() },
            Fault::InvalidToken,
            "page_token: is malformed",
        ),
        (ListBuildsRequest { page_token, ..list() }, Fault::InvalidToken, "page_token: belongs to another request"),
        (ListBuildsRequest { page_size: -1, ..list() }, Fault::InvalidField, "page_size: cannot be negative"),
        (ListBuildsRequest { namespace: "a\0b".into(), ..list() }, Fault::InvalidField, r#"namespace: "a\0b" is not"#),
        (ListBuildsRequest { cluster: "mars".into(), ..list() }, Fault::UnknownCluster, r#"no cluster named "mars""#),
        (ListBuildsRequest { filter: "x".repeat(2 << 20), ..list() }, Fault::MessageTooLarge, "1048576 bytes"),
    ] {
        assert_refused(lab.tracker().list_builds(request).await, fault, words);
    }
    let get = GetBuildRequest::default;
    for (request, fault, words) in [
        (get(), Fault::InvalidField, "give either name or uid"),
        (GetBuildRequest { name: "ci".into(), ..get() }, Fault::InvalidField, "namespace: is needed with name"),
        (GetBuildRequest { uid: "ci".into(), ..get() }, Fault::InvalidField, "uid: is not a UUID"),
        (GetBuildRequest { namespace: "a".into(), name: "ci".into(), ..get() }, Fault::NotFound, "no build named a/ci"),
    ] {
        assert_refused(lab.tracker().get_build(request).await, fault, words);
    }
    let watch = WatchWorkersRequest { resume_token: "nonsense".into(), ..Default::default() };
    assert_refused(lab.registry().watch_workers(watch).await, Fault::InvalidToken, "resume_token: is malformed");
    let mut misdirected = build_tracker_client::BuildTrackerClient::new(lab.channel(Service::MachineHealth));
    assert_refused(misdirected.list_builds(list()).await, Fault::UnknownMethod, "each service has its own port");

    lab.kill(Service::StateStore);
    assert_refused(lab.builds("").await, Fault::StoreUnavailable, "cannot reach the state-store");
    let health = HealthClient::new(lab.channel(Service::BuildTracker));
    let status = async || health.clone().check(HealthCheckRequest::default()).await.unwrap().get_ref().status();
    until(status, |status| *status == ServingStatus::NotServing).await;
}

#[tokio::test]
async fn grpcurl_finds_the_services_their_comments_and_the_reasons_of_errors() {
    let lab = Lab::start().await;
    let (grpcurl, address) =
        (Tool::Grpcurl.path().await.unwrap(), lab.url(Service::BuildTracker).replace("http://", ""));
    for (data, words, expected) in [
        ("", "list", "grpc.health.v1.Health\nmuster.v1.BuildTracker\n"),
        ("", "describe muster.v1.Build.end_time", "// When the Job ended"),
        ("", "grpc.health.v1.Health/Check", "\"SERVING\""),
        (r#"{"filter": "?"}"#, "muster.v1.BuildTracker/ListBuilds", r#""reason": "INVALID_FILTER""#),
    ] {
        let output = std::process::Command::new(&grpcurl)
            .args(["-plaintext", "-d", data, &address])
            .args(words.split(' '))
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains(expected), "{words}: {printed}");
    }

    // grpcurl settles for either version of reflection, and other clients know only one.
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo").parse().unwrap();
        let mut client = tonic::client::Grpc::new(lab.channel(Service::BuildTracker));
        client.ready().await.unwrap();
        let no_questions = tonic::Request::new(futures::stream::empty::<()>());
        client.streaming(no_questions, path, tonic_prost::ProstCodec::<(), ()>::default()).await.expect(version);
    }
}
