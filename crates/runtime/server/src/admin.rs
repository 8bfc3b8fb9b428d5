//! The HTTP endpoints for the kubelet and Prometheus.

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use muster_telemetry::metrics;

use crate::{listener::Listener, readiness::Readiness};

pub(crate) async fn serve(listener: Listener, readiness: Readiness) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(async |State(readiness): State<Readiness>| answer(readiness.get())))
        .route("/routez", get(async |State(readiness): State<Readiness>| answer(readiness.routable())))
        .route("/metrics", get(async || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render().await)))
        .with_state(readiness);
    Ok(axum::serve(listener, routes).await?)
}

fn answer(state: Result<(), String>) -> (StatusCode, String) {
    match state {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
