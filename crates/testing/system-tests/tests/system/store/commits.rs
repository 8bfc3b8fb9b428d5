use futures::future::join_all;
use muster_api::{
    error::Fault,
    limits::ENTRY_BYTES,
    store::{BindClusterRequest, Entry, GetHistoryRequest, Write},
    v1::Transition,
};
use muster_store_client::{Store, transaction};

use super::*;
use crate::harness::fault;

on_both_stores! {
    commit_is_all_or_nothing_and_a_conflict_fails_only_its_own,
    transaction_sent_again_after_a_crash_is_applied_once,
    claim_is_held_by_one_live_entry_and_a_clash_fails_only_its_own,
    transaction_that_breaks_a_limit_is_rejected_with_the_limit,
    history_keeps_any_text_and_the_trace_and_counts_what_it_leaves_out,
    clusters_share_a_database_and_nothing_else,
    claim_cannot_be_taken_before_it_is_given_up_even_in_one_batch,
}

async fn commit_is_all_or_nothing_and_a_conflict_fails_only_its_own(backend: StoreUnderTest) {
    let first = backend.write([put("a", "red")]).await;
    let stale = transaction(guard("a", 0), vec![put("a", "green"), put("b", "green")]);
    let current = transaction(guard("a", first), vec![put("a", "blue"), put("c", "blue")]);
    let outcomes = backend.send(vec![stale, current]).await;

    assert_eq!((outcomes[0].revision, &outcomes[0].conflicts[..]), (0, &[key("a")][..]));
    assert_eq!(outcomes[1].revision, first + 1);
    assert_eq!(
        join_all(["a", "b", "c"].map(|id| body(&backend, key(id)))).await,
        [Some("blue".into()), None, Some("blue".into())]
    );
}

#[tokio::test]
async fn of_racing_writers_on_two_replicas_exactly_one_wins() {
    let backend = Backend::start(&[]).await;
    let ((_replica, other), incarnation) = (backend.second().await, backend.incarnation().await);
    for round in 0..20 {
        let id = round.to_string();
        let racers = [&backend.store, &other].repeat(4).into_iter();
        let answers = racers
            .map(|store| store.commit(incarnation, None, vec![transaction(guard(&id, 0), vec![put(&id, "red")])]));
        let won =
            join_all(answers).await.into_iter().filter(|answer| answer.as_ref().unwrap().outcomes[0].revision != 0);
        assert_eq!(won.count(), 1);
    }
}

/// Each call fills a batch, so the store reads the entries of one while it writes another.
#[tokio::test]
async fn in_a_backlog_of_full_batches_no_guard_passes_on_a_revision_that_was_replaced() {
    let backend = Backend::start(&[]).await;
    let ((_replica, other), incarnation) = (backend.second().await, backend.incarnation().await);
    let count_up = async |store: &Store, id: &str| {
        let entry = store.get(vec![key(id)]).await.unwrap().entries.pop().unwrap_or_default();
        let count = String::from_utf8_lossy(&entry.body).parse().unwrap_or(0) + 1;
        let ballast = Entry { key: Some(key("ballast")), body: vec![0; 400 << 10].into(), ..Entry::default() };
        let next = transaction(guard(id, entry.revision), vec![put(id, &count.to_string()), Write::put(ballast)]);
        usize::from(store.commit(incarnation, None, vec![next]).await.unwrap().outcomes[0].revision != 0)
    };
    let mut wins = [0, 0];
    for stores in [[&backend.store; 2], [&backend.store, &other]].repeat(8) {
        for (counter, won) in
            join_all((0..12).map(async |n| (n % 4 / 2, count_up(stores[n % 2], ["a", "b"][n % 4 / 2]).await))).await
        {
            wins[counter] += won;
        }
    }
    assert_eq!([body(&backend, key("a")).await, body(&backend, key("b")).await], wins.map(|won| Some(won.to_string())));
    let (_, metrics) = muster_sandbox::http_get(backend.replica.admin.address(), "/metrics").await.unwrap();
    // Both ways to apply a batch were taken.
    assert!(
        ["read state", "lock and read"].iter().all(|way| metrics.contains(&format!("operation=\"{way}\""))),
        "{metrics}"
    );
}

async fn transaction_sent_again_after_a_crash_is_applied_once(mut backend: StoreUnderTest) {
    let create = transaction(guard("a", 0), vec![put("a", "red")]);
    let first = backend.send(vec![create.clone()]).await;
    backend.write([put("a", "blue")]).await;
    backend.restart().await;
    assert_eq!(backend.send(vec![create]).await, first);
    assert_eq!(body(&backend, key("a")).await.unwrap(), "blue");
}

