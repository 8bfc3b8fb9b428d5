//! Writing and reading a listing's fields, which travel as JSON.

use std::{borrow::Cow, fmt};

use muster_text::without_nul;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::store::{Listing, Value, value};

/// The keys under which the most common fields are stored. A name would otherwise take more room than its value.
///
/// The SQL function `store.key` has the same table. A change to it needs a migration.
pub const SHORT_KEYS: [(&str, &str); 22] = [
    ("attempt_count", "A"),
    ("duration", "B"),
    ("end_time", "C"),
    ("message", "D"),
    ("node", "E"),
    ("observe_time", "F"),
    ("phase", "G"),
    ("pod.name", "H"),
    ("pod.uid", "I"),
    ("pool_uid", "J"),
    ("queue_duration", "K"),
    ("reason", "L"),
    ("restart_count", "M"),
    ("run_duration", "N"),
    ("series", "O"),
    ("source.kind", "P"),
    ("source.name", "Q"),
    ("source.uid", "R"),
    ("start_time", "S"),
    ("startup_duration", "T"),
    ("workload.kind", "U"),
    ("workload.uid", "V"),
];

/// The key of a field in [`Listing::fields`].
pub fn field_key(name: &str) -> &str {
    SHORT_KEYS.iter().find(|(long, _)| *long == name).map_or(name, |(_, short)| short)
}

impl Listing {
    /// Sets some fields. Of two with one name the later counts, here as in Postgres.
    pub fn add_fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, Value)>) {
        let mut json = std::mem::take(&mut self.fields).into_bytes();
        json.pop();
        for (name, value) in fields.into_iter().filter(|(_, value)| value.value.is_some()) {
            json.push(if json.is_empty() { b'{' } else { b',' });
            // Neither can fail, since they go to memory.
            serde_json::to_writer(&mut json, field_key(name)).ok();
            json.push(b':');
            serde_json::to_writer(&mut json, &value).ok();
        }
        json.extend((!json.is_empty()).then_some(b'}'));
        self.fields = String::from_utf8(json).unwrap_or_default();
    }

    /// The values of some fields, read in one pass.
    pub fn read_fields<const N: usize>(&self, names: [&str; N]) -> [Option<value::Value>; N] {
        let wanted = Wanted(names.map(|name| [field_key(name), name]));
        let found = serde_json::Deserializer::from_str(&self.fields).deserialize_map(wanted);
        found.unwrap_or([const { None }; N])
    }
}

impl value::Value {
    /// Whether this is empty text or false. A listing may leave such a field out, and filters cannot tell.
    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Flag(false)) || matches!(self, Self::Text(text) if text.is_empty())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Some(value::Value::Text(text)) => serializer.serialize_str(&without_nul(text)),
            Some(value::Value::Number(number)) => serializer.serialize_i64(*number),
            Some(value::Value::Flag(flag)) => serializer.serialize_bool(*flag),
            None => serializer.serialize_none(),
        }
    }
}

/// Each field's key and name. The change log of release 0.1.0 has the names.
struct Wanted<'a, const N: usize>([[&'a str; 2]; N]);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, const N: usize> Visitor<'de> for Wanted<'_, N> {
    type Value = [Option<value::Value>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut values = [const { None }; N];
        while let Some(Name(name)) = map.next_key()? {
            let Some((_, place)) = self.0.iter().zip(&mut values).find(|(wanted, _)| wanted.contains(&&*name)) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            *place = match map.next_value()? {
                serde_json::Value::String(text) => Some(value::Value::Text(text)),
                serde_json::Value::Bool(flag) => Some(value::Value::Flag(flag)),
                other => other.as_i64().map(value::Value::Number),
            };
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_read_as_they_were_last_set_whatever_their_text() {
        let mut listing = Listing::default();
        listing.add_fields([("unset", Value::default())]);
        assert_eq!((listing.fields.as_str(), listing.read_fields(["a"])), ("", [None]));

        listing.add_fields([("a\"", "\"}\0".into()), ("b", 1.into()), ("c", true.into())]);
        listing.add_fields([("b", i64::MIN.into())]);
        let expected = [Value::from("\"}\u{fffd}"), i64::MIN.into(), true.into(), Value::default()];
        assert_eq!(listing.read_fields(["a\"", "b", "c", "unset"]), expected.map(|it| it.value));
    }

    #[test]
    fn a_field_is_written_under_its_short_key_and_read_under_either() {
        let mut listing = Listing::default();
        listing.add_fields([("phase", "FAILED".into())]);
        assert_eq!(listing.fields, r#"{"G":"FAILED"}"#);
        let released = Listing { fields: r#"{"phase":"FAILED"}"#.into(), ..Listing::default() };
        assert_eq!(
            [listing, released].map(|it| it.read_fields(["phase"])),
            [(); 2].map(|()| [Value::from("FAILED").value])
        );
    }
}
