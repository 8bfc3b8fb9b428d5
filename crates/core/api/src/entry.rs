//! Constructors for the store's messages.

use std::{fmt, time::Duration};

use crate::{
    Time,
    format::ENDED_AT,
    limits::KEY_BYTES,
    store::{
        Entry, Filter, Key, Value, Write,
        filter::{
            Form, Group, Test,
            test::{Operator, Target},
        },
        value,
    },
};

impl Key {
    /// The key of the entry `id` of a kind.
    pub fn new(kind: &str, id: &str) -> Self {
        Self { kind: kind.to_owned(), id: id.to_owned() }
    }

    /// Whether a text can be the kind or the id of an entry.
    pub fn can_hold(part: &str) -> bool {
        (1..=KEY_BYTES).contains(&part.len()) && !part.contains('\0')
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.id)
    }
}

impl Entry {
    /// The entry's key, which is empty if it has none.
    pub fn key(&self) -> &Key {
        static NONE: Key = Key { kind: String::new(), id: String::new() };
        self.key.as_ref().unwrap_or(&NONE)
    }
}

impl Write {
    /// Sets an entry.
    pub fn put(entry: Entry) -> Self {
        Self { entry: Some(entry), ..Self::default() }
    }

    /// Deletes an entry.
    pub fn delete(key: Key) -> Self {
        Self { entry: Some(Entry { key: Some(key), ..Entry::default() }), delete: true, ..Self::default() }
    }

    /// The key that is written, if the write has one.
    pub fn key(&self) -> Option<&Key> {
        self.entry.as_ref()?.key.as_ref()
    }
}

impl Value {
    /// The number, if it is one.
    pub fn number(&self) -> Option<i64> {
        match self.value {
            Some(value::Value::Number(number)) => Some(number),
            _ => None,
        }
    }
}

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        i64::try_from(duration.as_micros()).unwrap_or(i64::MAX).into()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self { value: Some(value::Value::Text(text.to_owned())) }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self { value: Some(value::Value::Number(number)) }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self { value: Some(value::Value::Flag(flag)) }
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        time.micros().into()
    }
}

impl Filter {
    /// Matches what all of `filters` match.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::group(filters, Form::All)
    }

    /// Matches what any of `filters` matches.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::group(filters, Form::Any)
    }

    /// Matches what this filter does not.
    #[must_use]
    pub fn negated(self) -> Self {
        Self { form: Some(Form::None(Group { filters: vec![self] })) }
    }

    /// Tests one field or label.
    pub fn test(target: Target, operator: Operator, value: Option<Value>) -> Self {
        Self { form: Some(Form::Test(Test { target: Some(target), operator: operator.into(), value })) }
    }

    /// Compares a field with a value.
    pub fn field(name: &str, operator: Operator, value: impl Into<Value>) -> Self {
        Self::test(Target::Field(name.to_owned()), operator, Some(value.into()))
    }

    /// Matches records whose field has this value.
    pub fn equal(name: &str, value: impl Into<Value>) -> Self {
        Self::field(name, Operator::Equal, value)
    }

    /// Matches the records whose end the store learned of after a time. An index finds those, however long history is.
    pub fn ended_after(time: Time) -> Self {
        Self::field(ENDED_AT, Operator::Greater, time)
    }

    fn group(filters: impl IntoIterator<Item = Self>, form: fn(Group) -> Form) -> Self {
        match <[Self; 1]>::try_from(filters.into_iter().collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(filters) => Self { form: Some(form(Group { filters })) },
        }
    }
}
