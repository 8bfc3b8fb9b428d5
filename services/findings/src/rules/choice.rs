//! Which notices a route wants.

use muster_api::v1::{build::FailureClass, problem::Severity};
use muster_filter::Selector;
use muster_model::signal::Signal;

use super::audience::{Audience, Viewer, short_hash};

/// The part of a route that is no secret. An empty list narrows nothing.
#[derive(Clone, Default)]
pub(crate) struct Choice {
    pub name: String,
    pub namespaces: Vec<String>,
    pub labels: Selector,
    /// Kinds of record by their names in the store, and [`MUSTER`].
    pub kinds: Vec<&'static str>,
    pub classes: Vec<FailureClass>,
    pub severities: Vec<Severity>,
    /// True if the destination forgets an open problem unless it is told again.
    pub needs_repeats: bool,
}

/// The kind of a notice about Muster itself.
pub(crate) const MUSTER: &str = "muster";

impl Choice {
    /// A hash of the namespaces and labels that the route selects by. `None` if it selects by neither.
    ///
    /// Windows store this and not the route's name, so that a route that is narrowed later sees no record of before.
    pub fn selection(&self) -> Option<u32> {
        let is_narrowed = !self.namespaces.is_empty() || !self.labels.is_empty();
        is_narrowed.then(|| short_hash(&[&self.namespaces.join(","), &self.labels.to_string()]))
    }

    pub fn viewer(&self) -> Viewer<'static> {
        self.selection().map_or(Viewer::Everyone, Viewer::Selection)
    }

    pub fn selects(&self, record: &Signal) -> bool {
        allows(&self.namespaces, &record.namespace) && self.labels.matches(&record.labels)
    }

    pub fn wants(&self, kind: &str, class: FailureClass, severity: Severity) -> bool {
        allows(&self.kinds, &kind) && allows(&self.classes, &class) && allows(&self.severities, &severity)
    }
}

fn allows<T: PartialEq>(listed: &[T], value: &T) -> bool {
    listed.is_empty() || listed.contains(value)
}

/// Who may see a record.
pub(crate) fn audience_of(record: &Signal, choices: &[Choice]) -> Option<Audience> {
    let selections = choices.iter().filter(|choice| choice.selects(record)).filter_map(Choice::selection).collect();
    Some(Audience { namespace: record.namespace.clone(), selections })
}
