//! Which namespaces are stale, and what that does to a record and to a filter.

use std::collections::BTreeSet;

use muster_api::store::{
    Entry, Filter, GetLeaseResponse, Listing, Query,
    filter::{Form, Group, test::Target},
};
use muster_model::Judged;

use crate::freshness::{Gauge, report};

/// Where verdicts are withheld.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Staleness {
    Nowhere,
    /// In all but these namespaces, whose own feeds are fresh. A record with no namespace depends on every feed.
    Except(BTreeSet<String>),
}

impl Staleness {
    /// The staleness of the records in `namespace`, or in all if that is empty.
    pub(crate) fn of(gauge: &Gauge, lease: &GetLeaseResponse, namespace: &str) -> Self {
        if !gauge.read(lease, namespace).stale {
            return Self::Nowhere;
        }
        let mut fresh: BTreeSet<_> = report(lease).feeds.into_iter().map(|feed| feed.namespace).collect();
        fresh.retain(|watched| namespace.is_empty() && !gauge.read(lease, watched).stale);
        Self::Except(fresh)
    }

    pub(crate) fn covers(&self, namespace: &str) -> bool {
        matches!(self, Self::Except(fresh) if !fresh.contains(namespace))
    }

    /// Withholds a record's verdict if its namespace is stale.
    pub(super) fn apply<K: Judged>(&self, record: &mut K::Record) {
        if self.covers(K::header(record).namespace) {
            K::withhold(record);
        }
    }

    /// Rewrites a query about records as they are shown into one about records as they are stored.
    pub(super) fn adapt<K: Judged>(&self, query: &Query) -> Query {
        let Self::Except(fresh) = self else { return query.clone() };
        let is_fresh = match fresh.len() {
            0 => Filter::default().negated(),
            _ => Filter::any(fresh.iter().map(|namespace| Filter::equal("namespace", namespace.as_str()))),
        };
        let mut listing = Listing::default();
        listing.add_fields([(K::VERDICT_FIELD, K::WITHHELD.into())]);
        let withheld = Entry { listing: Some(listing), ..Entry::default() };

        let adapt_test = |test: Filter| {
            if muster_filter::matches(&test, &withheld) {
                Filter::any([is_fresh.clone().negated(), test])
            } else {
                Filter::all([is_fresh.clone(), test])
            }
        };
        let filter = query.filter.clone().map(|filter| replace_tests(filter, K::VERDICT_FIELD, &adapt_test));
        Query { filter, ..query.clone() }
    }
}

/// A filter in which each test of `field` has been replaced.
fn replace_tests(filter: Filter, field: &str, replace: &dyn Fn(Filter) -> Filter) -> Filter {
    let within = |group: Group| Group {
        filters: group.filters.into_iter().map(|member| replace_tests(member, field, replace)).collect(),
    };
    let form = match filter.form {
        Some(Form::Test(ref test)) if matches!(&test.target, Some(Target::Field(name)) if name == field) => {
            return replace(filter);
        }
        Some(Form::All(group)) => Some(Form::All(within(group))),
        Some(Form::Any(group)) => Some(Form::Any(within(group))),
        Some(Form::None(group)) => Some(Form::None(within(group))),
        other => other,
    };
    Filter { form }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use muster_api::{
        Time,
        store::{Feed, Progress, ReconcilerReport},
    };
    use prost::Message;

    use super::*;

    /// Each feed is a kind, a namespace, and whether it is fresh.
    fn staleness(feeds: &[(&str, &str, bool)], namespace: &str) -> Staleness {
        let now = Some(Time::default());
        let feed = |&(kind, namespace, is_fresh): &(&str, &str, bool)| Feed {
            kind: kind.into(),
            namespace: namespace.into(),
            confirmed_through: now.filter(|_| is_fresh),
            ..Feed::default()
        };
        let report = ReconcilerReport { feeds: feeds.iter().map(feed).collect(), ..ReconcilerReport::default() }
            .encode_to_vec()
            .into();
        let progress = Some(Progress { report, ..Progress::default() });
        let (kinds, stale_after) = (["Machine", "Node"].into(), Duration::from_secs(30));
        let gauge = Gauge { lease: "test", kinds, details: [].into(), stale_after, selection: Default::default() };
        Staleness::of(&gauge, &GetLeaseResponse { progress, now, ..GetLeaseResponse::default() }, namespace)
    }

    #[test]
    fn stale_feed_of_one_namespace_spares_the_others() {
        let feeds = [("Node", "", true), ("Machine", "a", true), ("Machine", "b", false)];
        assert_eq!(["a", "b", ""].map(|namespace| staleness(&feeds, "").covers(namespace)), [false, true, true]);
        assert_eq!(staleness(&feeds, "a"), Staleness::Nowhere);
        assert!(staleness(&feeds, "b").covers("b"));
        assert!(staleness(&[("Node", "", false), ("Machine", "a", true)], "").covers("a"));
    }
}
