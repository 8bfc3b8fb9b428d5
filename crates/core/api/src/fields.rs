//! Writing and reading a listing's fields, which travel as JSON.

use std::{borrow::Cow, fmt};

use muster_text::without_nul;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::store::{Listing, Value, value};

impl Listing {
    /// Sets some fields. Of two with one name the later counts, here as in Postgres.
    pub fn add_fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, Value)>) {
        let mut json = std::mem::take(&mut self.fields).into_bytes();
        json.pop();
        for (name, value) in fields.into_iter().filter(|(_, value)| value.value.is_some()) {
            json.push(if json.is_empty() { b'{' } else { b',' });
            // Neither can fail, since they go to memory.
            serde_json::to_writer(&mut json, name).ok();
            json.push(b':');
            serde_json::to_writer(&mut json, &value).ok();
        }
        json.extend((!json.is_empty()).then_some(b'}'));
        self.fields = String::from_utf8(json).unwrap_or_default();
    }

    /// The values of some fields, read in one pass.
    pub fn read_fields<const N: usize>(&self, names: [&str; N]) -> [Option<value::Value>; N] {
        let found = serde_json::Deserializer::from_str(&self.fields).deserialize_map(Wanted(names));
        found.unwrap_or([const { None }; N])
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

struct Wanted<'a, const N: usize>([&'a str; N]);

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
            let Some((_, place)) = self.0.iter().zip(&mut values).find(|(wanted, _)| **wanted == name) else {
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
}
