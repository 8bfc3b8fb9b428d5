//! Listing transitions and Events by their time, across records.
//!
//! Both tables have one index for each way to ask: by time alone, by namespace, by Node and by owner. Each index ends in
//! the time, so a page costs the same however long history is.

use muster_api::{
    error::Fault,
    limits::PAGE_BYTES,
    store::{ListMomentsRequest, ListMomentsResponse},
    v1::{Event, ListTimelineRequest, TimelineEntry, timeline_entry::Weight},
};
use muster_store_rules::TimelinePosition;
use prost::Message;
use sqlx::{PgConnection, Row, postgres::PgRow};

use crate::{database::Result, filter_sql::Sql, read, rows};

/// The time of a row of `store.history`, as its indexes spell it.
const TRANSITION_TIME: &str = "coalesce(event_time, record_time)";

/// What one call asks for.
struct Search<'a> {
    cluster: &'a str,
    kinds: &'a [String],
    wanted: &'a ListTimelineRequest,
    before: Option<TimelinePosition>,
    limit: usize,
}

/// One page of entries, newest first.
pub(crate) async fn page(connection: &mut PgConnection, request: ListMomentsRequest) -> Result<ListMomentsResponse> {
    let wanted = request.wanted.unwrap_or_default();
    let limit = muster_store_rules::valid::page_limit(wanted.page_size)?;
    let malformed = || Fault::InvalidToken.in_field("page_token", "is malformed; pass it exactly as it was returned");
    let token = Some(wanted.page_token.as_str()).filter(|token| !token.is_empty());
    let before = token.map(|token| TimelinePosition::decode(token).ok_or_else(malformed)).transpose()?;
    let search = Search { cluster: &request.cluster, kinds: &request.kinds, wanted: &wanted, before, limit };

    let mut entries = search.transitions(connection).await?;
    if wanted.least_weight() <= Weight::Notable {
        entries.extend(search.events(connection).await?);
    }
    entries.sort_unstable_by(|one, other| other.position.cmp(&one.position));
    let mut bytes = 0;
    let fits = |entry: &&TimelineEntry| {
        let has_room = bytes < PAGE_BYTES;
        bytes += entry.encoded_len();
        has_room
    };
    let length = entries.iter().take(limit).take_while(fits).count();
    let more = entries.len() > length;
    entries.truncate(length);
    Ok(ListMomentsResponse { entries, more })
}

