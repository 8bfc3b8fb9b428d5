//! Alerts for Alertmanager's API, version 2.

use std::time::Duration;

use muster_api::Time;
use serde_json::{Value, json};

use super::letter::Letter;

/// An open alert ends by itself after `life`, unless it is sent again.
pub(super) fn body(letters: &[Letter<'_>], now: Time, life: Duration) -> Value {
    letters.iter().map(|letter| alert(letter, now, life)).collect()
}

fn alert(letter: &Letter<'_>, now: Time, life: Duration) -> Value {
    let notice = letter.notice;
    let labels = [
        ("alertname", "MusterProblem"),
        ("muster_cluster", letter.cluster),
        ("muster_problem", &notice.alarm_id),
        ("kind", letter.kind()),
        ("namespace", &notice.namespace),
        ("name", &notice.name),
        ("class", notice.class().as_str_name()),
        ("severity", &notice.severity().as_str_name().to_lowercase()),
    ];
    let annotations = [
        ("summary", notice.title.as_str()),
        ("description", &notice.cause),
        ("advice", &notice.advice),
        ("failing_lines", &letter.failing_lines),
    ];
    let given = |pairs: &[(&str, &str)]| {
        pairs.iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (*name, inert(text))).collect::<Value>()
    };
    let mut alert = json!({
        "labels": given(&labels),
        "annotations": given(&annotations),
        "startsAt": notice.start_time.unwrap_or(now).min(now).to_string(),
        "endsAt": if letter.resolves { now } else { now + life }.to_string(),
    });
    if !letter.link.is_empty() {
        alert["generatorURL"] = json!(letter.link);
    }
    alert
}

/// Alertmanager's templates pass text on to chat systems as it is. There, a mention or a forged link begins with one of these.
fn inert(text: &str) -> String {
    text.replace('<', "‹").replace("](", "] (")
}
