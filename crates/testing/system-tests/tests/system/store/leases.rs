use std::time::Duration;

use muster_api::{
    duration,
    error::Fault,
    store::{
        Fence, MarkRestoredRequest, PauseEffectsRequest, Position, Progress, RenewLeaseRequest, ResumeEffectsRequest,
        WatchRequest, put_beats_request::Sign, watch_request::Scope,
    },
};
use muster_store_client::transaction;
use tonic::Status;

use super::*;
use crate::harness::{binary, fault, next, until, until_ok};

on_both_stores! {
    pausing_takes_a_lease_that_is_held_and_ends_all_leases,
    lease_that_ran_out_commits_nothing_and_once_taken_is_gone_for_good,
    saying_that_the_store_was_restored_ends_leases_etags_and_watches,
    silence_is_refused_after_a_newer_beat_or_a_break_in_the_lease_and_beats_move_no_revision,
}

pub async fn renew(backend: &StoreClient, fence: &Fence, seconds: u64, settled_revision: i64) -> Result<(), Status> {
    let (fence, duration) = (Some(fence.clone()), Some(duration::to_proto(Duration::from_secs(seconds))));
    let progress = Some(Progress { settled_revision, ..Progress::default() });
    let request = |cluster| RenewLeaseRequest { cluster, fence, duration, progress, interrupted: false };
    backend.store.call(async |mut rpc, cluster| rpc.renew_lease(request(cluster)).await).await.map(drop)
}

async fn commit_under(backend: &StoreClient, fence: &Fence, colour: &str) -> Result<(), Status> {
    let transactions = vec![transaction(Vec::new(), vec![put("a", colour)])];
    backend.store.commit(fence.incarnation, Some(fence.clone()), transactions).await.map(drop)
}

async fn lease_that_ran_out_commits_nothing_and_once_taken_is_gone_for_good(backend: StoreUnderTest) {
    let first = backend.acquire("first", 600, &[]).await.unwrap();
    assert_eq!(backend.acquire("second", 600, &[]).await, None);
    commit_under(&backend, &first, "red").await.unwrap();

    let run_out = async || {
        renew(&backend, &first, 1, 0).await.unwrap();
        until_ok(async || backend.store.lease("lease").await, |lease| lease.holder.is_empty()).await;
    };
    run_out().await;
    assert_eq!(fault(commit_under(&backend, &first, "late").await), Fault::LeaseExpired);
    // Nobody else has written, so it may carry on.
    renew(&backend, &first, 600, 0).await.unwrap();
    commit_under(&backend, &first, "green").await.unwrap();

    run_out().await;
    let second = backend.acquire("second", 600, &[]).await.unwrap();
    assert_eq!(fault(commit_under(&backend, &first, "late").await), Fault::LeaseLost);
    assert_eq!(fault(renew(&backend, &first, 600, 0).await), Fault::LeaseLost);
    assert_eq!(body(&backend, key("a")).await.unwrap(), "green");

    renew(&backend, &second, 0, 0).await.unwrap();
    assert_eq!(fault(renew(&backend, &second, 600, 0).await), Fault::LeaseLost);
    assert!(backend.acquire("first", 600, &[]).await.unwrap().epoch > second.epoch);
}

#[tokio::test]
async fn commit_that_was_planned_before_its_lease_changed_hands_is_not_written() {
    let backend = Backend::start(&[]).await;
    let first = backend.acquire("first", 600, &[]).await.unwrap();
    // A commit reads no history, so this holds up only its write.
    let (mut blocker, mut sql) = (backend.sql().await, backend.sql().await);
    sqlx::raw_sql("BEGIN; LOCK store.history").execute(&mut blocker).await.unwrap();
    let late = Write { transition: Some(Default::default()), ..put("a", "late") };
    let commit =
        backend.store.commit(first.incarnation, Some(first.clone()), vec![transaction(Vec::new(), vec![late])]);
    let take_over = async {
        let waiters = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        until(async || sqlx::query_scalar(waiters).fetch_one(&mut sql).await.unwrap(), |count: &i64| *count == 1).await;
        renew(&backend, &first, 0, 0).await.unwrap();
        backend.acquire("second", 600, &[]).await.unwrap();
        drop(blocker);
    };
    assert_eq!(fault(tokio::join!(commit, take_over).0), Fault::LeaseLost);
    assert_eq!(body(&backend, key("a")).await, None);
}

/// Checks that nothing from before the new incarnation is honoured.
async fn assert_starts_afresh(backend: &StoreClient, fence: &Fence, revision: i64) {
    until(async || backend.incarnation().await, |incarnation| *incarnation != fence.incarnation).await;
    // The store may have noticed only now that Postgres was away. It is then not ready until its next check.
    backend.reachable().await;
    assert_eq!(fault(commit_under(backend, fence, "stale").await), Fault::LeaseLost);
    let guarded = vec![transaction(guard("a", revision), vec![put("a", "stale")])];
    assert_eq!(fault(backend.store.commit(fence.incarnation, None, guarded).await), Fault::StoreRestored);
    let after = Some(Position { incarnation: fence.incarnation, revision });
    let resume = WatchRequest { scope: Some(Scope::Query(all_things())), after, ..WatchRequest::default() };
    assert_eq!(fault(backend.store.watch(resume).await), Fault::StoreRestored);
    assert!(backend.acquire("another", 600, &[]).await.is_some());
}

