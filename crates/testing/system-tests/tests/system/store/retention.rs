use muster_api::{store::GetHistoryRequest, v1::Transition};
use muster_sandbox::Service;

use super::{leases::renew, *};
use crate::harness::{store_at, until, until_ok};

on_both_stores! {
    deleted_objects_last_state_is_kept_until_its_follower_has_settled [("MUSTER_RETENTION", "1s"), ("MUSTER_EVIDENCE_RETENTION", "1s")],
}

fn ended(kind: &str, id: &str) -> Entry {
    Entry { key: Some(Key::new(kind, id)), ended: true, ..thing(id, "red") }
}

/// Waits until retention has made a whole pass since everything written so far became old enough.
async fn let_retention_run(backend: &StoreClient) {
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

#[tokio::test]
async fn store_prunes_only_its_own_cluster_of_a_shared_database() {
    let backend = Backend::start(&[]).await;
    let revision = backend.write([Write::put(ended("build", "kept"))]).await;

    // The second install's store is not told its cluster's name, so `default` must not pass for its own.
    let mut hasty = backend.wiring.replica(Service::StateStore, None).unwrap();
    hasty.program.command.envs([("MUSTER_RETENTION", "1s"), ("MUSTER_LOG_RETENTION", "1s")]);
    hasty.program.start().unwrap();
    let other = StoreClient { store: store_at(&hasty.grpc).for_cluster("other") };
    other.reachable().await;
    other.store.for_cluster("default").list(all_things(), 1, None).await.unwrap();
    let_retention_run(&other).await;
    assert_eq!(remaining(&backend).await, ["kept"]);
    let logged = sqlx::query_scalar("SELECT array_agg(revision) FROM store.log WHERE cluster = 'default'");
    let logged: Vec<i64> = logged.fetch_one(&mut backend.sql().await).await.unwrap();
    assert_eq!(logged, [revision]);

    // A store that is told its cluster prunes it, although no service writes through it.
    hasty.program.command.env("MUSTER_CLUSTER", "default");
    hasty.program.start().unwrap();
    until(async || remaining(&backend).await, Vec::is_empty).await;
}

#[tokio::test]
async fn live_record_keeps_its_first_transition_its_latest_hundred_and_all_that_are_within_retention() {
    let backend = Backend::start(&[("MUSTER_RETENTION", "1h,build=1s")]).await;
    let step = |id, number: i32| {
        let transition = Some(Transition { message: number.to_string(), ..Transition::default() });
        muster_store_client::transaction(Vec::new(), vec![Write { transition, ..put(id, "red") }])
    };
    for (id, count) in [("old", 300), ("partly-old", 300), ("short", 101)] {
        backend.send((0..count).map(|number| step(id, number)).collect()).await;
    }
    let age =
        "UPDATE store.history SET record_time = now() - interval '2h' WHERE id <> 'partly-old' OR message::int < 50";
    sqlx::query(age).execute(&mut backend.sql().await).await.unwrap();

    let history = async |id| {
        let request = GetHistoryRequest { cluster: "default".into(), key: Some(key(id)), through_revision: i64::MAX };
        let history = backend.store.call(async |mut rpc, _| rpc.get_history(request).await).await.unwrap();
        let numbers: Vec<i32> = history.transitions.iter().map(|step| step.message.parse().unwrap()).collect();
        (numbers, history.earlier_count)
    };
    for (id, later, left_out) in [("old", 200..300, 199), ("partly-old", 50..300, 49), ("short", 1..101, 0)] {
        let expected = ([0].into_iter().chain(later).collect(), left_out);
        until(async || history(id).await, |found| *found == expected).await;
    }
}

async fn deleted_objects_last_state_is_kept_until_its_follower_has_settled(backend: StoreUnderTest) {
    let fence = backend.acquire("tracker", 1, &["Job"]).await.unwrap();
    let tombstone = |kind, id| [Write::put(Entry { listing: None, ..ended(kind, id) })];
    let first = backend.write(tombstone("Job", "first")).await;
    backend.write(tombstone("Job", "second")).await;
    backend.write(tombstone("Node", "unfollowed")).await;

    let left_after_pruning = async || {
        match &backend.implementation {
            Implementation::Postgres(_) => let_retention_run(&backend).await,
            Implementation::Model(model) => {
                until_ok(async || backend.store.lease("lease").await, |lease| lease.holder.is_empty()).await;
                model.prune_tombstones(std::time::Duration::ZERO);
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
