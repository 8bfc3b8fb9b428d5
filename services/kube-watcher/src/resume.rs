//! Picking up where the last leader stopped, and fitting what it left to the namespaces that are watched now.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use muster_api::{
    Time,
    limits::TRANSACTION_BYTES,
    store::{Entry, Feed, Key, Observation, Write, observation::Presence},
    v1::CoverageGap,
};
use muster_model::feed::{self, FEED, gap_entry};
use muster_observe::{KINDS, WatchedKind};
use muster_store_client::Term;
use prost::Message;
use tonic::Status;

use crate::{
    Settings,
    gap::{self, Reason},
    ledger::Ledger,
    outbox::commit,
};

/// A feed as the store has it.
pub(crate) struct Stored {
    pub feed: Feed,
    pub revision: i64,
    pub ledger: Ledger,
}

/// Every feed that should run.
pub(crate) async fn feeds(
    term: &Term,
    settings: &Settings,
    kinds: &[&'static WatchedKind],
) -> Result<Vec<Stored>, Status> {
    let mut entries = load(term).await?;
    let stored: Vec<_> =
        take(&mut entries, FEED).filter_map(|entry| Some((Feed::decode(entry.body).ok()?, entry.revision))).collect();

    let mut all = Vec::new();
    for kind in kinds {
        let earlier: Vec<_> = stored.iter().filter(|(feed, _)| feed.kind == kind.kind).cloned().collect();
        let mut feeds = reshape(term, kind, &settings.scopes(kind), &earlier).await?;

        let mut unwatched = Ledger::new(kind);
        for observation in take(&mut entries, kind.kind).filter_map(|entry| Observation::decode(entry.body).ok()) {
            let covers = |Stored { feed, .. }: &&mut Stored| {
                feed.group == observation.group
                    && ["", observation.namespace.as_str()].contains(&feed.namespace.as_str())
            };
            feeds.iter_mut().find(covers).map_or(&mut unwatched, |stored| &mut stored.ledger).hold(&observation);
        }
        abandon(term, unwatched).await?;
        all.extend(feeds);
    }
    Ok(all)
}

/// The feeds, and the observations of live objects.
async fn load(term: &Term) -> Result<BTreeMap<Key, Entry>, Status> {
    let kinds = KINDS.iter().map(|kind| kind.kind).chain([FEED]).map(str::to_owned).collect();
    let (mut responses, mut entries) = (term.store().follow(kinds), BTreeMap::new());
    while let Some(response) = responses.try_next().await? {
        // While this lease is held the only other writer is retention, which removes only what has ended.
        let live = response.changes.into_iter().flat_map(|change| change.entries).filter(|entry| !entry.ended);
        entries.extend(live.map(|entry| (entry.key().clone(), entry)));
        if response.synced {
            break;
        }
    }
    Ok(entries)
}

fn take<'a>(entries: &'a mut BTreeMap<Key, Entry>, kind: &'a str) -> impl Iterator<Item = Entry> + 'a {
    entries.extract_if(.., move |key, _| key.kind == kind).map(|(_, entry)| entry)
}

/// Adds and removes a kind's feeds, in one transaction, so that there is one for each group and scope.
async fn reshape(
    term: &Term,
    kind: &'static WatchedKind,
    scopes: &[String],
    earlier: &[(Feed, i64)],
) -> Result<Vec<Stored>, Status> {
    let (mut feeds, mut writes) = (Vec::new(), Vec::new());
    for (old, _) in earlier.iter().filter(|(feed, _)| !scopes.contains(&feed.namespace)) {
        writes.push(Write::delete(feed::key(old)));
        let closed = old.open_gap.clone().map(|gap| CoverageGap { end_time: Some(term.clock().now()), ..gap });
        writes.extend(closed.map(|gap| Write::put(gap_entry(&gap))));
    }
    for (group, namespace) in kind.groups.iter().flat_map(|group| scopes.iter().map(move |scope| (*group, scope))) {
        let of_group = || earlier.iter().filter(|(feed, _)| feed.group == group);
        // Nothing can have been missed of a CRD that was not there.
        let served = of_group().filter(|(feed, _)| group.is_empty() || !feed.version.is_empty());
        let blind_since = served.filter_map(|(feed, _)| feed.confirmed_through).min();
        let (feed, revision) =
            of_group().find(|(feed, _)| feed.namespace == *namespace).cloned().unwrap_or_else(|| {
                let feed = new_feed(kind, group, namespace, blind_since);
                writes.extend(
                    feed.open_gap.iter().map(|gap| Write::put(gap_entry(gap))).chain([Write::put(feed::entry(&feed))]),
                );
                (feed, 0)
            });
        feeds.push(Stored { feed, revision, ledger: Ledger::new(kind) });
    }
    if !writes.is_empty() {
        let revision = commit(term, Vec::new(), writes).await?;
        feeds.iter_mut().filter(|stored| stored.revision == 0).for_each(|stored| stored.revision = revision);
    }
    Ok(feeds)
}

fn new_feed(kind: &WatchedKind, group: &str, namespace: &str, blind_since: Option<Time>) -> Feed {
    let (kind, group, namespace) = (kind.kind.to_owned(), group.to_owned(), namespace.to_owned());
    let feed = Feed { kind, group, namespace, ..Feed::default() };
    let open = |start| gap::open(&feed, Reason::ScopeChanged, "The namespaces to watch changed.".to_owned(), start);
    Feed { open_gap: blind_since.map(open), ..feed }
}

/// Ends the observations that no feed covers any more.
async fn abandon(term: &Term, mut unwatched: Ledger) -> Result<(), Status> {
    let mut uids = unwatched.missing_from(&HashSet::new());
    while !uids.is_empty() {
        let (mut writes, mut bytes) = (Vec::new(), 0);
        while writes.len() < 500 && bytes < TRANSACTION_BYTES / 2 {
            let Some(uid) = uids.pop() else { break };
            writes.extend(
                unwatched
                    .end(&uid, Presence::OutOfScope, term.clock().now())
                    .inspect(|write| bytes += write.encoded_len()),
            );
        }
        commit(term, Vec::new(), writes).await?;
    }
    Ok(())
}
