//! What the shared machinery needs to know about a kind of record.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    store::{Entry, Key, Listing, Value, Write},
    v1::{Condition, Transition},
};
use muster_filter::FieldType;
use prost::Message;

/// A kind of record. The record itself is its public API message, which is also how it is stored.
pub trait Kind: Send + Sync + 'static {
    /// The message.
    type Record: Message + Default + Clone + PartialEq + 'static;
    /// State that rules keep with a record, and that the API never shows. `()` if there is none.
    type Private: Message + Default + PartialEq;
    /// The kind's name in the store.
    const NAME: &'static str;
    /// Whether every record has a namespace.
    const NAMESPACED: bool = true;
    /// True for a kind that says what should be, and not what happened. Once DELETED, one is found only by its uid.
    const IS_DECLARED: bool = false;
    /// The names of its phases.
    const PHASES: &'static [&'static str];
    /// What filters and SQL views see, beyond the fields that every record has.
    const FIELDS: &'static [Field<Self::Record>];

    /// The fields that every record has. [`record_header!`](crate::record_header) writes this.
    fn header(record: &Self::Record) -> Header<'_>;
    /// The same, to change. [`record_header!`](crate::record_header) writes this.
    fn header_mut(record: &mut Self::Record) -> HeaderMut<'_>;
    /// Whether its life is over. LOST counts.
    fn is_ended(record: &Self::Record) -> bool;
    /// The observation that it describes.
    fn subject(record: &Self::Record) -> Option<Key>;

    /// What no two live records may both hold. Empty for nothing.
    fn claim(_record: &Self::Record) -> String {
        String::new()
    }

    /// Whether its phase can never change again.
    fn is_final(record: &Self::Record) -> bool {
        Self::is_ended(record) && Self::header(record).phase != "LOST"
    }
}

/// The fields that every record has.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Header<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub phase: &'static str,
    pub reason: &'a str,
    pub message: &'a str,
    pub managed: bool,
    pub create_time: Option<Time>,
    pub observe_time: Option<Time>,
    pub reconcile_error: &'a str,
}

/// The fields that every record has, to change.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct HeaderMut<'a> {
    pub cluster: &'a mut String,
    pub namespace: &'a mut String,
    pub name: &'a mut String,
    pub uid: &'a mut String,
    pub labels: &'a mut BTreeMap<String, String>,
    pub create_time: &'a mut Option<Time>,
    pub update_time: &'a mut Option<Time>,
    pub observe_time: &'a mut Option<Time>,
    pub etag: &'a mut String,
    pub reconcile_error: &'a mut String,
}

/// Writes the parts of a [`Kind`] that follow from the message, given its phase enum.
#[macro_export]
macro_rules! record_header {
    ($phase:ty) => {
        const PHASES: &'static [&'static str] = <$phase as strum::VariantNames>::VARIANTS.split_at(1).1;

        fn header(record: &Self::Record) -> $crate::Header<'_> {
            $crate::Header {
                namespace: &record.namespace,
                name: &record.name,
                uid: &record.uid,
                labels: &record.labels,
                phase: record.phase().as_str_name(),
                reason: &record.reason,
                message: &record.message,
                managed: record.managed,
                create_time: record.create_time,
                observe_time: record.observe_time,
                reconcile_error: &record.reconcile_error,
            }
        }

        fn header_mut(record: &mut Self::Record) -> $crate::HeaderMut<'_> {
            $crate::HeaderMut {
                cluster: &mut record.cluster,
                namespace: &mut record.namespace,
                name: &mut record.name,
                uid: &mut record.uid,
                labels: &mut record.labels,
                create_time: &mut record.create_time,
                update_time: &mut record.update_time,
                observe_time: &mut record.observe_time,
                etag: &mut record.etag,
                reconcile_error: &mut record.reconcile_error,
            }
        }
    };
}

