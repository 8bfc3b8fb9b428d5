//! What is asked all day must cost the same however much history there is.
//!
//! Postgres counts the rows that it reads, which shows a walk through a whole index as well as one through a table.

use futures::TryStreamExt;
use muster_api::store::{
    AggregateRequest, Cursor, Filter, FindRequest, GetHistoryRequest, ListMomentsRequest, Placement, Position,
    WatchRequest,
    aggregate_request::Measure,
    find_request::By,
    put_beats_request::Sign,
    watch_request::{Scope, WorkingSet},
};
use muster_api::v1::{Event, ListTimelineRequest, Transition, timeline_entry::Weight};
use muster_filter::FieldType;
use muster_store_client::{Rpc, Store};

use super::*;
use crate::harness::until;

const RECORDS: i64 = 10_000;
/// Far more than any of the calls needs, and far fewer than any table has.
const FEW: i64 = 2500;

/// All but the newest ten have ended.
fn record(number: i64, phase: &str) -> Write {
    let mut entry = thing(&format!("thing-{number:05}"), "red");
    (entry.ended, entry.claim) = (number < RECORDS - 10, format!("claim-{number}"));
    entry.subject = Some(Key::new("Object", &format!("object-{number}")));
    let listing = entry.listing.as_mut().unwrap();
    (listing.create_time, listing.namespace) = (Some(Time::from_micros(number * 1_000_000)), "default".into());
    listing.labels.insert("team".into(), if number == 7 { "rare" } else { "common" }.into());
    listing.labels.insert("job-name".into(), listing.name.clone());
    listing.labels.insert("controller-uid".into(), format!("object-{number}"));
    listing.add_fields([("node", format!("node-{}", number % 1000).as_str().into())]);
    listing.add_fields([("phase", phase.into()), ("series", format!("series-{}", number % 100).as_str().into())]);
    let (node, owner) = (format!("node-{}", number % 1000), format!("pool-{}", number % 1000));
    let weight = if number == 7 { Weight::Trouble } else { Weight::Routine };
    let placement = Some(Placement { node, owner, weight: weight.into(), ..Placement::default() });
    let time = Some(Time::from_micros(number * 1_000_000));
    let transition = Some(Transition { event_time: time, ..Transition::default() });
    Write { transition, events: vec![Event { last_time: time, ..Event::default() }], placement, ..Write::put(entry) }
}

fn query(filter: &str) -> Query {
    let texts = ["uid", "namespace", "name", "phase", "series", "node", "colour"].map(|name| (name, FieldType::Text));
    let fields = [&texts[..], &[("create_time", FieldType::Time)]].concat();
    Query { filter: Some(muster_filter::parse(filter, &fields).unwrap()), ..all_things() }
}

impl Backend {
    /// How many rows Postgres has read. A connection reports its counts when it ends, so this restarts the store.
    async fn rows_read(&mut self) -> i64 {
        self.replica.program.kill();
        let mut sql = self.sql().await;
        let others =
            "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        until(async || sqlx::query_scalar::<_, i64>(others).fetch_one(&mut sql).await.unwrap(), |count| *count == 0)
            .await;
        let read = "SELECT (sum(seq_tup_read) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes))::bigint FROM pg_stat_user_tables";
        let read = sqlx::query_scalar(read).fetch_one(&mut sql).await.unwrap();
        self.restart().await;
        read
    }
}

async fn list(store: &Store) {
    let deep = Cursor { create_time: Some(Time::from_micros(300_000_000)), ..Cursor::default() };
    for filter in [
        "",
        "uid = thing-00007",
        "namespace = default AND name = thing-00007",
        "name = thing-00007",
        "labels.team = rare",
        "labels.team = nobody",
        "phase = FAILED OR phase = LOST",
        "series = series-7",
        "series = series-7 AND phase = DONE",
        "node = node-7",
        "labels.job-name = thing-00007",
        "labels.controller-uid = object-7 AND phase = DONE",
        "namespace = elsewhere",
        "phase = DONE AND labels.team = rare",
        "phase = DONE AND create_time >= '1970-01-01T02:46:30Z'",
    ] {
        for after in [None, Some(deep.clone())] {
            store.list(query(filter), 10, after).await.unwrap();
        }
    }
}

