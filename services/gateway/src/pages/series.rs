//! Series and schedules: outcomes and durations over time, with and without the failures of the cluster.

use std::{cmp::Reverse, time::Duration};

use maud::{Markup, html};
use muster_api::{
    duration::from_proto,
    error::Fault,
    v1::{
        build::{FailureClass, Phase},
        *,
    },
};
use muster_model::{
    column::Outlook,
    kinds::{ApiService, Record},
};
use muster_text::brief;

use super::{
    charts::{self, Mark, Period, Point, Shape},
    page::{Drawn, Page},
    parts::{self, fact, section, section_with, tile},
    record,
    visit::{Visit, equals},
};
use crate::client::Listed;

const DAY: Duration = Duration::from_secs(86_400);
const SERIES_SHOWN: usize = 100;
const BUILDS_PLOTTED: i32 = 200;
const BUILDS_LISTED: usize = 15;

pub(super) fn count_in(summary: &BuildSummary, phase: &str) -> i32 {
    summary.phase_counts.get(phase).copied().unwrap_or(0)
}

/// The share that passed among those that passed or failed. It is rounded down, so that 100% means all.
pub(super) fn pass_rate(passed: i32, failed: i32) -> String {
    let (passed, failed) = (i64::from(passed), i64::from(failed));
    (100 * passed).checked_div(passed + failed).map_or_else(|| "–".to_owned(), |rate| format!("{rate}%"))
}

pub(super) fn length(duration: Option<prost_types::Duration>) -> String {
    from_proto(duration).map(brief).unwrap_or_default()
}

/// The shares of successes and failures, as one bar. The figures stand beside it.
pub(super) fn outcome_bar(summary: &BuildSummary) -> Markup {
    let share =
        |phase| format!("{:.1}%", 100.0 * f64::from(count_in(summary, phase)) / f64::from(summary.count.max(1)));
    html! { svg.outcomes aria-hidden="true" {
        rect.good width=(share("SUCCEEDED")) height="100%" {}
        rect.bad x=(share("SUCCEEDED")) width=(share("FAILED")) height="100%" {}
    } }
}

/// Every series of a period, the failing ones first.
pub(super) async fn draw_all(visit: Visit) -> Drawn {
    if visit.is_of_all_clusters() {
        return Err(
            Fault::InvalidField.in_field("cluster", "series are summarized for one cluster at a time; pick one above")
        );
    }
    let period = visit.period(DAY)?;
    let request = SummarizeBuildsRequest {
        cluster: visit.cluster().to_owned(),
        namespace: visit.namespace().to_owned(),
        filter: format!("create_time >= \"{}\" AND create_time <= \"{}\"", period.start, period.end),
        group_by: "series".to_owned(),
        omit_stages: true,
        ..SummarizeBuildsRequest::default()
    };
    let mut summary: SummarizeBuildsResponse =
        visit.client.call(ApiService::Builds, "SummarizeBuilds", request).await?;
    summary.groups.retain(|group| !group.key.is_empty());
    summary.groups.sort_by_key(|group| Reverse((group.consecutive_failures, count_in(group, "FAILED"))));
    let body = html! {
        div #title .title { h1 { "Series" } div.actions { (parts::period_choices(&visit.params, &visit.path, &["1h", "1d", "7d", "30d"], "1d")) } }
        (parts::blind_periods(&summary.coverage_gaps))
        @if summary.groups.is_empty() {
            (parts::empty("No build of this period has a series. A series is the builds of one CronJob, pipeline or label."))
        } @else {
            table #all-series .records {
                thead { tr {
                    th { "Series" } th.right { "Builds" } th.minor { "Outcomes" } th.right { "Passed" }
                    th.right.minor { "Passed, the cluster's failures aside" } th.right.minor { "Median" } th.right.minor { "Last success" }
                } }
                tbody { @for group in summary.groups.iter().take(SERIES_SHOWN) { (series_row(&visit, group)) } }
            }
        }
        @if summary.groups.len() > SERIES_SHOWN || !summary.next_page_token.is_empty() {
            p.faint { "There are more series than these. Pick a namespace to see others." }
        }
    };
    Ok(Page::live("Series", body, summary.freshness))
}

fn series_row(visit: &Visit, group: &BuildSummary) -> Markup {
    let (passed, failed) = (count_in(group, "SUCCEEDED"), count_in(group, "FAILED"));
    let by_cluster = group.failure_class_counts.get(FailureClass::Infrastructure.as_str_name()).copied().unwrap_or(0);
    html! { tr id={ "series-" (group.namespace) "/" (group.key) } {
        td.name {
            a href=(visit.link_to_series("", &group.namespace, &group.key)) data-item { span.faint { (group.namespace) "/" } (group.key) }
            @match group.consecutive_failures {
                0 => {}
                1 => { " " (parts::badge(Outlook::Bad, "The latest failed")) }
                count => { " " (parts::badge(Outlook::Bad, &format!("{count} failed in a row"))) }
            }
        }
        td.right { (group.count) }
        td.minor { (outcome_bar(group)) }
        td.right { (pass_rate(passed, failed)) }
        td.right.minor { (pass_rate(passed, failed - by_cluster)) }
        td.right.minor { (length(group.duration.and_then(|duration| duration.p50))) }
        td.right.minor.faint { (parts::ago(group.last_success_time, visit.now)) }
    } }
}

