//! Drawing the status.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    v1::{Condition, Freshness, Problem, problem::Severity},
};
use muster_model::{
    Kind,
    kinds::{ApiService, Builds, fold_into_findings},
};
use serde_json::{Value, json};

use super::{answer::Answer, problem};
use crate::{
    columns::age,
    freshness,
    json::to_value,
    session::CallError,
    table::{Cell, Table},
    terminal::{Terminal, Tone, shorten},
};

/// So many problems, at two lines each, leave room for the totals on a screen of 24 lines.
const MOST: usize = 7;

/// All that the screen is drawn from.
pub(crate) struct Survey {
    pub place: String,
    pub now: Time,
    pub answers: Vec<(ApiService, Result<Answer, CallError>)>,
}

impl Survey {
    fn answered(&self) -> impl Iterator<Item = &Answer> {
        self.answers.iter().filter_map(|(_, answer)| answer.as_ref().ok())
    }

    /// What the services say is wrong with Muster itself.
    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.answered().flat_map(|answer| &answer.listed.freshness).flat_map(|freshness| &freshness.conditions)
    }

    fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self.answered().flat_map(|answer| answer.listed.problems.clone()).collect();
        for own in self.conditions().map(problem_of_muster) {
            // Each service reports the condition, and so does each record that it holds up. Show it once.
            problems.retain(|problem| !is_same_cause(&problem.cause, &own.cause));
            problems.push(own);
        }
        fold_into_findings(&mut problems);
        problems
    }

    /// What keeps the picture from being whole.
    fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for doubt in self.answers.iter().flat_map(|(service, answer)| doubts_of(*service, answer)) {
            let is_a_problem = self.conditions().any(|condition| condition.message == doubt);
            if !is_a_problem && !doubts.contains(&doubt) {
                doubts.push(doubt);
            }
        }
        doubts
    }

    pub(crate) fn render(&self, terminal: Terminal, all: bool) -> String {
        let (problems, doubts) = (self.problems(), self.doubts());
        let (tone, verdict) = match problems.is_empty() && !doubts.is_empty() {
            true => (Tone::Warning, "No problems that Muster can see".to_owned()),
            false => problem::verdict(&problems),
        };
        let mut text = format!("{} in {}\n", terminal.paint(tone, &verdict), terminal.paint(Tone::Plain, &self.place));
        let doubts_shown = if all { doubts.len() } else { 3 };
        text.extend(doubts.iter().take(doubts_shown).map(|doubt| terminal.wrap(0, Tone::Warning, doubt)));
        let shown = if all { problems.iter().collect() } else { chosen(&problems) };
        text += if shown.is_empty() { "" } else { "\n" };
        for problem @ Problem { kind, cause, .. } in &shown {
            text += &problem::headline(problem, terminal, problem.start_time, self.now);
            // A problem of Muster itself ends with what to do, so it is never shortened.
            let width = terminal.width.filter(|_| !all && !kind.is_empty());
            let room = width.map_or(usize::MAX, |width| width.saturating_sub(2).max(20));
            let is_failed_build = kind == Builds::NAME && problem.severity() == Severity::Error;
            let cause = if is_failed_build { ending(cause, room) } else { cause };
            text += &terminal.wrap(2, Tone::Plain, &shorten(cause, room));
        }
        let hidden = problems.len() - shown.len() + doubts.len().saturating_sub(doubts_shown);
        if hidden > 0 {
            text += &terminal.wrap(0, Tone::Faint, &format!("And {hidden} more, which `muster status --all` shows."));
        }
        text += "\n";
        text += &self.totals().render(terminal);
        let gaps = self.answered().flat_map(|answer| &answer.gap);
        text.extend(gaps.map(|gap| terminal.wrap(0, Tone::Warning, &freshness::blindness(gap))));
        text
    }

    fn totals(&self) -> Table {
        let mut table = Table::default();
        for (service, answer) in &self.answers {
            let Ok(answer) = answer else {
                table.row([Cell::new(Tone::Strong, &format!("{service:?}")), Cell::new(Tone::Bad, "no answer")]);
                continue;
            };
            let as_of = match answer.listed.freshness {
                Some(Freshness { confirmed_through: time @ Some(_), stale, .. }) => {
                    let (tone, word) = if stale { (Tone::Bad, "STALE, ") } else { (Tone::Faint, "") };
                    Cell::new(tone, &format!("{word}as of {} ago", age(time, self.now)))
                }
                _ => Cell::new(Tone::Bad, "not listed yet"),
            };
            for (heading, counts) in &answer.totals {
                table.row([Cell::new(Tone::Strong, heading), as_of.clone(), counts.into()]);
            }
        }
        table
    }

    pub(super) fn to_value(&self) -> anyhow::Result<Value> {
        let mut value = json!({"problems": Vec::from_iter(self.problems().iter().map(problem::to_value))});
        for (service, answer) in &self.answers {
            value["services"][service.name()] = match answer {
                Ok(Answer { listed, .. }) => {
                    let freshness = to_value("Freshness", &listed.freshness.clone().unwrap_or_default())?;
                    json!({"freshness": freshness, "truncated": listed.truncated})
                }
                Err(error) => json!({"error": error.to_string()}),
            };
        }
        Ok(value)
    }
}

fn doubts_of(service: ApiService, answer: &Result<Answer, CallError>) -> Vec<String> {
    let listed = match answer {
        Ok(answer) => &answer.listed,
        Err(error) => return vec![format!("No answer: {error}")],
    };
    let name = service.name();
    let Freshness { stale, problems: mut doubts, .. } = listed.freshness.clone().unwrap_or_default();
    if stale && doubts.is_empty() {
        doubts.push(format!("The {name}'s view of the cluster is stale."));
    }
    if listed.truncated {
        doubts.push(format!("The {name} has more problems than it lists. -n narrows the list to a namespace."));
    }
    doubts.extend(listed.forbidden_kinds.iter().map(|kind| format!("You may not list the records of kind {kind}.")));
    doubts
}

/// A record's `reconcile_error` has no capital letter and no full stop.
fn is_same_cause(one: &str, other: &str) -> bool {
    one.trim_end_matches('.').eq_ignore_ascii_case(other.trim_end_matches('.'))
}

fn problem_of_muster(condition: &Condition) -> Problem {
    let state = match condition.r#type.as_str() {
        "EffectsPaused" => "is not writing to the cluster",
        "StoreUnwritable" => "is recording nothing",
        _ => "needs attention",
    };
    Problem {
        severity: Severity::Error.into(),
        state: format!("{state} ({})", condition.r#type),
        cause: condition.message.clone(),
        ..Problem::default()
    }
}

/// The problems that fit on the screen. Every kind has its first shown before any has its second.
fn chosen(problems: &[Problem]) -> Vec<&Problem> {
    let mut seen = BTreeMap::<_, usize>::new();
    let turn = |(index, problem): (usize, &Problem)| {
        let turn = seen.entry(problem.kind.clone()).or_default();
        *turn += 1;
        (problem.severity() != Severity::Error, *turn, index)
    };
    let mut order: Vec<_> = problems.iter().enumerate().map(turn).collect();
    order.sort_unstable();
    order.truncate(MOST);
    order.sort_unstable_by_key(|(.., index)| *index);
    order.into_iter().map(|(.., index)| &problems[index]).collect()
}

/// The last sentences that fit. A failed build's message goes from the Job down to the cause.
fn ending(mut text: &str, room: usize) -> &str {
    while let Some((_, rest)) = text.split_once(". ").filter(|_| text.chars().count() > room) {
        text = rest;
    }
    text
}
