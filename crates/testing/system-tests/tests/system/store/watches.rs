use std::collections::BTreeMap;

use futures::future::join_all;
use muster_api::{
    error::Fault,
    store::{
        Filter, Position, WatchRequest, WatchResponse,
        watch_request::{Scope, WorkingSet},
    },
};
use muster_store_client::{Store, transaction};

use super::*;
use crate::harness::{assert_refused, next, until, until_ok};

on_both_stores! {
    snapshot_taken_during_writes_is_exactly_the_state_at_its_position,
    record_that_stops_matching_is_removed_and_others_are_not_mentioned,
    working_set_has_ended_records_only_while_their_subject_is_there,
    position_older_than_the_log_is_a_clear_error_and_the_newest_never_is [("MUSTER_LOG_RETENTION", "1s")],
}

fn watching(scope: Scope, after: Option<Position>) -> WatchRequest {
    WatchRequest { scope: Some(scope), after, ..WatchRequest::default() }
}

/// Writes two records in each of `count` transactions, sending each again until its outcome is known.
async fn write_pairs(store: &Store, writer: usize, count: usize) -> Vec<i64> {
    let mut revisions = Vec::new();
    for number in 0..count {
        let pair = ["left", "right"].map(|side| put(&format!("{writer}-{}-{side}", number % 7), &number.to_string()));
        let transactions = vec![transaction(Vec::new(), pair.into())];
        revisions.push(
            until_ok(async || store.commit(0, None, transactions.clone()).await, |_| true).await.outcomes[0].revision,
        );
    }
    revisions
}

#[tokio::test]
async fn under_concurrent_writers_a_watch_sees_every_revision_once_and_in_order_across_reconnects() {
    const WRITERS: usize = 8;
    const EACH: usize = 100;
    let mut backend = Backend::start(&[]).await;
    let (_replica, other) = backend.second().await;
    let (stores, incarnation) = ([backend.store.clone(), other], backend.incarnation().await);
    let writing = join_all((0..WRITERS).map(|writer| write_pairs(&stores[writer % 2], writer, EACH)));

    let reading = async {
        let (mut seen, mut position, mut killed) = (Vec::new(), Position { incarnation, revision: 0 }, false);
        for connection in 0.. {
            let request = watching(Scope::Query(all_things()), Some(position));
            let mut stream = until_ok(async || stores[connection % 2].watch(request.clone()).await, |_| true).await;
            let enough = (seen.len() + 70).min(WRITERS * EACH);
            while seen.len() < enough {
                let Ok(response) = next(&mut stream).await else { break };
                position = response.position.unwrap();
                seen.extend(response.changes);
                // One replica dies with commits under way, and perhaps with this very stream open.
                if seen.len() > 200 && !std::mem::replace(&mut killed, true) {
                    backend.replica.program.start().unwrap();
                }
            }
            if seen.len() >= WRITERS * EACH {
                break;
            }
        }
        seen
    };
    let (written, seen) = tokio::join!(writing, reading);

    let (every, mut written): (Vec<_>, _) = ((1..).take(WRITERS * EACH).collect(), written.concat());
    written.sort_unstable();
    assert_eq!(written, every);
    assert_eq!(seen.iter().map(|change| change.revision).collect::<Vec<_>>(), every);
    assert!(seen.iter().all(
        |change| change.entries.len() == 2 && change.entries.iter().all(|entry| entry.revision == change.revision)
    ));
}

/// Applies a response to a copy, checking that no version comes twice or late.
fn apply(copy: &mut BTreeMap<String, i64>, response: &WatchResponse) {
    for change in &response.changes {
        for entry in &change.entries {
            assert!(copy.insert(entry.key().id.clone(), entry.revision) < Some(entry.revision), "{entry:?}");
        }
        copy.retain(|id, _| !change.removed.contains(&key(id)));
    }
}

async fn snapshot_taken_during_writes_is_exactly_the_state_at_its_position(backend: StoreUnderTest) {
    // Several pages, and more bytes than the connection buffers, so that the snapshot has to wait for its reader.
    let (name, padding) = (|number: usize| format!("{number:04}"), "x".repeat(2000));
    let mut truth = BTreeMap::new();
    for batch in 0..12 {
        let numbers = batch * 500..(batch + 1) * 500;
        let revision = backend.write(numbers.clone().map(|number| put(&name(number), &padding))).await;
        truth.extend(numbers.map(|number| (name(number), revision)));
    }

    for (round, scope) in [Scope::Query(all_things()), Scope::WorkingSet(WorkingSet { kinds: vec!["thing".into()] })]
        .into_iter()
        .enumerate()
    {
        let (mut stream, mut copy) = (backend.store.watch(watching(scope, None)).await.unwrap(), BTreeMap::new());
        apply(&mut copy, &next(&mut stream).await.unwrap());
        // Both ends change, so that one was already sent and one was not.
        let (changed, deleted) =
            ([name(round), name(5999 - round), format!("new-{round}")], [name(10 + round), name(5990 - round)]);
        let writes = changed.iter().map(|id| put(id, "blue")).chain(deleted.iter().map(|id| Write::delete(key(id))));
        let revision = backend.write(writes).await;
        truth.extend(changed.map(|id| (id, revision)));
        truth.retain(|id, _| !deleted.contains(id));

        loop {
            let response = next(&mut stream).await.unwrap();
            apply(&mut copy, &response);
            if response.synced {
                assert_eq!(response.position.unwrap().revision, revision);
                break;
            }
        }
        assert!(copy == truth);
    }
}