async fn claim_is_held_by_one_live_entry_and_a_clash_fails_only_its_own(backend: StoreUnderTest) {
    let claiming = |id, ended| Write::put(Entry { claim: "pod-1".into(), ended, ..thing(id, "red") });
    backend.write([claiming("a", false)]).await;

    let writes = [put("x", "red"), claiming("b", false), put("y", "red")];
    let outcomes = backend.send(writes.map(|write| transaction(Vec::new(), vec![write])).into()).await;
    assert_eq!(outcomes.iter().map(|outcome| outcome.revision).collect::<Vec<_>>(), [2, 0, 3]);
    assert!(outcomes[1].rejection.contains("same claim"), "{outcomes:?}");
    // It can change hands within one transaction, in any order.
    backend.write([claiming("b", false), claiming("a", true)]).await;
}

async fn transaction_that_breaks_a_limit_is_rejected_with_the_limit(backend: StoreUnderTest) {
    for (writes, words) in [
        (vec![put("a", &"x".repeat(ENTRY_BYTES))], "over the limit of 1048576"),
        ((0..1001).map(|id| put(&id.to_string(), "red")).collect(), "over the limit of 1000"),
        (vec![put("a", "red"), put("a", "blue")], "thing/a is written twice"),
        (vec![put("a\0", "red")], "with no NUL"),
        (vec![Write::default()], "a key needs a kind and an id"),
    ] {
        let outcome = backend.commit(Vec::new(), writes).await;
        assert!(outcome.rejection.contains(words), "{outcome:?}");
    }
    assert_eq!(backend.store.list(all_things(), 10, None).await.unwrap().entries, []);
}

async fn history_keeps_any_text_and_the_trace_and_counts_what_it_leaves_out(backend: StoreUnderTest) {
    let nasty = "nul\0 '); DROP TABLE store.entries; --";
    let step = |number: i32| {
        let transition = Some(Transition { phase: number.to_string(), message: nasty.into(), ..Transition::default() });
        let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into();
        muster_api::store::Transaction {
            traceparent,
            ..transaction(Vec::new(), vec![Write { transition, ..put("a", nasty) }])
        }
    };
    let through_revision = backend.send((1..=503).map(step).collect()).await[501].revision;

    let request = |cluster| GetHistoryRequest { cluster, key: Some(key("a")), through_revision };
    let history = backend.store.call(async |mut rpc, cluster| rpc.get_history(request(cluster)).await).await.unwrap();
    let (oldest, newest) = (&history.transitions[0], &history.transitions[499]);
    assert_eq!((history.earlier_count, oldest.phase.as_str(), newest.phase.as_str()), (2, "3", "502"));
    assert_eq!(
        (newest.message.clone(), newest.trace_id.as_str()),
        (nasty.replace('\0', "\u{fffd}"), "0af7651916cd43dd8448eb211c80319c")
    );
    assert_eq!(body(&backend, key("a")).await.unwrap(), nasty);
}

async fn clusters_share_a_database_and_nothing_else(backend: StoreUnderTest) {
    backend.write([put("a", "red")]).await;
    let other = backend.store.for_cluster("other");
    assert_eq!(fault(other.get(Vec::new()).await), Fault::UnknownCluster);

    let bind = async |identity: &str| {
        other
            .call(async |mut rpc, cluster| {
                rpc.bind_cluster(BindClusterRequest { cluster, identity: identity.into() }).await
            })
            .await
    };
    bind("one").await.unwrap();
    bind("one").await.unwrap();
    assert_eq!(fault(bind("two").await), Fault::ClusterMismatch);
    let outcomes =
        other.commit(0, None, vec![transaction(guard("a", 0), vec![put("a", "blue")])]).await.unwrap().outcomes;
    assert_eq!((outcomes[0].revision, body(&backend, key("a")).await.unwrap()), (1, "red".into()));
}

async fn claim_cannot_be_taken_before_it_is_given_up_even_in_one_batch(backend: StoreUnderTest) {
    let claiming = |id, ended| vec![Write::put(Entry { claim: "pod-1".into(), ended, ..thing(id, "red") })];
    backend.write(claiming("a", false)).await;
    let batch = [claiming("b", false), claiming("a", true), claiming("c", false)];
    let outcomes = backend.send(batch.map(|writes| transaction(Vec::new(), writes)).into()).await;
    assert_eq!(outcomes.iter().map(|outcome| outcome.revision).collect::<Vec<_>>(), [0, 2, 3]);

    // Nor for a moment, from an entry that the batch does not name.
    let batch = [claiming("d", false), claiming("d", true)];
    let outcomes = backend.send(batch.map(|writes| transaction(Vec::new(), writes)).into()).await;
    assert_eq!(outcomes.iter().map(|outcome| outcome.revision).collect::<Vec<_>>(), [0, 4]);
}