impl Search<'_> {
    async fn transitions(&self, connection: &mut PgConnection) -> sqlx::Result<Vec<TimelineEntry>> {
        let neighbour = |test: &str, order: &str| {
            format!(
                "(SELECT {TRANSITION_TIME} FROM store.history other
                  WHERE (other.id, other.kind, other.cluster) = (found.id, found.kind, found.cluster)
                    AND other.revision {test} found.revision ORDER BY other.revision {order} LIMIT 1)"
            )
        };
        let mut sql = Sql::new(format!(
            "SELECT found.*, record.*, {} AS previous_time, {} AS next_time FROM (SELECT hit.*",
            neighbour("<", "DESC"),
            neighbour(">", "ASC"),
        ));
        let weights: Vec<i16> = (self.wanted.least_weight.clamp(1, 3) as i16..=3).collect();
        sql.push(" FROM unnest(").push_bind(weights).push(") heavy (at_least), unnest(").push_bind(self.kinds);
        sql.push(format_args!(") wanted (kind), LATERAL (SELECT * FROM (SELECT *, {TRANSITION_TIME} AS moment, "));
        sql.push("0::smallint AS ordinal FROM store.history) rows WHERE greatest(weight, previous_weight) = at_least");
        self.push_search(&mut sql);
        let entry = |row: &PgRow| {
            let (mut transition, mut end_time) = (read::transition(row)?, rows::time(row, "next_time")?);
            if end_time.is_none() {
                // Details can follow a transition, such as the cause of a failure. The record's message has them.
                transition.message = row.try_get("latest_message")?;
                end_time = rows::time(row, "moment")?.filter(|_| row.try_get("has_ended").unwrap_or(false));
            }
            Ok(TimelineEntry {
                transition: Some(transition),
                weight: row.try_get::<i16, _>("weight")?.into(),
                previous_weight: row.try_get::<i16, _>("previous_weight")?.into(),
                end_time,
                previous_time: rows::time(row, "previous_time")?,
                ..entry(row)?
            })
        };
        sql.build().fetch_all(connection).await?.iter().map(entry).collect()
    }

    async fn events(&self, connection: &mut PgConnection) -> sqlx::Result<Vec<TimelineEntry>> {
        let mut sql = Sql::new("SELECT found.*, record.name FROM (SELECT hit.* FROM unnest(");
        sql.push_bind(self.kinds).push(") wanted (kind), LATERAL (SELECT * FROM store.events WHERE TRUE");
        self.push_search(&mut sql);
        let entry = |row: &PgRow| {
            let event = Event::decode(row.try_get::<&[u8], _>("body")?);
            let event = event.map_err(|error| sqlx::Error::Decode(error.into()))?;
            Ok(TimelineEntry { event: Some(event), weight: Weight::Notable.into(), ..entry(row)? })
        };
        sql.build().fetch_all(connection).await?.iter().map(entry).collect()
    }

    /// Finishes either query: the conditions on the rows of one kind, the merge of the kinds, and each row's record.
    fn push_search(&self, sql: &mut Sql) {
        let ListTimelineRequest { namespace, node, uid, pool_uid, since, until, .. } = self.wanted;
        sql.push(" AND kind = wanted.kind AND cluster = ").push_bind(self.cluster);

        // Every index is partial, so Postgres can use only the one whose condition is stated. The rarest test goes first.
        let tests = [("id", uid), ("owner", pool_uid), ("node", node), ("namespace", namespace)];
        let mut given = tests.into_iter().filter(|(_, value)| !value.is_empty());
        match given.next() {
            Some((column, value)) => sql.push(format_args!(" AND {column} <> '' AND {column} = ")).push_bind(value),
            None => sql.push(" AND revision > 0"),
        };
        for (column, value) in given {
            sql.push(format_args!(" AND {column} IS NOT DISTINCT FROM ")).push_bind(value);
        }

        let latest = until.iter().copied().chain(self.before.as_ref().map(|before| before.time)).min();
        for (test, bound) in [(" AND moment >= ", *since), (" AND moment <= ", latest)] {
            if let Some(bound) = bound {
                sql.push(test).push_bind(rows::timestamp(bound));
            }
        }
        if let Some(TimelinePosition { time, revision, id, ordinal }) = &self.before {
            sql.push(" AND (moment, revision, id, ordinal) < (").push_bind(rows::timestamp(*time)).push(", ");
            sql.push_bind(revision).push(", ").push_bind(id).push(", ").push_bind(ordinal).push(")");
        }
        // The inner order is exactly that of the indexes. With any longer one, stale statistics make Postgres sort all rows.
        let wanted = self.limit + 1;
        sql.push(format_args!(
            " ORDER BY moment DESC, revision DESC FETCH FIRST {wanted} ROWS WITH TIES) hit
             ORDER BY moment DESC, revision DESC, id DESC, ordinal DESC LIMIT {wanted}) found, LATERAL (
                 SELECT name, ended_at IS NOT NULL AS has_ended, store.text(fields, 'message') AS latest_message
                 FROM store.entries
                 WHERE (id, kind, cluster) = (found.id, found.kind, found.cluster) OFFSET 0) record"
        ));
    }
}

/// The fields that transitions and Events share.
fn entry(row: &PgRow) -> sqlx::Result<TimelineEntry> {
    let position = TimelinePosition {
        time: rows::time(row, "moment")?.unwrap_or_default(),
        revision: row.try_get("revision")?,
        id: row.try_get("id")?,
        ordinal: row.try_get("ordinal")?,
    };
    Ok(TimelineEntry {
        time: Some(position.time),
        cluster: row.try_get("cluster")?,
        kind: row.try_get("kind")?,
        namespace: row.try_get("namespace")?,
        name: row.try_get::<Option<String>, _>("name")?.unwrap_or_default(),
        node: row.try_get("node")?,
        position: position.encode(),
        uid: position.id,
        ..TimelineEntry::default()
    })
}

/// The first 1000 namespaces in which a cluster has records. The query skips through the index from one to the next.
pub(crate) async fn namespaces(connection: &mut PgConnection, cluster: &str) -> sqlx::Result<Vec<String>> {
    let select = r#"
        WITH RECURSIVE found (name) AS (
            SELECT '' COLLATE "C"
            UNION ALL
            SELECT next.* FROM found, LATERAL (
                SELECT namespace FROM store.history
                WHERE cluster = $1 AND namespace <> '' AND namespace > found.name ORDER BY namespace LIMIT 1) next)
        SELECT name FROM found WHERE name <> '' LIMIT 1000"#;
    sqlx::query_scalar(select).bind(cluster).fetch_all(connection).await
}
