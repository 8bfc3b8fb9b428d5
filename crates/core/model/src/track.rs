//! What tracking an object means, whatever its kind: when it gets a record, and when that record is LOST.

use muster_api::store::Observation;
use muster_filter::Selector;

use crate::{
    HasObjectUid, Kind, Loss, ObjectState, ObjectUid, Observed, RecordUid, Seen, TrackingReason, Update,
    marks::IGNORE_ANNOTATION, uid::derive,
};

/// Which objects are tracked.
#[derive(Clone, Debug, Default)]
pub struct Scope(pub Selector);

impl Scope {
    /// Whether an object asks to be ignored. Any value but `false` counts, so a typo cannot get an object tracked.
    pub fn is_ignored(object: &Observation) -> bool {
        object.annotations.get(IGNORE_ANNOTATION).is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
    }

    /// Whether no selector narrows the scope.
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// Why an object is not tracked, if it is not.
    pub fn exclusion(&self, object: &Observation) -> Option<&'static str> {
        if Self::is_ignored(object) {
            Some("has the annotation muster.dev/ignore")
        } else {
            (!self.0.matches(&object.labels)).then_some("does not match the selector")
        }
    }
}

/// The uid of the record that tracks an object. It is derived, so that no crash or race can make two.
pub fn tracked_uid<K: Kind>(object_uid: &ObjectUid) -> RecordUid {
    RecordUid::new(&derived_uid::<K>(&[object_uid]))
}

/// A uid that is the same whenever `parts` are.
pub fn derived_uid<K: Kind>(parts: &[&str]) -> String {
    derive(&[&[K::NAME], parts].concat())
}

/// Decides the record of a tracked object. `follow` brings a record in line with a state of the object, and `lose`
/// ends one as LOST with a reason and a message. Returns `None` if there should be no record.
pub fn track<K: Kind, T: ObjectState>(
    record: Option<K::Record>,
    seen: &Seen<T>,
    follow: impl FnOnce(K::Record, &Observed<T>) -> Update<K::Record>,
    lose: impl FnOnce(K::Record, String, String) -> K::Record,
) -> Option<Update<K::Record>> {
    let unchanged = |record| Update::new(record, None);
    let lost = |record, loss| {
        let (reason, message) = describe::<T>(loss);
        unchanged(lose(record, reason, message))
    };
    match seen {
        Seen::Unknown => record.map(unchanged),
        Seen::Present(object) | Seen::Deleted(object) => Some(follow(adopt::<K, T>(record, object), object)),
        // Every record once had an observation, and only tombstones are pruned. So this record's object is gone.
        Seen::Absent => {
            record.map(|record| if K::is_ended(&record) { unchanged(record) } else { lost(record, Loss::Vanished) })
        }
        Seen::Lost(_, Loss::Excluded(_)) if record.is_none() => None,
        // The last seen state may already show an ending. That ending wins over LOST, whichever was seen first.
        Seen::Lost(object, loss) => Some(match follow(adopt::<K, T>(record.clone(), object), object) {
            update if K::is_final(&update.record) => update,
            update => lost(record.filter(K::is_ended).unwrap_or(update.record), *loss),
        }),
    }
}

/// Starts a record from its object, or refreshes its labels.
fn adopt<K: Kind, T: ObjectState>(record: Option<K::Record>, object: &Observed<T>) -> K::Record {
    let mut record = record.unwrap_or_else(|| {
        let mut record = K::Record::default();
        let header = K::header_mut(&mut record);
        *header.uid = tracked_uid::<K>(&object.object_uid()).to_string();
        header.namespace.clone_from(&object.namespace);
        header.name.clone_from(&object.name);
        *header.create_time = object.create_time;
        record
    });
    K::header_mut(&mut record).labels.clone_from(&object.labels);
    record
}

fn describe<T: ObjectState>(loss: Loss) -> (String, String) {
    let kind = T::KIND;
    let out_of_scope =
        |why| (TrackingReason::OutOfScope.to_string(), format!("Muster stopped tracking the {kind}, because {why}."));
    match loss {
        Loss::Vanished => (
            format!("{kind}Vanished"),
            format!("The {kind} went while Muster could not see it, so how it ended is not known."),
        ),
        Loss::Unreadable => (
            format!("{kind}Unreadable"),
            format!("The {kind} was deleted in a state that Muster could not parse, so how it ended is not known."),
        ),
        Loss::Unwatched => out_of_scope("its namespace is not in MUSTER_NAMESPACES".to_owned()),
        Loss::Excluded(why) => out_of_scope(format!("it {why}")),
    }
}
