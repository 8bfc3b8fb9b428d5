//! Grouping and measuring records in Postgres.

use muster_api::field_key;
use muster_api::store::{
    AggregateRequest, Filter, GroupKey, Value,
    aggregate_request::{Grouping, Measure, Percentile, grouping::By, measure::Function},
    aggregate_response::Group,
};
use sqlx::{Row, postgres::PgRow};

use crate::{
    filter_sql::{self, Sql},
    pool::Pool,
};

/// The first `limit` groups.
pub(super) async fn groups(pool: &Pool, request: &AggregateRequest, limit: usize) -> sqlx::Result<Vec<Group>> {
    let rows = statement(request, limit).build().persistent(false).fetch_all(pool).await?;
    rows.iter().map(|row| group(row, request.measures.len())).collect()
}

/// A column that the inner query computes for each record.
#[derive(PartialEq)]
enum Input<'a> {
    Matches(&'a Filter),
    Text(&'a str),
    Number(&'a str),
}

/// The inner query's columns. Reading jsonb is most of the cost, so measures with the same input share a column.
/// Postgres then also shares a sort between them.
#[derive(Default)]
struct Inputs<'a>(Vec<Input<'a>>);

impl<'a> Inputs<'a> {
    /// The name of the column for `input`, which is added if it is new.
    fn column(&mut self, input: Input<'a>) -> String {
        let number = self.0.iter().position(|known| *known == input).unwrap_or_else(|| {
            self.0.push(input);
            self.0.len() - 1
        });
        format!("input{number}")
    }

    /// Appends a condition that is true for matching records, and false or NULL for the others.
    fn push_test<'s>(&mut self, sql: &'s mut Sql, filter: Option<&'a Filter>) -> &'s mut Sql {
        match filter.map(|filter| (filter, filter_sql::member_equality(filter))) {
            Some((_, Some((field, text)))) => sql.push(self.column(Input::Text(field))).push(" = ").push_bind(text),
            Some((filter, None)) => sql.push(self.column(Input::Matches(filter))),
            None => sql.push("TRUE"),
        }
    }

    fn push_measure(&mut self, sql: &mut Sql, Measure { filter, function }: &'a Measure) {
        let mut end = ")";
        match function {
            None => sql.push("count(*) FILTER (WHERE "),
            Some(Function::Percentile(Percentile { field, percent: 100.. })) => {
                sql.push(format_args!("max({}) FILTER (WHERE ", self.column(Input::Number(field))))
            }
            Some(Function::Percentile(Percentile { field, percent })) => {
                sql.push("percentile_disc(").push_bind(f64::from(*percent) / 100.0);
                sql.push(format_args!(") WITHIN GROUP (ORDER BY {}) FILTER (WHERE ", self.column(Input::Number(field))))
            }
            Some(Function::Sum(field)) => {
                end = ")::bigint";
                sql.push(format_args!("sum({}) FILTER (WHERE ", self.column(Input::Number(field))))
            }
            // Takes the records that match the measure's filter or `stop`, newest first, and counts those before the
            // first that matches `stop`. The appended `true` covers a group in which none does.
            Some(Function::CountSince(stop)) => {
                let stops = self.column(Input::Matches(stop));
                end = ") || true, true)::bigint - 1";
                sql.push(format_args!(
                    "array_position(array_agg({stops} ORDER BY create_time DESC, sequence DESC, {stops} DESC)"
                ));
                sql.push(format_args!(" FILTER (WHERE {stops} OR "))
            }
        };
        self.push_test(sql, filter.as_ref()).push(end);
    }

    fn push_columns(self, sql: &mut Sql) {
        for (number, input) in self.0.into_iter().enumerate() {
            match input {
                Input::Matches(filter) => filter_sql::push(sql.push(", "), filter),
                Input::Text(field) => {
                    _ = sql.push(", coalesce(fields ->> ").push_bind(field_key(field)).push(r#", '') COLLATE "C""#)
                }
                Input::Number(field) => _ = sql.push(", (fields -> ").push_bind(field_key(field)).push(")::bigint"),
            }
            sql.push(format_args!(" AS input{number}"));
        }
    }
}

/// The inner query computes each record's group key and inputs. The outer query computes the measures.
fn statement(request: &AggregateRequest, limit: usize) -> Sql {
    // Group by separate columns, which sort faster than an array. An unset grouping is constant and gets no column.
    let part = |(n, grouping): (_, &Grouping)| grouping.by.as_ref().map(|_| format!("key{n}"));
    let parts: Vec<_> = request.group_by.iter().enumerate().map(part).collect();
    let key = parts.iter().map(|part| part.as_deref().unwrap_or("''")).collect::<Vec<_>>().join(", ");
    let key = format!(r#"ARRAY[{key}]::text[] COLLATE "C""#);
    let mut sql = Sql::new(format!("SELECT {key}"));
    let mut inputs = Inputs::default();
    request.measures.iter().for_each(|measure| inputs.push_measure(sql.push(", "), measure));

    sql.push(" FROM (SELECT create_time, sequence");
    for (grouping, part) in request.group_by.iter().zip(&parts) {
        let (Some(by), Some(part)) = (&grouping.by, part) else { continue };
        push_grouping(sql.push(", "), by);
        sql.push(format_args!(r#"::text COLLATE "C" AS {part}"#));
    }
    inputs.push_columns(&mut sql);
    let query = request.query.clone().unwrap_or_default();
    match request.ended_limit {
        0 => filter_sql::push_from(&mut sql, &request.cluster, &query),
        limit => filter_sql::push_from_recent(&mut sql, &request.cluster, &query, limit),
    }
    // `OFFSET 0` keeps Postgres from carrying each record's whole jsonb through the sort.
    sql.push(" OFFSET 0) records");
    if let Some(after) = &request.after {
        sql.push(format_args!(" WHERE {key} > ")).push_bind(&after.parts);
    }
    match parts.into_iter().flatten().collect::<Vec<_>>().join(", ") {
        order if order.is_empty() => sql.push(" HAVING count(*) > 0"),
        order => sql.push(format_args!(" GROUP BY {order} ORDER BY {order} LIMIT {limit}")),
    };
    sql
}

fn push_grouping(sql: &mut Sql, by: &By) {
    match by {
        By::Field(field) if field == "namespace" => sql.push("namespace"),
        By::Field(field) if field == "name" => sql.push("name"),
        By::Field(field) => sql.push("coalesce(fields ->> ").push_bind(field_key(field)).push(", '')"),
        By::Label(key) => {
            sql.push(format_args!("coalesce({} ->> ", filter_sql::labels_with(key))).push_bind(key).push(", '')")
        }
        By::Day(_) => sql.push("to_char(create_time AT TIME ZONE 'UTC', 'YYYY-MM-DD')"),
    };
}

fn group(row: &PgRow, measures: usize) -> sqlx::Result<Group> {
    let figure = |column| Ok(row.try_get::<Option<i64>, _>(column)?.map(Value::from).unwrap_or_default());
    let figures = (1..=measures).map(figure).collect::<sqlx::Result<_>>()?;
    Ok(Group { key: Some(GroupKey { parts: row.try_get(0)? }), figures })
}