/// Resumes effects, and says whether they were paused.
async fn resume(backend: &StoreClient) -> bool {
    let resume =
        async |mut rpc: muster_store_client::Rpc, cluster| rpc.resume_effects(ResumeEffectsRequest { cluster }).await;
    backend.store.call(resume).await.unwrap().were_paused
}

async fn saying_that_the_store_was_restored_ends_leases_etags_and_watches(backend: StoreUnderTest) {
    let (fence, revision) = (backend.acquire("first", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    let mut watch = backend
        .store
        .watch(WatchRequest { scope: Some(Scope::Query(all_things())), ..Default::default() })
        .await
        .unwrap();

    if let Implementation::Postgres(real) = &backend.implementation {
        let line = ["store", "restored", "--store", &real.replica.grpc.url()];
        let output = std::process::Command::new(binary()).args(line).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("Clusters in the database: default."), "{output:?}");
    } else {
        backend.store.call(async |mut rpc, _| rpc.mark_restored(MarkRestoredRequest {}).await).await.unwrap();
    }
    assert_eq!(fault(until(async || next(&mut watch).await, Result::is_err).await), Fault::StoreRestored);
    assert_starts_afresh(&backend, &fence, revision).await;
}

#[tokio::test]
async fn promoted_postgres_is_a_new_incarnation_and_a_crashed_one_is_not() {
    let mut backend = Backend::start(&[]).await;
    let (fence, revision) = (backend.acquire("first", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    backend.postgres.start().await.unwrap();
    assert_eq!(backend.incarnation().await, fence.incarnation);

    backend.switch_over().await;
    assert_starts_afresh(&backend, &fence, revision).await;
    assert!(!resume(&backend).await, "only a reconciler can know that effects must pause");
}

#[tokio::test]
async fn loaded_dump_is_a_new_incarnation_even_if_it_lacks_nothing_and_the_store_was_not_running() {
    let mut backend = Backend::start(&[]).await;
    let (fence, revision) = (backend.acquire("first", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    backend.replica.program.kill();
    backend.dump().await;
    backend.load_dump().await;
    backend.restart().await;
    assert_starts_afresh(&backend, &fence, revision).await;
}

async fn pausing_takes_a_lease_that_is_held_and_ends_all_leases(backend: StoreUnderTest) {
    let pause = async |fence: &Fence, ends_incarnation| {
        let (cluster, fence, reason) = ("default".to_owned(), Some(fence.clone()), "of a test".to_owned());
        let request = PauseEffectsRequest { cluster, fence, reason, ends_incarnation };
        backend.store.call(async |mut rpc, _| rpc.pause_effects(request).await).await
    };
    let first = backend.acquire("first", 600, &[]).await.unwrap();
    pause(&first, false).await.unwrap();
    assert_eq!(fault(commit_under(&backend, &first, "late").await), Fault::LeaseLost);
    assert_eq!(backend.incarnation().await, first.incarnation);
    assert_eq!((resume(&backend).await, resume(&backend).await), (true, false));
    // A request that arrives after the operator has resumed must not undo that.
    assert_eq!(fault(pause(&first, false).await), Fault::LeaseLost);

    let (second, revision) =
        (backend.acquire("second", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    pause(&second, true).await.unwrap();
    assert_starts_afresh(&backend, &second, revision).await;
    assert!(resume(&backend).await);
}

#[tokio::test]
async fn database_that_went_back_on_the_same_timeline_is_a_new_incarnation() {
    let backend = Backend::start(&[]).await;
    let (fence, revision) = (backend.acquire("first", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    let undo = "DELETE FROM store.log; DELETE FROM store.entries; UPDATE store.clusters SET revision = 0";
    sqlx::raw_sql(undo).execute(&mut backend.sql().await).await.unwrap();
    assert_starts_afresh(&backend, &fence, revision).await;
}

async fn silence_is_refused_after_a_newer_beat_or_a_break_in_the_lease_and_beats_move_no_revision(
    backend: StoreUnderTest,
) {
    let (fence, revision) = (backend.acquire("first", 600, &[]).await.unwrap(), backend.write([put("a", "red")]).await);
    let beat = async || {
        let sign = Sign { id: "a".into(), body: "hello".into(), ..Sign::default() };
        let entries = backend.store.put_beats("thing", vec![sign]).await.unwrap();
        assert_eq!(entries[0].revision, revision);
        backend.store.beats("thing", Vec::new(), None).await.unwrap().remove(0).time
    };
    let holds = async |quiet_since| {
        let guards = vec![Guard { key: Some(key("a")), revision, quiet_since }];
        let answer =
            backend.store.commit(fence.incarnation, Some(fence.clone()), vec![transaction(guards, Vec::new())]).await;
        answer.unwrap().outcomes[0].conflicts.is_empty()
    };
    let (first, second) = (beat().await, beat().await);
    assert_eq!((holds(first).await, holds(second).await), (false, true));

    renew(&backend, &fence, 1, 0).await.unwrap();
    until_ok(async || backend.store.lease("lease").await, |lease| lease.holder.is_empty()).await;
    renew(&backend, &fence, 600, 0).await.unwrap();
    let unbroken_since = backend.store.lease("lease").await.unwrap().unbroken_since;
    assert_eq!((holds(second).await, holds(unbroken_since).await), (false, true));
}
