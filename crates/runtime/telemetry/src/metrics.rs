//! The process's Prometheus metrics.
//!
//! The label values of counters and histograms are `&'static str`, which keeps their number bounded and text from
//! clusters out of them. Gauges are read afresh at each scrape, so one that no longer applies just goes.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::{Family, MetricConstructor},
        gauge::Gauge,
        histogram::Histogram,
    },
    registry::Registry,
};

/// Counters that differ in one label.
pub struct Counters {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Counters {
    /// Registers `muster_<name>_total`.
    pub fn new(name: &str, label: &'static str, help: &str) -> Self {
        let family = Family::default();
        lock(&REGISTRY).register(name, help, family.clone());
        Self { label, family }
    }

    /// Shows these counters from now on, at zero. Prometheus cannot see the increase that first makes one appear.
    #[must_use]
    pub fn starting(self, values: &[&'static str]) -> Self {
        values.iter().for_each(|value| drop(self.family.get_or_create(&[(self.label, value)])));
        self
    }

    /// Counts one more.
    pub fn inc(&self, value: &'static str) {
        self.family.get_or_create(&[(self.label, value)]).inc();
    }
}

/// The upper bounds of a histogram's buckets, in seconds.
#[derive(Clone, Copy)]
pub struct Buckets(pub &'static [f64]);

/// For calls and statements.
pub const LATENCY: Buckets =
    Buckets(&[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]);

impl MetricConstructor<Histogram> for Buckets {
    fn new_metric(&self) -> Histogram {
        Histogram::new(self.0.iter().copied())
    }
}

/// Histograms of durations that differ in `N` labels.
pub struct Timings<const N: usize> {
    labels: [&'static str; N],
    family: Family<[(&'static str, &'static str); N], Histogram, Buckets>,
}

impl<const N: usize> Timings<N> {
    /// Registers `muster_<name>`.
    pub fn new(name: &str, labels: [&'static str; N], buckets: Buckets, help: &str) -> Self {
        let family = Family::new_with_constructor(buckets);
        lock(&REGISTRY).register(name, help, family.clone());
        Self { labels, family }
    }

    /// Counts a duration. With `None` the histogram only appears.
    pub fn observe(&self, values: [&'static str; N], duration: impl Into<Option<Duration>>) {
        let histogram = self.family.get_or_create(&std::array::from_fn(|n| (self.labels[n], values[n])));
        duration.into().into_iter().for_each(|duration| histogram.observe(duration.as_secs_f64()));
    }
}

/// A gauge: its name after `muster_`, its labels, and what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GaugeSpec(pub &'static str, pub &'static [&'static str], pub &'static str);

impl GaugeSpec {
    /// Its value for these labels. Those may be any text, and whoever gives them must bound their number.
    pub fn at(self, labels: impl IntoIterator<Item = impl AsRef<str>>, value: f64) -> Reading {
        // The encoder does not escape, so one quote could spoil a whole scrape.
        let tame = |c: char| if c.is_control() || c == '"' || c == '\\' { '_' } else { c };
        let values = labels.into_iter().map(|value| value.as_ref().chars().take(253).map(tame).collect());
        Reading { dial: self, labels: self.1.iter().copied().zip(values).collect(), value }
    }
}

type Labels = Vec<(&'static str, String)>;

/// One value of a gauge. Those with the same labels are added up.
#[derive(Clone, Debug)]
pub struct Reading {
    dial: GaugeSpec,
    labels: Labels,
    value: f64,
}

type Reader = Arc<dyn Fn() -> BoxFuture<'static, Vec<Reading>> + Send + Sync>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("muster")));
static READERS: Mutex<Vec<Reader>> = Mutex::new(Vec::new());

/// Calls `read` at every scrape. It must answer within Prometheus's ten seconds.
pub fn on_scrape<F>(read: impl Fn() -> F + Send + Sync + 'static)
where
    F: Future<Output = Vec<Reading>> + Send + 'static,
{
    lock(&READERS).push(Arc::new(move || read().boxed()));
}

/// The media type of [`render`]'s output.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Every metric, as OpenMetrics text.
pub async fn render() -> String {
    let readers = lock(&READERS).clone();
    let mut gauges: BTreeMap<GaugeSpec, Family<Labels, Gauge<f64, AtomicU64>>> = BTreeMap::new();
    for Reading { dial, labels, value } in join_all(readers.iter().map(|read| read())).await.into_iter().flatten() {
        gauges.entry(dial).or_default().get_or_create(&labels).inc_by(value);
    }
    let (mut read, mut text) = (Registry::with_prefix("muster"), String::new());
    gauges.into_iter().for_each(|(GaugeSpec(name, _, help), family)| read.register(name, help, family));
    // Writing to a String cannot fail.
    encode_registry(&mut text, &lock(&REGISTRY)).and(encode_registry(&mut text, &read)).and(encode_eof(&mut text)).ok();
    text
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn text_from_a_cluster_stays_inside_its_label() {
        const DIAL: GaugeSpec = GaugeSpec("things", &["reason"], "Things");
        on_scrape(|| async { vec![DIAL.at(["a\"} 9\nforged{b=\\"], 1.0), DIAL.at(["a_} 9_forged{b=_"], 2.0)] });
        let text = render().await;
        assert!(text.ends_with("muster_things{reason=\"a_} 9_forged{b=_\"} 3.0\n# EOF\n"), "{text}");
    }
}
