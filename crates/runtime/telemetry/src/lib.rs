//! Logs, trace context and metrics, set up once for every service.
//!
//! This crate depends on no other Muster crate.

mod export;
pub mod metrics;
pub mod past;
pub mod trace;

use opentelemetry::trace::TracerProvider;
use tracing::Level;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub use crate::export::flush;

/// What to log.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Log level, or comma-separated `target=level` pairs
    #[arg(long, env = "MUSTER_LOG", default_value = "warn,muster=info", value_parser = parse_directives)]
    pub log: String,
}

fn parse_directives(text: &str) -> Result<String, String> {
    // `EnvFilter` would read a mistyped level as the name of a target, and silently log nothing.
    for directive in text.split(',') {
        let level = directive.rsplit('=').next().unwrap_or_default();
        if level.parse::<tracing::level_filters::LevelFilter>().is_err() {
            return Err("expected levels (off, error, warn, info, debug, trace), as in `warn,muster=debug`".to_owned());
        }
    }
    EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

/// Sends JSON logs to standard error, gives every span a trace ID, and exports spans if the `OTEL_*` variables name a
/// collector. Later calls do nothing.
pub fn init(service: &str, settings: &Settings) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_writer(std::io::stderr)
        .with_filter(EnvFilter::new(&settings.log));
    // Spans have their own filter, because a record's history needs trace IDs at any log level.
    let traces = tracing_opentelemetry::layer()
        .with_tracer(export::provider(service)?.tracer("muster"))
        .with_threads(false)
        .with_location(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target("muster", Level::INFO));
    tracing_subscriber::registry().with(logs).with(traces).try_init().ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_level_is_refused() {
        assert!(parse_directives("warn,muster=debug").is_ok());
        assert!(parse_directives("INFO").is_ok());
        assert!(parse_directives("verbose").unwrap_err().contains("expected levels"));
    }
}
