//! Turning a filter into SQL. Every name and value from the caller is a bound parameter.
//!
//! Each test is true or false and never NULL, so that negating it agrees with `muster_filter::matches`.

use muster_api::{
    Time, field_key,
    format::ENDED_AT,
    store::{
        Filter, Query,
        filter::{
            Form, Group, Test,
            test::{Operator, Target},
        },
        value::Value,
    },
};
use sqlx::{Postgres, QueryBuilder};

use crate::{job_labels::Repeated, rows};

pub(crate) type Sql = QueryBuilder<Postgres>;

/// The order of a list.
pub(crate) const NEWEST_FIRST: &str = " ORDER BY create_time DESC, sequence DESC, id DESC";
/// The same order as far as the indexes have it. They leave out the id, which would double their size.
pub(crate) const NEWEST_PLACE_FIRST: &str = " ORDER BY create_time DESC, sequence DESC";
const TEXT_COLUMNS: [&str; 3] = ["uid", "namespace", "name"];

/// Appends the FROM and WHERE clauses that select a query's records.
pub(crate) fn push_from(sql: &mut Sql, cluster: &str, query: &Query) {
    sql.push(" FROM (SELECT * FROM store.entries WHERE cluster = ").push_bind(cluster);
    sql.push(" AND kind = ").push_bind(&query.kind);
    // Look a uid or a name up first, behind `OFFSET 0`. With stale statistics, Postgres would otherwise scan the whole
    // kind in list order to avoid a sort.
    match TEXT_COLUMNS.map(|field| required_text(query.filter.as_ref()?, field)) {
        [Some(uid), ..] => sql.push(" AND id = ").push_bind(uid).push(" OFFSET 0"),
        [_, namespace, Some(name)] => {
            sql.push(" AND name = ").push_bind(name);
            if let Some(namespace) = namespace {
                sql.push(" AND store.name_scope(cluster, kind, namespace) = store.name_scope(").push_bind(cluster);
                sql.push(", ").push_bind(&query.kind).push(", ").push_bind(namespace).push(")");
            }
            sql.push(NEWEST_PLACE_FIRST).push(" OFFSET 0")
        }
        _ => match ended_after(query) {
            Some(time) => sql.push(" AND ended_at > ").push_bind(rows::timestamp(time)).push(" OFFSET 0"),
            None => sql,
        },
    };
    push_where(sql, query);
}

/// The time after which all of a query's records have ended, if it has one. Those few are then found first.
///
/// `None` if the records were also created after that time. An index in list order then reads no more of them, and can
/// stop when the page is full.
pub(crate) fn ended_after(query: &Query) -> Option<Time> {
    let filter = query.filter.as_ref()?;
    let [ended_after, created_after] = [ENDED_AT, "create_time"].map(|field| muster_filter::period(filter, &[field]).0);
    ended_after.filter(|_| created_after < ended_after)
}

/// Like [`push_from`], but only over the live records and the `ended_limit` that ended last. The cost therefore does
/// not grow with history.
pub(crate) fn push_from_recent(sql: &mut Sql, cluster: &str, query: &Query, ended_limit: u32) {
    let select = |sql: &mut Sql| {
        sql.push("(SELECT * FROM store.entries WHERE cluster = ").push_bind(cluster);
        sql.push(" AND kind = ").push_bind(&query.kind);
    };
    select(sql.push(" FROM ("));
    select(sql.push(" AND ended_at IS NULL OFFSET 0) UNION ALL "));
    sql.push(format_args!(" AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT {ended_limit})"));
    push_where(sql, query);
}

fn push_where(sql: &mut Sql, query: &Query) {
    sql.push(") entries WHERE create_time IS NOT NULL");
    if let Some(filter) = &query.filter {
        push(sql.push(" AND "), filter);
    }
    push_period(sql, query);
}

/// The target and the text, if a filter is a single test that they are equal.
pub(crate) fn text_equality(filter: &Filter) -> Option<(&Target, &str)> {
    let Some(Form::Test(test)) = &filter.form else { return None };
    let (Operator::Equal, Some(Value::Text(text))) = operand(test) else { return None };
    Some((test.target.as_ref()?, text))
}

/// The text that `field` must equal in every record that matches a filter.
pub(crate) fn required_text<'a>(filter: &'a Filter, field: &str) -> Option<&'a str> {
    if let Some(Form::All(group)) = &filter.form {
        return group.filters.iter().find_map(|filter| required_text(filter, field));
    }
    let (Target::Field(name), text) = text_equality(filter)? else { return None };
    (name == field).then_some(text)
}

/// The key and the text, if a filter is a single test that a key of the `fields` column equals a text.
pub(crate) fn member_equality(filter: &Filter) -> Option<(&str, &str)> {
    let (Target::Field(name), text) = text_equality(filter)? else { return None };
    (!TEXT_COLUMNS.contains(&name.as_str())).then_some((name, text))
}

