//! Sizes that both ends of a call must agree on.

/// The largest request that a public service accepts.
pub const PUBLIC_MESSAGE_BYTES: usize = 1 << 20;
/// The largest message to or from the store.
pub const STORE_MESSAGE_BYTES: usize = 16 << 20;
/// The largest entry, with its listing.
pub const ENTRY_BYTES: usize = 1 << 20;
/// The largest transaction. It stays below the 4 MiB that gRPC clients accept, because a watch sends it whole.
pub const TRANSACTION_BYTES: usize = 3 << 20;
/// The most writes in one transaction, and the most transactions or keys in one call.
pub const BATCH_ITEMS: usize = 1000;
/// The most records in one page.
pub const PAGE_RECORDS: usize = 1000;
/// A page ends early once it holds this many bytes.
pub const PAGE_BYTES: usize = 2 << 20;
/// The longest kind or id of an entry.
pub const KEY_BYTES: usize = 512;
