//! Checks of a transaction that need no database.

use std::{borrow::Cow, collections::HashSet, fmt::Display};

use muster_api::{
    limits::{BATCH_ITEMS, ENTRY_BYTES, KEY_BYTES, TRANSACTION_BYTES},
    store::{CommitRequest, Key, Transaction, Write},
};
use muster_text::without_nul;
use prost::Message;
use uuid::Uuid;

use crate::plan::CheckedTransaction;

const MAX_GUARDS: usize = 10 * BATCH_ITEMS;

/// Checks each transaction of a request, and removes the NULs that Postgres cannot store from its texts.
pub fn check_transactions(request: CommitRequest) -> impl Iterator<Item = CheckedTransaction> {
    let CommitRequest { incarnation, fence, transactions, .. } = request;
    transactions.into_iter().map(move |mut transaction| {
        let id = check(&transaction);
        if id.is_ok() {
            transaction.writes.iter_mut().for_each(remove_nuls);
        } else {
            transaction = Transaction::default();
        }
        CheckedTransaction { incarnation, fence: fence.clone(), id, transaction }
    })
}

fn check(transaction: &Transaction) -> Result<Uuid, String> {
    check_limit("the transaction's size in bytes", transaction.encoded_len(), TRANSACTION_BYTES)?;
    check_limit("the number of writes", transaction.writes.len(), BATCH_ITEMS)?;
    check_limit("the number of guards", transaction.guards.len(), MAX_GUARDS)?;
    for guard in &transaction.guards {
        check_key(guard.key.as_ref())?;
    }
    let mut written = HashSet::new();
    for write in &transaction.writes {
        let key = check_key(write.key())?;
        if !written.insert(key) {
            return Err(format!("{key} is written twice"));
        }
        check_limit(format_args!("the size of {key} in bytes"), write.encoded_len(), ENTRY_BYTES)?;
    }
    Uuid::from_slice(&transaction.id).map_err(|_| "the id must be a UUID of 16 bytes".to_owned())
}

fn check_limit(what: impl Display, actual: usize, limit: usize) -> Result<(), String> {
    if actual > limit { Err(format!("{what} is {actual}, over the limit of {limit}")) } else { Ok(()) }
}

fn check_key(key: Option<&Key>) -> Result<&Key, String> {
    key.filter(|key| Key::can_hold(&key.kind) && Key::can_hold(&key.id))
        .ok_or_else(|| format!("a key needs a kind and an id, each of at most {KEY_BYTES} bytes and with no NUL"))
}

fn remove_nuls(write: &mut Write) {
    let clean = |text: &mut String| {
        if let Cow::Owned(cleaned) = without_nul(text) {
            *text = cleaned;
        }
    };
    if let Some(listing) = write.entry.as_mut().and_then(|entry| entry.listing.as_mut()) {
        listing.labels.values_mut().chain([&mut listing.name, &mut listing.namespace]).for_each(clean);
    }
    if let Some(placement) = &mut write.placement {
        [&mut placement.node, &mut placement.owner].into_iter().for_each(clean);
    }
    if let Some(transition) = &mut write.transition {
        [&mut transition.reason, &mut transition.message, &mut transition.caller].into_iter().for_each(clean);
    }
}
