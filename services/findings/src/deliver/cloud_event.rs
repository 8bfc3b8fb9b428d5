//! A CloudEvent in JSON, with the headers of Standard Webhooks.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use muster_text::path;
use serde_json::{Value, json};
use sha2::Sha256;

use super::letter::Letter;

pub(super) const CONTENT_TYPE: &str = "application/cloudevents+json";

pub(super) fn body(id: &str, letter: &Letter<'_>, now: Timestamp) -> Value {
    let notice = letter.notice;
    let mut data = json!({
        "problem_id": notice.alarm_id,
        "cluster": letter.cluster,
        "kind": letter.kind(),
        "namespace": notice.namespace,
        "name": notice.name,
        "uid": notice.uid,
        "title": notice.title,
        "cause": notice.cause,
        "class": notice.class().as_str_name(),
        "severity": notice.severity().as_str_name(),
        "advice": notice.advice,
        "start_time": notice.start_time.map(|time| time.to_string()),
        "link": letter.link,
    });
    if !letter.failing_lines.is_empty() {
        data["failing_lines"] = json!(letter.failing_lines);
    }
    json!({
        "specversion": "1.0",
        "id": id,
        "source": format!("/muster/clusters/{}", letter.cluster),
        "type": if letter.resolves { "dev.muster.problem.resolved" } else { "dev.muster.problem.opened" },
        "subject": format!("{}/{}", letter.kind(), path(&notice.namespace, &notice.name)),
        "time": now.to_string(),
        "datacontenttype": "application/json",
        "data": data,
    })
}

/// There is a signature only if there is a `key`.
pub(super) fn webhook_headers(
    id: &str,
    now: Timestamp,
    body: &[u8],
    key: Option<&[u8]>,
) -> Vec<(&'static str, String)> {
    let timestamp = now.as_second().to_string();
    let signature = key.and_then(|key| Hmac::<Sha256>::new_from_slice(key).ok()).map(|mac| {
        let mac = mac.chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
        ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes())))
    });
    [("webhook-id", id.to_owned()), ("webhook-timestamp", timestamp)].into_iter().chain(signature).collect()
}
