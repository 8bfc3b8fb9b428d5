//! A transaction in the change log.

use muster_api::store::{Entry, LogRecord, Query, watch_request::Scope, watch_response::Change};

/// A transaction that was applied.
pub struct LoggedTransaction {
    /// Its position in the change log.
    pub revision: i64,
    /// What it wrote.
    pub record: LogRecord,
}

impl LoggedTransaction {
    /// The part of this transaction that a watch of `scope` sees, if any. An entry that leaves the scope is reported as
    /// removed.
    pub fn in_scope(&self, scope: &Scope) -> Option<Change> {
        let covers = |entry: &&Entry| match scope {
            Scope::WorkingSet(set) => set.kinds.contains(&entry.key().kind),
            Scope::Query(Query { kind, filter }) => {
                entry.key().kind == *kind
                    && entry.listing.is_some()
                    && filter.as_ref().is_none_or(|filter| muster_filter::matches(filter, entry))
            }
        };
        let mut change = Change { revision: self.revision, ..Change::default() };
        for item in &self.record.items {
            match (item.after.as_ref().filter(covers), item.before.as_ref().filter(covers)) {
                (Some(after), _) => change.entries.push(Entry { listing: None, ..after.clone() }),
                (None, Some(before)) => change.removed.push(before.key().clone()),
                (None, None) => {}
            }
        }
        let is_visible = !change.entries.is_empty() || !change.removed.is_empty();
        is_visible.then(|| Change { traceparent: self.record.traceparent.clone(), ..change })
    }
}