async fn look_up(store: &Store) {
    store.get(vec![key("thing-00007")]).await.unwrap();
    for by in [By::ClaimPrefix("claim-9".into()), By::EndedAbout("object-7".into())] {
        let find =
            async |mut rpc: Rpc, cluster| rpc.find(FindRequest { cluster, kind: "thing".into(), by: Some(by) }).await;
        assert_eq!(store.call(find).await.unwrap().entries.len(), 1);
    }
    let history = |cluster| GetHistoryRequest { cluster, key: Some(key("thing-00007")), through_revision: i64::MAX };
    store.call(async |mut rpc, cluster| rpc.get_history(history(cluster)).await).await.unwrap();
    for (filter, ended_limit, expected) in [("create_time >= '1970-01-01T02:45:00Z'", 0, 100_i64), ("", 50, 60)] {
        let (query, measures) = (Some(query(filter)), vec![Measure::default()]);
        let aggregate =
            |cluster| AggregateRequest { cluster, query, measures, limit: 1, ended_limit, ..Default::default() };
        let answer = store.call(async |mut rpc, cluster| rpc.aggregate(aggregate(cluster)).await).await.unwrap();
        assert_eq!(answer.groups[0].figures, [expected.into()]);
    }
}

async fn timeline(store: &Store) {
    let all = || ListTimelineRequest { since: Some(Time::default()), page_size: 10, ..Default::default() };
    for (wanted, expected) in [
        (all(), 10),
        (ListTimelineRequest { until: Some(Time::from_micros(300_000_000)), ..all() }, 10),
        (ListTimelineRequest { namespace: "elsewhere".into(), ..all() }, 0),
        (ListTimelineRequest { node: "node-7".into(), ..all() }, 10),
        (ListTimelineRequest { namespace: "default".into(), pool_uid: "pool-7".into(), ..all() }, 10),
        (ListTimelineRequest { uid: "thing-00007".into(), ..all() }, 2),
        (ListTimelineRequest { least_weight: Weight::Trouble.into(), ..all() }, 1),
    ] {
        let request =
            |cluster| ListMomentsRequest { cluster, kinds: vec!["thing".into()], wanted: Some(wanted.clone()) };
        let answer = store.call(async |mut rpc, cluster| rpc.list_moments(request(cluster)).await).await.unwrap();
        assert_eq!(answer.entries.len(), expected, "{wanted:?}");
    }
    let lately = Query { filter: Some(Filter::ended_after(jiff::Timestamp::now().into())), ..all_things() };
    store.list(lately, 10, None).await.unwrap();
    // Nearly every record ended after this time, so only an index in list order keeps the lists short.
    for filter in ["", "phase = FAILED"] {
        let filter = query(&format!("create_time > '1970-01-01T00:00:00Z' {filter}")).filter.unwrap();
        let filter = Some(Filter::all([Filter::ended_after(Time::default()), filter]));
        store.list(Query { filter, ..all_things() }, 10, None).await.unwrap();
    }
}

async fn write(backend: &Backend, round: i64) {
    let live = RECORDS - 1;
    backend.store.put_beats("thing", vec![Sign { id: format!("thing-{live:05}"), ..Sign::default() }]).await.unwrap();
    let silent = Guard { key: Some(key("thing-none")), revision: 0, quiet_since: Some(Time::default()) };
    let writes =
        vec![record(live, &format!("ROUND-{round}")), Write::delete(key(&format!("thing-{:05}", 100 + round)))];
    assert_ne!(backend.commit(vec![silent], writes).await.revision, 0);
    // With no delete and no guard on silence, a commit takes no lock, and runs other statements.
    let before = backend.write([record(live, &format!("AGAIN-{round}"))]).await - 2;

    // This replica has just started, so it reads the change log from Postgres.
    let after = Some(Position { incarnation: backend.incarnation().await, revision: before - 1 });
    let watch = WatchRequest { scope: Some(Scope::Query(all_things())), after, ..WatchRequest::default() };
    backend.store.watch(watch).await.unwrap();
}

