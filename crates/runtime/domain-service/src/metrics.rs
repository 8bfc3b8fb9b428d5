//! A domain's gauges, read from the store when Prometheus asks.
//!
//! So the gauges are exact after any restart, and cost nothing while nobody scrapes. Only the replica that holds the
//! lease counts records, so that no record is counted twice.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use muster_api::{
    Time,
    limits::PAGE_RECORDS,
    store::{
        AggregateRequest, Filter, Query,
        aggregate_request::{Grouping, Measure, grouping::By},
        filter::test::Operator,
    },
};
use muster_model::{Judged, Kind, kinds};
use muster_store_client::Store;
use muster_telemetry::metrics::{self, GaugeSpec, Reading};
use tokio::{sync::Mutex, time::timeout};
use tonic::Status;

use crate::{freshness, problems, records::Reader, verdicts::Staleness};

const STALE: GaugeSpec =
    GaugeSpec("stale", &["component"], "1 while the records are stale or the store cannot be reached");
const FEED_AGE: GaugeSpec =
    GaugeSpec("feed_age_seconds", &["component", "kind"], "Time since a kind was last confirmed");
const RECORDS: GaugeSpec =
    GaugeSpec("records", &["kind", "phase", "reason"], "Live records, and the last 100,000 that ended");
const LOST: GaugeSpec =
    GaugeSpec("lost_records", &["kind"], "Records that became LOST in the last hour, and not by leaving the scope");
const FAILING: GaugeSpec = GaugeSpec("failing_records", &["kind"], "Records that have a reconcile_error");
const PROBLEMS: GaugeSpec =
    GaugeSpec("problems", &["kind", "severity"], "Problems of live records, as ListProblems gives them");

/// Reasons can come from a cluster. Beyond this many pairs of phase and reason, the rarest are `Other`.
const MOST_REASONS: usize = 100;
/// The most records of a kind whose problems are counted.
const MOST_PROBLEMS: usize = 10_000;
/// The most values of a gauge that names records.
const MOST_NAMED: usize = 500;
/// How many of the ended records of a kind are looked at, so that a scrape costs no more as history grows.
const MOST_ENDED: u32 = 100_000;
/// A count is not repeated until this many times its own duration has passed, which bounds the load on the store.
const PAUSE_FACTOR: u32 = 20;

/// How long the last readings are repeated while counting fails. Without them, a firing alert would resolve.
const KEEP_READINGS: Duration = Duration::from_secs(300);

/// A gauge that counts records in groups. Groups whose figure is zero are left out.
pub struct GroupedGauge {
    /// The gauge.
    pub spec: GaugeSpec,
    /// The fields that give its labels.
    pub by: &'static [&'static str],
    /// Which records count, given the store's time.
    pub filter: fn(Time) -> Filter,
    /// The figure. The default counts them.
    pub measure: Measure,
}

/// The last result of one [`Count`].
struct LatestReadings {
    readings: Vec<Reading>,
    taken: Instant,
    /// When the count may be repeated.
    next: Instant,
}

/// Reads some gauges from the store, given the store's time.
type Count = Box<dyn Fn(Store, Time, Staleness) -> BoxFuture<'static, Result<Vec<Reading>, Status>> + Send + Sync>;

pub(crate) struct RecordMetrics {
    pub reader: Reader,
    /// This replica's name as a holder of the lease.
    holder: String,
    counts: Vec<Count>,
}

impl RecordMetrics {
    /// The gauges that every kind of the reader's service has.
    pub(crate) fn new(reader: Reader, holder: String) -> Self {
        let mut counts = Vec::<Count>::new();
        for kind in kinds::of_service(reader.gauge.lease) {
            counts.push(Box::new(|store, now, _| by_reason(store, kind, now).boxed()));
            counts.push(Box::new(|store, _, staleness| by_severity(store, kind, staleness).boxed()));
        }
        Self { reader, holder, counts }
    }

    pub(crate) fn add_gauge<K: Kind>(&mut self, GroupedGauge { spec, by, filter, measure }: GroupedGauge) {
        self.counts.push(Box::new(move |store, now, _| {
            let groups = groups(store, K::NAME, Some(filter(now)), by, vec![measure.clone()]);
            async move {
                let groups = groups.await?.into_iter().take(MOST_NAMED).filter(|(_, figures)| figures[0] > 0);
                Ok(groups.map(|(labels, figures)| spec.at(labels, figures[0] as f64)).collect())
            }
            .boxed()
        }));
    }

    /// Counts the records that match a filter by their verdict, which is the only label of `spec`.
    pub(crate) fn add_verdict_gauge<K: Judged>(&mut self, spec: GaugeSpec, filter: Filter) {
        self.counts.push(Box::new(move |store, _, staleness| {
            let filter = Some(filter.clone());
            async move {
                let by = ["namespace", K::VERDICT_FIELD];
                let groups = groups(store, K::NAME, filter, &by, vec![Measure::default()]).await?;
                let mut counts = BTreeMap::<&str, i64>::new();
                for (key, figures) in &groups {
                    let verdict = if staleness.covers(&key[0]) { K::WITHHELD } else { &key[1] };
                    *counts.entry(verdict).or_default() += figures[0];
                }
                Ok(counts.into_iter().map(|(verdict, count)| spec.at([verdict], count as f64)).collect())
            }
            .boxed()
        }));
    }

