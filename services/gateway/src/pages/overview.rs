//! The overview: what is wrong now, then what is running, and the last day at a glance.

use std::time::Duration;

use maud::{Markup, html};
use muster_api::v1::{problem::Severity, *};
use muster_model::{
    UNNAMED,
    column::Outlook,
    kinds::{self, ApiService},
};
use muster_text::path;

use super::{
    page::{Drawn, Page},
    parts::{self, counted, fault, or_excuse, section_with, tile},
    series::{self, count_in, pass_rate},
    visit::Visit,
};
use crate::client::Listed;

const DAY: Duration = Duration::from_secs(86_400);
const PROBLEMS_AT_FIRST: usize = 12;
const MOST_PROBLEMS: usize = 500;
const RECORDS_SHOWN: i32 = 6;
const OPEN_BUILDS: &str = "phase = PENDING OR phase = RUNNING OR phase = SUSPENDED";

pub(super) async fn draw(visit: Visit) -> Drawn {
    let (cluster, namespace) = (visit.cluster().to_owned(), visit.namespace().to_owned());
    let problems = visit.client.problems(ListProblemsRequest { cluster, namespace, ended_after: None });
    let (problems, activity) = tokio::join!(problems, activity(&visit));
    let problems = problems?;

    let is_whole = problems.freshness.as_ref().is_some_and(|it| !it.stale) && problems.forbidden_kinds.is_empty();
    let verdict = match problems.problems.len() {
        0 if is_whole => "No problems".to_owned(),
        0 => "No problems that you can see".to_owned(),
        count if problems.truncated => format!("Over {count} problems"),
        count => counted(count, "problem", "problems"),
    };
    let body = html! {
        div #title .title {
            h1 { (verdict) @if !visit.namespace().is_empty() { " in " (visit.namespace()) } }
            @if problems.problems.is_empty() && is_whole { (parts::badge(Outlook::Good, "All is well")) }
        }
        (parts::forbidden_kinds(&problems.forbidden_kinds))
        div #columns .columns.even {
            section { (problem_list(&visit, &problems.problems)) }
            div { (activity) }
        }
    };
    Ok(Page::live(verdict, body, problems.freshness))
}

fn problem_list(visit: &Visit, problems: &[Problem]) -> Markup {
    let limit = if visit.params.get("show") == "all" { MOST_PROBLEMS } else { PROBLEMS_AT_FIRST };
    html! {
        @if problems.is_empty() {
            (parts::empty("Whatever fails or is held up will be listed here, with its cause."))
        } @else {
            ol #problems .problems { @for problem in problems.iter().take(limit) { (problem_item(visit, problem)) } }
        }
        @if problems.len() > limit && limit < MOST_PROBLEMS {
            p { a.button href=(visit.changed("show", "all")) { "Show " (problems.len().min(MOST_PROBLEMS) - limit) " more" } }
        }
    }
}

fn problem_item(visit: &Visit, problem: &Problem) -> Markup {
    let Problem { cluster, namespace, name, uid, .. } = problem;
    let Some(kind) = kinds::named(&problem.kind) else {
        return html! { li.waiting { span.sign role="img" aria-label="Warning" {} div { p { "Muster " (problem.state) } p.cause { (problem.cause) } } } };
    };
    let link =
        if uid.is_empty() { visit.link_to_series(cluster, namespace, name) } else { visit.link(kind, cluster, uid) };
    let (class, severity) =
        if problem.severity() == Severity::Error { ("bad", "Error") } else { ("waiting", "Warning") };
    html! {
        li.(class) id={ "problem-" (uid) "-" (name) } {
            span.sign role="img" aria-label=(severity) {}
            div {
                p {
                    span.faint { @if visit.is_of_all_clusters() { (cluster) ": " } (parts::words(kind.singular)) " " }
                    a href=(link) data-item { (path(namespace, if name.is_empty() { UNNAMED } else { name })) }
                    " " (problem.state)
                }
                p.cause { (problem.cause) }
            }
            span.faint { (parts::ago(problem.start_time, visit.now)) }
        }
    }
}

