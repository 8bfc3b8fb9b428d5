//! `WaitBuild` and `SummarizeBuilds`.

use std::time::Duration;

use muster_api::{
    Time,
    error::Fault,
    store::{Entry, Key, Listing, Write},
};
use muster_model::feed::gap_entry;
use muster_sandbox::manifests::job;

use super::*;
use crate::harness::{assert_refused, fault};

fn waiting_for(name: &str) -> WaitBuildRequest {
    WaitBuildRequest { namespace: "default".into(), name: name.into(), ..Default::default() }
}

#[tokio::test]
async fn wait_begins_before_the_build_is_seen_and_outlasts_the_store_and_postgres() {
    let mut lab = Lab::start().await;
    lab.kill(Service::KubeWatcher);
    let job = lab.create(&job("ci", FOREVER)).await;
    let mut client = lab.tracker();
    let wait = tokio::spawn(async move { client.wait_build(waiting_for("ci")).await });
    lab.restart(Service::KubeWatcher);
    let running = lab.build("ci", "RUNNING").await;

    let mut impatient = tonic::Request::new(WaitBuildRequest { uid: running.uid.clone(), ..Default::default() });
    impatient.metadata_mut().insert("grpc-timeout", "300m".parse().unwrap());
    let code = lab.tracker().wait_build(impatient).await.unwrap_err().code();
    // tonic's client calls it cancelled if its own timer fires first.
    assert!(matches!(code, tonic::Code::DeadlineExceeded | tonic::Code::Cancelled), "{code:?}");

    lab.kill(Service::StateStore);
    lab.backend.postgres.program.kill();
    lab.finish(&job, "3").await;
    lab.when_set(&job, "/status/failed").await;
    assert!(!wait.is_finished());
    lab.backend.postgres.start().await.unwrap();
    lab.restart(Service::StateStore);
    let ended = wait.await.unwrap().unwrap().into_inner();
    assert_eq!(
        (&ended.uid, ended.failure_reason.as_str(), ended.details_pending),
        (&running.uid, "NonZeroExit", false)
    );

    // The name now has an ended build, so only the Job's UID can pick the next one before it is seen.
    lab.delete(&job).await;
    lab.kill(Service::KubeWatcher);
    let next = lab.create(&manifests::job("ci", &[("run-for", "0s")])).await;
    let request =
        WaitBuildRequest { source_uid: next["metadata"]["uid"].as_str().unwrap().into(), ..Default::default() };
    lab.restart(Service::KubeWatcher);
    assert_eq!(lab.tracker().wait_build(request).await.unwrap().get_ref().phase(), build::Phase::Succeeded);

    assert_refused(
        lab.tracker().wait_build(waiting_for("never")).await,
        Fault::NotFound,
        "no build named default/never",
    );
    assert_refused(lab.tracker().wait_build(waiting_for("a' OR")).await, Fault::InvalidField, "name:");
}

#[tokio::test]
async fn wait_that_is_cut_by_a_restart_of_the_tracker_is_simply_called_again() {
    let mut lab = Lab::start().await;
    let job = lab.running_job("ci").await;
    let mut client = lab.tracker();
    let wait = tokio::spawn(async move { client.wait_build(waiting_for("ci")).await });
    lab.catch_up().await;
    lab.replica(Service::BuildTracker).program.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(fault(wait.await.unwrap()), Fault::ShuttingDown);
    lab.finish(&job, "0").await;
    lab.restart(Service::BuildTracker);
    let ended = until_ok(async || lab.tracker().wait_build(waiting_for("ci")).await, |_| true).await;
    assert_eq!(ended.get_ref().phase(), build::Phase::Succeeded);
}

fn day(day: u32, hour: usize) -> Time {
    format!("2026-01-{day:02}T00:00:00Z").parse::<Time>().unwrap() + Duration::from_secs(3600 * hour as u64)
}

/// A build of the past, as the store lists it.
fn past(namespace: &str, series: &str, created: Time, phase: &str, seconds: u64) -> Write {
    let took = Duration::from_secs(seconds);
    let mut fields = vec![
        ("series", series.into()),
        ("phase", phase.into()),
        ("duration", took.into()),
        ("end_time", (created + took).into()),
    ];
    fields.extend((phase == "FAILED").then(|| ("failure_class", "WORKLOAD".into())));
    let mut listing = Listing {
        namespace: namespace.into(),
        create_time: Some(created),
        labels: [("team".into(), namespace.to_uppercase())].into(),
        ..Listing::default()
    };
    listing.add_fields(fields);
    let key = Some(Key::new("build", &format!("{namespace}-{series}-{created}")));
    Write::put(Entry { key, listing: Some(listing), ended: true, ..Entry::default() })
}

