//! Listing records, newest first. A page costs the same however deep it is, and however rare its label.

use muster_api::store::{Cursor, Entry, Query};
use sqlx::{PgConnection, Row, postgres::PgRow};

use crate::{
    filter_sql::{self, NEWEST, Sql},
    rows, terms,
};

/// How many of each term's rows are looked at to tell which is rarest.
const SAMPLE: usize = 200;
/// The longest statement that stays prepared.
const KEPT_BYTES: usize = 2048;

/// One page of records, and where the next begins.
pub(crate) async fn page(
    connection: &mut PgConnection,
    cluster: &str,
    query: &Query,
    after: Option<&Cursor>,
    limit: usize,
) -> sqlx::Result<(Vec<Entry>, Option<Cursor>)> {
    let mut sql =
        Sql::new(format!("SELECT DISTINCT ON (create_time, sequence, id) {}, create_time, sequence", rows::ENTRY));
    let terms = rarest(connection, terms::ways(cluster, query), query, after).await?;
    let has_one_plan = terms.is_some();
    if let Some(terms) = terms {
        // LATERAL and the fences leave Postgres no other plan, whatever its statistics say.
        sql.push(" FROM unnest(").push_bind(terms).push(") wanted (term), LATERAL (SELECT entry.* FROM (SELECT *");
        push_rows_of_term(&mut sql, query, after);
        sql.push(") hit, LATERAL (SELECT * FROM (SELECT * FROM store.entries WHERE id = hit.id AND cluster = ");
        sql.push_bind(cluster).push(" AND kind = ").push_bind(&query.kind).push(" OFFSET 0) one WHERE ");
        filter_sql::push(&mut sql, &query.filter.clone().unwrap_or_default());
        sql.push(") entry ORDER BY hit.create_time DESC, hit.sequence DESC, hit.id DESC");
        sql.push(format_args!(" LIMIT {}) found", limit + 1));
    } else {
        filter_sql::push_from(&mut sql, cluster, query);
        push_after(&mut sql, after);
    }
    sql.push(format_args!("{NEWEST} LIMIT {}", limit + 1));

    // Planning is a quarter of the time. But the best plan can depend on the values, and callers choose the shapes.
    let is_kept = has_one_plan && sql.sql().as_str().len() < KEPT_BYTES;
    let (page, more) = rows::page(sql.build().persistent(is_kept).fetch(connection), limit, "body").await?;
    let next = page.last().filter(|_| more).map(cursor).transpose()?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, next))
}

/// The way whose terms are furthest apart, from here on back.
async fn rarest(
    connection: &mut PgConnection,
    mut ways: Vec<Vec<i64>>,
    query: &Query,
    after: Option<&Cursor>,
) -> sqlx::Result<Option<Vec<i64>>> {
    if ways.len() < 2 {
        return Ok(ways.pop());
    }
    let numbered = (0_i64..).zip(&ways).flat_map(|(number, way)| way.iter().map(move |term| (number, *term)));
    let (numbers, terms): (Vec<_>, Vec<_>) = numbered.unzip();
    let mut sql = Sql::new("SELECT way FROM unnest(");
    sql.push_bind(numbers).push(", ").push_bind(terms).push(") wanted (way, term), LATERAL (");
    sql.push("SELECT count(*), min(create_time) AS reach FROM (SELECT create_time");
    push_rows_of_term(&mut sql, query, after);
    sql.push(format_args!(" LIMIT {SAMPLE}) sample) found GROUP BY way ORDER BY max(count), max(reach) LIMIT 1"));
    let number: i64 = sql.build_query_scalar().fetch_one(connection).await?;
    Ok(usize::try_from(number).ok().and_then(|number| ways.into_iter().nth(number)))
}

fn push_rows_of_term(sql: &mut Sql, query: &Query, after: Option<&Cursor>) {
    sql.push(" FROM store.terms WHERE term = wanted.term");
    filter_sql::push_period(sql, query);
    push_after(sql, after);
    sql.push(NEWEST);
}

fn push_after(sql: &mut Sql, after: Option<&Cursor>) {
    if let Some(after) = after {
        sql.push(" AND (create_time, sequence, id) < (").push_bind(after.create_time.map(rows::timestamp));
        sql.push(", ").push_bind(after.sequence).push(", ").push_bind(&after.id).push(")");
    }
}

fn cursor(row: &PgRow) -> sqlx::Result<Cursor> {
    let create_time = rows::time(row, "create_time")?;
    Ok(Cursor { create_time, sequence: row.try_get("sequence")?, id: row.try_get("id")? })
}
