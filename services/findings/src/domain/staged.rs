//! The memos that one batch of signals changes.

use std::collections::BTreeMap;

use muster_api::store::Write;
use muster_model::{Memo, View};

/// The memos of one kind that have been read or changed. Each is written once, however many signals changed it.
#[derive(Default)]
pub(super) struct Staged<M> {
    /// `None` for one that is to be deleted.
    memos: BTreeMap<String, Option<M>>,
    /// About how large they are.
    pub bytes: usize,
}

impl<M: Memo> Staged<M> {
    /// The memo with this id, to change. `None` if there is none.
    pub fn get(&mut self, id: &str, view: &mut View<'_>) -> Option<&mut M> {
        if !self.memos.contains_key(id) {
            self.set(view.guarded_memo(id)?);
        }
        self.memos.get_mut(id)?.as_mut()
    }

    /// The memo with this id, to change. If there is none, `new` makes it from the id.
    pub fn get_or(&mut self, id: &str, view: &mut View<'_>, new: impl FnOnce(String) -> M) -> &mut M {
        self.get(id, view);
        self.memos.entry(id.to_owned()).or_default().get_or_insert_with(|| new(id.to_owned()))
    }

    pub fn set(&mut self, memo: M) {
        self.bytes += memo.encoded_len();
        self.memos.insert(memo.id().to_owned(), Some(memo));
    }

    /// Deletes the memo with this id, if there is one and `is_meant` says so.
    pub fn delete_if(&mut self, id: &str, view: &mut View<'_>, is_meant: impl FnOnce(&M) -> bool) {
        let is_doomed = match self.memos.get(id) {
            Some(staged) => staged.as_ref().is_some_and(is_meant),
            None => view.unguarded_memo(id).as_ref().is_some_and(is_meant),
        };
        if is_doomed {
            self.memos.insert(id.to_owned(), None);
        }
    }

    pub fn count(&self) -> usize {
        self.memos.len()
    }

    pub fn into_writes(self) -> impl Iterator<Item = Write> {
        self.memos.into_iter().map(|(id, memo)| memo.map_or_else(|| M::delete(&id), |memo| memo.put()))
    }
}
