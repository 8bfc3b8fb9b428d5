//! Turning the timeline's entries into rows, and choosing which rows to fold away.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_api::{
    Time,
    v1::{Problem, TimelineEntry, Transition, timeline_entry::Weight},
};
use muster_model::{
    Kind,
    column::Outlook,
    kinds::{Machines, Rollouts},
};

use crate::pages::{
    charts::{Bar, Mark, Shape},
    parts::words,
};

/// With at most this many rows, none is folded.
const FEW_ROWS: usize = 20;

/// What is known of one record in the period.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub cluster: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    /// The weight of its worst state or Event.
    pub weight: Weight,
    /// The message of the latest entry that has that weight.
    pub note: String,
    /// The time of its latest entry.
    pub latest: Time,
    /// The time of its first entry that has that weight.
    pub began: Time,
    pub bars: Vec<Bar>,
    pub marks: Vec<Mark>,
}

/// One row for each record. `entries` may come in any order, and repeat. States that still last are drawn up to `end`.
pub(super) fn of_entries(mut entries: Vec<&TimelineEntry>, end: Time) -> Vec<Row> {
    entries.sort_by(|one, other| one.position.cmp(&other.position));
    entries.dedup_by(|one, other| one.position == other.position);
    let mut rows = BTreeMap::<&str, Row>::new();
    for entry in entries {
        let TimelineEntry { cluster, kind, namespace, name, uid, .. } = entry;
        let [cluster, kind, namespace, name, uid] = [cluster, kind, namespace, name, uid].map(String::clone);
        rows.entry(&entry.uid).or_insert(Row { cluster, kind, namespace, name, uid, ..Row::default() }).add(entry, end);
    }
    rows.into_values().collect()
}

/// The row of a record that has had its problem since before the period, and so has no entry in it.
pub(super) fn of_problem(problem: &Problem, end: Time) -> Row {
    let Problem { cluster, kind, namespace, name, uid, node, cause: note, .. } = problem.clone();
    let start = problem.start_time.unwrap_or_default();
    let text = problem.state.trim_start_matches("is ").to_owned();
    let bars = vec![Bar { start, end, outlook: Outlook::Bad, text }];
    Row {
        cluster,
        kind,
        namespace,
        name,
        uid,
        node,
        weight: Weight::Trouble,
        note,
        latest: start,
        began: start,
        bars,
        marks: Vec::new(),
    }
}

impl Row {
    /// Adds an entry that is later than all before it.
    fn add(&mut self, entry: &TimelineEntry, end: Time) {
        let time = entry.time.unwrap_or_default();
        self.latest = time;
        if !entry.node.is_empty() {
            self.node.clone_from(&entry.node);
        }
        let message = match (&entry.transition, &entry.event) {
            (Some(transition), _) => {
                self.add_transition(entry, transition, end);
                &transition.message
            }
            (None, Some(event)) => {
                self.marks.push(Mark { time, shape: Shape::Event, text: format!("Event {}", event.reason) });
                &event.message
            }
            (None, None) => return,
        };
        if entry.weight() >= self.weight && entry.weight() > Weight::Routine {
            self.note.clone_from(message);
        }
        let weight = entry.weight().max(entry.previous_weight());
        if weight > self.weight {
            (self.weight, self.began) = (weight, time);
        }
    }

    fn add_transition(&mut self, entry: &TimelineEntry, transition: &Transition, period_end: Time) {
        let time = entry.time.unwrap_or_default();
        // The state before is drawn too, since the entry that began it may be earlier than the period, or left out.
        let is_undrawn = |start: &Time| *start < time && self.bars.last().is_none_or(|bar| bar.end < time);
        if let Some(start) = entry.previous_time.filter(is_undrawn) {
            let outlook = self.outlook(&transition.previous_phase, entry.previous_weight());
            self.bars.push(Bar { start, end: time, outlook, text: self.text(&transition.previous_phase, outlook) });
        }

        let outlook = self.outlook(&transition.phase, entry.weight());
        let has_telling_reason = entry.weight() > Weight::Routine && self.kind != Rollouts::NAME;
        let text = if has_telling_reason { transition.reason.clone() } else { self.text(&transition.phase, outlook) };
        if self.kind == Rollouts::NAME && transition.previous_phase.is_empty() {
            self.marks.push(Mark { time, shape: Shape::Rollout, text: format!("Rollout of {}", self.name) });
        }
        match (entry.end_time.unwrap_or(period_end), outlook) {
            (end, _) if end > time => self.bars.push(Bar { start: time, end, outlook, text }),
            (_, Outlook::Bad) if Outlook::of(&transition.phase) == Outlook::Bad => {
                self.marks.push(Mark { time, shape: Shape::Failure, text: words(&transition.phase) });
            }
            (_, Outlook::Good) => self.marks.push(Mark { time, shape: Shape::Success, text }),
            (_, Outlook::Over) => self.marks.push(Mark { time, shape: Shape::Ending, text }),
            // A state that was over within its second.
            _ => {}
        }
    }

