//! `muster summary`: builds in figures.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    v1::{Build, BuildSummary, SummarizeBuildsRequest, SummarizeBuildsResponse},
};
use muster_model::kinds::{ApiService, Record};

use crate::{
    columns::{age, length},
    freshness,
    json::{Format, to_value},
    now,
    reach::Target,
    select::{Matching, Scope, in_namespace},
    session::{CallError, Session},
    table::{Cell, Table},
    terminal::{Terminal, Tone, brief, print, remark},
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Wide,
    Json,
    Yaml,
}

/// The arguments of `muster summary`.
#[derive(clap::Args)]
pub struct Summary {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    matching: Matching,
    /// What to group by: series, namespace, node, cause or labels.KEY
    #[arg(long, default_value = "series")]
    by: String,
    /// Give each day, in UTC, a row of its own
    #[arg(long)]
    by_day: bool,
    /// Only builds created this recently
    #[arg(long, default_value = "7d", value_name = "DURATION", value_parser = muster_text::parse_duration)]
    since: Duration,
    /// Also show the figures of the period before, of the same length
    #[arg(long, conflicts_with = "by_day")]
    compare: bool,
    /// The format
    #[arg(short, long)]
    output: Option<Output>,
    #[command(flatten)]
    target: Target,
}

/// Every page of a summary, as one.
pub(crate) async fn summarize(
    session: &Session,
    mut request: SummarizeBuildsRequest,
) -> Result<SummarizeBuildsResponse, CallError> {
    request.cluster.clone_from(&session.cluster);
    let mut all: SummarizeBuildsResponse = session.call(ApiService::Builds, "SummarizeBuilds", request.clone()).await?;
    while !all.next_page_token.is_empty() {
        request.page_token = all.next_page_token;
        let page: SummarizeBuildsResponse =
            session.call(ApiService::Builds, "SummarizeBuilds", request.clone()).await?;
        all.groups.extend(page.groups);
        all.next_page_token = page.next_page_token;
    }
    Ok(all)
}

impl Summary {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let session = Session::open(&self.target).await?;
        let namespace = self.scope.of(Build::INFO, &session);
        let start = now() - self.since;
        let request = |period: String| SummarizeBuildsRequest {
            namespace: namespace.to_owned(),
            filter: self.matching.and(&period),
            group_by: self.by.clone(),
            by_day: self.by_day,
            ..Default::default()
        };
        let answer = summarize(&session, request(format!("create_time > \"{start}\""))).await?;
        let period_before = format!("create_time > \"{}\" AND create_time <= \"{start}\"", start - self.since);
        let before = if self.compare { Some(summarize(&session, request(period_before)).await?) } else { None };
        freshness::warn(&answer.freshness);
        answer.coverage_gaps.iter().take(3).for_each(|gap| remark(Tone::Warning, &freshness::blindness(gap)));
        let format = match self.output {
            Some(Output::Json) => Format::Json,
            Some(Output::Yaml) => Format::Yaml,
            _ if answer.groups.is_empty() => {
                let place = in_namespace(namespace);
                remark(Tone::Plain, &format!("No builds of the last {} were found{place}.", brief(self.since)));
                return Ok(());
            }
            _ => {
                let namespaces = namespace.is_empty() && self.by == "series";
                let before = before.as_ref().map(|before| &before.groups[..]);
                let mut table = table(&answer.groups, before, &self.by, namespaces, self.output.is_some(), now());
                return Ok(print(&table.render(Terminal::stdout()))?);
            }
        };
        let mut value = to_value("SummarizeBuildsResponse", &answer)?;
        if let Some(before) = &before {
            value["periodBefore"] = to_value("SummarizeBuildsResponse", before)?;
        }
        Ok(print(&format.write(&value))?)
    }
}

fn count_in(group: &BuildSummary, phase: &str) -> i64 {
    group.phase_counts.get(phase).copied().unwrap_or(0).into()
}

fn pass_rate(group: &BuildSummary) -> String {
    let (passed, failed) = (count_in(group, "SUCCEEDED"), count_in(group, "FAILED"));
    (100 * passed).checked_div(passed + failed).map(|rate| format!("{rate}%")).unwrap_or_default()
}

/// `before` has the groups of the period before, if they are to be compared.
pub(crate) fn table(
    groups: &[BuildSummary],
    before: Option<&[BuildSummary]>,
    by: &str,
    namespaces: bool,
    wide: bool,
    now: Time,
) -> Table {
    let heading = by.trim_start_matches("labels.").to_uppercase();
    let earlier: BTreeMap<_, _> =
        before.into_iter().flatten().map(|group| ((&group.namespace, &group.key), group)).collect();
    // A streak means something only among builds that repeat each other.
    let has_streaks = !["node", "cause"].contains(&by);
    let row = |group: &BuildSummary| {
        let was = earlier.get(&(&group.namespace, &group.key)).copied().cloned().unwrap_or_default();
        let [whole, queue, startup, run] =
            [group.duration, group.queue_duration, group.startup_duration, group.run_duration]
                .map(Option::unwrap_or_default);
        let alarm = |count: i64| Cell::new(if count > 0 { Tone::Bad } else { Tone::Plain }, &count.to_string());
        let classes: Vec<_> =
            group.failure_class_counts.iter().map(|(class, count)| format!("{class}={count}")).collect();
        let cells: [(bool, &str, Cell); 18] = [
            (namespaces, "NAMESPACE", (&group.namespace).into()),
            (true, &heading, (&group.key).into()),
            (groups.iter().any(|group| !group.day.is_empty()), "DAY", (&group.day).into()),
            (true, "BUILDS", group.count.to_string().into()),
            (true, "FAILED", alarm(count_in(group, "FAILED"))),
            (before.is_some(), "FAILED-BEFORE", count_in(&was, "FAILED").to_string().into()),
            (true, "PASSED", pass_rate(group).into()),
            (before.is_some(), "PASSED-BEFORE", pass_rate(&was).into()),
            (true, "P50", length(whole.p50).into()),
            (before.is_some(), "P50-BEFORE", length(was.duration.unwrap_or_default().p50).into()),
            (true, "P95", length(whole.p95).into()),
            (has_streaks, "STREAK", alarm(group.consecutive_failures.into())),
            (has_streaks, "LAST-PASS", age(group.last_success_time, now).into()),
            (
                groups.iter().any(|it| it.infrastructure_time.is_some()),
                "LOST-TO-INFRA",
                length(group.infrastructure_time).into(),
            ),
            (wide, "QUEUE", length(queue.p50).into()),
            (wide, "START-UP", length(startup.p50).into()),
            (wide, "RUN", length(run.p50).into()),
            (wide, "FAULTS", classes.join(",").into()),
        ];
        cells.into_iter().filter(|(is_shown, ..)| *is_shown).map(|(_, heading, cell)| (heading, cell.or_dash()))
    };
    let mut table = Table::new(&row(&BuildSummary::default()).map(|(heading, _)| heading).collect::<Vec<_>>());
    groups.iter().for_each(|group| table.row(row(group).map(|(_, cell)| cell)));
    table
}
