//! Sending spans to an OTLP collector.
//!
//! Spans wait in a bounded queue, which a separate thread exports. When the queue is full, new spans are dropped, so no
//! service ever waits for the collector.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use http::Uri;
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{BatchSpanProcessor, SdkTracerProvider, Span, SpanData, SpanExporter, SpanProcessor},
};
use tokio::runtime::Handle;
use tonic::transport::ClientTlsConfig;

/// How long shutdown waits for the last export.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The queue of finished spans. It is unset if no collector is configured.
pub(crate) static QUEUE: OnceLock<BatchSpanProcessor> = OnceLock::new();

/// Exports the queued spans. Spans that end later are dropped.
pub async fn flush() {
    if let Some(queue) = QUEUE.get() {
        tokio::task::spawn_blocking(|| queue.shutdown_with_timeout(FLUSH_TIMEOUT)).await.ok();
    }
}

pub(crate) fn provider(service: &str) -> anyhow::Result<SdkTracerProvider> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let builder = SdkTracerProvider::builder();
    let Some(collector) = Collector::read(variable)? else { return Ok(builder.build()) };

    let own = [
        KeyValue::new("service.name", format!("muster-{service}")),
        KeyValue::new("service.namespace", "muster"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let resource = Resource::builder_empty()
        .with_attributes(own)
        .with_attributes(variable("HOSTNAME").map(|host| KeyValue::new("service.instance.id", host)))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build();
    let mut otlp = collector.exporter()?;
    otlp.set_resource(&resource);
    let exporter = Exporter { otlp: Arc::new(otlp), runtime: Handle::try_current()?, failing: AtomicBool::new(false) };
    let queue = QUEUE.get_or_init(|| BatchSpanProcessor::builder(exporter).build());
    Ok(builder.with_span_processor(SharedQueue(queue)).build())
}

/// The few `OTEL_*` settings that the SDK does not read by itself.
#[derive(Debug, PartialEq)]
struct Collector {
    is_grpc: bool,
    is_secure: bool,
    timeout: Duration,
}

impl Collector {
    /// Returns `None` if traces are not to be exported.
    fn read(variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Self>> {
        let lowercase = |name| variable(name).map(|value| value.trim().to_lowercase());
        let setting = |name: &str| {
            let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
            names.into_iter().find_map(|name| Some((variable(&name)?.trim().to_lowercase(), name)))
        };
        let endpoint = setting("ENDPOINT");
        match lowercase("OTEL_TRACES_EXPORTER").as_deref() {
            _ if lowercase("OTEL_SDK_DISABLED").as_deref() == Some("true") => return Ok(None),
            Some("none") => return Ok(None),
            None if endpoint.is_none() => return Ok(None),
            None | Some("otlp") => {}
            Some(_) => bail!("OTEL_TRACES_EXPORTER must be otlp or none"),
        }
        if let Some((url, name)) = &endpoint {
            // The value is not shown, since a URL can hold a password.
            let is_url = url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
            ensure!(is_url, "{name} must be a URL such as http://tempo:4318");
        }
        let is_grpc = match setting("PROTOCOL") {
            Some((protocol, _)) if protocol == "grpc" => true,
            Some((protocol, name)) if protocol != "http/protobuf" => bail!("{name} must be grpc or http/protobuf"),
            _ => false,
        };
        let timeout = setting("TIMEOUT")
            .map(|(millis, name)| millis.parse().map_err(|_| anyhow!("{name} must be a number of milliseconds")));
        Ok(Some(Self {
            is_grpc,
            is_secure: endpoint.is_some_and(|(url, _)| url.starts_with("https")),
            timeout: Duration::from_millis(timeout.transpose()?.unwrap_or(10_000)),
        }))
    }

    fn exporter(&self) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let built = match (self.is_grpc, self.is_secure) {
            (true, true) => builder.with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build(),
            (true, false) => builder.with_tonic().build(),
            (false, true) => {
                #[allow(deprecated, reason = "ring is the one provider that Muster builds with")]
                let provider = rustls::crypto::ring::default_provider();
                let secure = HttpsConnectorBuilder::new().with_provider_and_native_roots(provider)?;
                let client = HyperClient::new(secure.https_only().enable_http1().build(), self.timeout, None);
                builder.with_http().with_http_client(client).build()
            }
            (false, false) => builder.with_http().build(),
        };
        built.map_err(|error| anyhow!("the OTEL_EXPORTER_OTLP_* settings cannot be used: {error}"))
    }
}

/// Runs each export on the Tokio runtime, because the queue's thread has none. Logs when exports start and stop
/// failing.
#[derive(Debug)]
struct Exporter {
    otlp: Arc<opentelemetry_otlp::SpanExporter>,
    runtime: Handle,
    failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let otlp = self.otlp.clone();
        let sent = self.runtime.spawn(async move { otlp.export(batch).await }).await;
        let sent = sent.unwrap_or(Err(OTelSdkError::AlreadyShutdown));
        match (self.failing.swap(sent.is_err(), Ordering::Relaxed), &sent) {
            (false, Err(error)) => {
                tracing::warn!(%error, "traces are being dropped; check the collector, its port and OTEL_EXPORTER_OTLP_PROTOCOL");
            }
            (true, Ok(())) => tracing::info!("traces reach the collector again"),
            _ => {}
        }
        sent
    }
}

/// Lets the tracer use [`QUEUE`] without owning it, because the `past` module adds spans to the same queue.
#[derive(Debug)]
struct SharedQueue(&'static BatchSpanProcessor);

impl SpanProcessor for SharedQueue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    /// Does nothing, because [`flush`] shuts the queue down.
    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &str) -> Result<Option<(bool, bool)>, String> {
        let pairs: Vec<_> = settings.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        let short = |name: &str| name.trim_start_matches("OTEL_").trim_start_matches("EXPORTER_OTLP_").to_owned();
        let found = Collector::read(|name| pairs.iter().find(|pair| pair.0 == short(name)).map(|pair| pair.1.into()));
        found.map(|found| found.map(|found| (found.is_grpc, found.is_secure))).map_err(|error| error.to_string())
    }

    #[test]
    fn nothing_is_exported_unless_it_is_asked_for() {
        for (settings, grpc_and_secure) in [
            ("", None),
            ("PROTOCOL=grpc", None),
            ("ENDPOINT=http://a SDK_DISABLED=TRUE", None),
            ("ENDPOINT=http://a TRACES_EXPORTER=none", None),
            ("TRACES_EXPORTER=otlp", Some((false, false))),
            ("ENDPOINT=http://a SDK_DISABLED=false", Some((false, false))),
            ("ENDPOINT=http://a TRACES_ENDPOINT=https://b TRACES_PROTOCOL=grpc", Some((true, true))),
        ] {
            assert_eq!(read(settings), Ok(grpc_and_secure), "{settings}");
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_not_shown() {
        for (settings, named) in [
            ("ENDPOINT=me:secret@tempo:4317", "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"),
            ("ENDPOINT=http://a TRACES_PROTOCOL=http/json", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL must be"),
            ("ENDPOINT=http://a TIMEOUT=3s", "OTEL_EXPORTER_OTLP_TIMEOUT must be"),
            ("TRACES_EXPORTER=zipkin", "OTEL_TRACES_EXPORTER must be"),
        ] {
            let error = read(settings).unwrap_err();
            assert!(error.starts_with(named) && !error.contains("secret"), "{error}");
        }
    }
}
