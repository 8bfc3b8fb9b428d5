//! Drawing the status.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    v1::{Freshness, Machine},
};
use serde_json::{Value, json};

use super::{Survey, problems::Problem};
use crate::{
    columns::{age, ready_count},
    freshness,
    json::to_value,
    kind::{Kind, Record},
    table::{Cell, Table},
    terminal::{Terminal, Tone, brief, shorten},
};

/// With two lines each, the rest still fits in 24.
const MOST: usize = 7;

/// As in `2 failed, 5 succeeded`.
fn tally<'a>(counts: impl IntoIterator<Item = (&'a str, i32)>) -> String {
    let mut sums = BTreeMap::<_, i64>::new();
    counts
        .into_iter()
        .for_each(|(state, count)| *sums.entry((Tone::of(state) != Tone::Bad, state)).or_default() += i64::from(count));
    let parts: Vec<_> = sums.iter().map(|((_, state), sum)| format!("{sum} {}", state.to_lowercase())).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

pub(super) fn phases<R: Record>(records: &[R]) -> String {
    tally(records.iter().map(|record| (record.header().phase, 1)))
}

pub(super) fn health(machines: &[Machine]) -> String {
    tally(machines.iter().map(|machine| (machine.health().as_str_name(), 1)))
}

impl Problem {
    pub(super) fn headline(&self, terminal: Terminal, since: Option<Time>, now: Time) -> String {
        let when = since.map(|since| format!(", {} ago", brief(now.since(since)))).unwrap_or_default();
        let subject = self.kind.map_or("Muster".to_owned(), |kind| format!("{} {}", kind.singular(), self.path));
        let title = terminal.paint(Tone::Strong, &subject);
        format!("{title} {}{}\n", terminal.paint(self.tone, &self.state), terminal.paint(Tone::Faint, &when))
    }

    pub(super) fn into_value(self) -> Value {
        let Self { kind, path, state, tone, since, cause } = self;
        let (since, severity) =
            (since.map(|time| time.to_string()), if tone == Tone::Bad { "error" } else { "warning" });
        let kind = kind.map_or("muster", |kind| kind.singular());
        json!({"kind": kind, "name": path, "state": state, "severity": severity, "since": since, "cause": cause})
    }
}

/// Those that fit. Every kind has its first shown before any has its second.
fn chosen(problems: &[Problem]) -> Vec<&Problem> {
    let mut seen = BTreeMap::<_, usize>::new();
    let turn = |(index, problem): (usize, &Problem)| {
        let turn = seen.entry(problem.kind).or_default();
        *turn += 1;
        (problem.tone != Tone::Bad, *turn, index)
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

impl Survey {
    /// What keeps the picture from being whole.
    fn doubts(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for (service, answer) in self.answers() {
            let found = match answer {
                Ok(freshness) => {
                    let Freshness { stale, problems, .. } = freshness.clone().unwrap_or_default();
                    let stale = (stale && problems.is_empty())
                        .then(|| format!("The {}'s view of the cluster is stale.", service.name()));
                    stale.into_iter().chain(problems).collect()
                }
                Err(refusal) => vec![format!("No answer: {refusal}")],
            };
            for doubt in found {
                let is_a_problem = self.conditions().any(|condition| condition.message == doubt);
                if !is_a_problem && !doubts.contains(&doubt) {
                    doubts.push(doubt);
                }
            }
        }
        doubts
    }

    pub(crate) fn render(&self, terminal: Terminal, all: bool) -> String {
        let (problems, doubts) = (self.problems(), self.doubts());
        let (tone, verdict) = match problems.len() {
            0 if doubts.is_empty() => (Tone::Good, "No problems".to_owned()),
            0 => (Tone::Warning, "No problems that Muster can see".to_owned()),
            1 => (Tone::Bad, "1 problem".to_owned()),
            count => (Tone::Bad, format!("{count} problems")),
        };
        let mut text = format!(
            "{} {}\n",
            terminal.paint(tone, &verdict),
            terminal.paint(Tone::Plain, &format!("in {}", self.place))
        );
        let doubts_shown = if all { doubts.len() } else { 3 };
        text.extend(doubts.iter().take(doubts_shown).map(|doubt| terminal.wrap(0, Tone::Warning, doubt)));
        let shown = if all { problems.iter().collect() } else { chosen(&problems) };
        text += if shown.is_empty() { "" } else { "\n" };
        for problem @ Problem { kind, tone, cause, .. } in &shown {
            text += &problem.headline(terminal, problem.since, self.now);
            // A problem of Muster itself ends with what to do, so it is never shortened.
            let width = terminal.width.filter(|_| !all && kind.is_some());
            let room = width.map_or(usize::MAX, |width| width.saturating_sub(2).max(20));
            let cause = if *kind == Some(Kind::Builds) && *tone == Tone::Bad { ending(cause, room) } else { cause };
            text += &terminal.wrap(2, Tone::Plain, &shorten(cause, room));
        }
        let hidden = problems.len() - shown.len() + doubts.len().saturating_sub(doubts_shown);
        if hidden > 0 {
            text += &terminal.wrap(0, Tone::Faint, &format!("And {hidden} more, which `muster status --all` shows."));
        }
        text += "\n";
        text += &self.totals().render(terminal);
        let gap = self.builds.iter().flat_map(|(builds, _)| &builds.gaps).max_by_key(|gap| gap.end_time);
        text.extend(gap.map(|gap| terminal.wrap(0, Tone::Warning, &freshness::blindness(gap))));
        text
    }

    fn totals(&self) -> Table {
        let mut table = Table::new(&[]);
        let mut row = |name: &str, answer: Option<(String, &Option<Freshness>)>| {
            let cells = match answer.map(|(counts, freshness)| (counts, freshness.clone().unwrap_or_default())) {
                Some((counts, Freshness { confirmed_through: time @ Some(_), stale, .. })) => {
                    let (tone, word) = if stale { (Tone::Bad, "STALE, ") } else { (Tone::Faint, "") };
                    [Cell::new(tone, &format!("{word}as of {} ago", age(time, self.now))), counts.into()]
                }
                Some((counts, _)) => [Cell::new(Tone::Bad, "not listed yet"), counts.into()],
                None => [Cell::new(Tone::Bad, "no answer"), Cell::default()],
            };
            table.row([Cell::new(Tone::Strong, name)].into_iter().chain(cells));
        };
        let builds = self.builds.as_ref().ok().map(|(builds, freshness)| {
            let ended =
                builds.series.iter().flat_map(|series| &series.phase_counts).map(|(phase, count)| (&**phase, *count));
            let open = if builds.open.is_empty() { String::new() } else { format!("{}; ", phases(&builds.open)) };
            let since = if self.since.as_secs() == 86_400 { "24h".to_owned() } else { brief(self.since) };
            (format!("{open}{} in {since}", tally(ended)), freshness)
        });
        row("Builds", builds);
        let workers = self.pools.as_ref().ok().map(|(pools, freshness)| {
            let ready: i64 = pools.iter().map(|pool| i64::from(ready_count(pool))).sum();
            let desired: i64 = pools.iter().map(|pool| i64::from(pool.desired)).sum();
            (
                format!(
                    "{ready} of {desired} ready, in {} pool{}",
                    pools.len(),
                    if pools.len() == 1 { "" } else { "s" }
                ),
                freshness,
            )
        });
        row("Workers", workers);
        let machines = self.machines.as_ref().ok();
        row("Machines", machines.map(|(all, freshness)| (health(&all.machines), freshness)));
        if let Some((all, freshness)) = machines {
            for (name, counts) in [("Hosts", phases(&all.hosts)), ("Fleets", phases(&all.fleets))] {
                if counts != "none" {
                    row(name, Some((counts, freshness)));
                }
            }
        }
        table
    }

    pub(super) fn to_value(&self) -> anyhow::Result<Value> {
        let mut value = json!({"problems": self.problems().into_iter().map(Problem::into_value).collect::<Vec<_>>()});
        for (service, answer) in self.answers() {
            value["services"][service.name()] = match answer {
                Ok(freshness) => json!({"freshness": to_value("Freshness", &freshness.clone().unwrap_or_default())?}),
                Err(refusal) => json!({"error": refusal.to_string()}),
            };
        }
        Ok(value)
    }
}
