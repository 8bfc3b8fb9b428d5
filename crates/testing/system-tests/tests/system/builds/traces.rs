//! What an OTLP receiver gets from the five processes.

use std::collections::BTreeSet;

use muster_text::hex;
use nix::sys::signal::Signal;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

use super::*;
use crate::harness::{Collector, ReceivedSpan, Webhook, curl};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

/// The store exports over gRPC and the rest over HTTP, each every `delay` milliseconds.
async fn exporting(delay: &str) -> (Lab, Collector) {
    let (mut lab, collector) = (managing().await, Collector::start().await);
    for service in Service::ALL {
        lab.set(service, "OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http);
        lab.set(service, "OTEL_BSP_SCHEDULE_DELAY", delay);
    }
    lab.set(Service::StateStore, "OTEL_EXPORTER_OTLP_ENDPOINT", &collector.grpc);
    lab.set(Service::StateStore, "OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    lab.start_all().await;
    (lab, collector)
}

/// Whether there is a path with these titles from `from`, each span being a child of the last or linked with it both ways.
fn leads(spans: &[ReceivedSpan], from: &ReceivedSpan, titles: &[&str]) -> bool {
    let Some((title, rest)) = titles.split_first() else { return true };
    let links = |a: &ReceivedSpan, b: &ReceivedSpan| a.span.links.iter().any(|link| link.span_id == b.span.span_id);
    let follows = |next: &ReceivedSpan| {
        (next.span.parent_span_id == from.span.span_id && next.span.trace_id == from.span.trace_id)
            || (links(next, from) && links(from, next))
    };
    // The client's span of a call is not named in a path.
    let goes_on = |next: &ReceivedSpan| {
        (next.title() == *title && leads(spans, next, rest))
            || (next.span.kind() == SpanKind::Client && leads(spans, next, titles))
    };
    spans.iter().any(|next| follows(next) && goes_on(next))
}

impl Collector {
    /// Waits for a span that is as wanted, with all these paths from it.
    async fn paths(&self, wanted: impl Fn(&ReceivedSpan) -> bool, paths: &[&[&str]]) {
        let has_all = |spans: &Vec<ReceivedSpan>| {
            spans.iter().any(|span| wanted(span) && paths.iter().all(|path| leads(spans, span, path)))
        };
        until(async || self.spans(), has_all).await;
    }
}

#[tokio::test]
async fn one_trace_leads_from_a_call_or_an_observation_through_the_sql_to_the_effect() {
    let (lab, collector) = exporting("100").await;
    let request = CreateBuildDefinitionRequest { build_definition: Some(definition("app")), ..Default::default() };
    let mut request = tonic::Request::new(request);
    request.metadata_mut().insert("traceparent", format!("00-{TRACE}-{CALLER}-01").parse().unwrap());
    lab.tracker().create_build_definition(request).await.unwrap();
    let build = lab.succeed("app", &image('a')).await;

    let stored = ["state-store: Commit", "state-store: apply batch", "state-store: write entries"];
    let (decided, run) = ("build-tracker: reconcile Definition", "build-tracker: reconcile Managed");
    let decision_stored = [&[decided, "build-tracker: commit decisions"][..], &stored].concat();
    let is_the_call = |span: &ReceivedSpan| {
        (span.trace_id(), hex(&span.span.parent_span_id), span.attribute("rpc.status_code"))
            == (TRACE.to_owned(), CALLER.to_owned(), "OK".to_owned())
    };
    collector.paths(is_the_call, &[&stored, &decision_stored, &[decided, run, "build-tracker: effect create"]]).await;
    let is_job_seen =
        |span: &ReceivedSpan| span.title() == "kube-watcher: observe Job" && span.span.parent_span_id.is_empty();
    collector.paths(is_job_seen, &[&stored, &[run, "build-tracker: effect release"]]).await;

    let transitions = lab.explain(&build).await.transitions;
    assert_eq!(transitions[0].trace_id, TRACE);
    let last = transitions.last().unwrap();
    let is_the_ending = |span: &ReceivedSpan| {
        span.trace_id() == last.trace_id
            && span.attribute("muster.uid") == build.uid
            && span.attribute("muster.phase") == "SUCCEEDED"
    };
    collector.paths(is_the_ending, &[]).await;
}

/// The edges that Tempo draws: from a client span to its server span, or else to the peer that it names.
fn service_graph(spans: &[ReceivedSpan]) -> BTreeSet<String> {
    let edge = |client: &ReceivedSpan| {
        let is_answer =
            |it: &&ReceivedSpan| it.span.kind() == SpanKind::Server && it.span.parent_span_id == client.span.span_id;
        let server =
            spans.iter().find(is_answer).map_or_else(|| client.attribute("peer.service"), |it| it.service.clone());
        format!("{} > {server}", client.service).replace("muster-", "")
    };
    // A call that came before its server had started has no other end.
    spans.iter().filter(|it| it.span.kind() == SpanKind::Client).map(edge).filter(|edge| !edge.ends_with(' ')).collect()
}

#[tokio::test]
async fn every_service_is_in_the_service_graph_and_traces_pass_through_the_gateway_and_into_notifications() {
    let ((mut lab, collector), webhook) = (exporting("100").await, Webhook::start().await);
    let export = [("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "100")];
    for (name, value) in
        export.into_iter().chain([("MUSTER_WEBHOOK_URL", &*webhook.url), ("MUSTER_NOTIFY_DELAY", "1s")])
    {
        lab.set(Service::Findings, name, value);
    }
    lab.start_findings().await;
    let gateway = lab.gateway(&[&export[..], &[("MUSTER_FINDINGS_URL", &lab.url(Service::Findings))]].concat()).await;
    let mut job = manifests::job("doomed", &[("run-for", "0s"), ("exit-code", "3")]);
    job["spec"]["backoffLimit"] = 0.into();
    lab.create(&job).await;

    let told = webhook.told("/", &["doomed"]).await;
    let parent = told.headers["traceparent"].to_str().unwrap();
    let is_sender = |span: &ReceivedSpan| parent.contains(&format!("{}-{}", span.trace_id(), hex(&span.span.span_id)));
    collector.paths(|span| span.title() == "findings: notify" && is_sender(span), &[]).await;

    let header = format!("traceparent: 00-{TRACE}-{CALLER}-01");
    assert_eq!(curl(&format!("{}/v1/problems", gateway.grpc.url()), &["--header", &header]).await.status, 200);
    let is_the_request = |span: &ReceivedSpan| span.trace_id() == TRACE && hex(&span.span.parent_span_id) == CALLER;
    collector.paths(is_the_request, &[&["build-tracker: ListProblems", "state-store: List"]]).await;

    let domains = ["build-tracker", "findings", "machine-health", "worker-registry"];
    let edges = domains.into_iter().flat_map(|it| [format!("gateway > {it}"), format!("{it} > state-store")]);
    let others = ["kube-watcher > state-store", "state-store > postgres", "findings > default"];
    let expected: BTreeSet<_> = edges.chain(others.map(str::to_owned)).collect();
    until(async || service_graph(&collector.spans()), |graph| *graph == expected).await;
}

#[tokio::test]
async fn a_batch_continues_one_source_and_is_linked_with_the_others() {
    let (mut lab, collector) = exporting("100").await;
    lab.kill(Service::BuildTracker);
    for name in ["a", "b", "c"] {
        lab.running_pods(&lab.create(&manifests::job(name, FOREVER)).await).await;
    }
    let count = "SELECT count(*) FROM store.entries WHERE kind = 'Job'";
    until_ok(
        async || sqlx::query_scalar::<_, i64>(count).fetch_one(&mut lab.backend.sql().await).await,
        |jobs| *jobs == 3,
    )
    .await;
    lab.restart(Service::BuildTracker);

    let is_batch =
        |span: &ReceivedSpan| span.title() == "build-tracker: commit decisions" && span.span.links.len() == 2;
    collector.paths(is_batch, &[&["state-store: Commit"]]).await;
    for name in ["a", "b", "c"] {
        let path = [
            "build-tracker: commit decisions",
            "state-store: Commit",
            "state-store: apply batch",
            "state-store: write entries",
        ];
        collector.paths(|span| span.attribute("muster.name") == name, &[&path]).await;
    }
}

#[tokio::test]
async fn a_failed_builds_lifetime_has_its_own_times_and_is_flushed_at_sigterm() {
    let (mut lab, collector) = exporting("3600000").await;
    let mut job = manifests::job("doomed", &[("run-for", "2s"), ("exit-code", "3")]);
    job["spec"]["backoffLimit"] = 0.into();
    lab.create(&job).await;
    let build = lab.build_where("phase = FAILED AND details_pending = false").await;
    lab.catch_up().await;
    let lifetime =
        || collector.spans().into_iter().filter(|span| span.trace_id() == build.trace_id).collect::<Vec<_>>();
    let tracker = &mut lab.replica(Service::BuildTracker).program;
    tracker.signal(Signal::SIGTERM);
    assert!(tracker.wait().await.unwrap().success());

    let (spans, attempt) = (lifetime(), &build.attempts[0]);
    let (run, name_of) = (&attempt.containers[0], |id: &[u8]| {
        spans.iter().find(|it| it.span.span_id == id).map(|it| it.span.name.clone())
    });
    let drawn = spans.iter().map(|it| {
        let time = |nanos: u64| Some(muster_api::Time::from_micros((nanos / 1000).try_into().unwrap()));
        let times = (time(it.span.start_time_unix_nano), time(it.span.end_time_unix_nano));
        (name_of(&it.span.parent_span_id).unwrap_or_default(), it.span.name.clone(), times, it.failure())
    });
    let (container, exit) =
        (format!("container {}", run.name), format!("Container {} exited with code 3 (Error).", run.name));
    let expected = [
        ("", "build", (build.create_time, build.end_time), build.message.as_str()),
        ("build", "queued", (build.create_time, build.schedule_time), ""),
        ("build", "start-up", (build.schedule_time, build.run_start_time), ""),
        ("build", "attempt", (attempt.create_time, attempt.end_time), &exit),
        ("attempt", &container, (run.start_time, run.end_time), &exit),
    ];
    let expected =
        expected.map(|(parent, name, times, failure)| (parent.to_owned(), name.to_owned(), times, failure.to_owned()));
    assert_eq!(drawn.collect::<Vec<_>>(), expected);
    assert!(run.start_time < run.end_time);
    let in_view =
        sqlx::query_scalar::<_, String>("SELECT trace_id FROM builds").fetch_one(&mut lab.backend.sql().await).await;
    assert_eq!(in_view.unwrap(), build.trace_id);
}

#[tokio::test]
async fn leases_confirmations_heartbeats_and_scrapes_make_no_spans() {
    let (mut lab, collector) = exporting("100").await;
    lab.catch_up().await;
    let start = u64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap();
    let unknown = HeartbeatWorkerRequest { uid: "00000000-0000-0000-0000-000000000001".into(), ..Default::default() };
    lab.registry().heartbeat_worker(unknown).await.ok();
    let (_, metrics) =
        muster_sandbox::http_get(lab.replica(Service::WorkerRegistry).admin.address(), "/metrics").await.unwrap();
    assert!(
        metrics.contains("muster_rpc_duration_seconds_count{method=\"muster.v1.WorkerRegistry/HeartbeatWorker\""),
        "{metrics}"
    );
    // Every feed is confirmed in that time. The lists that tell of it are the only work that should show.
    lab.catch_up().await;
    for service in Service::ALL.into_iter().rev() {
        lab.replica(service).program.signal(Signal::SIGTERM);
        lab.replica(service).program.wait().await.unwrap();
    }

    let mut spans = collector.spans();
    spans.retain(|it| it.span.start_time_unix_nano > start);
    let (lists, roots): (Vec<_>, Vec<_>) = spans
        .iter()
        .filter(|it| it.span.parent_span_id.is_empty())
        .map(ReceivedSpan::title)
        .partition(|title| title.contains(": List"));
    assert_eq!((lists.is_empty(), roots), (false, Vec::<String>::new()));
    assert!(spans.iter().all(|it| !it.span.name.ends_with("Lease") && !it.span.name.ends_with("lease")), "{spans:?}");
}

#[tokio::test]
async fn a_collector_that_never_answers_or_is_gone_holds_nothing_up() {
    let (mut lab, silent) = (managing().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let gone = muster_sandbox::Port::preferring(None).unwrap();
    for service in Service::ALL {
        lab.set(service, "OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
        // Longer than any test waits, and with a queue that is full at once.
        lab.set(service, "OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        lab.set(service, "OTEL_BSP_MAX_QUEUE_SIZE", "2");
        lab.set(service, "OTEL_BSP_SCHEDULE_DELAY", "10");
    }
    lab.set(Service::StateStore, "OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    lab.set(Service::KubeWatcher, "OTEL_EXPORTER_OTLP_ENDPOINT", gone.url());
    lab.start_all().await;
    lab.define(definition("app")).await.unwrap();
    lab.succeed("app", &image('a')).await;

    let watcher = &lab.replica(Service::KubeWatcher).program;
    until(async || watcher.output().matches("traces are being dropped").count(), |count| *count == 1).await;
    for service in [Service::BuildTracker, Service::StateStore] {
        let program = &mut lab.replica(service).program;
        program.signal(Signal::SIGTERM);
        assert!(until(async || program.exit_status(), Option::is_some).await.unwrap().success());
    }
}
