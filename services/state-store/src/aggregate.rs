//! Grouping and measuring records in Postgres.

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    store::{
        AggregateRequest, AggregateResponse, Filter, GroupKey, Value,
        aggregate_request::{Grouping, grouping::By, measure::Function},
        aggregate_response::Group,
    },
};
use sqlx::{PgPool, Row, postgres::PgRow};

use crate::{
    database::Result,
    filter_sql::{self, Sql},
};

pub(crate) async fn run(pool: &PgPool, request: &AggregateRequest) -> Result<AggregateResponse> {
    let AggregateRequest { group_by, measures, limit, after, .. } = request;
    let limit = usize::try_from(*limit).unwrap_or(0);
    let fits = after.as_ref().is_none_or(|after| after.parts.len() == group_by.len());
    if group_by.len() > 4 || measures.len() > 64 || !(1..=PAGE_RECORDS).contains(&limit) || !fits {
        let rule = "give at most 4 groupings and 64 measures, a limit from 1 to 1000, and a part for each grouping";
        return Err(Fault::InvalidField.status(rule).into());
    }

    let rows = statement(request, limit + 1).build().persistent(false).fetch_all(pool).await?;
    let groups = rows.iter().take(limit).map(|row| group(row, measures.len())).collect::<sqlx::Result<Vec<_>>>()?;
    let next = groups.last().filter(|_| rows.len() > limit).and_then(|last| last.key.clone());
    Ok(AggregateResponse { groups, next })
}

/// Something that is worked out for each record.
#[derive(PartialEq)]
enum Input<'a> {
    Matches(Option<&'a Filter>),
    Number(&'a str),
}

/// The column of an input. Measures share theirs, and Postgres then shares a sort between percentiles too.
fn column<'a>(inputs: &mut Vec<Input<'a>>, input: Input<'a>) -> String {
    let number = inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
        inputs.push(input);
        inputs.len() - 1
    });
    format!("input{number}")
}

/// Three levels: each record's key and inputs, then what needs its whole group, then the figures.
fn statement(request: &AggregateRequest, limit: usize) -> Sql {
    let (mut sql, mut inputs, mut windows) = (Sql::new("SELECT key"), Vec::new(), String::new());
    for (n, measure) in request.measures.iter().enumerate() {
        let counts = column(&mut inputs, Input::Matches(measure.filter.as_ref()));
        match &measure.function {
            None => sql.push(format_args!(", count(*) FILTER (WHERE {counts})")),
            Some(Function::CountSince(filter)) => {
                let resets = column(&mut inputs, Input::Matches(Some(filter)));
                windows += &format!(", max(rank) FILTER (WHERE {resets}) OVER (PARTITION BY key) AS since{n}");
                sql.push(format_args!(", count(*) FILTER (WHERE {counts} AND coalesce(rank > since{n}, true))"))
            }
            Some(Function::Percentile(percentile)) => {
                let number = column(&mut inputs, Input::Number(&percentile.field));
                sql.push(", percentile_disc(").push_bind(f64::from(percentile.percent.min(100)) / 100.0);
                sql.push(format_args!(") WITHIN GROUP (ORDER BY {number}) FILTER (WHERE {counts})"))
            }
        };
    }
    sql.push(format_args!(" FROM (SELECT *{windows}"));

    sql.push(" FROM (SELECT ARRAY[(extract(epoch FROM create_time) * 1000000)::bigint, sequence] AS rank, ARRAY[");
    for (n, grouping) in request.group_by.iter().enumerate() {
        push_grouping(sql.push(if n == 0 { "" } else { ", " }), grouping);
    }
    sql.push(r#"]::text[] COLLATE "C" AS key"#);
    for (number, input) in inputs.into_iter().enumerate() {
        match input {
            Input::Matches(filter) => filter_sql::push(sql.push(", "), &filter.cloned().unwrap_or_default()),
            Input::Number(field) => _ = sql.push(", (fields -> ").push_bind(field).push(")::bigint"),
        }
        sql.push(format_args!(" AS input{number}"));
    }
    filter_sql::push_from(&mut sql, &request.cluster, &request.query.clone().unwrap_or_default());
    // The fence keeps Postgres from carrying each record's whole jsonb through the sort.
    sql.push(" OFFSET 0) records");
    if let Some(after) = &request.after {
        sql.push(" WHERE key > ").push_bind(&after.parts);
    }
    sql.push(format_args!(") grouped GROUP BY key ORDER BY key LIMIT {limit}"));
    sql
}

fn push_grouping(sql: &mut Sql, grouping: &Grouping) {
    match &grouping.by {
        Some(By::Field(field)) if field == "namespace" => sql.push("namespace"),
        Some(By::Field(field)) if field == "name" => sql.push("name"),
        Some(By::Field(field)) => sql.push("coalesce(fields ->> ").push_bind(field).push(", '')"),
        Some(By::Label(key)) => sql.push("coalesce(labels ->> ").push_bind(key).push(", '')"),
        Some(By::Day(_)) => sql.push("to_char(create_time AT TIME ZONE 'UTC', 'YYYY-MM-DD')"),
        None => sql.push("''"),
    };
}

fn group(row: &PgRow, measures: usize) -> sqlx::Result<Group> {
    let figure = |column| Ok(row.try_get::<Option<i64>, _>(column)?.map(Value::from).unwrap_or_default());
    let figures = (1..=measures).map(figure).collect::<sqlx::Result<_>>()?;
    Ok(Group { key: Some(GroupKey { parts: row.try_get(0)? }), figures })
}