    /// A machine's phase says nothing of its health, so only the weight tells how it was.
    fn outlook(&self, phase: &str, weight: Weight) -> Outlook {
        match (weight, Outlook::of(phase)) {
            (Weight::Trouble, _) => Outlook::Bad,
            (Weight::Notable, Outlook::Working) if self.kind == Machines::NAME => Outlook::Waiting,
            (_, Outlook::Working) if self.kind == Machines::NAME => Outlook::Good,
            (_, outlook) => outlook,
        }
    }

    fn text(&self, phase: &str, outlook: Outlook) -> String {
        match outlook {
            Outlook::Bad if Outlook::of(phase) != Outlook::Bad => format!("{}, in trouble", words(phase)),
            _ => words(phase),
        }
    }
}

/// The rows of one namespace or Node.
#[derive(Default)]
pub(super) struct Group {
    pub shown: Vec<Row>,
    pub folded: Vec<Row>,
}

/// Groups rows by `key`, and folds those that had no trouble, unless they are few or `unfolds` is set. Beyond `most` rows,
/// the lighter and older ones are folded too. Returns the groups that have a row to show, worst first, and all other rows.
pub(super) fn arrange(
    mut rows: Vec<Row>,
    key: impl Fn(&Row) -> String,
    unfolds: bool,
    most: usize,
) -> (Vec<(String, Group)>, Vec<Row>) {
    rows.sort_by_key(|row| Reverse((row.weight, row.latest)));
    let shows_routine = unfolds || rows.len() <= FEW_ROWS;
    let mut groups = BTreeMap::<String, Group>::new();
    let mut rest = Vec::new();
    for (index, row) in rows.into_iter().enumerate() {
        if index < most && (shows_routine || row.weight > Weight::Routine) {
            groups.entry(key(&row)).or_default().shown.push(row);
        } else {
            groups.get_mut(&key(&row)).map_or(&mut rest, |group| &mut group.folded).push(row);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    for (_, group) in &mut groups {
        // Machines come first, since they explain the rest. The others follow in the order in which their trouble began.
        group.shown.sort_by_key(|row| (row.kind != Machines::NAME, Reverse(row.weight), row.began));
    }
    groups.sort_by_key(|(_, group)| Reverse(group.shown.iter().map(|row| row.weight).max()));
    (groups, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Time {
        Time::from_micros(second * 1_000_000)
    }

    /// A worker's change of phase. Its state lasts over `times`, and the one before began at the first of them.
    fn change(uid: &str, phases: [&str; 2], times: [Option<i64>; 3]) -> TimelineEntry {
        let [previous_weight, weight] = phases
            .map(|phase| if Outlook::of(phase) == Outlook::Bad { Weight::Trouble } else { Weight::Routine }.into());
        let [previous_phase, phase] = phases.map(str::to_owned);
        let [previous_time, time, end_time] = times.map(|second| second.map(at));
        TimelineEntry {
            kind: "worker".into(),
            namespace: uid[..1].into(),
            uid: uid.into(),
            position: format!("{:03}{uid}", times[1].unwrap()),
            transition: Some(Transition { reason: "Why".into(), previous_phase, phase, ..Transition::default() }),
            time,
            previous_time,
            end_time,
            weight,
            previous_weight,
            ..TimelineEntry::default()
        }
    }

    #[test]
    fn bars_are_right_when_the_routine_entries_around_the_trouble_are_missing_and_entries_repeat() {
        let broke = change("a", ["READY", "UNREADY"], [Some(5), Some(20), Some(30)]);
        let mended = change("a", ["UNREADY", "READY"], [Some(20), Some(30), Some(40)]);
        let died = change("a", ["STOPPING", "FAILED"], [Some(40), Some(50), Some(50)]);
        let rows = of_entries(vec![&died, &broke, &mended, &broke], at(99));
        let bars: Vec<_> = rows[0].bars.iter().map(|bar| (bar.start, bar.end, bar.text.as_str())).collect();
        assert_eq!(
            bars,
            [
                (at(5), at(20), "Ready"),
                (at(20), at(30), "Why"),
                (at(30), at(40), "Ready"),
                (at(40), at(50), "Stopping")
            ]
        );
        assert_eq!(rows[0].marks, [Mark { time: at(50), shape: Shape::Failure, text: "Failed".into() }]);
    }

    #[test]
    fn healthy_rows_are_folded_and_groups_with_only_those_become_one() {
        let healthy = (0..300).map(|number| {
            change(&format!("{}{number}", ["a", "b", "c"][number % 3]), ["", "READY"], [None, Some(9), None])
        });
        let entries: Vec<_> =
            healthy.chain([change("b-sick", ["READY", "UNREADY"], [Some(1), Some(2), None])]).collect();
        let (groups, rest) =
            arrange(of_entries(entries.iter().collect(), at(99)), |row| row.namespace.clone(), false, 50);
        let sizes: Vec<_> =
            groups.iter().map(|(name, group)| (name.as_str(), group.shown.len(), group.folded.len())).collect();
        assert_eq!((sizes, rest.len()), (vec![("b", 1, 100)], 200));
    }
}
