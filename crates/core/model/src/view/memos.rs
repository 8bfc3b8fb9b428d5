//! Reading [memos](Memo).

use super::read::View;
use crate::{
    Memo, Topic,
    cache::{QUEUE_LINK, QUEUE_PLACE_PREFIX},
};

impl View<'_> {
    /// A memo.
    pub fn guarded_memo<M: Memo>(&mut self, id: &str) -> Option<M> {
        M::decode(&self.guarded_entry(M::KIND, id)?.body[..]).ok()
    }

    /// Refuses the commit if a memo has changed.
    pub fn guard_memo<M: Memo>(&mut self, id: &str) {
        self.guarded_entry(M::KIND, id);
    }

    /// A memo that another key changes so often that a guard would seldom hold. A change runs the rule again.
    pub fn unguarded_memo<M: Memo>(&mut self, id: &str) -> Option<M> {
        self.without_guards(|view| view.guarded_memo(id))
    }

    /// The memos that have a link.
    pub fn linked_memos<M: Memo>(&mut self, link: &str) -> Vec<M> {
        self.reads.topics.insert(Topic::link(M::KIND, link));
        let cached = self.cache.linked(M::KIND, link).filter_map(|id| self.cache.get(M::KIND, id));
        cached.filter_map(|cached| M::decode(&cached.body[..]).ok()).collect()
    }

    /// The ids of the memos that have a link.
    pub fn peek_memo_ids<M: Memo>(&self, link: &str) -> Vec<String> {
        self.cache.linked(M::KIND, link).map(ToString::to_string).collect()
    }

    /// How many memos have a link.
    pub fn peek_memo_count<M: Memo>(&self, link: &str) -> usize {
        self.cache.count(M::KIND, link)
    }

    /// The ids of the oldest `limit` memos in a kind's [queue](crate::Route::queued). A change runs the rule again.
    pub fn queued_ids<M: Memo>(&mut self, limit: usize) -> Vec<String> {
        self.reads.topics.insert(Topic::link(M::KIND, QUEUE_LINK));
        let ids: Vec<_> = self.cache.linked_under(M::KIND, QUEUE_PLACE_PREFIX).take(limit).collect();
        // The store may prune an ended memo. That must wait until the memo has left the queue.
        let oldest = ids.first().and_then(|id| self.cache.revision(M::KIND, id));
        self.reads.oldest_tombstone = self.reads.oldest_tombstone.into_iter().chain(oldest).min();
        ids.into_iter().map(ToString::to_string).collect()
    }
}
