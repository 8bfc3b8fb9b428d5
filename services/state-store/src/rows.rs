//! Converting between protobuf messages and Postgres rows.

use futures::{Stream, TryStreamExt};
use jiff_sqlx::ToSqlx;
use muster_api::{
    Time,
    limits::PAGE_BYTES,
    store::{Entry, Key, Listing},
};
use sqlx::{Row, postgres::PgRow};

/// The columns that [`entry`] reads.
pub(crate) const ENTRY: &str =
    "kind, id, revision, update_time, ended_at IS NOT NULL AS ended, subject_kind, subject_id, claim, body";

pub(crate) fn timestamp(time: Time) -> jiff_sqlx::Timestamp {
    jiff::Timestamp::from(time).to_sqlx()
}

pub(crate) fn time(row: &PgRow, column: &str) -> sqlx::Result<Option<Time>> {
    Ok(row.try_get::<Option<jiff_sqlx::Timestamp>, _>(column)?.map(|time| time.to_jiff().into()))
}

pub(crate) fn key(row: &PgRow) -> sqlx::Result<Key> {
    Ok(Key { kind: row.try_get("kind")?, id: row.try_get("id")? })
}

pub(crate) fn subject(row: &PgRow) -> sqlx::Result<Option<Key>> {
    let (kind, id): (Option<String>, Option<String>) = (row.try_get("subject_kind")?, row.try_get("subject_id")?);
    Ok(kind.zip(id).map(|(kind, id)| Key { kind, id }))
}

/// An entry without its listing.
pub(crate) fn entry(row: &PgRow) -> sqlx::Result<Entry> {
    Ok(Entry {
        key: Some(key(row)?),
        body: row.try_get::<Vec<u8>, _>("body")?.into(),
        listing: None,
        ended: row.try_get("ended")?,
        subject: subject(row)?,
        claim: row.try_get::<Option<String>, _>("claim")?.unwrap_or_default(),
        revision: row.try_get("revision")?,
        update_time: time(row, "update_time")?,
    })
}

pub(crate) fn listing(row: &PgRow) -> sqlx::Result<Option<Listing>> {
    let Some(create_time) = time(row, "create_time")? else { return Ok(None) };
    let sqlx::types::Json(labels) = row.try_get("labels")?;
    Ok(Some(Listing {
        namespace: row.try_get("namespace")?,
        name: row.try_get("name")?,
        create_time: Some(create_time),
        sequence: row.try_get("sequence")?,
        labels,
        // A jsonb value arrives as a byte for its version, and then its text.
        fields: row.try_get_unchecked::<&str, _>("fields")?.get(1..).unwrap_or_default().to_owned(),
    }))
}

/// Takes rows until there are `limit`, or until their bodies fill a page. Also returns whether more rows follow.
pub(crate) async fn page(
    mut rows: impl Stream<Item = sqlx::Result<PgRow>> + Unpin,
    limit: usize,
) -> sqlx::Result<(Vec<PgRow>, bool)> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.try_next().await? {
        if page.len() == limit || bytes >= PAGE_BYTES {
            return Ok((page, true));
        }
        bytes += row.try_get::<&[u8], _>("body")?.len();
        page.push(row);
    }
    Ok((page, false))
}

/// Collects one column of `rows`, to bind as an argument of `unnest`.
pub(crate) fn column<R, T>(rows: impl IntoIterator<Item = R>, value: impl Fn(R) -> T) -> Vec<T> {
    rows.into_iter().map(value).collect()
}
