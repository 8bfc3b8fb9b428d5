//! The trait that describes a kind of record, and how a record becomes an entry of the store.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    store::{Entry, Filter, Key, Listing, Placement, Value, Write},
    v1::{Condition, Problem, Span, Transition, problem::Severity, timeline_entry::Weight},
};
use muster_filter::FieldType;
use muster_text::path;
use prost::Message;

use crate::{
    column::{Columns, Shown},
    signal::{Signal, Trouble},
    span,
    trailer::Trailer,
};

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
    /// True if its records say what should be, and not what happened. A DELETED one is found only by its uid.
    const IS_DECLARED: bool = false;
    /// The names of its phases.
    const PHASES: &'static [&'static str];
    /// What filters and SQL views see, beyond the fields that every record has.
    const FIELDS: &'static [Field<Self::Record>];
    /// The fields that callers may set, in the order of a manifest. Update masks are checked against them.
    const SETTABLE: &'static [Settable<Self::Record>] = &[];

    /// The fields that every record has. [`record_header!`](crate::record_header) writes this.
    fn header(record: &Self::Record) -> Header<'_>;
    /// Those fields, to change. [`record_header!`](crate::record_header) writes this.
    fn header_mut(record: &mut Self::Record) -> HeaderMut<'_>;
    /// Whether the record's life is over. LOST counts.
    fn is_ended(record: &Self::Record) -> bool;
    /// The key of the observation that the record describes.
    fn subject(record: &Self::Record) -> Option<Key>;

    /// The record's unique claim: the store refuses a second live record with the same one. Empty for none.
    fn claim(_record: &Self::Record) -> String {
        String::new()
    }

    /// Whether the record's phase can never change again.
    fn is_final(record: &Self::Record) -> bool {
        Self::is_ended(record) && Self::header(record).phase != "LOST"
    }

    /// The records that summaries count. The default is all.
    fn counted() -> Filter {
        Filter::default()
    }

    /// The records that a list or a watch of all namespaces shows. The default is all.
    fn listed_across_namespaces() -> Option<Filter> {
        None
    }

    /// Why the record needs attention, if it does. The API, the CLI, metrics and dashboards all use this answer.
    fn problem(_record: &Self::Record) -> Option<Problem> {
        None
    }

    /// What the findings service hears of the record's state. `None` if it should hear nothing yet.
    ///
    /// The default tells of the worst problem of a live record.
    fn signal(record: &Self::Record) -> Option<Signal> {
        Some(Signal { trouble: live_trouble::<Self>(record), ..Signal::default() })
    }

    /// How much attention the record's state deserves on the timeline.
    fn weight(record: &Self::Record) -> Weight {
        weight_by_problem::<Self>(record)
    }

    /// The Node that the record is on, or stands for. Empty for none.
    fn node(_record: &Self::Record) -> &str {
        ""
    }

    /// The uid of the pool that the record is, or belongs to. Empty for none.
    fn pool_uid(_record: &Self::Record) -> &str {
        ""
    }

    /// Removes whatever would be a guess while Muster's view of the record's namespace is stale.
    fn withhold(_record: &mut Self::Record) {}

    /// The record's own columns in a table.
    fn columns(record: &Self::Record) -> Columns<'_> {
        Columns { usual: vec![("REASON", Shown::Text(Self::header(record).reason))], wide: Vec::new() }
    }

    /// The periods of the record's life, given its history and the present time.
    fn spans(record: &Self::Record, transitions: &[Transition], now: Time) -> Vec<Span> {
        span::of_transitions(transitions, (!Self::is_ended(record)).then_some(now))
    }
}

/// A kind whose records carry a verdict that filters can test, such as a machine's health.
pub trait Judged: Kind {
    /// The field in which filters see the verdict.
    const VERDICT_FIELD: &'static str;
    /// The value of that field after [`Kind::withhold`].
    const WITHHELD: &'static str;
}

/// The path of a field that callers may set, and a function that copies the field to its first argument.
pub type Settable<R> = (&'static str, fn(&mut R, &R));

/// Makes [`Kind::SETTABLE`] from paths such as `labels` and `template.image`.
macro_rules! settable {
    (@field $name:ident) => { (stringify!($name), |to, from| to.$name.clone_from(&from.$name)) };
    (@field $name:ident $part:ident) => {
        (concat!(stringify!($name), ".", stringify!($part)), |to, from| {
            to.$name.get_or_insert_default().$part = from.$name.clone().unwrap_or_default().$part;
        })
    };
    ($($name:ident $(. $part:ident)?),*) => { &[$(settable!(@field $name $($part)?)),*] };
}
pub(crate) use settable;

/// The fields that every record has.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Header<'a> {
    /// The [`Kind::NAME`].
    pub kind: &'static str,
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub phase: &'static str,
    pub reason: &'a str,
    pub message: &'a str,
    pub managed: bool,
    pub create_time: Option<Time>,
    pub update_time: Option<Time>,
    pub observe_time: Option<Time>,
    pub etag: &'a str,
    pub reconcile_error: &'a str,
}

