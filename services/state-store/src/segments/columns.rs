//! The stored form of a segment. A change to its columns needs a migration that empties every segment.

use std::collections::HashMap;

use muster_api::store::value::Value;
use sqlx::{Row, postgres::PgRow};

/// The fields that have few values. Each is stored as its distinct values, and a code for each record.
const CODED: [&str; 7] = ["namespace", "series", "phase", "failure_class", "failure_reason", "node", "in_run"];
/// The fields that are numbers.
const NUMERIC: [&str; 7] =
    ["create_time", "sequence", "duration", "queue_duration", "startup_duration", "run_duration", "end_time"];

/// Where a field is in a segment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Column {
    Coded(usize),
    Numeric(usize),
}

impl Column {
    pub const CREATE_TIME: usize = 0;
    pub const SEQUENCE: usize = 1;

    pub fn of(field: &str) -> Option<Self> {
        let place = |names: &[&str]| names.iter().position(|name| *name == field);
        // A filter cannot name the sequence. There, the word would mean a field of the listing.
        let numeric = place(&NUMERIC).filter(|place| *place != Self::SEQUENCE);
        place(&CODED).map(Self::Coded).or(numeric.map(Self::Numeric))
    }
}

/// The SQL for the columns that [`Packer::add`] reads from a row of `store.entries`.
pub(super) fn selected() -> String {
    let coded = CODED[1..].iter().map(|field| format!("(fields -> '{field}')::text"));
    let numeric = NUMERIC[2..].iter().map(|field| format!("(fields -> '{field}')::bigint"));
    let times = ["(extract(epoch FROM create_time) * 1000000)::bigint", "sequence"].map(str::to_owned);
    let columns = ["to_jsonb(namespace)::text".to_owned()].into_iter().chain(coded).chain(times).chain(numeric);
    columns.enumerate().map(|(place, sql)| format!("{sql} AS column{place}")).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Segment {
    /// In the order of [`CODED`].
    #[prost(message, repeated, tag = "1")]
    coded: Vec<Coded>,
    /// In the order of [`NUMERIC`].
    #[prost(message, repeated, tag = "2")]
    numeric: Vec<Numeric>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Coded {
    /// The distinct values, as JSON. An empty one means that the field is unset.
    #[prost(string, repeated, tag = "1")]
    values: Vec<String>,
    /// For each record, the place of its value.
    #[prost(uint32, repeated, tag = "2")]
    codes: Vec<u32>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Numeric {
    /// Zero where the field is unset.
    #[prost(sint64, repeated, tag = "1")]
    numbers: Vec<i64>,
    #[prost(bool, repeated, tag = "2")]
    is_set: Vec<bool>,
}

impl Segment {
    pub fn len(&self) -> usize {
        self.codes(0).len()
    }

    pub fn codes(&self, column: usize) -> &[u32] {
        self.coded.get(column).map_or(&[], |coded| &coded.codes)
    }

    /// The values that the codes of a column stand for.
    pub fn values(&self, column: usize) -> impl Iterator<Item = Option<Value>> {
        let values = self.coded.get(column).into_iter().flat_map(|coded| &coded.values);
        values.map(|json| match serde_json::from_str(json).ok()? {
            serde_json::Value::String(text) => Some(Value::Text(text)),
            serde_json::Value::Bool(flag) => Some(Value::Flag(flag)),
            other => other.as_i64().map(Value::Number),
        })
    }

    pub fn number(&self, column: usize, record: usize) -> Option<i64> {
        let numeric = self.numeric.get(column)?;
        numeric.numbers.get(record).copied().filter(|_| numeric.is_set.get(record) == Some(&true))
    }
}

/// Makes a segment from rows.
#[derive(Default)]
pub(super) struct Packer {
    coded: [(Coded, HashMap<String, u32>); CODED.len()],
    numeric: [Numeric; NUMERIC.len()],
}

impl Packer {
    pub fn len(&self) -> usize {
        self.numeric[Column::CREATE_TIME].numbers.len()
    }

    /// Adds a row that begins with the [`selected`] columns. An outer join's row for an hour with no builds is left out.
    pub fn add(&mut self, row: &PgRow) -> sqlx::Result<()> {
        if row.try_get::<Option<&str>, _>(0)?.is_none() {
            return Ok(());
        }
        for (place, (column, known)) in self.coded.iter_mut().enumerate() {
            let json = row.try_get::<Option<&str>, _>(place)?.unwrap_or_default();
            let code = known.get(json).copied().unwrap_or_else(|| {
                let code = u32::try_from(known.len()).unwrap_or(u32::MAX);
                column.values.push(json.to_owned());
                known.insert(json.to_owned(), code);
                code
            });
            column.codes.push(code);
        }
        for (place, column) in self.numeric.iter_mut().enumerate() {
            let number: Option<i64> = row.try_get(CODED.len() + place)?;
            column.numbers.push(number.unwrap_or(0));
            column.is_set.push(number.is_some());
        }
        Ok(())
    }

    pub fn finish(self) -> Segment {
        Segment { coded: self.coded.map(|(column, _)| column).into(), numeric: self.numeric.into() }
    }
}
