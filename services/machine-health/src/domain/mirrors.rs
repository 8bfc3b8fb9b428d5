//! Finding the Machines and MachineSets that only mirror another, and keeping them out of the records.

use muster_api::store::{Key, Write};
use muster_model::{Decision, Kind, ObjectUid, Observed, View, note, tracked_uid};

use super::links::By;
use crate::rules::{
    effect::Effect,
    mirror::{Mirrored, is_mirror_of},
};

/// The note that an object is a mirror. It outlasts the last state of the other copy, which may be pruned first.
pub(super) const WAS_MIRROR: &str = "was_mirror";

pub(super) fn is_mirror<T: Mirrored>(object: &Observed<T>, view: &mut View<'_>) -> bool {
    view.linked_objects::<T>(&By::Named(&object.name).link()).iter().any(|namesake| is_mirror_of(object, namesake))
}

/// Decides the record of kind `K` that tracks an object with `decide`, unless the object is a mirror.
pub(super) fn unless_mirror<K: Kind, T: Mirrored>(
    uid: &ObjectUid,
    view: &mut View<'_>,
    decide: impl FnOnce(&mut View<'_>) -> Decision<Effect>,
) -> Decision<Effect> {
    let seen = view.guarded_object::<T>(uid);
    let Some(object) = seen.last() else { return decide(view) };
    let is_noted = view.guarded_note(WAS_MIRROR, uid);
    let record_uid = tracked_uid::<K>(uid);
    let record = view.guarded_record::<K>(&record_uid);

    // An object that has a record when it goes must get its ending.
    let is_hidden = if object.is_present() {
        is_mirror(object, view)
    } else {
        record.is_none() && (is_noted || is_mirror(object, view))
    };
    if !is_hidden {
        let mut decision = decide(view);
        decision.writes.extend(is_noted.then(|| Write::delete(Key::new(WAS_MIRROR, uid))));
        return decision;
    }
    // A record that it had before the other copy was known would list it twice. An ending stands, though.
    let duplicate = record.filter(|record| !K::is_final(record)).map(|_| Write::delete(Key::new(K::NAME, &record_uid)));
    let writes = duplicate.into_iter().chain((!is_noted).then(|| note::<T>(WAS_MIRROR, uid)));
    Decision { writes: writes.collect(), ..Decision::default() }
}
