//! Listing records, newest first. The cost of a page does not depend on how far into the list it is, or on how rare the
//! matches of an indexed condition are.

use muster_api::store::{Cursor, Entry, Query};
use sqlx::{PgConnection, Row, postgres::PgRow};

use crate::{
    filter_sql::{self, NEWEST_FIRST, Sql},
    rows, terms,
};

/// How many index rows of each term are sampled to estimate its selectivity.
const SAMPLE_ROWS: usize = 200;
/// The longest statement that is kept prepared.
const MAX_PREPARED_BYTES: usize = 2048;

/// One page of records, and the cursor for the next page.
pub(crate) async fn page(
    connection: &mut PgConnection,
    cluster: &str,
    query: &Query,
    after: Option<&Cursor>,
    limit: usize,
) -> sqlx::Result<(Vec<Entry>, Option<Cursor>)> {
    let mut sql =
        Sql::new(format!("SELECT DISTINCT ON (create_time, sequence, id) {}, create_time, sequence", rows::ENTRY));
    let terms = most_selective(connection, terms::ways(cluster, query), query, after).await?;
    let has_one_plan = terms.is_some();
    if let Some(terms) = terms {
        // Walk each term's index rows in list order, and look up each record. LATERAL and `OFFSET 0` leave Postgres no
        // other plan.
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
    sql.push(format_args!("{NEWEST_FIRST} LIMIT {}", limit + 1));

    // Planning takes a quarter of the time, so keep the statement prepared where that is safe. It is not if the best
    // plan depends on the values, or if a caller's long filter would bloat the statement cache.
    let keep_prepared = has_one_plan && sql.sql().as_str().len() < MAX_PREPARED_BYTES;
    let (page, more) = rows::page(sql.build().persistent(keep_prepared).fetch(connection), limit).await?;
    let next = page.last().filter(|_| more).map(cursor).transpose()?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, next))
}

/// Picks the most selective index condition, from a sample of each. The one with the fewest rows wins. Among those that
/// fill the sample, the one whose sample reaches furthest back in time wins.
async fn most_selective(
    connection: &mut PgConnection,
    mut conditions: Vec<Vec<i64>>,
    query: &Query,
    after: Option<&Cursor>,
) -> sqlx::Result<Option<Vec<i64>>> {
    if conditions.len() < 2 {
        return Ok(conditions.pop());
    }
    let numbered =
        (0_i64..).zip(&conditions).flat_map(|(number, condition)| condition.iter().map(move |term| (number, *term)));
    let (numbers, terms): (Vec<_>, Vec<_>) = numbered.unzip();
    let mut sql = Sql::new("SELECT way FROM unnest(");
    sql.push_bind(numbers).push(", ").push_bind(terms).push(") wanted (way, term), LATERAL (");
    sql.push("SELECT count(*), min(create_time) AS reach FROM (SELECT create_time");
    push_rows_of_term(&mut sql, query, after);
    sql.push(format_args!(" LIMIT {SAMPLE_ROWS}) sample) found GROUP BY way ORDER BY max(count), max(reach) LIMIT 1"));
    let number: i64 = sql.build_query_scalar().fetch_one(connection).await?;
    Ok(usize::try_from(number).ok().and_then(|number| conditions.into_iter().nth(number)))
}

fn push_rows_of_term(sql: &mut Sql, query: &Query, after: Option<&Cursor>) {
    sql.push(" FROM store.terms WHERE term = wanted.term");
    filter_sql::push_period(sql, query);
    push_after(sql, after);
    sql.push(NEWEST_FIRST);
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