/// What people see for the one record that has no name: this cluster's own fleet.
pub const UNNAMED: &str = "(local)";

impl Header<'_> {
    /// The name that people see.
    pub fn shown_name(&self) -> &str {
        if self.name.is_empty() { UNNAMED } else { self.name }
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        path(self.namespace, self.shown_name())
    }

    /// An ERROR of this record. Its cause is the record's message, and it began with the record's phase.
    pub fn problem(&self, state: impl Into<String>) -> Problem {
        Problem {
            kind: self.kind.to_owned(),
            namespace: self.namespace.to_owned(),
            name: self.name.to_owned(),
            uid: self.uid.to_owned(),
            severity: Severity::Error.into(),
            state: state.into(),
            cause: self.message.to_owned(),
            start_time: self.observe_time,
            ..Problem::default()
        }
    }
}

/// The listing field that holds the worst severity among a live record's problems. It is absent if there are none.
pub const PROBLEM_FIELD: &str = "problem";

/// The problems of a record that has not ended: its kind's own, and Muster's failure to keep it up to date.
pub(crate) fn live_problems<K: Kind + ?Sized>(record: &K::Record) -> Vec<Problem> {
    if K::is_ended(record) {
        return Vec::new();
    }
    let header = K::header(record);
    let stuck = (!header.reconcile_error.is_empty()).then(|| Problem {
        cause: header.reconcile_error.to_owned(),
        start_time: None,
        ..header.problem("cannot be brought up to date")
    });
    let with_node = |problem| Problem { node: K::node(record).to_owned(), ..problem };
    stuck.into_iter().chain(K::problem(record)).map(with_node).collect()
}

/// The worst problem of a live record.
pub(crate) fn live_trouble<K: Kind + ?Sized>(record: &K::Record) -> Option<Trouble> {
    let worst = live_problems::<K>(record).into_iter().max_by_key(Problem::severity)?;
    Some(Trouble::of(worst, K::header(record).reason))
}

/// The signal that commits with a change of a record, if the change is notable.
pub fn signal_between<K: Kind>(before: Option<&K::Record>, after: &K::Record) -> Option<Signal> {
    let signal = K::signal(after).filter(|signal| signal.is_notable_after(before.and_then(K::signal).as_ref()))?;
    let header = K::header(after);
    Some(Signal {
        id: header.uid.to_owned(),
        kind: K::NAME.to_owned(),
        namespace: header.namespace.to_owned(),
        name: header.shown_name().to_owned(),
        labels: header.labels.clone(),
        create_time: header.create_time,
        observe_time: header.observe_time,
        node: K::node(after).to_owned(),
        pool_uid: K::pool_uid(after).to_owned(),
        ..signal
    })
}

/// TROUBLE for a record that has a problem, and otherwise ROUTINE.
pub(crate) fn weight_by_problem<K: Kind + ?Sized>(record: &K::Record) -> Weight {
    if K::problem(record).is_some() { Weight::Trouble } else { Weight::Routine }
}

pub(crate) fn worst_problem<K: Kind>(record: &K::Record) -> Option<Severity> {
    live_problems::<K>(record).iter().map(Problem::severity).max()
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
                kind: Self::NAME,
                cluster: &record.cluster,
                namespace: &record.namespace,
                name: &record.name,
                uid: &record.uid,
                labels: &record.labels,
                phase: record.phase().as_str_name(),
                reason: &record.reason,
                message: &record.message,
                managed: record.managed,
                create_time: record.create_time,
                update_time: record.update_time,
                observe_time: record.observe_time,
                etag: &record.etag,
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
    let placement = Placement {
        node: K::node(after).to_owned(),
        owner: K::pool_uid(after).to_owned(),
        weight: K::weight(after).into(),
        previous_weight: before.map(K::weight).unwrap_or_default().into(),
    };
    Write { transition, placement: Some(placement), ..Write::put(to_entry::<K>(after, sequence)) }
}

fn to_entry<K: Kind>(record: &K::Record, sequence: i64) -> Entry {
    let header = K::header(record);
    let worst_problem = worst_problem::<K>(record);
    let trailer = Trailer { listed_problem: worst_problem.map_or(0, i32::from), ..Trailer::default() };
    let shared = [
        (PROBLEM_FIELD, worst_problem.map(|severity| severity.as_str_name().into())),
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
    let set = shared.into_iter().chain(own).filter_map(|(name, value)| Some((name, value?)));
    listing.add_fields(set.filter(|(_, value)| value.value.as_ref().is_some_and(|value| !value.is_blank())));
    Entry {
        key: Some(Key::new(K::NAME, header.uid)),
        body: [record.encode_to_vec(), trailer.encode_to_vec()].concat().into(),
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
