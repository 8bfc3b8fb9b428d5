//! A transaction in the change log.

use muster_api::store::{Entry, LogRecord, Query, watch_request::Scope, watch_response::Change};

/// One transaction.
pub struct LoggedTransaction {
    /// Its place in the log.
    pub revision: i64,
    /// What it wrote.
    pub record: LogRecord,
}

impl LoggedTransaction {
    /// What a watch is told of it, if anything.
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
        let worth_telling = !change.entries.is_empty() || !change.removed.is_empty();
        worth_telling.then(|| Change { traceparent: self.record.traceparent.clone(), ..change })
    }
}
