//! `SummarizeBuilds`: builds the store's aggregate query, and turns the answer into summaries.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time, duration,
    error::Fault,
    store::{
        Filter, Value,
        aggregate_request::{Grouping, Measure, Percentile, grouping::By, measure::Function},
        aggregate_response::Group,
    },
    v1::{BuildSummary, SummarizeBuildsRequest, SummarizeBuildsResponse, build_summary::Percentiles},
};
use muster_domain_service::{Aggregated, ListOptions};
use muster_filter::is_label;
use muster_model::{
    Kind,
    kinds::{Builds, FAILURE_CLASSES},
};
use muster_text::quote;
use tonic::Status;

use super::Api;
use crate::metrics::consecutive_failures;

const DURATIONS: [&str; 4] = ["duration", "queue_duration", "startup_duration", "run_duration"];

impl Api {
    pub(super) async fn summarize(&self, request: SummarizeBuildsRequest) -> Result<SummarizeBuildsResponse, Status> {
        let SummarizeBuildsRequest { cluster, namespace, filter, group_by, by_day, page_size, page_token, omit_stages } =
            request;
        let page_size = if page_size == 0 { i32::MAX } else { page_size };
        let options = ListOptions { cluster, namespace, filter, page_size, page_token };
        let Aggregated { groups, next_page_token, coverage_gaps, freshness } =
            self.builds.aggregate(options, groupings(&group_by, by_day)?, measures(omit_stages)).await?;
        let mut groups: Vec<_> = groups.into_iter().map(summary).collect();
        // Builds that have no series do not repeat each other, so they have no streak.
        for unrelated in groups.iter_mut().filter(|group| group_by == "series" && group.key.is_empty()) {
            unrelated.consecutive_failures = 0;
        }
        Ok(SummarizeBuildsResponse { groups, next_page_token, coverage_gaps, freshness: Some(freshness) })
    }
}

/// Returns three groupings: the namespace, the key and the day. Those that the caller did not ask for are empty.
fn groupings(group_by: &str, by_day: bool) -> Result<Vec<Grouping>, Status> {
    let field = |name: &str| Some(By::Field(name.to_owned()));
    let label = group_by.strip_prefix("labels.").map(|key| key.trim_matches('"'));
    let (namespace, key) = match (group_by, label) {
        ("", _) => (None, None),
        // Two namespaces may each have a series of the same name.
        ("series" | "namespace", _) => (field("namespace"), field(group_by)),
        ("node", _) => (None, field("node")),
        ("cause", _) => (None, field("failure_reason")),
        (_, Some(key)) if is_label(key, "") => (None, Some(By::Label(key.to_owned()))),
        _ => {
            return Err(Fault::InvalidField.in_field(
                "group_by",
                format!("{} is not series, namespace, node, cause or labels.KEY", quote(group_by)),
            ));
        }
    };
    Ok([namespace, key, by_day.then_some(By::Day(true))].map(|by| Grouping { by }).into())
}

/// The figures to compute for each group. [`summary`] reads them in this order.
fn measures(omit_stages: bool) -> Vec<Measure> {
    let count = |field, value: &str| Measure { filter: Some(Filter::equal(field, value)), function: None };
    let of_successes = |field: &str, percent| Measure {
        function: Some(Function::Percentile(Percentile { field: field.to_owned(), percent })),
        ..count("phase", "SUCCEEDED")
    };
    let infrastructure_time =
        Measure { function: Some(Function::Sum("duration".to_owned())), ..count("failure_class", "INFRASTRUCTURE") };
    let durations = if omit_stages { &DURATIONS[..1] } else { &DURATIONS };
    (Builds::PHASES.iter().map(|phase| count("phase", phase)))
        .chain(FAILURE_CLASSES.iter().map(|class| count("failure_class", class)))
        .chain([of_successes("end_time", 100), consecutive_failures(), infrastructure_time])
        .chain(durations.iter().flat_map(|field| [of_successes(field, 50), of_successes(field, 95)]))
        .collect()
}

fn summary(group: Group) -> BuildSummary {
    let to_count = |count: Option<i64>| i32::try_from(count.unwrap_or(0)).unwrap_or(i32::MAX);
    let to_duration = |micros: i64| Some(duration::to_proto(Duration::from_micros(micros.try_into().ok()?)));
    let mut figures = group.figures.iter().map(Value::number);
    let mut next = || figures.next().flatten();
    let [phase_counts, failure_class_counts] = [Builds::PHASES, FAILURE_CLASSES].map(|names| {
        let counts = names.iter().map(|name| ((*name).to_owned(), to_count(next())));
        counts.filter(|(_, count)| *count > 0).collect::<BTreeMap<_, _>>()
    });
    let last_success_time = next().map(Time::from_micros);
    let consecutive_failures = to_count(next());
    let infrastructure_time = next().and_then(to_duration);
    let [duration, queue_duration, startup_duration, run_duration] = DURATIONS.map(|_| {
        let p50 = next().and_then(to_duration);
        let p95 = next().and_then(to_duration);
        p50.is_some().then_some(Percentiles { p50, p95 })
    });
    let [namespace, key, day] = group.key.unwrap_or_default().parts.try_into().unwrap_or_default();
    BuildSummary {
        namespace,
        key,
        day,
        count: phase_counts.values().fold(0, |sum, count| count.saturating_add(sum)),
        phase_counts,
        failure_class_counts,
        duration,
        queue_duration,
        startup_duration,
        run_duration,
        last_success_time,
        consecutive_failures,
        infrastructure_time,
    }
}
