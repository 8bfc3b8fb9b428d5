//! Writing a batch's plan. Each table gets its rows as one array for each column.

use std::collections::BTreeSet;

use muster_api::{
    Time,
    store::{Entry, Key, Listing},
    v1::{Event, ObjectReference, Transition, timeline_entry::Weight},
};
use muster_store_rules::{HistoryRow, Plan};
use prost::Message;
use sqlx::{PgConnection, Postgres, postgres::PgArguments, types::Json};

use crate::{
    notification,
    rows::{self, column},
    segments, terms,
};

type Query<'a> = sqlx::query::Query<'a, Postgres, PgArguments>;

/// A single statement, because the cluster's lock is held during every round trip.
const WRITE: &str = "
    WITH entries AS (
        INSERT INTO store.entries AS old (cluster, update_time, ended_at, kind, id, revision, subject_kind, subject_id,
                                          claim, body, namespace, name, create_time, sequence, labels, fields)
        SELECT $1, $2, * FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16::jsonb[])
        ON CONFLICT (cluster, kind, id) DO UPDATE
        SET (update_time, revision, subject_kind, subject_id, claim, body,
             namespace, name, create_time, sequence, labels, fields)
          = ($2, excluded.revision, excluded.subject_kind, excluded.subject_id, excluded.claim, excluded.body,
             excluded.namespace, excluded.name, excluded.create_time, excluded.sequence, excluded.labels, excluded.fields),
            ended_at = CASE WHEN excluded.ended_at IS NOT NULL THEN coalesce(old.ended_at, $2) END),
    history AS (
        INSERT INTO store.history (cluster, record_time, kind, id, revision, namespace, node, owner, weight, previous_weight,
                                   event_time, previous_phase, phase, reason, message, object_kind, object_name, object_uid,
                                   resource_version, caller, trace_id)
        SELECT $1, $2, * FROM unnest($17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33,
                                     $34, $35)),
    old_terms AS (
        DELETE FROM store.terms WHERE ctid = ANY (ARRAY(
            SELECT found.ctid FROM unnest($36, $37, $38, $39) gone (term, create_time, sequence, id), LATERAL (
                SELECT ctid FROM store.terms
                WHERE (term, create_time, sequence, id) = (gone.term, gone.create_time, gone.sequence, gone.id)
                LIMIT 1) found))),
    new_terms AS (INSERT INTO store.terms SELECT * FROM unnest($40, $41, $42, $43)),
    log AS (
        INSERT INTO store.log (cluster, commit_time, revision, transaction_id, record)
        SELECT $1, $2, * FROM unnest($44, $45, $46)),
    head AS (UPDATE store.clusters SET revision = $47 WHERE name = $1),
    segments AS (
        INSERT INTO store.segments AS old (cluster, change_time, revision, hour, record_count)
        SELECT $1, $2, $47, * FROM unnest($48, $49)
        ON CONFLICT (cluster, hour) DO UPDATE
        SET (change_time, revision, record_count, body) = ($2, $47, old.record_count + excluded.record_count, NULL))
    SELECT pg_notify($50, $51)";

pub(super) async fn store(connection: &mut PgConnection, cluster: &str, now: Time, plan: &Plan) -> sqlx::Result<()> {
    // Deletes need their own statement, because a batch may delete an entry and then create it again.
    delete(connection, cluster, &plan.deletes).await?;
    add_events(connection, cluster, now, &plan.events).await?;
    let query = sqlx::query(WRITE).bind(cluster).bind(rows::timestamp(now));
    let query = bind_entries(query, now, plan.puts().collect());
    let query = bind_history(query, &plan.history);
    let hours = segments::changes(plan, now);
    let [old_terms, new_terms] = terms::changes(cluster, plan);
    let query = bind_terms(bind_terms(query, &old_terms), &new_terms)
        .bind(column(&plan.log, |row| row.logged.revision))
        .bind(column(&plan.log, |row| row.id))
        .bind(column(&plan.log, |row| row.logged.record.encode_to_vec()))
        .bind(plan.head.revision)
        .bind(column(hours.keys(), |hour| rows::timestamp(*hour)))
        .bind(column(hours.values(), |change| *change))
        .bind(notification::CHANNEL)
        .bind(notification::encode(cluster, plan.head));
    query.execute(connection).await.map(drop)
}