    /// Answers scrapes from now on.
    pub(crate) fn publish(self) {
        let none = |_| Mutex::new(LatestReadings { readings: Vec::new(), taken: Instant::now(), next: Instant::now() });
        let latest: Arc<[_]> = self.counts.iter().map(none).collect();
        let this = Arc::new(self);
        metrics::on_scrape(move || {
            let (this, latest) = (this.clone(), latest.clone());
            async move { this.read(&latest).await }
        });
    }

    async fn read(&self, latest: &[Mutex<LatestReadings>]) -> Vec<Reading> {
        let component = self.reader.gauge.lease;
        let Ok(Ok(lease)) = timeout(Duration::from_secs(2), self.reader.store.lease(component)).await else {
            return vec![STALE.at([component], 1.0)];
        };
        let mut readings = vec![STALE.at([component], self.reader.gauge.read(&lease, "").stale.into())];
        if lease.holder != self.holder {
            return readings;
        }

        let now = lease.now.unwrap_or_default();
        let mut ages = BTreeMap::<_, Duration>::new();
        for feed in freshness::report(&lease).feeds {
            // The feed of an absent CRD that only adds detail is seldom confirmed.
            let is_absent = !feed.group.is_empty() && feed.version.is_empty();
            let is_idle = is_absent && self.reader.gauge.details.contains(&feed.kind.as_str());
            if let Some(through) = feed.confirmed_through.filter(|_| !is_idle) {
                let oldest = ages.entry(feed.kind).or_default();
                *oldest = now.since(through).max(*oldest);
            }
        }
        readings.extend(ages.iter().map(|(kind, age)| FEED_AGE.at([component, kind], age.as_secs_f64())));

        let staleness = &Staleness::of(&self.reader.gauge, &lease, "");
        let counts = self.counts.iter().zip(latest).map(|(count, last)| async move {
            last.lock().await.renewed(count(self.reader.store.clone(), now, staleness.clone())).await
        });
        readings.extend(join_all(counts).await.into_iter().flatten());
        readings
    }
}

impl LatestReadings {
    /// Runs the count if it is due. Each count has its own schedule, so a slow one delays no other.
    async fn renewed(&mut self, count: BoxFuture<'_, Result<Vec<Reading>, Status>>) -> Vec<Reading> {
        let started = Instant::now();
        if started >= self.next {
            match timeout(Duration::from_secs(7), count).await {
                Ok(Ok(readings)) => {
                    self.readings = readings;
                    self.taken = started;
                }
                Ok(Err(status)) => tracing::warn!(error = status.message(), "cannot count the records for /metrics"),
                Err(_) => tracing::warn!("counting the records for /metrics took too long"),
            }
            self.next = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        }
        if self.taken.elapsed() < KEEP_READINGS { self.readings.clone() } else { Vec::new() }
    }
}

async fn by_severity(store: Store, kind: &kinds::KindInfo, staleness: Staleness) -> Result<Vec<Reading>, Status> {
    let (found, _) = problems::read(&store, kind, "", &staleness, MOST_PROBLEMS).await?;
    let count = |severity| found.iter().filter(|problem| problem.severity() == severity).count() as f64;
    Ok(problems::SEVERITIES.map(|severity| PROBLEMS.at([kind.name, severity.as_str_name()], count(severity))).into())
}

async fn by_reason(store: Store, info: &kinds::KindInfo, now: Time) -> Result<Vec<Reading>, Status> {
    let (kind, listed) = (info.name, (info.listed_across_namespaces)());
    let lately = Filter::field("update_time", Operator::Greater, now - Duration::from_secs(3600));
    let filters = [
        None,
        Some(Filter::all([Filter::equal("phase", "LOST"), lately, Filter::equal("reason", "OutOfScope").negated()])),
        Some(Filter::equal("reconcile_error", "").negated()),
    ];
    let measures = filters.map(|filter| Measure { filter, function: None }).into();
    let groups = groups(store, kind, listed, &["phase", "reason"], measures).await?;

    let sum = |measure: usize| groups.iter().map(|(_, figures)| figures[measure]).sum::<i64>() as f64;
    let records = groups.iter().enumerate().map(|(rank, (key, figures))| {
        RECORDS.at([kind, &key[0], if rank < MOST_REASONS { &key[1] } else { "Other" }], figures[0] as f64)
    });
    Ok(records.chain([LOST.at([kind], sum(1)), FAILING.at([kind], sum(2))]).collect())
}

/// Every group's key and figures, in descending order of the first figure.
async fn groups(
    store: Store,
    kind: &str,
    filter: Option<Filter>,
    by: &[&str],
    measures: Vec<Measure>,
) -> Result<Vec<(Vec<String>, Vec<i64>)>, Status> {
    let mut request = AggregateRequest {
        cluster: store.cluster().to_owned(),
        query: Some(Query { kind: kind.to_owned(), filter }),
        group_by: by.iter().map(|field| Grouping { by: Some(By::Field((*field).to_owned())) }).collect(),
        measures,
        limit: PAGE_RECORDS.try_into().unwrap_or(i32::MAX),
        after: None,
        ended_limit: MOST_ENDED,
    };
    let mut groups = Vec::<(_, Vec<_>)>::new();
    loop {
        let asked = request.clone();
        let page = store.call(|mut rpc, _| async move { rpc.aggregate(asked).await }).await?;
        for group in page.groups {
            let figures = group.figures.iter().map(|figure| figure.number().unwrap_or(0)).collect();
            groups.push((group.key.unwrap_or_default().parts, figures));
        }
        request.after = page.next;
        if request.after.is_none() {
            groups.sort_by_key(|(_, figures)| Reverse(figures.first().copied()));
            return Ok(groups);
        }
    }
}
