//! Calling a route.

mod alertmanager;
mod cloud_event;
mod letter;
mod open_alerts;
mod slack;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{
    Request, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
};
use muster_connect::web::{WebClient, retry_after};
use muster_domain_service::{Caller, LogChoice, Reader};
use muster_telemetry::trace;
use muster_text::describe;
use tracing::Instrument;

use self::{letter::Letter, open_alerts::OpenAlerts};
use crate::{
    routes::{Destination, Format, Routes, Settings},
    rules::{
        alarm::Notice,
        outbox::{Call, Receipt},
    },
};

/// Sends one HTTP request, and follows no redirect.
pub type Transport = Arc<dyn Fn(Request<Vec<u8>>) -> BoxFuture<'static, io::Result<Response<Vec<u8>>>> + Send + Sync>;

/// The transport to the real destinations. With no routes it needs no certificate authorities.
pub(crate) fn web_transport(settings: &Settings) -> anyhow::Result<Transport> {
    let authorities = settings.notify_ca.clone().map(|path| ("MUSTER_NOTIFY_CA", path));
    let client = settings.has_routes().then(|| WebClient::new(authorities)).transpose()?;
    Ok(Arc::new(move |request| {
        let client = client.clone();
        async move { client.ok_or(io::ErrorKind::Unsupported)?.send(request).await }.boxed()
    }))
}

pub(crate) struct Courier {
    pub routes: Arc<Routes>,
    pub transport: Transport,
    pub cluster: String,
    /// Where the pages are. Empty if that is not known.
    pub public_url: String,
    /// How long Alertmanager keeps an alert that is not sent again.
    pub alert_life: Duration,
    pub open_alerts: OpenAlerts,
}

impl Courier {
    /// Makes a call. `logs` is where to read failing lines, for a route that asks for them.
    pub async fn send(&self, call: &Call, logs: Option<&Reader>) -> Receipt {
        let receipt = Receipt { id: call.route.clone(), notification_uid: call.id.clone(), ..Receipt::default() };
        let Some(destination) = self.routes.destination(&call.route) else {
            return Receipt { error: "the route no longer exists".to_owned(), ..receipt };
        };
        if destination.format == Format::Alertmanager {
            self.open_alerts.note(call);
        }
        let mut letters = Vec::new();
        for notice in &call.notices {
            let failing_lines = match logs.filter(|_| destination.wants_failing_lines && !call.resolves) {
                Some(logs) => self.failing_lines(notice, logs).await,
                None => String::new(),
            };
            letters.push(Letter::new(notice, call.resolves, &self.cluster, &self.public_url, failing_lines));
        }
        let answer = async {
            let mut request =
                self.request(&destination, &call.id, &letters, jiff::Timestamp::now()).map_err(io::Error::other)?;
            // The route's name stands for its address, which may be a secret.
            let span =
                trace::if_traced(|| tracing::info_span!("notify", otel.kind = "client", peer.service = call.route));
            trace::pass_on(&span, request.headers_mut());
            (self.transport)(request).instrument(span).await
        };
        match answer.await {
            Ok(response) if response.status().is_success() => receipt,
            Ok(response) => refusal(&response, receipt),
            Err(error) => Receipt { error: format!("it does not answer ({})", describe(&error)), ..receipt },
        }
    }

    async fn failing_lines(&self, notice: &Notice, logs: &Reader) -> String {
        let Some(pod) = notice.pod.clone() else { return String::new() };
        let choice = LogChoice {
            cluster: self.cluster.clone(),
            namespace: notice.namespace.clone(),
            pod,
            likely_container: notice.container.clone(),
            ..LogChoice::default()
        };
        // The operator has let this route have logs. A notice goes without them if they cannot be read.
        logs.log(&Caller::anonymous(String::new()), &choice).await.map(|log| log.failing_lines).unwrap_or_default()
    }

    fn request(
        &self,
        destination: &Destination,
        id: &str,
        letters: &[Letter<'_>],
        now: jiff::Timestamp,
    ) -> http::Result<Request<Vec<u8>>> {
        let mut request = Request::post(destination.url.clone()).header(USER_AGENT, "muster");
        if let Some(authorization) = &destination.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let (content_type, body) = match (destination.format, letters) {
            (Format::Json, [letter]) => (cloud_event::CONTENT_TYPE, cloud_event::body(id, letter, now)),
            (Format::Slack, [letter]) => ("application/json", slack::body(letter)),
            _ => ("application/json", alertmanager::body(letters, now.into(), self.alert_life)),
        };
        let body = body.to_string().into_bytes();
        if destination.format == Format::Json {
            for (name, value) in cloud_event::webhook_headers(id, now, &body, destination.signing_key.as_deref()) {
                request = request.header(name, value);
            }
        }
        request.header(CONTENT_TYPE, content_type).body(body)
    }
}

/// The receipt of an answer that is no success. Its body and its `Location` may have secrets, and are not kept.
fn refusal(response: &Response<Vec<u8>>, receipt: Receipt) -> Receipt {
    let status = response.status();
    let hint = if status.is_redirection() { ", and Muster follows no redirect" } else { "" };
    // Any other refusal, such as of an old URL or token, is one that an operator can mend.
    let about_message = [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];
    Receipt {
        error: format!("it answers {status}{hint}"),
        is_rejection: about_message.contains(&status),
        retry_after_seconds: retry_after(response.headers()).map_or(0, |wait| wait.as_secs_f64().ceil() as u64),
        ..receipt
    }
}