/// A field that filters and SQL views see: its name, and how to read it.
pub enum Field<R> {
    /// Text. `None` reads as empty.
    Text(&'static str, fn(&R) -> Option<&str>),
    /// An enum, with the names of its values.
    Choice(&'static str, &'static [&'static str], fn(&R) -> Option<&str>),
    /// A whole number.
    Number(&'static str, fn(&R) -> Option<i64>),
    /// A time.
    Time(&'static str, fn(&R) -> Option<Time>),
    /// A duration.
    Duration(&'static str, fn(&R) -> Option<Duration>),
    /// True or false.
    Flag(&'static str, fn(&R) -> bool),
}

impl<R> Field<R> {
    fn declaration(&self) -> (&'static str, FieldType) {
        match *self {
            Self::Text(name, _) => (name, FieldType::Text),
            Self::Choice(name, values, _) => (name, FieldType::Choice(values)),
            Self::Number(name, _) => (name, FieldType::Number),
            Self::Time(name, _) => (name, FieldType::Time),
            Self::Duration(name, _) => (name, FieldType::Duration),
            Self::Flag(name, _) => (name, FieldType::Flag),
        }
    }

    fn read(&self, record: &R) -> Option<Value> {
        match self {
            Self::Text(_, read) => Some(read(record).unwrap_or_default().into()),
            Self::Choice(_, _, read) => read(record).map(Value::from),
            Self::Number(_, read) => read(record).map(Value::from),
            Self::Time(_, read) => read(record).map(Value::from),
            Self::Duration(_, read) => read(record).map(Value::from),
            Self::Flag(_, read) => Some(read(record).into()),
        }
    }
}

/// Every field that a filter on this kind may name.
pub fn fields_of<K: Kind>() -> Vec<(&'static str, FieldType)> {
    let shared = [
        ("namespace", FieldType::Text),
        ("name", FieldType::Text),
        ("uid", FieldType::Text),
        ("phase", FieldType::Choice(K::PHASES)),
        ("reason", FieldType::Text),
        ("message", FieldType::Text),
        ("managed", FieldType::Flag),
        ("create_time", FieldType::Time),
        ("update_time", FieldType::Time),
        ("observe_time", FieldType::Time),
        ("reconcile_error", FieldType::Text),
    ];
    shared.into_iter().chain(K::FIELDS.iter().map(Field::declaration)).collect()
}

/// The write that turns `before` into `after`. If the phase or the reason is new, or `cause` has a caller, it has a
/// transition, whose cause is taken from `cause`. `sequence` orders records that were created at the same time.
pub fn to_write<K: Kind>(before: Option<&K::Record>, after: &K::Record, sequence: i64, cause: Transition) -> Write {
    let (was, now) = (before.map(K::header).map(|was| (was.phase, was.reason)), K::header(after));
    let transition = (was != Some((now.phase, now.reason)) || !cause.caller.is_empty()).then(|| Transition {
        previous_phase: was.unwrap_or_default().0.to_owned(),
        phase: now.phase.to_owned(),
        reason: now.reason.to_owned(),
        message: now.message.to_owned(),
        ..cause
    });
    Write { transition, ..Write::put(to_entry::<K>(after, sequence)) }
}

fn to_entry<K: Kind>(record: &K::Record, sequence: i64) -> Entry {
    let header = K::header(record);
    let shared = [
        ("phase", Some(header.phase.into())),
        ("reason", Some(header.reason.into())),
        ("message", Some(header.message.into())),
        ("managed", Some(header.managed.into())),
        ("observe_time", header.observe_time.map(Value::from)),
        ("reconcile_error", Some(header.reconcile_error.into())),
    ];
    let own = K::FIELDS.iter().map(|field| (field.declaration().0, field.read(record)));
    let mut listing = Listing {
        namespace: header.namespace.to_owned(),
        name: header.name.to_owned(),
        create_time: header.create_time,
        sequence,
        labels: header.labels.clone(),
        fields: String::new(),
    };
    listing.add_fields(shared.into_iter().chain(own).filter_map(|(name, value)| Some((name, value?))));
    Entry {
        key: Some(Key::new(K::NAME, header.uid)),
        body: record.encode_to_vec().into(),
        listing: Some(listing),
        ended: K::is_ended(record),
        subject: K::subject(record),
        claim: K::claim(record),
        ..Entry::default()
    }
}

/// A record as a rule wants it to be.
#[derive(Clone, Debug, PartialEq)]
pub struct Update<R> {
    /// The record.
    pub record: R,
    /// When it came into its phase and reason, by the object's own account.
    pub since: Option<Time>,
    /// When the rule would decide otherwise with no further event.
    pub deadline: Option<Time>,
}

impl<R> Update<R> {
    /// A record that has been in its state since some time, with no deadline.
    pub fn new(record: R, since: Option<Time>) -> Self {
        Self { record, since, deadline: None }
    }
}

/// Sets a condition among `conditions`, to Unknown if `holds` is `None`. Its time moves to `since` only if its status changes.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    name: &str,
    holds: impl Into<Option<bool>>,
    (reason, message): (String, String),
    since: Option<Time>,
) {
    let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" }).to_owned();
    let old = conditions.extract_if(.., |condition| condition.r#type == name).next().filter(|old| old.status == status);
    let last_transition_time = old.map_or(since, |old| old.last_transition_time);
    conditions.push(Condition { r#type: name.to_owned(), status, reason, message, last_transition_time });
    conditions.sort_by(|a, b| a.r#type.cmp(&b.r#type));
}
