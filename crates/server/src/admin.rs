//! The HTTP endpoints for the kubelet and Prometheus.

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use muster_telemetry::metrics;
use tokio::net::TcpListener;

use crate::Readiness;

pub(crate) async fn serve(listener: TcpListener, readiness: Readiness) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())))
        .with_state(readiness);
    Ok(axum::serve(listener, routes).await?)
}

async fn ready(State(readiness): State<Readiness>) -> (StatusCode, String) {
    match readiness.get() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
