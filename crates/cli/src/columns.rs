//! Drawing records as the rows of a table.

use muster_api::{Time, duration::from_proto};
use muster_model::{column::Shown, kinds::AnyRecord};

use crate::{
    table::{Cell, Table},
    terminal::{Tone, brief},
};

/// A table of records. It can be printed in parts, as a watch does.
pub(crate) struct RecordTable {
    pub shows_clusters: bool,
    pub shows_namespaces: bool,
    pub is_wide: bool,
    pub shows_labels: bool,
    pub shows_headings: bool,
    pub table: Table,
}

impl RecordTable {
    pub fn add(&mut self, record: &dyn AnyRecord, now: Time) {
        let (header, own) = (record.header(), record.columns());
        let mut row = Vec::from_iter(self.shows_clusters.then_some(("CLUSTER", Shown::Text(header.cluster))));
        row.extend(self.shows_namespaces.then_some(("NAMESPACE", Shown::Text(header.namespace))));
        row.extend([("NAME", Shown::Text(header.shown_name())), ("PHASE", Shown::State(header.phase))]);
        row.extend(own.usual);
        row.push(("AGE", Shown::Age(header.create_time)));
        if self.is_wide {
            row.extend(own.wide);
            row.extend([("UID", Shown::Text(header.uid)), ("MESSAGE", Shown::Text(header.message))]);
        }
        let labels = header.labels.iter().filter(|_| self.shows_labels).map(|(key, value)| format!("{key}={value}"));
        let labels = labels.collect::<Vec<_>>().join(",");
        row.extend(self.shows_labels.then_some(("LABELS", Shown::Text(&labels))));
        if !self.table.has_headings() {
            let headings: Vec<_> = row.iter().map(|(heading, _)| *heading).collect();
            self.table = if self.shows_headings { Table::new(&headings) } else { Table::unheaded(&headings) };
        }
        self.table.row(row.into_iter().map(|(_, value)| cell(value, now).or_dash()));
    }
}

fn cell(value: Shown<'_>, now: Time) -> Cell {
    match value {
        Shown::Text(text) => text.into(),
        Shown::Fault(text) => Cell::new(Tone::Bad, text),
        Shown::State(state) => Cell::state(state),
        Shown::Number(number) => number.to_string().into(),
        Shown::Flag(flag) => if flag { "yes" } else { "no" }.into(),
        Shown::Ratio(have, want) => {
            Cell::new(if have < want { Tone::Warning } else { Tone::Plain }, &format!("{have}/{want}"))
        }
        Shown::Age(time) => age(time, now).into(),
        Shown::Duration(duration) => duration.map(brief).unwrap_or_default().into(),
    }
}

pub(crate) fn age(time: Option<Time>, now: Time) -> String {
    time.map(|time| brief(now.since(time))).unwrap_or_default()
}

pub(crate) fn length(duration: Option<prost_types::Duration>) -> String {
    from_proto(duration).map(brief).unwrap_or_default()
}
