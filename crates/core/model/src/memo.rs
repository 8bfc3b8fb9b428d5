//! Memos: what a domain's rules store for themselves. A memo is no record, so it has no history and no API shows it.

use muster_api::store::{Entry, Key, Write};
use prost::Message;

/// A kind of memo. A memo stays until a rule deletes it.
pub trait Memo: Message + Default + PartialEq + 'static {
    /// The kind's name in the store.
    const KIND: &'static str;

    /// What tells it from the other memos of its kind.
    fn id(&self) -> &str;

    /// The write that stores it.
    fn put(&self) -> Write {
        let key = Some(Key::new(Self::KIND, self.id()));
        Write::put(Entry { key, body: self.encode_to_vec().into(), ..Entry::default() })
    }

    /// The write that deletes the memo with this id.
    fn delete(id: &str) -> Write {
        Write::delete(Key::new(Self::KIND, id))
    }

    /// The write that turns `before` into `after`, if they differ. `None` is no memo.
    fn change(before: Option<&Self>, after: Option<&Self>) -> Option<Write> {
        match after {
            _ if before == after => None,
            Some(after) => Some(after.put()),
            None => before.map(|before| Self::delete(before.id())),
        }
    }
}

/// Implements [`Memo`] for a message that has a field `id`.
#[macro_export]
macro_rules! memo {
    ($message:ty, $kind:expr) => {
        impl $crate::Memo for $message {
            const KIND: &'static str = $kind;

            fn id(&self) -> &str {
                &self.id
            }
        }
    };
}

/// An id of a fixed length that is the same whenever `parts` are.
pub fn memo_id(parts: &[&str]) -> String {
    crate::uid::derive(&[&parts.join("\0")])
}
