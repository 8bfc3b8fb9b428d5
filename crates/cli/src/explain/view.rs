//! An explanation as text.

use muster_api::{Time, v1::*};
use muster_model::{
    Kind,
    kinds::{AnyRecord, Machines},
    span::time_of,
};
use muster_text::path;
use serde_json::Value;

use super::bars;
use crate::{
    freshness,
    kind::record_value,
    logs::with_fix,
    table::{Cell, Table},
    terminal::{Terminal, Tone, escape, escape_lines},
};

/// How many transitions are drawn. `-o json` has the rest.
const SHOWN: usize = 20;

/// A record's state and its cause.
pub(crate) fn sentence(record: &dyn AnyRecord) -> String {
    let header = record.header();
    format!("The {} is {} ({}). {}", record.title(), header.phase, header.reason, header.message)
}

pub(crate) struct View<'a> {
    pub terminal: Terminal,
    pub now: Time,
    pub trace_url: Option<&'a str>,
}

impl View<'_> {
    pub fn build(&self, answer: ExplainBuildResponse) -> String {
        let (build, explanation) = (answer.build.unwrap_or_default(), answer.explanation.unwrap_or_default());
        let mut text = self.cause(&build, &explanation) + &self.failing_lines(&explanation);
        text += &self.steps(&build);
        text += &self.section("Evidence", answer.evidence);
        text += &self.events(&explanation);
        text += &self.advice(&explanation, "");
        text += &bars::render(&explanation.spans, self.terminal);
        text += &self.history(&explanation);
        let facts = [
            ("Image", &*build.output_image),
            ("CI job", &build.url),
            ("Logs", &build.logs_url),
            ("Retry of", &build.retry_of),
            ("Part of", &build.run_uid),
        ];
        text + &self.links(&facts, &build.trace_id, &explanation)
    }

    pub fn worker(&self, answer: ExplainWorkerResponse) -> String {
        let (worker, explanation) = (answer.worker.unwrap_or_default(), answer.explanation.unwrap_or_default());
        let restart = |restart: &worker::Restart| {
            format!("{}: {}", restart.time.map(freshness::stamp).unwrap_or_default(), restart.message)
        };
        let mut text = self.cause(&worker, &explanation) + &self.failing_lines(&explanation);
        text += &self.section("Restarts", worker.restarts.iter().map(restart));
        text += &self.events(&explanation);
        text += &self.advice(&explanation, "");
        text += &self.timeline(&explanation);
        text += &self.history(&explanation);
        text + &self.links(&[("Pool", &worker.pool), ("Node", &worker.node)], "", &explanation)
    }

    pub fn rollout(&self, answer: ExplainRolloutResponse) -> String {
        let (rollout, explanation) = (answer.rollout.unwrap_or_default(), answer.explanation.unwrap_or_default());
        let unsaid = rollout.changes.iter().filter(|change| !explanation.summary.contains(&change.description));
        let mut text = self.cause(&rollout, &explanation);
        text += &self.section("More changes", unsaid.map(|change| change.description.clone()));
        text += &self.advice(&explanation, "");
        text += &self.history(&explanation);
        let Author { field_manager, change_cause } = &rollout.author.unwrap_or_default();
        text + &self.links(&[("Field manager", field_manager), ("Change cause", change_cause)], "", &explanation)
    }

    pub fn finding(&self, answer: ExplainFindingResponse) -> String {
        let (finding, explanation) = (answer.finding.unwrap_or_default(), answer.explanation.unwrap_or_default());
        let describe = |member: &finding::Member| {
            let time = member.time.map(freshness::stamp).unwrap_or_default();
            let node = if member.node.is_empty() { String::new() } else { format!(" on {}", member.node) };
            format!("{time} {} {}{node}", member.kind, path(&member.namespace, &member.name))
        };
        let heading = match finding.members.len() {
            ..=SHOWN => "Members".to_owned(),
            count => format!("The latest {SHOWN} of {count} members"),
        };
        let mut text = self.cause(&finding, &explanation) + &self.advice(&explanation, "");
        text += &self.section(&heading, latest(&finding.members).iter().map(describe));
        text + &self.history(&explanation) + "\n"
    }

    pub fn machine(&self, answer: ExplainMachineResponse) -> String {
        let (machine, mut explanation) = (answer.machine.unwrap_or_default(), answer.explanation.unwrap_or_default());
        if !Machines::is_ended(&machine) {
            // A phase says nothing of health, so RUNNING alone would reassure.
            let (phase, health) = (machine.phase().as_str_name(), machine.health().as_str_name());
            explanation.summary = explanation.summary.replacen(phase, &format!("{phase} and {health}"), 1);
        }
        let mut text = self.cause(&machine, &explanation) + &self.events(&explanation);
        text += &self.advice(&explanation, &machine.advice);
        text += &self.timeline(&explanation);
        text += &self.history(&explanation);
        let [node, host] =
            [&machine.node, &machine.host].map(|object| object.as_ref().map_or("", |object| &object.name));
        let facts =
            [("Health", machine.health().as_str_name()), ("Set", &machine.machine_set), ("Node", node), ("Host", host)];
        text + &self.links(&facts, "", &explanation)
    }

    pub fn other(&self, record: &dyn AnyRecord) -> anyhow::Result<String> {
        let value = record_value(record)?;
        let each = |field: &str| value[field].as_array().cloned().unwrap_or_default().into_iter();
        let get = |item: &Value, field: &str| item[field].as_str().unwrap_or_default().to_owned();
        let condition = |item| {
            let message = Some(get(&item, "message")).filter(|message| message != record.header().message);
            let [name, status, reason] = ["type", "status", "reason"].map(|field| get(&item, field));
            format!("{name} is {status} ({reason}). {}", message.unwrap_or_default())
        };
        let machine = |item| {
            let [namespace, name, phase, reason, message] =
                ["namespace", "name", "phase", "reason", "message"].map(|field| get(&item, field));
            format!("{} is {phase} ({reason}). {message}", path(&namespace, &name))
        };
        let failure = |item| format!("{} {}: {}", get(&item, "time"), get(&item, "reason"), get(&item, "message"));
        Ok([
            self.cause(record, &Explanation { summary: sentence(record), ..Explanation::default() }),
            self.section("Just before", Some(get(&value, "precedingRollout")).filter(|text| !text.is_empty())),
            self.section("Conditions", each("conditions").map(condition)),
            self.section("Machines", each("notRunning").chain(each("notHealthy")).map(machine)),
            self.section("Failures", each("failures").map(failure)),
            self.section("Warnings", each("warnings").filter_map(|item| item.as_str().map(str::to_owned))),
        ]
        .concat())
    }

    fn cause(&self, record: &dyn AnyRecord, explanation: &Explanation) -> String {
        let stuck = Some(record.header().reconcile_error).filter(|error| !error.is_empty());
        let stuck = stuck.map(|error| format!("Muster cannot bring it up to date: {error}"));
        let gaps = explanation.coverage_gaps.iter().take(3).map(freshness::blindness);
        let doubts = freshness::doubt(&explanation.freshness).into_iter().chain(stuck).chain(gaps);
        let doubts: String = doubts.map(|doubt| self.terminal.wrap(0, Tone::Warning, &doubt)).collect();
        self.terminal.wrap(0, Tone::Strong, &explanation.summary) + &doubts
    }

    /// The lines are indented, so that a log cannot pass for another part of the explanation.
    fn failing_lines(&self, explanation: &Explanation) -> String {
        let heading = self.terminal.paint(Tone::Strong, "Failing lines");
        let lines: String =
            escape_lines(&explanation.failing_lines).lines().map(|line| format!("  | {line}\n")).collect();
        match (lines.as_str(), explanation.log_note.as_str()) {
            ("", "") => lines,
            ("", note) => {
                format!("\n{heading}\n{}", self.terminal.wrap(2, Tone::Faint, &format!("None: {}.", with_fix(note))))
            }
            _ => format!("\n{heading}\n{lines}"),
        }
    }

    /// The steps of a run. Of many, those that succeeded or were skipped are only counted.
    fn steps(&self, build: &Build) -> String {
        let is_routine = |step: &&Step| matches!(step.phase(), step::Phase::Succeeded | step::Phase::Skipped);
        let shown = build.steps.iter().filter(|step| build.steps.len() <= SHOWN || !is_routine(step));
        let (mut table, mut left_out) = (Table::indented(), build.steps.len());
        for step in shown.take(SHOWN) {
            let tolerated = step.tolerated.then(|| "the run went on".to_owned());
            let retries = (step.retry_count > 0).then(|| format!("tried {} times", step.retry_count.saturating_add(1)));
            let exit = step.exit_code.map(|code| format!("exit {code}"));
            let notes: Vec<_> = [exit, retries, tolerated].into_iter().flatten().collect();
            table.row([step.name.clone().into(), Cell::state(step.phase().as_str_name()), notes.join(", ").into()]);
            left_out -= 1;
        }
        let note = match left_out + usize::try_from(build.omitted_step_count).unwrap_or(0) {
            _ if build.steps.is_empty() => return String::new(),
            0 => String::new(),
            count => format!(" ({count} more are not shown)"),
        };
        format!("\n{}{note}\n{}", self.terminal.paint(Tone::Strong, "Steps"), table.render(self.terminal))
    }

    fn events(&self, explanation: &Explanation) -> String {
        let describe = |event: &Event| {
            let time = event.last_time.map(freshness::stamp).unwrap_or_default();
            let object = event.object.as_ref().map(|it| format!("{} {}", it.kind, it.name)).unwrap_or_default();
            let count = if event.count > 1 { format!(", {} times", event.count) } else { String::new() };
            let is_said = explanation.summary.contains(event.message.trim_end_matches('.'));
            let what = format!("{time} {} on {object}{count}", event.reason);
            muster_text::sentence(what, if is_said { "" } else { &event.message })
        };
        self.section("Events", latest(&explanation.events).iter().map(describe))
    }

    /// The findings that the record is a member of, what the table of causes advises, and then the record's `own` advice.
    fn advice(&self, explanation: &Explanation, own: &str) -> String {
        let lines = [&explanation.advice, own].into_iter().filter(|line| !explanation.summary.contains(line));
        let pointer = |finding: &FindingReference| {
            format!("{} See `muster explain finding {}`.", finding.message, path(&finding.namespace, &finding.name))
        };
        self.section("Findings", explanation.findings.iter().map(pointer))
            + &self.section("What to do", lines.map(str::to_owned))
    }

    /// The timeline of the transitions that [`history`](Self::history) shows.
    fn timeline(&self, explanation: &Explanation) -> String {
        bars::render(latest(&explanation.spans), self.terminal)
    }

    fn section(&self, heading: &str, items: impl IntoIterator<Item = String>) -> String {
        let item = |item: String| self.terminal.wrap(4, Tone::Plain, &item).replacen("    ", "  - ", 1);
        let body: String = items.into_iter().map(item).collect();
        if body.is_empty() { body } else { format!("\n{}\n{body}", self.terminal.paint(Tone::Strong, heading)) }
    }

    fn history(&self, explanation: &Explanation) -> String {
        let (shown, mut table) = (latest(&explanation.transitions), Table::indented());
        let day = |time: Time| time.micros().div_euclid(86_400_000_000);
        let is_today = shown.iter().filter_map(time_of).all(|time| day(time) == day(self.now));
        for transition @ Transition { phase, reason, message, caller, .. } in shown {
            let time = time_of(transition).map(jiff::Timestamp::from);
            let time =
                time.map(|time| time.strftime(if is_today { "%T" } else { "%F %T" }).to_string()).unwrap_or_default();
            let by = if caller.is_empty() { String::new() } else { format!(" by {caller}") };
            // The cause is said once, at the top.
            let words = if explanation.summary.contains(message) { String::new() } else { format!(": {message}") };
            table.row([Cell::new(Tone::Faint, &time), Cell::state(phase), format!("{reason}{by}{words}").into()]);
        }
        let earlier = explanation.transitions.len() - shown.len()
            + usize::try_from(explanation.earlier_transition_count).unwrap_or(0);
        let note = if earlier == 0 { "UTC".to_owned() } else { format!("UTC, after {earlier} earlier changes") };
        if shown.is_empty() {
            return String::new();
        }
        format!("\n{} ({note})\n{}", self.terminal.paint(Tone::Strong, "History"), table.render(self.terminal))
    }

    /// Never wrapped or cut, so that a link can be clicked.
    fn links(&self, facts: &[(&str, &str)], own_trace: &str, explanation: &Explanation) -> String {
        let traces = explanation.transitions.iter().rev().map(|transition| transition.trace_id.as_str());
        let id = [own_trace].into_iter().chain(traces).find(|id| !id.is_empty());
        let trace = id.map(|id| self.trace_url.unwrap_or("{trace_id}").replace("{trace_id}", id)).unwrap_or_default();
        let line = |(name, value): (&str, &str)| {
            format!("{} {}\n", self.terminal.paint(Tone::Strong, &format!("{name}:")), escape(value))
        };
        let lines: String = facts
            .iter()
            .copied()
            .chain([("Trace", &*trace)])
            .filter(|(_, value)| !value.is_empty())
            .map(line)
            .collect();
        if lines.is_empty() { lines } else { format!("\n{lines}") }
    }
}

fn latest<T>(all: &[T]) -> &[T] {
    &all[all.len().saturating_sub(SHOWN)..]
}
