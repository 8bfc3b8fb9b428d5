//! Showing problems, for `muster status` and `muster check`.

use muster_api::{
    Time,
    v1::{Problem, problem::Severity},
};
use muster_model::{UNNAMED, kinds};
use muster_text::path;
use serde_json::{Value, json};

use crate::terminal::{Terminal, Tone, brief};

/// The words that count the problems, and their tone.
pub(crate) fn verdict(problems: &[Problem]) -> (Tone, String) {
    match problems.len() {
        0 => (Tone::Good, "No problems".to_owned()),
        1 => (Tone::Bad, "1 problem".to_owned()),
        count => (Tone::Bad, format!("{count} problems")),
    }
}

/// The kind and the name of the problem's record. `None` for a problem of Muster itself.
fn subject(problem: &Problem) -> Option<(&str, String)> {
    // A newer service may have kinds that this program does not know.
    let kind = kinds::named(&problem.kind).map_or(&*problem.kind, |kind| kind.singular);
    let name = if problem.name.is_empty() { UNNAMED } else { &problem.name };
    (!kind.is_empty()).then(|| (kind, path(&problem.namespace, name)))
}

pub(crate) fn headline(problem: &Problem, terminal: Terminal, since: Option<Time>, now: Time) -> String {
    let title = subject(problem).map_or("Muster".to_owned(), |(kind, path)| format!("{kind} {path}"));
    let tone = if problem.severity() == Severity::Error { Tone::Bad } else { Tone::Warning };
    let when = since.map(|since| format!(", {} ago", brief(now.since(since)))).unwrap_or_default();
    let (title, state) = (terminal.paint(Tone::Strong, &title), terminal.paint(tone, &problem.state));
    format!("{title} {state}{}\n", terminal.paint(Tone::Faint, &when))
}

pub(crate) fn to_value(problem: &Problem) -> Value {
    let (kind, name) = subject(problem).unwrap_or(("muster", String::new()));
    json!({
        "kind": kind,
        "name": name,
        "state": problem.state,
        "severity": problem.severity().as_str_name().to_lowercase(),
        "since": problem.start_time.map(|time| time.to_string()),
        "cause": problem.cause,
    })
}
