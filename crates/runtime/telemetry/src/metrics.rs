//! The process's Prometheus metrics.
//!
//! The label values of counters and histograms are `&'static str`. That bounds their number, and keeps text from
//! clusters out of them. Gauges are computed at each scrape, so a series that no longer applies disappears.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, atomic::AtomicU64},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{
        counter::Counter,
        family::{Family, MetricConstructor},
        gauge::Gauge,
        histogram::Histogram,
    },
    registry::Registry,
};

/// A family of counters with one label.
pub struct Counters {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Counters {
    /// Registers `muster_<name>_total`.
    pub fn new(name: &str, label: &'static str, help: &str) -> Self {
        let family = Family::default();
        REGISTRY.lock().register(name, help, family.clone());
        Self { label, family }
    }

    /// Creates the counters for these label values at zero. Prometheus misses the first increase of a counter that did
    /// not exist before.
    #[must_use]
    pub fn starting(self, values: &[&'static str]) -> Self {
        values.iter().for_each(|value| drop(self.family.get_or_create(&[(self.label, value)])));
        self
    }

    /// Increments the counter with this label value.
    pub fn inc(&self, value: &'static str) {
        self.family.get_or_create(&[(self.label, value)]).inc();
    }
}

/// The upper bounds of a histogram's buckets, in seconds.
#[derive(Clone, Copy)]
pub struct Buckets(pub &'static [f64]);

/// Buckets for RPCs and SQL statements.
pub const LATENCY: Buckets =
    Buckets(&[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]);

impl MetricConstructor<Histogram> for Buckets {
    fn new_metric(&self) -> Histogram {
        Histogram::new(self.0.iter().copied())
    }
}

/// A family of histograms of durations, with `N` labels.
pub struct Timings<const N: usize> {
    labels: [&'static str; N],
    family: Family<[(&'static str, &'static str); N], Histogram, Buckets>,
}

impl<const N: usize> Timings<N> {
    /// Registers `muster_<name>`.
    pub fn new(name: &str, labels: [&'static str; N], buckets: Buckets, help: &str) -> Self {
        let family = Family::new_with_constructor(buckets);
        REGISTRY.lock().register(name, help, family.clone());
        Self { labels, family }
    }

    /// Records a duration. `None` only creates the histogram, so that it is scraped before its first value.
    pub fn observe(&self, values: [&'static str; N], duration: impl Into<Option<Duration>>) {
        let histogram = self.family.get_or_create(&std::array::from_fn(|n| (self.labels[n], values[n])));
        if let Some(duration) = duration.into() {
            histogram.observe(duration.as_secs_f64());
        }
    }
}

/// Describes a gauge: its name after `muster_`, the names of its labels, and its help text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GaugeSpec(pub &'static str, pub &'static [&'static str], pub &'static str);

impl GaugeSpec {
    /// A reading of this gauge. Label values may be any text, so the caller must bound their number.
    pub fn at(self, labels: impl IntoIterator<Item = impl AsRef<str>>, value: f64) -> Reading {
        // The encoder does not escape, so one quote could spoil a whole scrape.
        let sanitize = |c: char| if c.is_control() || c == '"' || c == '\\' { '_' } else { c };
        let values = labels.into_iter().map(|value| value.as_ref().chars().take(253).map(sanitize).collect());
        Reading { spec: self, labels: self.1.iter().copied().zip(values).collect(), value }
    }
}

type Labels = Vec<(&'static str, String)>;

/// One value of a gauge. Readings with the same labels are added up.
#[derive(Clone, Debug)]
pub struct Reading {
    spec: GaugeSpec,
    labels: Labels,
    value: f64,
}

type Reader = Arc<dyn Fn() -> BoxFuture<'static, Vec<Reading>> + Send + Sync>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("muster")));
static READERS: Mutex<Vec<Reader>> = Mutex::new(Vec::new());

/// Calls `read` at every scrape. It must finish within Prometheus's timeout of ten seconds.
pub fn on_scrape<F>(read: impl Fn() -> F + Send + Sync + 'static)
where
    F: Future<Output = Vec<Reading>> + Send + 'static,
{
    READERS.lock().push(Arc::new(move || read().boxed()));
}

/// The media type of [`render`]'s output.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Every metric, as OpenMetrics text.
pub async fn render() -> String {
    let readers = READERS.lock().clone();
    let mut gauges: BTreeMap<GaugeSpec, Family<Labels, Gauge<f64, AtomicU64>>> = BTreeMap::new();
    for Reading { spec, labels, value } in join_all(readers.iter().map(|read| read())).await.into_iter().flatten() {
        gauges.entry(spec).or_default().get_or_create(&labels).inc_by(value);
    }
    let mut scraped = Registry::with_prefix("muster");
    gauges.into_iter().for_each(|(GaugeSpec(name, _, help), family)| scraped.register(name, help, family));
    // Writing to a String cannot fail.
    let mut text = String::new();
    encode_registry(&mut text, &REGISTRY.lock()).ok();
    encode(&mut text, &scraped).ok();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn text_from_a_cluster_stays_inside_its_label() {
        const THINGS: GaugeSpec = GaugeSpec("things", &["reason"], "Things");
        on_scrape(|| async { vec![THINGS.at(["a\"} 9\nforged{b=\\"], 1.0), THINGS.at(["a_} 9_forged{b=_"], 2.0)] });
        let text = render().await;
        assert!(text.ends_with("muster_things{reason=\"a_} 9_forged{b=_\"} 3.0\n# EOF\n"), "{text}");
    }
}
