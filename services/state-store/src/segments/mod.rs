//! Segments: the fields that summaries need, packed by column for each hour of builds.
//!
//! Reading jsonb row by row is most of what a summary costs in Postgres. A segment is only a copy. The commit that
//! changes a build empties its hour's segment, and readers then use the hour's entries until it is packed again.

mod columns;
mod packed;

use std::{collections::BTreeMap, time::Duration};

use futures::{Stream, TryStreamExt};
use muster_api::{Time, store::Entry};
use muster_store_rules::Spans;
use sqlx::Row;

pub(crate) use self::columns::{Column, Segment, parse_value};
use self::columns::{Packer, selected};
use crate::{filter_sql::Sql, pool::Pool, rows};

/// The only kind that has segments.
pub(crate) const KIND: &str = "build";
/// How often the segments that are empty are looked for.
pub(crate) const PACKING_INTERVAL: Duration = Duration::from_secs(5);
const HOUR_MICROS: i64 = 3_600_000_000;
/// An hour with more builds is never packed, so that packing needs little memory.
const MOST_PACKED: i64 = 200_000;
/// The entries of an hour that is not packed are handed on in segments of this size.
const LOOSE_BATCH: usize = 1000;
/// The entries of the segment `s`, unless it is packed. Inside `OFFSET 0`, Postgres tests that before it reads any.
const LOOSE_ENTRIES: &str = "
    FROM store.entries WHERE s.body IS NULL AND cluster = s.cluster AND kind = 'build'
     AND create_time >= s.hour AND create_time < s.hour + interval '1 hour' OFFSET 0";

fn hour_of(time: Time) -> Time {
    Time::from_micros(time.micros() - time.micros().rem_euclid(HOUR_MICROS))
}

/// The hours whose builds a batch changes, each with the change in its number of builds.
pub(crate) fn changes(spans: &Spans<'_>, now: Time) -> BTreeMap<Time, i64> {
    let hour = |entry: Option<&Entry>| Some(hour_of(entry?.listing.as_ref()?.create_time.unwrap_or(now)));
    let mut changes = BTreeMap::new();
    for (_, &[before, after]) in spans.iter().filter(|(key, _)| key.kind == KIND) {
        for (hour, change) in [(hour(before), -1), (hour(after), 1)] {
            hour.into_iter().for_each(|hour| *changes.entry(hour).or_default() += change);
        }
    }
    changes
}

/// The segments of one cluster that overlap a period of `create_time`.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub cluster: &'a str,
    pub period: (Option<Time>, Option<Time>),
    /// If set, packed segments in which no build has an `end_time` this late are left out.
    pub ended_from: Option<Time>,
}

impl Span<'_> {
    fn push_condition(self, sql: &mut Sql) {
        sql.push(" WHERE s.cluster = ").push_bind(self.cluster);
        for (test, bound) in [(" AND s.hour >= ", self.period.0), (" AND s.hour <= ", self.period.1)] {
            bound.into_iter().for_each(|bound| _ = sql.push(test).push_bind(rows::timestamp(hour_of(bound))));
        }
        if let Some(time) = self.ended_from {
            sql.push(" AND (s.body IS NULL OR s.latest_end >= ").push_bind(time.micros()).push(")");
        }
    }

    pub async fn record_count(self, pool: &Pool) -> sqlx::Result<i64> {
        let mut sql = Sql::new("SELECT coalesce(sum(record_count), 0)::bigint FROM store.segments s");
        self.push_condition(&mut sql);
        sql.build_query_scalar().fetch_one(pool).await
    }

    /// Every build of the span, once. It is one statement, so all segments show the same moment.
    pub fn read(self, pool: &Pool) -> impl Stream<Item = sqlx::Result<Segment>> {
        async_stream::try_stream! {
            let mut sql = Sql::new("SELECT loose.*, s.body FROM store.segments s LEFT JOIN LATERAL (");
            sql.push(format_args!("SELECT {} {LOOSE_ENTRIES}) loose ON true", selected()));
            self.push_condition(&mut sql);
            let (mut found, mut loose) = (sql.build().fetch(pool), Packer::default());
            while let Some(row) = found.try_next().await? {
                match row.try_get::<Option<&[u8]>, _>("body")? {
                    Some(body) => yield Segment::decode(body)?,
                    None => loose.add(&row)?,
                }
                if loose.len() == LOOSE_BATCH {
                    yield std::mem::take(&mut loose).finish();
                }
            }
            yield loose.finish();
        }
    }
}

/// Packs some of the empty segments, newest first. Returns true if there may be more.
///
/// An hour waits until it has not changed for a while, and a large one for longer. So a busy hour is not packed in vain.
pub(crate) async fn pack(pool: &Pool, cluster: &str) -> sqlx::Result<bool> {
    const BATCH: usize = 8;
    let due = "
        SELECT hour, change_time, revision FROM store.segments
        WHERE cluster = $1 AND body IS NULL AND record_count <= $2
          AND change_time < now() - make_interval(secs => 2 + record_count / 200.0)
        ORDER BY hour DESC LIMIT $3";
    let due = sqlx::query_as(due).bind(cluster).bind(MOST_PACKED).bind(BATCH as i64);
    let due: Vec<(jiff_sqlx::Timestamp, jiff_sqlx::Timestamp, i64)> = due.fetch_all(pool).await?;
    for (hour, change_time, revision) in &due {
        let mut sql = Sql::new(format!(
            "SELECT loose.* FROM store.segments s, LATERAL (SELECT {} {LOOSE_ENTRIES}) loose",
            selected()
        ));
        let time = Some(hour.to_jiff().into());
        Span { cluster, period: (time, time), ended_from: None }.push_condition(&mut sql);
        let add = async |mut packer: Packer, row| packer.add(&row).map(|()| packer);
        let packer = sql.build().fetch(pool).try_fold(Packer::default(), add).await?;

        // If a commit has changed the hour meanwhile, what was read is out of date, and this changes nothing.
        let mut store = Sql::new("");
        if packer.len() == 0 {
            store.push("DELETE FROM store.segments");
        } else {
            store.push("UPDATE store.segments SET latest_end = ").push_bind(packer.latest_end());
            store.push(", body = ").push_bind(packer.finish().encode());
        }
        store.push(" WHERE cluster = ").push_bind(cluster).push(" AND hour = ").push_bind(hour);
        store
            .push(" AND body IS NULL AND change_time = ")
            .push_bind(change_time)
            .push(" AND revision = ")
            .push_bind(revision);
        store.build().execute(pool).await?;
    }
    Ok(due.len() == BATCH)
}