async fn record_that_stops_matching_is_removed_and_others_are_not_mentioned(backend: StoreUnderTest) {
    let red = Scope::Query(Query { filter: Some(Filter::equal("colour", "red")), ..all_things() });
    let after = Position { incarnation: backend.incarnation().await, revision: 0 };
    for writes in
        [vec![put("a", "red"), put("b", "blue")], vec![put("b", "green")], vec![put("a", "blue"), put("b", "red")]]
    {
        backend.write(writes).await;
    }
    backend.write([Write::delete(key("a")), Write::delete(key("b"))]).await;

    let (mut stream, mut changes) = (backend.store.watch(watching(red, Some(after))).await.unwrap(), Vec::new());
    while changes.len() < 3 {
        changes.extend(next(&mut stream).await.unwrap().changes);
    }
    let told: Vec<_> =
        changes.iter().map(|change| (change.revision, ids(&change.entries), change.removed.clone())).collect();
    assert_eq!(told, [(1, vec!["a"], vec![]), (3, vec!["b"], vec![key("a")]), (4, vec![], vec![key("b")])]);
}

async fn working_set_has_ended_records_only_while_their_subject_is_there(backend: StoreUnderTest) {
    let about =
        |id, subject| Write::put(Entry { ended: true, subject: Some(Key::new("Job", subject)), ..thing(id, "red") });
    let job = |id, ended| Write::put(Entry { key: Some(Key::new("Job", id)), ended, ..Entry::default() });
    let records =
        [put("open", "red"), about("of-live", "live"), about("of-deleted", "deleted"), about("history", "pruned")];
    backend.write(records.into_iter().chain([job("live", false), job("deleted", true)])).await;

    let scope = Scope::WorkingSet(WorkingSet { kinds: vec!["thing".into(), "Job".into()] });
    let (mut stream, mut copy) = (backend.store.watch(watching(scope, None)).await.unwrap(), BTreeMap::new());
    until(
        async || next(&mut stream).await.inspect(|response| apply(&mut copy, response)).unwrap().synced,
        |synced| *synced,
    )
    .await;
    assert_eq!(copy.keys().collect::<Vec<_>>(), ["deleted", "live", "of-deleted", "of-live", "open"]);
}

async fn position_older_than_the_log_is_a_clear_error_and_the_newest_never_is(mut backend: StoreUnderTest) {
    let (old, newest) = (backend.write([put("a", "red")]).await, backend.write([put("a", "blue")]).await);
    match &backend.implementation {
        Implementation::Postgres(real) => {
            let (mut sql, count) =
                (real.sql().await, "SELECT (SELECT count(*) FROM store.log) + count(*) FROM store.transactions");
            until(async || sqlx::query_scalar(count).fetch_one(&mut sql).await.unwrap(), |rows: &i64| *rows == 0).await;
        }
        Implementation::Model(model) => model.prune_change_log(),
    }
    backend.restart().await;

    let incarnation = backend.incarnation().await;
    let resume = async |revision| {
        backend.store.watch(watching(Scope::Query(all_things()), Some(Position { incarnation, revision }))).await
    };
    assert_refused(resume(old).await, Fault::PositionExpired, "watch again without a resume token");
    assert_refused(resume(newest + 1).await, Fault::StoreRestored, "start again");
    assert!(next(&mut resume(newest).await.unwrap()).await.unwrap().synced);
}

#[tokio::test]
async fn clients_watches_cannot_crowd_out_commits() {
    let backend = Backend::start(&[("MUSTER_MAX_OPEN_CALLS", "10")]).await;
    let watch = async || backend.store.watch(watching(Scope::Query(all_things()), None)).await;
    let mut open = Vec::new();
    for _ in 0..8 {
        open.push(watch().await.unwrap());
    }
    assert_refused(watch().await, Fault::Overloaded, "too many watches");
    backend.write([put("a", "red")]).await;
    open.pop();
    until_ok(watch, |_| true).await;
}