async fn delete(connection: &mut PgConnection, cluster: &str, keys: &BTreeSet<Key>) -> sqlx::Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    // `OFFSET 0` forces one index lookup for each key.
    let delete = "
        WITH gone (kind, id) AS (SELECT * FROM unnest($2, $3)),
        history AS (
            DELETE FROM store.history WHERE ctid = ANY (ARRAY(SELECT found.ctid FROM gone, LATERAL (
                SELECT ctid FROM store.history WHERE cluster = $1 AND kind = gone.kind AND id = gone.id OFFSET 0) found))),
        events AS (
            DELETE FROM store.events WHERE ctid = ANY (ARRAY(SELECT found.ctid FROM gone, LATERAL (
                SELECT ctid FROM store.events WHERE cluster = $1 AND kind = gone.kind AND id = gone.id OFFSET 0) found)))
        DELETE FROM store.entries WHERE ctid = ANY (ARRAY(SELECT found.ctid FROM gone, LATERAL (
            SELECT ctid FROM store.entries WHERE cluster = $1 AND kind = gone.kind AND id = gone.id OFFSET 0) found))";
    let query = sqlx::query(delete).bind(cluster).bind(column(keys, |key| &key.kind)).bind(column(keys, |key| &key.id));
    query.execute(connection).await.map(drop)
}

fn bind_entries<'q>(query: Query<'q>, now: Time, mut entries: Vec<&Entry>) -> Query<'q> {
    fn listed<'a, T>(entries: &[&'a Entry], value: impl Fn(&'a Listing) -> T) -> Vec<Option<T>> {
        column(entries, |entry| entry.listing.as_ref().map(&value))
    }
    // Postgres checks unique claims row by row, so entries that hold no claim any more must be written first.
    entries.sort_by_key(|entry| (!entry.ended && !entry.claim.is_empty(), entry.revision));
    query
        .bind(column(&entries, |entry| entry.ended.then(|| rows::timestamp(now))))
        .bind(column(&entries, |entry| &entry.key().kind))
        .bind(column(&entries, |entry| &entry.key().id))
        .bind(column(&entries, |entry| entry.revision))
        .bind(column(&entries, |entry| entry.subject.as_ref().map(|subject| &subject.kind)))
        .bind(column(&entries, |entry| entry.subject.as_ref().map(|subject| &subject.id)))
        .bind(column(&entries, |entry| Some(&entry.claim).filter(|claim| !claim.is_empty())))
        .bind(column(&entries, |entry| &entry.body[..]))
        .bind(listed(&entries, |listing| &listing.namespace))
        .bind(listed(&entries, |listing| &listing.name))
        .bind(listed(&entries, |listing| rows::timestamp(listing.create_time.unwrap_or(now))))
        .bind(listed(&entries, |listing| listing.sequence))
        .bind(listed(&entries, |listing| Json(&listing.labels)))
        .bind(listed(&entries, |listing| if listing.fields.is_empty() { "{}" } else { &listing.fields }))
}

/// Few batches have Events, so those get a statement of their own.
async fn add_events(
    connection: &mut PgConnection,
    cluster: &str,
    now: Time,
    events: &[HistoryRow<(i16, Event)>],
) -> sqlx::Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let insert = "INSERT INTO store.events (cluster, kind, id, revision, namespace, node, owner, ordinal, moment, body)
                  SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let query = bind_places(sqlx::query(insert).bind(cluster), events)
        .bind(column(events, |row| row.happening.0))
        .bind(column(events, |row| rows::timestamp(row.happening.1.last_time.unwrap_or(now))))
        .bind(column(events, |row| row.happening.1.encode_to_vec()));
    query.execute(connection).await.map(drop)
}

fn bind_places<'q, T>(query: Query<'q>, rows: &[HistoryRow<T>]) -> Query<'q> {
    query
        .bind(column(rows, |row| &row.key.kind))
        .bind(column(rows, |row| &row.key.id))
        .bind(column(rows, |row| row.revision))
        .bind(column(rows, |row| &row.namespace))
        .bind(column(rows, |row| &row.placement.node))
        .bind(column(rows, |row| &row.placement.owner))
}

fn bind_history<'q>(query: Query<'q>, history: &[HistoryRow<Transition>]) -> Query<'q> {
    let text = |value: fn(&Transition) -> &str| column(history, |row| value(&row.happening));
    let object =
        |value: fn(&ObjectReference) -> &str| column(history, |row| row.happening.object.as_ref().map_or("", value));
    bind_places(query, history)
        .bind(column(history, |row| row.placement.weight().max(Weight::Routine) as i16))
        .bind(column(history, |row| row.placement.previous_weight() as i16))
        .bind(column(history, |row| row.happening.event_time.map(rows::timestamp)))
        .bind(text(|transition| &transition.previous_phase))
        .bind(text(|transition| &transition.phase))
        .bind(text(|transition| &transition.reason))
        .bind(text(|transition| &transition.message))
        .bind(object(|object| &object.kind))
        .bind(object(|object| &object.name))
        .bind(object(|object| &object.uid))
        .bind(text(|transition| &transition.resource_version))
        .bind(text(|transition| &transition.caller))
        .bind(text(|transition| &transition.trace_id))
}

fn bind_terms<'q>(query: Query<'q>, rows: &[terms::Row<'_>]) -> Query<'q> {
    query
        .bind(column(rows, |row| row.term))
        .bind(column(rows, |row| rows::timestamp(row.create_time)))
        .bind(column(rows, |row| row.sequence))
        .bind(column(rows, |row| row.id))
}
