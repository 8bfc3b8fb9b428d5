//! How fresh a domain's records are.
//!
//! It is judged from what the reconciler last reported, not from the feeds themselves, so that records also go stale
//! when the watcher is well and the reconciler is not.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use muster_api::{
    Time,
    store::{Feed, GetLeaseResponse, ReconcilerReport},
    v1::{Condition, Freshness, Selection},
};
use muster_model::signal::SIGNAL;
use muster_observe::SOURCES;
use muster_text::as_sentence;
use prost::Message;

const MOST_PROBLEMS: usize = 20;

#[derive(Clone)]
pub(crate) struct Gauge {
    pub lease: &'static str,
    /// The Kubernetes kinds that the records depend on.
    pub kinds: Arc<[&'static str]>,
    /// The kinds that only add detail.
    pub details: Arc<[&'static str]>,
    pub stale_after: Duration,
    /// The service's label selectors.
    pub selection: Selection,
}

impl Gauge {
    /// The gauge of another service, which has named the kinds that it needs in its lease. `None` if it never has.
    pub(crate) fn of_other(name: &'static str, lease: &GetLeaseResponse, stale_after: Duration) -> Option<Self> {
        let required = report(lease).required_kinds;
        let states = SOURCES.iter().map(|source| source.stored_kind);
        let kinds: BTreeSet<_> = states.filter(|kind| required.iter().any(|required| required == kind)).collect();
        let (details, selection) = Default::default();
        (!kinds.is_empty()).then(|| Self {
            lease: name,
            kinds: kinds.into_iter().collect(),
            details,
            stale_after,
            selection,
        })
    }

    /// The freshness of the records in `namespace`, or in all if that is empty.
    pub(crate) fn read(&self, lease: &GetLeaseResponse, namespace: &str) -> Freshness {
        let (ReconcilerReport { feeds, pause, .. }, now) = (report(lease), lease.now.unwrap_or_default());
        let is_stale = |through: Option<Time>| through.is_none_or(|through| now.since(through) > self.stale_after);

        let conditions = conditions(&lease.write_failure, &pause);
        let mut problems: Vec<_> = conditions.iter().map(|condition| condition.message.clone()).collect();
        if lease.holder.is_empty() {
            problems.push(format!("No {} is keeping the records up to date.", self.lease));
        }
        let mut proofs = Vec::new();
        let covers = |feed: &&Feed| namespace.is_empty() || feed.namespace.is_empty() || feed.namespace == namespace;
        for kind in self.kinds.iter() {
            let of_kind = || feeds.iter().filter(|feed| feed.kind == *kind);
            if !of_kind().any(|feed| covers(&feed)) {
                proofs.push(None);
                problems.push(match of_kind().next() {
                    Some(_) => format!("{kind}s in {namespace} are not watched; see MUSTER_NAMESPACES."),
                    None if *kind == SIGNAL => "Muster has not looked for findings yet.".to_owned(),
                    None => format!("{kind}s have not been listed yet; is the kube-watcher running?"),
                });
            }
            for feed in of_kind().filter(covers) {
                // A forbidden feed of an optional source, such as NodeClaims, leaves the other records fresh.
                if !feed.forbidden || feed.source_kind.is_empty() {
                    proofs.push(feed.confirmed_through);
                }
                problems.extend(describe(feed, is_stale(feed.confirmed_through), namespace));
            }
        }
        let details = feeds.iter().filter(|feed| self.details.contains(&feed.kind.as_str())).filter(covers);
        problems.extend(details.flat_map(|feed| describe(feed, false, namespace)));
        problems.truncate(MOST_PROBLEMS);
        let confirmed_through = proofs.into_iter().min().flatten();
        let selection = self.selection(&feeds, namespace);
        let stale = is_stale(confirmed_through);
        Freshness { confirmed_through, stale, problems, read_time: lease.now, selection, conditions }
    }

    /// A caller who asks about one namespace may have no right to learn the names of the others.
    fn selection(&self, feeds: &[Feed], namespace: &str) -> Option<Selection> {
        let mut selection = self.selection.clone();
        if namespace.is_empty() {
            let of_evidence = feeds.iter().filter(|feed| self.kinds.contains(&feed.kind.as_str()));
            selection.namespaces = of_evidence.map(|feed| feed.namespace.clone()).collect();
            // A feed with no namespace covers all of them, or is of a kind that has none.
            selection.namespaces.retain(|namespace| !namespace.is_empty());
            selection.namespaces.sort();
            selection.namespaces.dedup();
        }
        Some(selection).filter(|selection| *selection != Selection::default())
    }
}

/// What the lease's holder last reported.
pub(crate) fn report(lease: &GetLeaseResponse) -> ReconcilerReport {
    let report = lease.progress.as_ref().and_then(|progress| ReconcilerReport::decode(&progress.report[..]).ok());
    report.unwrap_or_default()
}

/// What is wrong with Muster itself. Each argument is a message, or is empty.
fn conditions(write_failure: &str, pause: &str) -> Vec<Condition> {
    let condition = |(name, message): (&str, &str)| Condition {
        r#type: name.to_owned(),
        status: "True".to_owned(),
        reason: name.to_owned(),
        message: as_sentence(message),
        last_transition_time: None,
    };
    let candidates = [("StoreUnwritable", write_failure), ("EffectsPaused", pause)];
    candidates.into_iter().filter(|(_, message)| !message.is_empty()).map(condition).collect()
}

/// It names no object outside `namespace`, since the caller may have no right to those.
fn describe(feed: &Feed, stale: bool, namespace: &str) -> impl Iterator<Item = String> + use<> {
    let place = if feed.namespace.is_empty() { String::new() } else { format!(" in {}", feed.namespace) };
    let group = if feed.group.is_empty() { String::new() } else { format!(" of {}", feed.group) };
    let what = format!("{}s{group}{place}", muster_model::feed::kubernetes_kind(feed));
    let blind = match feed.confirmed_through {
        _ if !feed.error.is_empty() => {
            Some(format!("{what} cannot be followed: {}.", feed.error.trim_end_matches('.')))
        }
        None => Some(format!("{what} have not been listed yet.")),
        Some(through) => stale.then(|| format!("{what} were last confirmed at {through}.")),
    };
    let Feed { unreadable_count: count, unreadable_example: example, .. } = feed;
    let is_own = namespace.is_empty() || example.split_once('/').is_some_and(|(found, _)| found == namespace);
    let example = if is_own { format!(", such as {example}") } else { String::new() };
    blind.into_iter().chain((*count > 0).then(|| format!("{count} of the {what} cannot be parsed{example}.")))
}

#[cfg(test)]
mod tests {
    use muster_api::store::Progress;

    use super::*;

    fn at(seconds: i64) -> Option<Time> {
        Some(Time::from_micros(seconds * 1_000_000))
    }

    fn feed(kind: &str, namespace: &str, through: i64, error: &str) -> Feed {
        let (kind, namespace, error) = (kind.into(), namespace.into(), error.into());
        Feed { kind, namespace, error, confirmed_through: at(through), ..Feed::default() }
    }

    fn read(feeds: &[Feed], namespace: &str) -> Freshness {
        let report = ReconcilerReport { feeds: feeds.to_vec(), ..ReconcilerReport::default() }.encode_to_vec().into();
        let lease = GetLeaseResponse {
            holder: "me".into(),
            progress: Some(Progress { settled_revision: 1, report }),
            now: at(100),
            ..GetLeaseResponse::default()
        };
        Gauge {
            lease: "tracker",
            kinds: ["Job", "Node"].into(),
            details: ["Event"].into(),
            stale_after: Duration::from_secs(30),
            selection: Selection::default(),
        }
        .read(&lease, namespace)
    }

    #[test]
    fn the_oldest_feed_counts_and_blinds_only_its_own_namespace() {
        let feeds = [feed("Job", "a", 90, ""), feed("Job", "b", 69, "forbidden"), feed("Node", "", 70, "")];
        assert_eq!(
            read(&feeds, "a"),
            Freshness { confirmed_through: at(70), stale: false, read_time: at(100), ..Freshness::default() }
        );
        let problems = vec!["Jobs in b cannot be followed: forbidden.".to_owned()];
        let selection = Some(Selection { namespaces: vec!["a".into(), "b".into()], ..Selection::default() });
        assert_eq!(
            read(&feeds, ""),
            Freshness {
                confirmed_through: at(69),
                stale: true,
                problems,
                read_time: at(100),
                selection,
                conditions: vec![]
            }
        );
    }

    #[test]
    fn a_blind_feed_of_detail_is_a_problem_but_makes_nothing_stale() {
        let freshness =
            read(&[feed("Job", "", 99, ""), feed("Node", "", 99, ""), feed("Event", "", 1, "forbidden")], "");
        assert_eq!(
            (freshness.stale, freshness.problems),
            (false, vec!["Events cannot be followed: forbidden.".to_owned()])
        );
    }

    #[test]
    fn an_unreadable_object_is_named_only_in_its_own_namespace() {
        let jobs =
            Feed { unreadable_count: 1, unreadable_example: "a/secret-project: bad".into(), ..feed("Job", "", 99, "") };
        let is_named = |namespace| {
            read(&[jobs.clone(), feed("Node", "", 99, "")], namespace).problems[0].contains("secret-project")
        };
        assert_eq!(["", "a", "b"].map(is_named), [true, true, false]);
    }

    #[test]
    fn what_no_feed_covers_is_stale_and_says_why() {
        let freshness = read(&[feed("Job", "a", 99, "")], "c");
        assert_eq!((freshness.confirmed_through, freshness.stale), (None, true));
        assert!(freshness.problems[0].contains("Jobs in c are not watched"), "{freshness:?}");
        assert!(freshness.problems[1].contains("Nodes have not been listed"), "{freshness:?}");
    }
}
