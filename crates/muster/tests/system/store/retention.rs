use muster_api::v1::Transition;

use super::{leases::renew, *};
use crate::harness::{until, until_ok};

on_both_stores! {
    deleted_objects_last_state_is_kept_until_its_follower_has_settled [("MUSTER_RETENTION", "1s"), ("MUSTER_EVIDENCE_RETENTION", "1s")],
}

fn ended(kind: &str, id: &str) -> Entry {
    Entry { key: Some(Key::new(kind, id)), ended: true, ..thing(id, "red") }
}

/// Waits until retention has made a whole pass since everything written so far became old enough.
async fn let_retention_run(backend: &Desk) {
    for _ in 0..2 {
        backend.write([Write::put(ended("build", "canary"))]).await;
        until(async || body(backend, Key::new("build", "canary")).await, Option::is_none).await;
    }
}

async fn remaining(backend: &Backend) -> Vec<String> {
    sqlx::query_scalar("SELECT id FROM store.entries ORDER BY id").fetch_all(&mut backend.sql().await).await.unwrap()
}

#[tokio::test]
async fn ended_records_go_by_kind_with_their_history_but_never_while_their_object_exists() {
    let backend = Backend::start(&[("MUSTER_RETENTION", "1h,build=1s")]).await;
    let job = Key::new("Job", "job");
    let entries = [
        ended("build", "expired"),
        ended("worker", "other-kind"),
        Entry { ended: false, ..ended("build", "open") },
        Entry { subject: Some(job.clone()), ..ended("build", "pinned") },
    ];
    let with_history = |entry| Write { transition: Some(Transition::default()), ..Write::put(entry) };
    backend
        .write(
            entries
                .map(with_history)
                .into_iter()
                .chain([Write::put(Entry { key: Some(job.clone()), ..Entry::default() })]),
        )
        .await;

    let_retention_run(&backend).await;
    assert_eq!(remaining(&backend).await, ["job", "open", "other-kind", "pinned"]);
    backend.write([Write::delete(job)]).await;
    until(async || remaining(&backend).await, |ids| *ids == ["open", "other-kind"]).await;
    let history: Vec<String> = sqlx::query_scalar("SELECT id FROM store.history ORDER BY id")
        .fetch_all(&mut backend.sql().await)
        .await
        .unwrap();
    assert_eq!(history, ["open", "other-kind"]);
}

async fn deleted_objects_last_state_is_kept_until_its_follower_has_settled(backend: Subject) {
    let fence = backend.acquire("tracker", 1, &["Job"]).await.unwrap();
    let tombstone = |kind, id| [Write::put(Entry { listing: None, ..ended(kind, id) })];
    let first = backend.write(tombstone("Job", "first")).await;
    backend.write(tombstone("Job", "second")).await;
    backend.write(tombstone("Node", "unfollowed")).await;

    let left_after_pruning = async || {
        match &backend.behind {
            Behind::Postgres(_) => let_retention_run(&backend).await,
            Behind::Model(model) => {
                until_ok(async || backend.store.lease("lease").await, |lease| lease.holder.is_empty()).await;
                model.prune_evidence(std::time::Duration::ZERO);
            }
        }
        let keys = [("Job", "first"), ("Job", "second"), ("Node", "unfollowed")].map(|(kind, id)| Key::new(kind, id));
        let mut left = backend.store.get(keys.into()).await.unwrap().entries;
        left.sort_by_key(|entry| entry.revision);
        left
    };
    // The follower is dead by now, and that changes nothing.
    assert_eq!(ids(&left_after_pruning().await), ["first", "second"]);
    renew(&backend, &fence, 1, first).await.unwrap();
    assert_eq!(ids(&left_after_pruning().await), ["second"]);
}