pub(super) async fn draw_one(visit: Visit) -> Drawn {
    let (namespace, name) = (visit.in_path.get("namespace"), visit.in_path.get("name"));
    let builds = builds_of(&visit, namespace, name).await?;
    let body = html! {
        nav.crumbs aria-label="Where this is" {
            a href=(visit.scope_in("").link("/series")) { "Series" } " / " a href=(visit.scope_in(namespace).link("/series")) { (namespace) }
        }
        div #title .title { h1 { (name) } }
        (outcomes(&visit, namespace, name, &builds))
    };
    Ok(Page::live(name, body, builds.freshness))
}

pub(super) async fn draw_schedule(visit: Visit) -> Drawn {
    let schedule: Schedule = visit.ask("Get", Schedule::INFO).await?;
    let builds = builds_of(&visit, &schedule.namespace, &schedule.name).await;
    let lapses = schedule.lapses.as_ref().map_or(&[][..], |lapses| &lapses.latest);
    let content = html! {
        (parts::or_excuse(&builds, |builds| outcomes(&visit, &schedule.namespace, &schedule.name, builds)))
        (section("Runs that did not go as planned", html! { @if !lapses.is_empty() {
            ol.moments { @for run in lapses { li { (parts::time(run.due_time)) div { (parts::words(run.kind().as_str_name())) } } } }
        } }))
    };
    record::page(&visit, &schedule, vec![fact("Next run", parts::time(schedule.next_run_time))], content).await
}

async fn builds_of(visit: &Visit, namespace: &str, series: &str) -> Result<Listed<Build>, tonic::Status> {
    let filter = format!("{} AND NOT in_run = true", equals("series", series));
    visit.client.list(visit.list_request(namespace, filter, BUILDS_PLOTTED)).await
}

fn is_clusters_fault(build: &Build) -> bool {
    build.failure_class() == FailureClass::Infrastructure
}

/// The figures, the plot and the latest builds of a series.
fn outcomes(visit: &Visit, namespace: &str, series: &str, listed: &Listed<Build>) -> Markup {
    let builds = &listed.records;
    if builds.is_empty() {
        return parts::empty(
            "Muster has no build of this series. Ended builds are pruned once their retention has passed.",
        );
    }
    let count = |test: &dyn Fn(&Build) -> bool| {
        builds.iter().filter(|build| test(build)).count().try_into().unwrap_or(i32::MAX)
    };
    let (passed, failed) = (count(&|it| it.phase() == Phase::Succeeded), count(&|it| it.phase() == Phase::Failed));
    let successes = builds.iter().filter(|build| build.phase() == Phase::Succeeded);
    let mut durations: Vec<_> = successes.filter_map(|build| from_proto(build.duration)).collect();
    durations.sort_unstable();
    let median =
        durations.get(durations.len().saturating_sub(1) / 2).map_or_else(|| "–".to_owned(), |median| brief(*median));

    let hides_cluster = visit.params.get("infrastructure") == "hide";
    let shown: Vec<_> = builds.iter().filter(|build| !(hides_cluster && is_clusters_fault(build))).cloned().collect();
    let switch = html! { nav.switch aria-label="Failures to show" {
        a href=(visit.changed("infrastructure", "")) aria-current=[(!hides_cluster).then_some("true")] { "All failures" }
        a href=(visit.changed("infrastructure", "hide")) aria-current=[hides_cluster.then_some("true")] { "Without the cluster's" }
    } };
    let all = html! { a href=(visit.scope_in(namespace).with("series", series).link("/builds")) { "All its builds" } };
    html! {
        div #figures .tiles {
            (tile(builds.len(), if listed.next_page_token.is_empty() { "builds" } else { "latest builds" }))
            (tile(pass_rate(passed, failed), "passed"))
            (tile(pass_rate(passed, failed - count(&is_clusters_fault)), "passed, the cluster's failures aside"))
            (tile(median, "median time of a success"))
        }
        (section_with("Outcomes and durations", switch, plot(visit, &shown)))
        (section_with("Latest builds", all, parts::typed_records(visit, &shown[..shown.len().min(BUILDS_LISTED)])))
    }
}

fn plot(visit: &Visit, builds: &[Build]) -> Markup {
    let point = |build: &Build| {
        let shape = match build.phase() {
            Phase::Succeeded => Shape::Success,
            Phase::Failed if is_clusters_fault(build) => Shape::Event,
            Phase::Failed => Shape::Failure,
            _ => Shape::Ending,
        };
        let duration = from_proto(build.duration)?;
        let text = format!(
            "{}: {} after {} {}",
            build.name,
            build.phase().as_str_name().to_lowercase(),
            brief(duration),
            build.failure_reason
        );
        Some(Point { mark: Mark { time: build.create_time?, shape, text }, duration, link: visit.link_to(build) })
    };
    let points: Vec<_> = builds.iter().filter_map(point).collect();
    let Some(period) = Period::around(points.iter().map(|point| point.mark.time)) else {
        return parts::empty("No build to plot has ended yet.");
    };
    let margin = period.length() / 50;
    let period = Period { start: period.start - margin, end: period.end + margin };
    let meanings = [
        (Shape::Success, "Succeeded"),
        (Shape::Failure, "Failed"),
        (Shape::Event, "Failed by the cluster"),
        (Shape::Ending, "No verdict"),
    ];
    html! {
        (charts::durations_over_time(period, &points, &format!("How long each of {} builds took, and how it ended", points.len())))
        (charts::legend(&meanings, html! {}))
    }
}
