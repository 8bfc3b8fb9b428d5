//! Writing a batch's plan in one statement. Each table gets its rows as one array for each column.
//!
//! The statement first moves the cluster's head. Every other part selects from that result, so it writes nothing if the
//! head did not move. A part that has no rows is left out, because Postgres would spend time setting it up.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Entry, Key, Listing},
    v1::{Event, ObjectReference, Transition, timeline_entry::Weight},
};
use muster_store_rules::{HistoryRow, LogRow, Plan, Spans};
use prost::Message;
use sqlx::{PgConnection, types::Json};

use crate::{
    filter_sql::Sql,
    job_labels, log_batch,
    rows::{self, column},
    segments,
    terms::{self, Posting},
};

/// Appends `unnest(...) AS new (...)`: a table with these columns, each bound as an array.
macro_rules! push_table {
    ($sql:expr, $($name:ident: $values:expr),+ $(,)?) => {{
        let mut arrays = $sql.push(" unnest(").separated(", ");
        $(arrays.push_bind($values);)+
        $sql.push(concat!(") AS new (", stringify!($($name),+), ") "))
    }};
}

/// The statement that writes a plan, apart from its deletes.
pub(super) struct Statement(Sql);

impl Statement {
    pub(super) fn new(cluster: &str, plan: &Plan) -> Self {
        // RECURSIVE lets `head` come last. Its condition is not known yet.
        let (mut sql, spans) = (Sql::new("WITH RECURSIVE "), plan.spans());
        push_log(&mut sql, &plan.log);
        push_entries(&mut sql, &spans, plan, plan.time);
        push_history(&mut sql, &plan.history);
        push_events(&mut sql, &plan.events, plan.time);
        push_terms(&mut sql, &terms::changes(cluster, &spans));
        push_segments(&mut sql, &segments::changes(&spans, plan.time));
        sql.push(", given AS (SELECT ").push_bind(rows::timestamp(plan.time)).push(" AS now)");
        sql.push(", head AS (UPDATE store.clusters SET revision = ").push_bind(plan.head.revision);
        sql.push(" FROM given WHERE name = ").push_bind(cluster);
        Self(sql)
    }

    /// Writes, if the cluster's row still has this version, and returns the row's new version.
    pub(super) async fn run(
        mut self,
        connection: &mut PgConnection,
        row_version: &str,
    ) -> sqlx::Result<Option<String>> {
        let sql = self.0.push(" AND xmin::text = ").push_bind(row_version);
        sql.push(" RETURNING name AS cluster, revision AS head, now, xmin::text AS version) SELECT version FROM head");
        // Reading to the end waits for the commit, which follows the row.
        Ok(sql.build_query_scalar().fetch_all(connection).await?.pop())
    }
}

/// Deletes need their own statement, because a batch may delete an entry and then create it again.
pub(super) async fn delete(connection: &mut PgConnection, cluster: &str, keys: &BTreeSet<Key>) -> sqlx::Result<()> {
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

/// An entry to set.
struct Put<'a> {
    entry: &'a Entry,
    /// True if its row already has the right labels, which then need not be sent and parsed.
    keeps_labels: bool,
}