/// Appends the bounds on `create_time` that a query implies, in a form that an index can use.
pub(crate) fn push_period(sql: &mut Sql, query: &Query) {
    let period = query.filter.as_ref().map(|filter| muster_filter::period(filter, &["create_time"]));
    let (start, end) = period.unwrap_or_default();
    for (test, bound) in [(" AND create_time >= ", start), (" AND create_time <= ", end)] {
        if let Some(bound) = bound {
            sql.push(test).push_bind(rows::timestamp(bound));
        }
    }
}

/// Appends a condition on a row of `store.entries`.
pub(crate) fn push(sql: &mut Sql, filter: &Filter) {
    match &filter.form {
        None => push_group(sql, &Group::default(), "TRUE", " AND "),
        Some(Form::All(group)) => push_group(sql, group, "TRUE", " AND "),
        Some(Form::Any(group)) => push_group(sql, group, "FALSE", " OR "),
        Some(Form::None(group)) => push_group(sql.push("NOT "), group, "FALSE", " OR "),
        Some(Form::Test(test)) => {
            push_test(sql.push("("), test).push(")");
        }
    }
}

fn push_group(sql: &mut Sql, group: &Group, when_empty: &'static str, separator: &'static str) {
    sql.push("(").push(when_empty);
    for filter in &group.filters {
        push(sql.push(separator), filter);
    }
    sql.push(")");
}

fn push_test<'a>(sql: &'a mut Sql, test: &Test) -> &'a mut Sql {
    match &test.target {
        None => sql.push("FALSE"),
        Some(Target::Label(key)) => push_member(sql, labels_with(key), key, test),
        Some(Target::Field(name)) => match name.as_str() {
            "uid" => push_text_column(sql, "id", test),
            "namespace" => push_text_column(sql, "namespace", test),
            "name" => push_text_column(sql, "name", test),
            "create_time" => push_time_column(sql, "create_time", test),
            "update_time" => push_time_column(sql, "update_time", test),
            ENDED_AT => push_time_column(sql.push("ended_at IS NOT NULL AND "), "ended_at", test),
            _ => {
                if muster_filter::holds(test, None) {
                    sql.push("NOT fields ? ").push_bind(field_key(name)).push(" OR ");
                }
                push_member(sql, "fields", field_key(name), test)
            }
        },
    }
}

/// The SQL for those of a row's labels among which `key` is, if the record has it.
pub(crate) fn labels_with(key: &str) -> &'static str {
    if Repeated::by(key).is_some() { "store.all_labels(labels, job_labels, name, subject_id)" } else { "labels" }
}

fn operand(test: &Test) -> (Operator, Option<&Value>) {
    (test.operator(), test.value.as_ref().and_then(|value| value.value.as_ref()))
}

fn comparison(operator: Operator) -> &'static str {
    match operator {
        Operator::Less => " < ",
        Operator::Greater => " > ",
        _ => " = ",
    }
}

fn push_text_column<'a>(sql: &'a mut Sql, column: &'static str, test: &Test) -> &'a mut Sql {
    match operand(test) {
        (Operator::Present, _) => sql.push("TRUE"),
        (Operator::Equal, Some(Value::Text(text))) => sql.push(column).push(" = ").push_bind(text),
        (Operator::Prefix, Some(Value::Text(text))) => sql.push(column).push(" ^@ ").push_bind(text),
        _ => sql.push("FALSE"),
    }
}

fn push_time_column<'a>(sql: &'a mut Sql, column: &'static str, test: &Test) -> &'a mut Sql {
    match operand(test) {
        (Operator::Present, _) => sql.push("TRUE"),
        (operator @ (Operator::Equal | Operator::Less | Operator::Greater), Some(Value::Number(micros))) => {
            sql.push(column).push(comparison(operator)).push_bind(rows::timestamp(Time::from_micros(*micros)))
        }
        _ => sql.push("FALSE"),
    }
}

/// Tests one member of a jsonb column.
fn push_member<'a>(sql: &'a mut Sql, column: &'static str, key: &str, test: &Test) -> &'a mut Sql {
    fn typed<'a>(sql: &'a mut Sql, column: &'static str, key: &str, json_type: &'static str) -> &'a mut Sql {
        sql.push(format_args!("jsonb_typeof({column} -> ")).push_bind(key);
        sql.push(format_args!(") IS NOT DISTINCT FROM '{json_type}' AND "))
    }
    let json = test.value.as_ref().map(|value| serde_json::json!(value));
    match operand(test) {
        (Operator::Present, _) => sql.push(column).push(" ? ").push_bind(key),
        (Operator::Equal, Some(_)) => sql.push(column).push(" @> ").push_bind(serde_json::json!({ key: json })),
        (operator @ (Operator::Less | Operator::Greater), Some(Value::Number(_))) => {
            typed(sql, column, key, "number").push(column).push(" -> ").push_bind(key);
            sql.push(comparison(operator)).push_bind(json)
        }
        (Operator::Prefix, Some(Value::Text(text))) => {
            typed(sql, column, key, "string").push(column).push(" ->> ").push_bind(key).push(" ^@ ").push_bind(text)
        }
        _ => sql.push("FALSE"),
    }
}
