//! Cutting text into YAML or JSON documents, and going on after a broken one.

use std::{fmt, thread};

use super::items::Document;

/// The same as serde_json's.
const MOST_DEPTH: usize = 128;
const STRAY_TEXT: &str = "this text is outside every JSON object; remove it";

pub(super) struct Broken<'a> {
    pub line: usize,
    pub problem: String,
    pub text: &'a str,
}

/// Each is read by itself, so that one that is broken costs no other.
pub(super) fn documents(text: &str) -> Vec<Result<Document, Broken<'_>>> {
    on_a_deep_stack(|| split(text)).unwrap_or_else(|problem| vec![Err(Broken { line: 1, problem, text })])
}

/// The YAML parser recurses with large frames, and must reach [`MOST_DEPTH`] whatever stack this thread was given.
fn on_a_deep_stack<T: Send>(parse: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, parse);
        parser.map_err(|error| error.to_string())?.join().map_err(|_| "the parser failed".to_owned())
    })
}

fn split(text: &str) -> Vec<Result<Document, Broken<'_>>> {
    let (mut found, mut start, mut end, mut first_line, mut has_version) = (Vec::new(), 0, 0, 1, false);
    for (index, line) in text.split_inclusive('\n').chain(["---"]).enumerate() {
        let is_marked =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        // Outputs of kubectl that were appended to one file have no mark between them.
        let is_version = line.starts_with("apiVersion:");
        if is_marked || (is_version && has_version) {
            found.extend(yaml_or_json(&text[start..end], first_line));
            let mark = if line.trim() == "---" { line.len() } else { 3 * usize::from(is_marked) };
            (start, first_line) = (end + mark, index + 1 + usize::from(mark > 3));
        }
        has_version = is_version || (has_version && !is_marked);
        end += line.len();
    }
    found
}

/// YAML may begin with a brace too, and JSON may come after a warning from kubectl.
fn yaml_or_json(text: &str, first_line: usize) -> Vec<Result<Document, Broken<'_>>> {
    let may_be_json = text.trim_start().starts_with(['{', '[']) || text.contains("\n{");
    let as_json = if may_be_json { json(text, first_line) } else { Vec::new() };
    match as_json.iter().all(Result::is_err).then(|| yaml(text, first_line)) {
        Some(as_yaml) if as_yaml.is_ok() || as_json.is_empty() => vec![as_yaml],
        _ => as_json,
    }
}

fn yaml(text: &str, first_line: usize) -> Result<Document, Broken<'_>> {
    // `kubectl get -o yaml` has no aliases, so their default limits stay. The file's size bounds the rest.
    let budget = serde_saphyr::budget! {
        max_depth: MOST_DEPTH,
        max_events: text.len().saturating_mul(4).max(1 << 20),
        max_nodes: text.len().max(1 << 18),
        max_total_scalar_bytes: text.len().max(1 << 26),
    };
    // A snippet could show a secret.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true, budget: budget };
    if text.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with(['#', '%'])) {
        return Ok(Document(Vec::new()));
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().and_then(|at| usize::try_from(at.line()).ok()).unwrap_or(1);
        let problem = without_position(&error) + &muster_text::pasted::no_break_space_hint(text, first_line);
        Broken { line: first_line + line.saturating_sub(1), problem, text }
    })
}

/// Values in a row. After a broken one it goes on at the next line that begins with a brace.
fn json(mut text: &str, mut first_line: usize) -> Vec<Result<Document, Broken<'_>>> {
    let mut found = Vec::new();
    while let Some(start) = text.find(|c: char| !c.is_whitespace()) {
        (first_line, text) = (first_line + text[..start].matches('\n').count(), &text[start..]);
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let Some(value) = values.next() else { break };
        let length = if value.is_ok() { values.byte_offset() } else { text.find("\n{").unwrap_or(text.len()) };
        let (own, rest) = text.split_at(length);
        let is_warning = own.lines().all(|line| line.starts_with("Warning:"));
        found.extend((!is_warning).then_some(value.map_err(|error: serde_json::Error| Broken {
            line: first_line + error.line().min(own.lines().count()).saturating_sub(1),
            problem: if own.starts_with(['{', '[']) { without_position(&error) } else { STRAY_TEXT.to_owned() },
            text: own,
        })));
        (first_line, text) = (first_line + own.matches('\n').count(), rest);
    }
    found
}

fn without_position(error: &impl fmt::Display) -> String {
    let text = error.to_string();
    if text.contains("recursion limit") || text.contains("Depth") {
        return format!("it is nested more than {MOST_DEPTH} deep, which no Kubernetes object is");
    }
    muster_text::clip(text.split(" at line ").next().unwrap_or_default().to_owned(), 200)
}
