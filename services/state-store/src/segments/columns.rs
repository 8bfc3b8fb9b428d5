//! The stored form of a segment. A change to its columns needs a migration that empties every segment.

use std::{collections::BTreeMap, sync::OnceLock};

use foldhash::HashMap;
use muster_api::{field_key, store::value::Value};
use prost::Message;
use sqlx::{Row, postgres::PgRow};

use super::packed::Packed;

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
    const END_TIME: usize = 6;

    pub fn of(field: &str) -> Option<Self> {
        let place = |names: &[&str]| names.iter().position(|name| *name == field);
        // A filter cannot name the sequence. There, the word would mean a field of the listing.
        let numeric = place(&NUMERIC).filter(|place| *place != Self::SEQUENCE);
        place(&CODED).map(Self::Coded).or(numeric.map(Self::Numeric))
    }
}

/// The SQL for the columns that [`Packer::add`] reads from a row of `store.entries`.
pub(super) fn selected() -> String {
    let coded = CODED[1..].iter().map(|field| format!("(fields -> '{}')::text", field_key(field)));
    let numeric = NUMERIC[2..].iter().map(|field| format!("(fields -> '{}')::bigint", field_key(field)));
    let times = ["(extract(epoch FROM create_time) * 1000000)::bigint", "sequence"].map(str::to_owned);
    let columns = ["to_jsonb(namespace)::text".to_owned()].into_iter().chain(coded).chain(times).chain(numeric);
    columns.enumerate().map(|(place, sql)| format!("{sql} AS column{place}")).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredSegment {
    #[prost(uint32, tag = "1")]
    record_count: u32,
    /// In the order of [`CODED`].
    #[prost(message, repeated, tag = "2")]
    coded: Vec<Coded>,
    /// In the order of [`NUMERIC`].
    #[prost(message, repeated, tag = "3")]
    numeric: Vec<Numeric>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Coded {
    /// The distinct values as JSON, one on each line. An empty line means that the field is unset.
    #[prost(string, tag = "1")]
    values: String,
    /// For each record, the line of its value.
    #[prost(message, required, tag = "2")]
    codes: Packed,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Numeric {
    /// Where the field is unset, this has some other record's number, which packs best.
    #[prost(message, required, tag = "1")]
    numbers: Packed,
    /// For each record, 1 if the field is set.
    #[prost(message, required, tag = "2")]
    is_set: Packed,
}

/// Some builds, by column. A column is unpacked when it is first used.
pub(crate) struct Segment {
    stored: StoredSegment,
    codes: [OnceLock<Vec<i64>>; CODED.len()],
    numbers: [OnceLock<Numbers>; NUMERIC.len()],
}

/// One numeric field of every record of a segment.
pub(crate) struct Numbers {
    numbers: Vec<i64>,
    /// Empty if the field is set in all records.
    is_set: Vec<i64>,
}

impl Numbers {
    pub fn get(&self, record: usize) -> Option<i64> {
        self.numbers.get(record).copied().filter(|_| self.is_set.get(record) != Some(&0))
    }

    /// The smallest and the largest number, if the field is set in all records.
    pub fn bounds(&self) -> Option<[i64; 2]> {
        let all = || self.numbers.iter().copied();
        self.is_set.is_empty().then_some([all().min()?, all().max()?])
    }
}

impl Segment {
    fn new(stored: StoredSegment) -> Self {
        Self { stored, codes: Default::default(), numbers: Default::default() }
    }

    pub(super) fn decode(body: &[u8]) -> sqlx::Result<Self> {
        let stored = StoredSegment::decode(body).map_err(|error| sqlx::Error::Decode(error.into()))?;
        let is_whole = (stored.coded.len(), stored.numeric.len()) == (CODED.len(), NUMERIC.len());
        if is_whole { Ok(Self::new(stored)) } else { Err(sqlx::Error::Decode("a segment lacks columns".into())) }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        self.stored.encode_to_vec()
    }

    pub fn len(&self) -> usize {
        self.stored.record_count as usize
    }

    /// For each record, the place of its value among [`Self::values`].
    pub fn codes(&self, column: usize) -> impl Iterator<Item = usize> {
        let codes = self.codes[column].get_or_init(|| self.stored.coded[column].codes.unpack(self.len()));
        codes.iter().map(|code| *code as usize)
    }

    /// The distinct values of a column, as JSON for [`parse_value`].
    pub fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.stored.coded[column].values.split('\n')
    }

    pub fn numbers(&self, column: usize) -> &Numbers {
        self.numbers[column].get_or_init(|| {
            let Numeric { numbers, is_set } = &self.stored.numeric[column];
            let is_set = if is_set.only() == Some(1) { Vec::new() } else { is_set.unpack(self.len()) };
            Numbers { numbers: numbers.unpack(self.len()), is_set }
        })
    }
}

/// `None` if the field is unset.
pub(crate) fn parse_value(json: &str) -> Option<Value> {
    match serde_json::from_str(json).ok()? {
        serde_json::Value::String(text) => Some(Value::Text(text)),
        serde_json::Value::Bool(flag) => Some(Value::Flag(flag)),
        other => other.as_i64().map(Value::Number),
    }
}

/// Makes a segment from rows.
#[derive(Default)]
pub(super) struct Packer {
    /// For each coded field, the code of each value, and the code of each record.
    coded: [(HashMap<String, i64>, Vec<i64>); CODED.len()],
    numeric: [Vec<Option<i64>>; NUMERIC.len()],
}

impl Packer {
    pub fn len(&self) -> usize {
        self.numeric[Column::CREATE_TIME].len()
    }

    pub fn latest_end(&self) -> Option<i64> {
        self.numeric[Column::END_TIME].iter().copied().max().flatten()
    }

    /// Adds a row that begins with the [`selected`] columns. An outer join's row for an hour with no builds is left out.
    pub fn add(&mut self, row: &PgRow) -> sqlx::Result<()> {
        if row.try_get::<Option<&str>, _>(0)?.is_none() {
            return Ok(());
        }
        for (place, (known, codes)) in self.coded.iter_mut().enumerate() {
            let json = row.try_get::<Option<&str>, _>(place)?.unwrap_or_default();
            let next = known.len() as i64;
            codes.push(known.get(json).copied().unwrap_or_else(|| *known.entry(json.to_owned()).or_insert(next)));
        }
        for (place, numbers) in self.numeric.iter_mut().enumerate() {
            numbers.push(row.try_get(CODED.len() + place)?);
        }
        Ok(())
    }

    pub fn finish(self) -> Segment {
        let record_count = u32::try_from(self.len()).unwrap_or(u32::MAX);
        let coded = self.coded.map(|(known, codes)| {
            let by_code: BTreeMap<_, _> = known.into_iter().map(|(json, code)| (code, json)).collect();
            Coded { values: by_code.into_values().collect::<Vec<_>>().join("\n"), codes: Packed::new(&codes) }
        });
        let numeric = self.numeric.map(|numbers| {
            let filler = numbers.iter().flatten().next().copied().unwrap_or(0);
            let (numbers, is_set): (Vec<_>, Vec<_>) =
                numbers.iter().map(|number| (number.unwrap_or(filler), i64::from(number.is_some()))).unzip();
            Numeric { numbers: Packed::new(&numbers), is_set: Packed::new(&is_set) }
        });
        Segment::new(StoredSegment { record_count, coded: coded.into(), numeric: numeric.into() })
    }
}
