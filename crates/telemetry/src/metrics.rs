//! The process's Prometheus registry.
//!
//! Label values are `&'static str`, which keeps their number bounded and text from clusters out of them.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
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
        registry().register(name, help, family.clone());
        Self { label, family }
    }

    /// Counts one more.
    pub fn inc(&self, value: &'static str) {
        self.family.get_or_create(&[(self.label, value)]).inc();
    }
}

/// The media type of [`render`]'s output.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Every metric, as OpenMetrics text.
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    prometheus_client::encoding::text::encode(&mut text, &registry()).ok();
    text
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("muster")));
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