async fn snapshot(store: &Store) {
    let scope = Some(Scope::WorkingSet(WorkingSet { kinds: vec!["thing".into(), "Object".into()] }));
    let responses = store.watch(WatchRequest { scope, ..WatchRequest::default() }).await.unwrap();
    let parts: Vec<_> = responses.try_take_while(|it| std::future::ready(Ok(!it.synced))).try_collect().await.unwrap();
    assert_eq!(parts.iter().flat_map(|part| &part.changes).flat_map(|change| &change.entries).count(), 12);
}

#[tokio::test]
async fn no_hot_query_reads_a_whole_table_whether_statistics_are_stale_or_fresh() {
    let mut backend = Backend::start(&[]).await;
    backend.write([Write::put(Entry { key: Some(Key::new("Object", "object-7")), ..Entry::default() })]).await;
    let freeze = "ALTER SYSTEM SET autovacuum = off";
    for statement in [freeze, "SELECT pg_reload_conf()", "ANALYZE"] {
        sqlx::raw_sql(statement).execute(&mut backend.sql().await).await.unwrap();
    }
    for start in (0..RECORDS).step_by(1000) {
        backend.write((start..start + 1000).map(|number| record(number, "DONE"))).await;
    }

    for (round, statistics) in (0..).zip(["stale", "fresh"]) {
        let mut before = backend.rows_read().await;
        for calls in ["lists", "look-ups", "timeline", "writes", "snapshot", "unindexed"] {
            match calls {
                "lists" => list(&backend.store).await,
                "look-ups" => look_up(&backend.store).await,
                "timeline" => timeline(&backend.store).await,
                "writes" => write(&backend, round).await,
                "snapshot" => snapshot(&backend.store).await,
                _ => drop(backend.store.list(query("colour = blue"), 10, None).await.unwrap()),
            }
            let read = backend.rows_read().await - before;
            before += read;
            assert_eq!(read > FEW, calls == "unindexed", "{calls} read {read} rows with {statistics} statistics");
        }
        sqlx::raw_sql("ANALYZE").execute(&mut backend.sql().await).await.unwrap();
    }
}

#[tokio::test]
async fn summary_of_packed_hours_reads_no_entries() {
    let mut backend = Backend::start(&[("MUSTER_CLUSTER", "default")]).await;
    let build = |number: i64| {
        let mut write = record(number, "DONE");
        write.entry.as_mut().unwrap().key = Some(Key::new("build", &number.to_string()));
        write
    };
    for start in (0..2 * FEW).step_by(1000) {
        backend.write((start..start + 1000).map(build)).await;
    }
    // The store waits longer before it packs a large hour.
    let (mut sql, age) = (backend.sql().await, "UPDATE store.segments SET change_time = change_time - interval '1h'");
    sqlx::query(age).execute(&mut sql).await.unwrap();
    let loose = "SELECT count(*) FROM store.segments WHERE body IS NULL";
    until(async || sqlx::query_scalar(loose).fetch_one(&mut sql).await.unwrap(), |count: &i64| *count == 0).await;
    drop(sql);

    let before = backend.rows_read().await;
    let (query, measures) = (Some(Query { kind: "build".into(), filter: None }), vec![Measure::default()]);
    let aggregate = |cluster| AggregateRequest { cluster, query, measures, limit: 1, ..Default::default() };
    let answer = backend.store.call(async |mut rpc, cluster| rpc.aggregate(aggregate(cluster)).await).await.unwrap();
    assert_eq!(answer.groups[0].figures, [(2 * FEW).into()]);
    assert!(backend.rows_read().await - before < FEW);
}
