//! Listing records, newest first. The cost of a page does not depend on how far into the list it is, or on how rare the
//! matches of an indexed condition are.

use muster_api::store::{Cursor, Entry, Query};
use sqlx::{PgConnection, Row, postgres::PgRow};

use crate::{
    filter_sql::{self, NEWEST_FIRST, NEWEST_PLACE_FIRST, Sql},
    rows,
    terms::{self, Way},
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
    let way = most_selective(connection, terms::ways(cluster, query), query, after).await?;
    let has_one_plan = way.is_some();
    if let Some(way) = way {
        Lookup { cluster, query, after, limit: limit + 1 }.push_from(&mut sql, way);
    } else {
        // The inner order is exactly that of the indexes. With a longer one, stale statistics make Postgres sort all rows.
        filter_sql::push_from(sql.push(" FROM (SELECT *"), cluster, query);
        push_after(&mut sql, after);
        sql.push(format_args!("{NEWEST_PLACE_FIRST} FETCH FIRST {} ROWS WITH TIES) candidates", limit + 1));
    }
    sql.push(format_args!("{NEWEST_FIRST} LIMIT {}", limit + 1));

    // Planning takes a quarter of the time, so keep the statement prepared where that is safe. It is not if the best
    // plan depends on the values, or if a caller's long filter would bloat the statement cache.
    let keep_prepared = has_one_plan && sql.sql().as_str().len() < MAX_PREPARED_BYTES;
    let (page, more) = rows::page(sql.build().persistent(keep_prepared).fetch(connection), limit).await?;
    let next = page.last().filter(|_| more).map(cursor).transpose()?;
    Ok((page.iter().map(rows::entry).collect::<Result<_, _>>()?, next))
}

/// A search for a page of records through the indexes of a [`Way`].
struct Lookup<'a> {
    cluster: &'a str,
    query: &'a Query,
    after: Option<&'a Cursor>,
    limit: usize,
}

impl Lookup<'_> {
    /// Appends a FROM clause that has at least the records of the page. LATERAL and `OFFSET 0` leave Postgres no other
    /// plan.
    fn push_from(&self, sql: &mut Sql, Way { terms, names, subject_ids }: Way<'_>) {
        // Walk each term's places in list order, and look up the records at each place.
        sql.push(" FROM (SELECT found.* FROM unnest(").push_bind(terms).push(") wanted (term), LATERAL (");
        sql.push("SELECT entry.* FROM (SELECT DISTINCT ON (create_time, sequence) create_time, sequence");
        push_rows_of_term(sql, self.query, self.after);
        sql.push(") hit, LATERAL (");
        self.push_entries(sql, "create_time = hit.create_time AND sequence = hit.sequence", " ORDER BY id DESC");
        sql.push(") entry ORDER BY hit.create_time DESC, hit.sequence DESC");
        sql.push(format_args!(" FETCH FIRST {} ROWS WITH TIES) found", self.limit));

        for (values, condition) in [(names, "name = wanted.value"), (subject_ids, "subject_id = wanted.value")] {
            if !values.is_empty() {
                sql.push(" UNION ALL SELECT found.* FROM unnest(")
                    .push_bind(values)
                    .push(") wanted (value), LATERAL (");
                self.push_entries(sql, condition, NEWEST_FIRST);
                sql.push(") found");
            }
        }
        sql.push(") candidates");
    }

    /// Appends a query for the first records that meet an indexed `condition` and belong on the page.
    fn push_entries(&self, sql: &mut Sql, condition: &'static str, order: &'static str) {
        sql.push("SELECT * FROM (SELECT * FROM store.entries WHERE cluster = ").push_bind(self.cluster);
        sql.push(" AND kind = ").push_bind(&self.query.kind).push(" AND ").push(condition);
        sql.push(" OFFSET 0) some_entries WHERE create_time IS NOT NULL AND ");
        filter_sql::push(sql, &self.query.filter.clone().unwrap_or_default());
        push_after(sql, self.after);
        sql.push(format_args!("{order} LIMIT {}", self.limit));
    }
}

/// Picks the most selective way, from a sample of each. The one with the fewest rows wins. Among those that fill the
/// sample, the one whose sample reaches furthest back in time wins.
async fn most_selective<'a>(
    connection: &mut PgConnection,
    mut ways: Vec<Way<'a>>,
    query: &Query,
    after: Option<&Cursor>,
) -> sqlx::Result<Option<Way<'a>>> {
    if ways.len() < 2 {
        return Ok(ways.pop());
    }
    let numbered = (0_i64..).zip(&ways).flat_map(|(number, way)| way.terms.iter().map(move |term| (number, *term)));
    let (numbers, terms): (Vec<_>, Vec<_>) = numbered.unzip();
    let mut sql = Sql::new("SELECT way FROM unnest(");
    sql.push_bind(numbers).push(", ").push_bind(terms).push(") wanted (way, term), LATERAL (");
    sql.push("SELECT count(*), min(create_time) AS reach FROM (SELECT create_time");
    push_rows_of_term(&mut sql, query, after);
    sql.push(format_args!(" LIMIT {SAMPLE_ROWS}) sample) found GROUP BY way ORDER BY max(count), max(reach) LIMIT 1"));
    // An empty list of alternatives matches nothing, and gives no row here.
    let number: Option<i64> = sql.build_query_scalar().fetch_optional(connection).await?;
    Ok(ways.into_iter().nth(number.and_then(|number| usize::try_from(number).ok()).unwrap_or(0)))
}

fn push_rows_of_term(sql: &mut Sql, query: &Query, after: Option<&Cursor>) {
    sql.push(" FROM store.terms WHERE term = wanted.term");
    filter_sql::push_period(sql, query);
    push_not_before_place(sql, after);
    sql.push(NEWEST_PLACE_FIRST);
}

/// The part of [`push_after`] that an index can test.
fn push_not_before_place(sql: &mut Sql, after: Option<&Cursor>) {
    if let Some(after) = after {
        sql.push(" AND (create_time, sequence) <= (").push_bind(after.create_time.map(rows::timestamp));
        sql.push(", ").push_bind(after.sequence).push(")");
    }
}

fn push_after(sql: &mut Sql, after: Option<&Cursor>) {
    push_not_before_place(sql, after);
    if let Some(after) = after {
        sql.push(" AND (create_time, sequence, id) < (").push_bind(after.create_time.map(rows::timestamp));
        sql.push(", ").push_bind(after.sequence).push(", ").push_bind(&after.id).push(")");
    }
}

fn cursor(row: &PgRow) -> sqlx::Result<Cursor> {
    let create_time = rows::time(row, "create_time")?;
    Ok(Cursor { create_time, sequence: row.try_get("sequence")?, id: row.try_get("id")? })
}
