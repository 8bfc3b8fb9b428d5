//! The message of a Slack incoming webhook.
//!
//! Text from the cluster goes only into `plain_text`, where Slack makes no link and no mention of it. It is escaped too.

use muster_text::clip;
use serde_json::{Value, json};

use super::letter::Letter;

/// Slack's limits are in characters. These are in bytes, and leave room for the mark of a cut.
const HEADER_BYTES: usize = 147;
const SECTION_BYTES: usize = 2990;

pub(super) fn body(letter: &Letter<'_>) -> Value {
    let notice = letter.notice;
    let title = if letter.resolves { format!("Resolved: {}", notice.title) } else { notice.title.clone() };
    let mut blocks = vec![json!({"type": "header", "text": plain(&title, HEADER_BYTES)})];
    if !letter.resolves {
        let advice = if notice.advice.is_empty() { String::new() } else { format!("\nWhat to do: {}", notice.advice) };
        let verdict = format!("Whose fault: {}.{advice}", letter.fault());
        let texts = [&notice.cause, &letter.failing_lines, &verdict].into_iter().filter(|text| !text.trim().is_empty());
        blocks.extend(texts.map(|text| json!({"type": "section", "text": plain(text, SECTION_BYTES)})));
    }
    let link = match letter.link.as_str() {
        "" => plain(&letter.command(), SECTION_BYTES),
        link => json!({"type": "mrkdwn", "text": format!("<{}|Open in Muster>", escape(link)), "verbatim": true}),
    };
    blocks.push(
        json!({"type": "context", "elements": [plain(&format!("Cluster {}", letter.cluster), SECTION_BYTES), link]}),
    );
    // Beside blocks, `text` is what a phone's notification shows.
    json!({"text": clip(escape(&title), SECTION_BYTES), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
}

fn plain(text: &str, limit: usize) -> Value {
    json!({"type": "plain_text", "text": clip(escape(text), limit), "emoji": false})
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
