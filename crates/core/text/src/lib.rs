//! Text from users and clusters: bounding it, quoting it, and reading names and durations.
//!
//! It depends on no other crate of Muster.

mod duration;
pub mod file;
pub mod pasted;

pub use duration::{brief, parse_duration, parse_duration_between, show_duration};

/// Cuts `text` to at most `limit` bytes at a character boundary, marking the cut with an ellipsis.
pub fn clip(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        text.push('…');
    }
    text
}

/// Quotes text from a user or a cluster for an error message. It is clipped, and control characters are escaped.
pub fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(256)];
    format!("{:?}", clip(start.to_owned(), 128))
}

/// Whether `text` is a lower-case DNS name of at most `limit` bytes, as Kubernetes names are.
pub fn is_dns_name(text: &str, limit: usize) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label =
        |part: &str| part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-');
    text.len() <= limit && text.split('.').all(is_label)
}

/// Reads the name of a cluster.
pub fn parse_cluster(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim().to_owned()).filter(|name| is_dns_name(name, 63));
    name.ok_or("expected at most 63 lower-case letters, digits, dashes and dots")
}

/// Replaces each NUL with U+FFFD. Postgres text cannot hold NUL, but a container's termination message can.
pub fn without_nul(text: &str) -> std::borrow::Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

/// Reads the name of a namespace.
pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let name = Some(text.to_owned()).filter(|name| is_dns_name(name, 63) && !name.contains('.'));
    name.ok_or("expected at most 63 lower-case letters, digits and dashes")
}

/// Reads the name of a service account, as `NAMESPACE/NAME`.
pub fn parse_account(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) =
        text.split_once('/').filter(|(_, name)| is_dns_name(name, 253)).ok_or("expected NAMESPACE/NAME")?;
    Ok((parse_namespace(namespace)?, name.to_owned()))
}

/// `namespace/name`, or only the name if there is no namespace.
pub fn path(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

/// The sentence "START: DETAIL.", or "START." if `detail` is empty. It always ends with one full stop.
pub fn sentence(start: impl AsRef<str>, detail: &str) -> String {
    match detail.trim().trim_end_matches('.') {
        "" => format!("{}.", start.as_ref()),
        detail => format!("{}: {detail}.", start.as_ref()),
    }
}

/// An error's message as a sentence: with a capital letter, and one full stop.
pub fn as_sentence(message: &str) -> String {
    let mut sentence = format!("{}.", message.trim_end_matches('.'));
    if let Some(first_letter) = sentence.get_mut(..1) {
        first_letter.make_ascii_uppercase();
    }
    sentence
}

/// Bytes as lower-case hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads a link to a trace, which has `{trace_id}` where the trace's ID goes.
pub fn parse_trace_url(text: &str) -> Result<String, &'static str> {
    let template = Some(text.trim().to_owned()).filter(|text| text.contains("{trace_id}"));
    template.ok_or("expected a URL with {trace_id} in it, such as https://traces.example/trace/{trace_id}")
}

/// The trace ID in a W3C `traceparent`, if that is well formed.
pub fn trace_id(traceparent: &str) -> Option<&str> {
    let is_id = |text: &str, digits: usize| {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_hex && text.len() == digits && text.bytes().any(|byte| byte != b'0')
    };
    match traceparent.trim().split('-').collect::<Vec<_>>()[..] {
        [_version, trace, span, _flags, ..] if is_id(trace, 32) && is_id(span, 16) => Some(trace),
        _ => None,
    }
}

/// An error and its sources, on one line. A source is left out if the line already contains its text.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clips_between_characters() {
        assert_eq!(clip("ééééé".into(), 8), "éé…");
        assert_eq!(clip("short".into(), 5), "short");
    }

    #[test]
    fn quoted_text_cannot_steer_a_terminal() {
        assert_eq!(quote("a\u{1b}[2J\n"), r#""a\u{1b}[2J\n""#);
    }

    #[test]
    fn finds_the_trace_id_of_a_well_formed_traceparent() {
        let id = "0af7651916cd43dd8448eb211c80319c";
        assert_eq!(trace_id(&format!("00-{id}-b7ad6b7169203331-01")), Some(id));
        for bad in ["", "garbage", &format!("00-{id}-0000000000000000-01"), &format!("00-{id}0-b7ad6b7169203331-01")] {
            assert_eq!(trace_id(bad), None, "{bad}");
        }
    }

    #[test]
    fn knows_dns_names() {
        assert!(is_dns_name("prod-1.eu", 63));
        for bad in ["", "Prod", "-a", "a-", "a..b", "a/b", "a b"] {
            assert!(!is_dns_name(bad, 63), "{bad}");
        }
    }
}