fn push_entries(sql: &mut Sql, spans: &Spans<'_>, plan: &Plan, now: Time) {
    let keeps_labels = |before: Option<&Entry>, after| {
        before
            .is_some_and(|before| before.listing.is_some() && job_labels::others(before).eq(job_labels::others(after)))
    };
    let (mut updates, mut inserts) = (Vec::new(), Vec::new());
    for (key, &[before, after]) in spans {
        match after {
            Some(entry) if plan.created.contains(key) => inserts.push(Put { entry, keeps_labels: false }),
            Some(entry) => updates.push(Put { entry, keeps_labels: keeps_labels(before, entry) }),
            None => {}
        }
    }

    // Postgres checks unique claims row by row, so entries that hold no claim any more must be written first.
    updates.sort_by_key(|Put { entry, .. }| (!entry.ended && !entry.claim.is_empty(), entry.revision));
    if !updates.is_empty() {
        sql.push(
            ", updated AS (
                UPDATE store.entries old
                SET (update_time, revision, subject_kind, subject_id, claim, body, namespace, name, create_time, sequence)
                  = (now, new.revision, new.subject_kind, new.subject_id, new.claim, new.body, new.namespace, new.name,
                     new.create_time, new.sequence),
                    ended_at = CASE WHEN ended THEN coalesce(ended_at, now) END,
                    labels = CASE WHEN new.fields IS NOT NULL THEN coalesce(new.labels, old.labels) END,
                    job_labels = new.job_labels,
                    fields = new.fields::jsonb
                FROM (SELECT now, new.*, found.ctid AS address FROM head,",
        );
        push_puts(sql, &updates, now).push(
            ", LATERAL (SELECT ctid FROM store.entries WHERE (id, kind, cluster) = (new.id, new.kind, head.cluster) LIMIT 1)
                 found OFFSET 0) new
             WHERE old.ctid = address RETURNING 1)",
        );
    }
    if !inserts.is_empty() {
        sql.push(
            ", inserted AS (
                INSERT INTO store.entries (cluster, update_time, ended_at, kind, id, revision, subject_kind, subject_id,
                                           claim, body, namespace, name, create_time, sequence, labels, job_labels, fields)
                SELECT cluster, now, CASE WHEN ended THEN now END, kind, id, revision, subject_kind, subject_id,
                       claim, body, namespace, name, create_time, sequence, labels, job_labels, fields::jsonb
                FROM head,",
        );
        // Counting the updates makes them run first.
        let order = if updates.is_empty() { "" } else { "WHERE (SELECT count(*) FROM updated) >= 0" };
        push_puts(sql, &inserts, now).push(order).push(")");
    }
}

fn push_puts<'s>(sql: &'s mut Sql, puts: &[Put<'_>], now: Time) -> &'s mut Sql {
    fn listed<'a, T>(puts: &[Put<'a>], value: impl Fn(&'a Listing) -> T) -> Vec<Option<T>> {
        column(puts, |put| put.entry.listing.as_ref().map(&value))
    }
    fn labels<'a>(put: &Put<'a>) -> Option<Json<BTreeMap<&'a String, &'a String>>> {
        (put.entry.listing.is_some() && !put.keeps_labels).then(|| Json(job_labels::others(put.entry).collect()))
    }
    push_table!(sql,
        kind: column(puts, |put| &put.entry.key().kind),
        id: column(puts, |put| &put.entry.key().id),
        revision: column(puts, |put| put.entry.revision),
        ended: column(puts, |put| put.entry.ended),
        subject_kind: column(puts, |put| put.entry.subject.as_ref().map(|subject| &subject.kind)),
        subject_id: column(puts, |put| put.entry.subject.as_ref().map(|subject| &subject.id)),
        claim: column(puts, |put| Some(&put.entry.claim).filter(|claim| !claim.is_empty())),
        body: column(puts, |put| &put.entry.body[..]),
        namespace: listed(puts, |listing| &listing.namespace),
        name: listed(puts, |listing| &listing.name),
        create_time: listed(puts, |listing| rows::timestamp(listing.create_time.unwrap_or(now))),
        sequence: listed(puts, |listing| listing.sequence),
        labels: column(puts, labels),
        job_labels: column(puts, |put| job_labels::bits(put.entry)),
        fields: listed(puts, |listing| if listing.fields.is_empty() { "{}" } else { &listing.fields }),
    )
}

fn push_history(sql: &mut Sql, history: &[HistoryRow<Transition>]) {
    if history.is_empty() {
        return;
    }
    let text = |value: fn(&Transition) -> &str| column(history, |row| value(&row.happening));
    let object =
        |value: fn(&ObjectReference) -> &str| column(history, |row| row.happening.object.as_ref().map_or("", value));
    sql.push(
        ", history AS (
            INSERT INTO store.history (cluster, record_time, kind, id, revision, namespace, node, owner, weight,
                                       previous_weight, event_time, previous_phase, phase, reason, message, object_kind,
                                       object_name, object_uid, resource_version, caller, trace_id)
            SELECT cluster, now, new.* FROM head,",
    );
    push_table!(sql,
        kind: column(history, |row| &row.key.kind),
        id: column(history, |row| &row.key.id),
        revision: column(history, |row| row.revision),
        namespace: column(history, |row| &row.namespace),
        node: column(history, |row| &row.placement.node),
        owner: column(history, |row| &row.placement.owner),
        weight: column(history, |row| row.placement.weight().max(Weight::Routine) as i16),
        previous_weight: column(history, |row| row.placement.previous_weight() as i16),
        event_time: column(history, |row| row.happening.event_time.map(rows::timestamp)),
        previous_phase: text(|transition| &transition.previous_phase),
        phase: text(|transition| &transition.phase),
        reason: text(|transition| &transition.reason),
        message: text(|transition| &transition.message),
        object_kind: object(|object| &object.kind),
        object_name: object(|object| &object.name),
        object_uid: object(|object| &object.uid),
        resource_version: text(|transition| &transition.resource_version),
        caller: text(|transition| &transition.caller),
        trace_id: text(|transition| &transition.trace_id),
    )
    .push(")");
}

