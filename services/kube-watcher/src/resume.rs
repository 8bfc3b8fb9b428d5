//! Loads the feeds that the previous leader stored, and adjusts them to the current settings.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::TryStreamExt;
use muster_api::{
    limits::{BATCH_ITEMS, TRANSACTION_BYTES},
    store::{Entry, Feed, Guard, Key, Observation, Write, observation::Presence},
    v1::CoverageGap,
};
use muster_model::feed::{self, FEED, gap_entry};
use muster_observe::SourceInfo;
use muster_store_client::Term;
use prost::Message;
use tonic::Status;

use crate::{
    gap::{self, Reason},
    live_objects::LiveObjects,
    outbox::commit,
    settings::Settings,
};

/// A feed as it is stored, with its observations.
pub(crate) struct StoredFeed {
    pub feed: Feed,
    pub revision: i64,
    pub objects: LiveObjects,
}

/// Every feed that should run.
pub(crate) async fn feeds(
    term: &Term,
    settings: &Settings,
    sources: &[&'static SourceInfo],
) -> Result<Vec<StoredFeed>, Status> {
    let mut by_stored_kind = BTreeMap::<_, Vec<_>>::new();
    for source in sources {
        by_stored_kind.entry(source.stored_kind).or_default().push(*source);
    }
    let mut entries = load(term, by_stored_kind.keys().copied()).await?;
    let stored: Vec<_> =
        take(&mut entries, FEED).filter_map(|entry| Some((Feed::decode(entry.body).ok()?, entry.revision))).collect();

    let mut all = Vec::new();
    for (kind, sources) in by_stored_kind {
        let earlier: Vec<_> = stored.iter().filter(|(feed, _)| feed.kind == kind).cloned().collect();
        let mut feeds = adjust(term, settings, &sources, earlier).await?;

        // Ending an observation needs only its stored kind, which these sources share.
        let mut unwatched = LiveObjects::new(sources[0]);
        for observation in take(&mut entries, kind).filter_map(|entry| Observation::decode(entry.body).ok()) {
            match feeds.iter_mut().find(|stored| covers(&stored.feed, &observation)) {
                Some(stored) => stored.objects.insert(&observation),
                None => unwatched.insert(&observation),
            };
        }
        end_unwatched(term, unwatched).await?;
        all.extend(feeds);
    }
    Ok(all)
}

fn covers(feed: &Feed, observation: &Observation) -> bool {
    let is_same_source = feed.group == observation.group && feed.source_kind == observation.source_kind;
    is_same_source && (feed.namespace.is_empty() || feed.namespace == observation.namespace)
}

/// Reads the feeds, and the observations of live objects of these kinds.
async fn load(term: &Term, kinds: impl Iterator<Item = &'static str>) -> Result<BTreeMap<Key, Entry>, Status> {
    let kinds = kinds.chain([FEED]).map(str::to_owned).collect();
    let (mut responses, mut entries) = (term.store().follow(kinds), BTreeMap::new());
    while let Some(response) = responses.try_next().await? {
        // Removals can be ignored. While this lease is held, only retention removes entries, and only ended entries.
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

/// Adds and removes feeds until each source has one for each of its groups and namespaces.
///
/// The sources share a stored kind, and `earlier` has that kind's feeds with their revisions. New feeds are stored
/// first, and have no proof. So no rule takes proof from only some of the kind's feeds, even if this needs several commits.
async fn adjust(
    term: &Term,
    settings: &Settings,
    sources: &[&'static SourceInfo],
    earlier: Vec<(Feed, i64)>,
) -> Result<Vec<StoredFeed>, Status> {
    let mut unused: BTreeMap<_, _> = earlier.iter().map(|stored| (feed::key(&stored.0), stored)).collect();
    let (mut feeds, mut additions) = (Vec::new(), Vec::new());
    for source in sources {
        let namespaces = settings.feed_namespaces(source);
        for group in source.groups {
            for mut feed in namespaces.iter().map(|namespace| source.feed(group, namespace)) {
                let (feed, revision) = unused.remove(&feed::key(&feed)).cloned().unwrap_or_else(|| {
                    feed.open_gap = scope_gap(&feed, &earlier);
                    additions.extend(feed.open_gap.iter().map(gap_entry).chain([feed::entry(&feed)]));
                    (feed, 0)
                });
                feeds.push(StoredFeed { feed, revision, objects: LiveObjects::new(source) });
            }
        }
    }

    let mut writes: Vec<_> = additions.into_iter().map(Write::put).collect();
    for (key, (feed, _)) in unused {
        let closed = feed.open_gap.clone().map(|gap| CoverageGap { end_time: Some(term.clock().now()), ..gap });
        writes.extend(closed.map(|gap| Write::put(gap_entry(&gap))));
        writes.push(Write::delete(key));
    }
    for batch in writes.chunks(BATCH_ITEMS) {
        let keys: BTreeSet<_> = batch.iter().filter_map(Write::key).collect();
        let added: Vec<_> = feeds.iter_mut().filter(|stored| keys.contains(&feed::key(&stored.feed))).collect();
        // A copy of this request may arrive much later, and must not then take a feed's checkpoint away.
        let is_absent = |feed: &Feed| Guard { key: Some(feed::key(feed)), revision: 0, quiet_since: None };
        let revision =
            commit(term, added.iter().map(|stored| is_absent(&stored.feed)).collect(), batch.to_vec()).await?;
        added.into_iter().for_each(|stored| stored.revision = revision);
    }
    Ok(feeds)
}

/// The gap with which a new feed starts, if its source was watched before in other namespaces.
fn scope_gap(new: &Feed, earlier: &[(Feed, i64)]) -> Option<CoverageGap> {
    let feeds = earlier.iter().map(|(feed, _)| feed);
    let same_source = feeds.filter(|feed| feed.group == new.group && feed.source_kind == new.source_kind);
    // No object can have been missed while the CRD was absent.
    let served = same_source.filter(|feed| feed.group.is_empty() || !feed.version.is_empty());
    let start = served.filter_map(|feed| feed.confirmed_through).min()?;
    Some(gap::open(new, Reason::ScopeChanged, "The namespaces to watch changed.".to_owned(), start))
}

/// Ends the observations that no feed covers any more.
async fn end_unwatched(term: &Term, mut unwatched: LiveObjects) -> Result<(), Status> {
    let mut uids = unwatched.missing_from(&HashSet::new());
    while !uids.is_empty() {
        let (mut writes, mut bytes) = (Vec::new(), 0);
        while writes.len() < 500 && bytes < TRANSACTION_BYTES / 2 {
            let Some(uid) = uids.pop() else { break };
            let write = unwatched.end(&uid, Presence::OutOfScope, term.clock().now());
            bytes += write.as_ref().map_or(0, Message::encoded_len);
            writes.extend(write);
        }
        commit(term, Vec::new(), writes).await?;
    }
    Ok(())
}