/// What is running, and the last day.
async fn activity(visit: &Visit) -> Markup {
    if visit.is_of_all_clusters() {
        return parts::empty("Pick one cluster to see what is running there, and its last day.");
    }
    let of_last_day = format!("create_time > \"{}\"", visit.now - DAY);
    let (cluster, namespace) = (visit.cluster().to_owned(), visit.namespace().to_owned());
    let summary = SummarizeBuildsRequest { cluster, namespace, filter: of_last_day.clone(), ..Default::default() };
    let (open, summary, rollouts) = tokio::join!(
        visit.client.list::<Build>(visit.list_request(visit.namespace(), OPEN_BUILDS, RECORDS_SHOWN)),
        visit.client.call::<SummarizeBuildsResponse>(ApiService::Builds, "SummarizeBuilds", summary),
        visit.client.list::<Rollout>(visit.list_request(
            visit.namespace(),
            of_last_day + " revision > 1",
            RECORDS_SHOWN
        )),
    );
    let link = |path: &str, (name, value): (&str, &str), text: &str| html! { a href=(visit.scope().with(name, value).link(path)) { (text) } };
    html! {
        (section_with("Running now", link("/builds", ("filter", OPEN_BUILDS), "All open builds"), or_excuse(&open, |open| running(visit, open))))
        (section_with("Builds of the last day", link("/series", ("since", "1d"), "By series"), or_excuse(&summary, |it| last_day(visit, it))))
        (section_with("Rollouts of the last day", link("/rollouts", ("since", "1d"), "All rollouts"), or_excuse(&rollouts, |it| latest_rollouts(visit, it))))
    }
}

fn running(visit: &Visit, open: &Listed<Build>) -> Markup {
    if open.records.is_empty() {
        return parts::empty("No build is running or waiting.");
    }
    html! { ul.brief { @for build in &open.records {
        li id={ "open-" (build.uid) } {
            (parts::state(build.phase().as_str_name()))
            a href=(visit.link_to(build)) { (path(&build.namespace, &build.name)) }
            span.faint { (parts::ago(build.create_time, visit.now)) }
        }
    } } }
}

fn last_day(visit: &Visit, summary: &SummarizeBuildsResponse) -> Markup {
    let Some(all) = summary.groups.first().filter(|all| all.count > 0) else {
        return parts::empty("No build was created in the last day.");
    };
    let of_class = |class: &str| visit.scope().with("since", "1d").with("failure_class", class).link("/builds");
    html! {
        div.tiles {
            (tile(all.count, "builds"))
            (tile(pass_rate(count_in(all, "SUCCEEDED"), count_in(all, "FAILED")), "passed"))
            (tile(series::length(all.duration.and_then(|duration| duration.p50)), "median time"))
        }
        (series::outcome_bar(all))
        ul.brief { @for (class, count) in &all.failure_class_counts {
            li {
                (parts::badge(Outlook::Bad, &format!("{count} failed")))
                a href=(of_class(class)) { "Whose fault: " (fault(build::FailureClass::from_str_name(class).unwrap_or_default()).to_lowercase()) }
            }
        } }
        (parts::blind_periods(&summary.coverage_gaps))
    }
}

fn latest_rollouts(visit: &Visit, rollouts: &Listed<Rollout>) -> Markup {
    if rollouts.records.is_empty() {
        return parts::empty("No workload was changed in the last day.");
    }
    html! { ul.brief { @for rollout in &rollouts.records {
        li id={ "rollout-" (rollout.uid) } {
            (parts::state(rollout.phase().as_str_name()))
            div { a href=(visit.link_to(rollout)) { (path(&rollout.namespace, &rollout.name)) } p.cause { (rollout.summary) } }
            span.faint { (parts::ago(rollout.create_time, visit.now)) }
        }
    } } }
}