fn push_events(sql: &mut Sql, events: &[HistoryRow<(i16, Event)>], now: Time) {
    if events.is_empty() {
        return;
    }
    sql.push(
        ", events AS (
            INSERT INTO store.events (cluster, kind, id, revision, namespace, node, owner, ordinal, moment, body)
            SELECT cluster, new.* FROM head,",
    );
    push_table!(sql,
        kind: column(events, |row| &row.key.kind),
        id: column(events, |row| &row.key.id),
        revision: column(events, |row| row.revision),
        namespace: column(events, |row| &row.namespace),
        node: column(events, |row| &row.placement.node),
        owner: column(events, |row| &row.placement.owner),
        ordinal: column(events, |row| row.happening.0),
        moment: column(events, |row| rows::timestamp(row.happening.1.last_time.unwrap_or(now))),
        body: column(events, |row| row.happening.1.encode_to_vec()),
    )
    .push(")");
}

fn push_terms(sql: &mut Sql, changes: &BTreeMap<Posting, i32>) {
    fn push_postings<'s>(sql: &'s mut Sql, postings: &[(&Posting, &i32)]) -> &'s mut Sql {
        push_table!(sql,
            term: column(postings, |(posting, _)| posting.term),
            create_time: column(postings, |(posting, _)| rows::timestamp(posting.create_time)),
            sequence: column(postings, |(posting, _)| posting.sequence),
            copies: column(postings, |(_, change)| change.abs()),
        )
    }
    let removed: Vec<_> = changes.iter().filter(|(_, change)| **change < 0).collect();
    if !removed.is_empty() {
        sql.push(", old_terms AS (DELETE FROM store.terms WHERE ctid = ANY (ARRAY(SELECT found.ctid FROM head,");
        push_postings(sql, &removed).push(
            ", LATERAL (SELECT ctid FROM store.terms
                        WHERE (term, create_time, sequence) = (new.term, new.create_time, new.sequence) LIMIT copies) found)))",
        );
    }
    let copies = |(posting, change): (_, &i32)| (0..*change).map(move |_| (posting, &1));
    let added: Vec<_> = changes.iter().flat_map(copies).collect();
    if !added.is_empty() {
        sql.push(", new_terms AS (INSERT INTO store.terms SELECT term, create_time, sequence FROM head,");
        push_postings(sql, &added).push(")");
    }
}

fn push_segments(sql: &mut Sql, changes: &BTreeMap<Time, i64>) {
    if changes.is_empty() {
        return;
    }
    sql.push(
        ", segments AS (
            INSERT INTO store.segments AS old (cluster, change_time, revision, hour, record_count)
            SELECT cluster, now, head.head, new.* FROM head,",
    );
    push_table!(sql,
        hour: column(changes.keys(), |hour| rows::timestamp(*hour)),
        record_count: column(changes.values(), |change| *change),
    )
    .push(
        "ON CONFLICT (cluster, hour) DO UPDATE SET (change_time, revision, record_count, body)
           = (excluded.change_time, excluded.revision, old.record_count + excluded.record_count, NULL))",
    );
}

/// The batch gets one row of the change log. Each transaction also gets a small row, by which a retry is recognized.
fn push_log(sql: &mut Sql, log: &[LogRow]) {
    let ids = column(log, |row| row.id);
    sql.push("log AS (INSERT INTO store.log (cluster, commit_time, revision, transaction_ids, batch) ");
    sql.push("SELECT cluster, now, head.head, ").push_bind(&ids).push(", ");
    sql.push_bind(log_batch::pack(log.iter().map(|row| &row.logged.record))).push(" FROM head)");
    sql.push(
        ", transactions AS (INSERT INTO store.transactions (cluster, revision, id) SELECT cluster, new.* FROM head,",
    );
    push_table!(sql, revision: column(log, |row| row.logged.revision), id: ids).push(")");
}
