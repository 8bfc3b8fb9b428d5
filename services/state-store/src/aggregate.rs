//! Grouping and measuring records in Postgres.

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    store::{
        AggregateRequest, AggregateResponse, Filter, GroupKey, Value,
        aggregate_request::{Grouping, Measure, Percentile, grouping::By, measure::Function},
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
    Matches(&'a Filter),
    Text(&'a str),
    Number(&'a str),
}

/// Reading jsonb is most of the work, so measures share their inputs. Postgres then shares sorts between them too.
#[derive(Default)]
struct Inputs<'a>(Vec<Input<'a>>);

impl<'a> Inputs<'a> {
    fn column(&mut self, input: Input<'a>) -> String {
        let number = self.0.iter().position(|known| *known == input).unwrap_or_else(|| {
            self.0.push(input);
            self.0.len() - 1
        });
        format!("input{number}")
    }

    /// Appends the start of a FILTER that lets through the records that match.
    fn push_filter<'s>(&mut self, sql: &'s mut Sql, filter: Option<&'a Filter>) -> &'s mut Sql {
        sql.push(" FILTER (WHERE ");
        match filter.map(|filter| (filter, filter_sql::member_equality(filter))) {
            Some((_, Some((field, text)))) => sql.push(self.column(Input::Text(field))).push(" = ").push_bind(text),
            Some((filter, None)) => sql.push(self.column(Input::Matches(filter))),
            None => sql.push("TRUE"),
        }
    }

    fn push_columns(self, sql: &mut Sql) {
        for (number, input) in self.0.into_iter().enumerate() {
            match input {
                Input::Matches(filter) => filter_sql::push(sql.push(", "), filter),
                Input::Text(field) => _ = sql.push(", (fields ->> ").push_bind(field).push(r#") COLLATE "C""#),
                Input::Number(field) => _ = sql.push(", (fields -> ").push_bind(field).push(")::bigint"),
            }
            sql.push(format_args!(" AS input{number}"));
        }
    }
}

/// Three levels: each record's key and inputs, then what needs its whole group, then the figures.
fn statement(request: &AggregateRequest, limit: usize) -> Sql {
    // Columns sort faster than an array does. The constant is for a request with no groupings.
    let parts: Vec<_> = (0..request.group_by.len()).map(|n| format!("key{n}")).collect();
    let (key, order) =
        (format!("ARRAY[{}]::text[]", parts.join(", ")), [&parts[..], &["one".into()]].concat().join(", "));
    let (mut sql, mut inputs) = (Sql::new(format!("SELECT {key}")), Inputs::default());
    for (n, Measure { filter, function }) in request.measures.iter().enumerate() {
        let mut end = ")".to_owned();
        match function {
            None => sql.push(", count(*)"),
            Some(Function::CountSince(_)) => {
                end = format!(" AND coalesce(rank > since{n}, true))");
                sql.push(", count(*)")
            }
            Some(Function::Percentile(Percentile { field, percent })) => {
                sql.push(", percentile_disc(").push_bind(f64::from(*percent.min(&100)) / 100.0);
                sql.push(format_args!(") WITHIN GROUP (ORDER BY {})", inputs.column(Input::Number(field))))
            }
        };
        inputs.push_filter(&mut sql, filter.as_ref()).push(end);
    }
    sql.push(" FROM (SELECT *");
    for (n, measure) in request.measures.iter().enumerate() {
        if let Some(Function::CountSince(filter)) = &measure.function {
            inputs.push_filter(sql.push(", max(rank)"), Some(filter));
            sql.push(format_args!(") OVER (PARTITION BY {order}) AS since{n}"));
        }
    }

    sql.push(" FROM (SELECT ARRAY[(date_part('epoch', create_time) * 1000000)::bigint, sequence] AS rank, 1 AS one");
    for (grouping, part) in request.group_by.iter().zip(&parts) {
        push_grouping(sql.push(", "), grouping);
        sql.push(format_args!(r#"::text COLLATE "C" AS {part}"#));
    }
    inputs.push_columns(&mut sql);
    filter_sql::push_from(&mut sql, &request.cluster, &request.query.clone().unwrap_or_default());
    // The fence keeps Postgres from carrying each record's whole jsonb through the sort.
    sql.push(" OFFSET 0) records");
    if let Some(after) = &request.after {
        sql.push(format_args!(" WHERE {key} > ")).push_bind(&after.parts);
    }
    sql.push(format_args!(") grouped GROUP BY {order} ORDER BY {order} LIMIT {limit}"));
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