#[tokio::test]
async fn summary_counts_and_times_each_group_and_names_the_gaps_in_its_period() {
    let lab = Lab::start().await;
    // Twenty successes of 1 to 20 s, then a slower day that ends in failures.
    let first_day = (0..20).map(|hour| past("ci", "app", day(1, hour), "SUCCEEDED", hour as u64 + 1));
    let second_day =
        [("FAILED", 1), ("SUCCEEDED", 100), ("FAILED", 1), ("CANCELLED", 1), ("FAILED", 1)].into_iter().enumerate();
    let second_day = second_day.map(|(hour, (phase, seconds))| past("ci", "app", day(2, hour), phase, seconds));
    let gap = |start| CoverageGap {
        kind: "Job".into(),
        start_time: Some(start),
        end_time: Some(start + Duration::from_secs(60)),
        ..Default::default()
    };
    let gaps = [gap(day(1, 5)), gap(day(2, 5))];
    lab.backend
        .write(
            first_day
                .chain(second_day)
                .chain([past("web", "app", day(2, 0), "FAILED", 1)])
                .chain(gaps.iter().map(|gap| Write::put(gap_entry(gap)))),
        )
        .await;

    let summarize = async |request| lab.tracker().summarize_builds(request).await.map(Response::into_inner);
    let by = |group_by: &str| SummarizeBuildsRequest { group_by: group_by.into(), ..Default::default() };
    let line = |group: &BuildSummary| {
        let times = group.duration.map(|times| (times.p50.unwrap().seconds, times.p95.unwrap().seconds));
        format!(
            "{}/{}/{} {} {times:?} {}",
            group.namespace, group.key, group.day, group.count, group.consecutive_failures
        )
    };
    let lines = |summary: &SummarizeBuildsResponse| summary.groups.iter().map(line).collect::<Vec<_>>();

    let series = summarize(by("series")).await.unwrap();
    assert_eq!(lines(&series), ["ci/app/ 25 Some((11, 20)) 2", "web/app/ 1 None 1"]);
    let app = &series.groups[0];
    assert_eq!(
        format!("{:?} {:?}", app.phase_counts, app.failure_class_counts),
        r#"{"CANCELLED": 1, "FAILED": 3, "SUCCEEDED": 21} {"WORKLOAD": 3}"#
    );
    assert_eq!(
        (app.last_success_time, &series.coverage_gaps[..]),
        (Some(day(2, 1) + Duration::from_secs(100)), &gaps[..])
    );
    assert_eq!(lines(&summarize(by("")).await.unwrap()), ["// 26 Some((11, 20)) 2"]);
    assert_eq!(lines(&summarize(by("labels.team")).await.unwrap()), ["/CI/ 25 Some((11, 20)) 2", "/WEB/ 1 None 1"]);

    let daily = SummarizeBuildsRequest { by_day: true, page_size: 2, ..by("namespace") };
    let page = summarize(daily.clone()).await.unwrap();
    assert_eq!(lines(&page), ["ci/ci/2026-01-01 20 Some((10, 19)) 0", "ci/ci/2026-01-02 5 Some((100, 100)) 2"]);
    let page = summarize(SummarizeBuildsRequest { page_token: page.next_page_token, ..daily }).await.unwrap();
    assert_eq!((lines(&page), page.next_page_token.as_str()), (vec!["web/web/2026-01-02 1 None 1".to_owned()], ""));

    let filter = r#"create_time >= "2026-01-02T00:00:00Z""#.into();
    let period = summarize(SummarizeBuildsRequest { namespace: "web".into(), filter, ..by("") }).await.unwrap();
    assert_eq!((period.groups[0].count, &period.coverage_gaps[..]), (1, &gaps[1..]));
    assert_refused(
        summarize(by("colour")).await,
        Fault::InvalidField,
        "is not series, namespace, node, cause or labels.KEY",
    );

    // A real build lists the same fields.
    lab.create(&job("real", &[("run-for", "2s")])).await;
    let real = lab.build_where("name = real AND run_duration >= 1s").await;
    let group =
        summarize(SummarizeBuildsRequest { namespace: "default".into(), ..by("") }).await.unwrap().groups.remove(0);
    let brief = summarize(SummarizeBuildsRequest { namespace: "default".into(), omit_stages: true, ..by("") }).await;
    let without_stages =
        BuildSummary { queue_duration: None, startup_duration: None, run_duration: None, ..group.clone() };
    assert_eq!(brief.unwrap().groups, [without_stages]);
    let medians = [group.duration, group.queue_duration, group.startup_duration, group.run_duration]
        .map(|times| times.unwrap().p50);
    assert_eq!(
        (medians, group.last_success_time),
        ([real.duration, real.queue_duration, real.startup_duration, real.run_duration], real.end_time)
    );
}
