//! Turning the record that a rule wants into a write.

use muster_api::{
    store::{Observation, Write},
    v1::{Event, ObjectReference, Transition},
};
use prost::Message;

use super::read::View;
use crate::{
    Decision, Failure, Kind, ObjectState, Observed, Update, events,
    history::{self, Attachments, StoredRecord},
    record::worst_problem,
    signal_between, to_write,
    trailer::Trailer,
};

/// What a write stores besides the record.
#[derive(Default)]
struct Extras<'a> {
    /// The object whose change brought the write about.
    trigger: Option<(ObjectReference, &'a Observation)>,
    /// The new `reconcile_error`. `None` keeps the record's own.
    error: Option<&'a str>,
    /// The new private state, encoded. `None` keeps the stored one.
    private: Option<Vec<u8>>,
    /// Events to add to the stored ones.
    events: Vec<Event>,
}

impl View<'_> {
    /// Stores Events with the record of the next [decision](Self::decision).
    pub fn keep_events(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events_to_keep.extend(events);
    }

    /// The decision to store `update`, which a change of `trigger` brought about. It has no writes if nothing differs.
    pub fn decision<K: Kind, T: ObjectState, E>(
        &mut self,
        update: Option<Update<K::Record>>,
        trigger: Option<&Observed<T>>,
    ) -> Decision<E> {
        self.decision_with_private::<K, T, E>(update, None, trigger)
    }

    /// A [decision](Self::decision) that also replaces the record's private state, if `private` is given.
    pub fn decision_with_private<K: Kind, T: ObjectState, E>(
        &mut self,
        update: Option<Update<K::Record>>,
        private: Option<K::Private>,
        trigger: Option<&Observed<T>>,
    ) -> Decision<E> {
        let Some(update) = update else { return Decision::default() };
        let extras = Extras {
            trigger: trigger.map(|object| (object.reference(), &**object)),
            error: Some(self.failure.map_or("", Failure::message)),
            private: private.map(|private| private.encode_to_vec()),
            events: std::mem::take(&mut self.events_to_keep),
        };
        let deadline = update.deadline;
        Decision { writes: self.write::<K>(update, extras).unwrap_or_default(), deadline, ..Decision::default() }
    }

    /// The writes that store another key's record in the same decision. That record keeps its own `reconcile_error`.
    pub fn write_beside<K: Kind>(&mut self, update: Update<K::Record>) -> Vec<Write> {
        self.write::<K>(update, Extras::default()).unwrap_or_default()
    }

    /// The same as [`write_beside`](Self::write_beside), but it also replaces the record's private state.
    pub fn write_with_private<K: Kind>(&mut self, update: Update<K::Record>, private: &K::Private) -> Vec<Write> {
        self.write::<K>(update, Extras { private: Some(private.encode_to_vec()), ..Extras::default() })
            .unwrap_or_default()
    }

    /// The write that stores `update`, with a transition if its phase or reason is new, and its signal if the change is
    /// notable. `None` if nothing differs.
    fn write<K: Kind>(&mut self, update: Update<K::Record>, extras: Extras<'_>) -> Option<Vec<Write>> {
        let cached = self.guarded_entry(K::NAME, K::header(&update.record).uid);
        let stored = cached.and_then(|cached| K::Record::decode(&cached.body[..]).ok());
        let (mut record, private, new_events) = match self.failure {
            // The store refuses what the rule wants, so store only the error that says why.
            Some(Failure::Commit(_)) => (stored.clone()?, None, Vec::new()),
            _ => (update.record, extras.private, extras.events),
        };

        let old_phase = stored.as_ref().map_or("", |stored| K::header(stored).phase);
        let new_phase = K::header(&record).phase;
        if old_phase != new_phase && stored.as_ref().is_some_and(K::is_final) {
            self.reads.violation = Some(format!("a rule tried to change the ending {old_phase} to {new_phase}"));
            return None;
        }

        let (reference, trigger) = extras.trigger.unzip();
        let header = K::header_mut(&mut record);
        if old_phase != new_phase {
            *header.observe_time = trigger.and_then(|trigger| trigger.observe_time).max(*header.observe_time);
        }
        if let Some(error) = extras.error {
            error.clone_into(header.reconcile_error);
        }
        let trailer = cached.map(|cached| Trailer::of(&cached.body)).unwrap_or_default();
        // An unchanged record is written again if an older release listed its problem otherwise, or not at all.
        let is_listed = trailer.listed_problem == worst_problem::<K>(&record).map_or(0, i32::from);
        let is_private_stored = private.as_ref().is_none_or(|private| trailer.private == *private);
        let events = events::merge(trailer.events.iter().cloned().chain(new_events), events::KEPT_IN_RECORD);
        let are_events_stored = events.iter().all(|event| events::is_routine(event) || trailer.events.contains(event));
        if stored.as_ref() == Some(&record) && is_listed && is_private_stored && are_events_stored {
            return None;
        }

        let transition = Transition {
            event_time: update.since,
            object: reference,
            resource_version: trigger.map(|trigger| trigger.resource_version.clone()).unwrap_or_default(),
            ..Transition::default()
        };
        let sequence = trigger.map_or(0, |trigger| trigger.first_version);
        let mut write = to_write::<K>(stored.as_ref(), &record, sequence, transition);
        write.events = events::for_timeline(&trailer.events, &events);
        let before = cached.map(|cached| StoredRecord { body: &cached.body, update_time: cached.update_time });
        let write = history::in_order(write, before, Attachments { private, events: Some(events) }, self.cache.latest);
        let signal = signal_between::<K>(stored.as_ref(), &record).map(|signal| signal.send());
        Some([write].into_iter().chain(signal).collect())
    }
}
