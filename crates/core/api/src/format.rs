//! The version of what Muster stores.

/// The number of the newest migration, which is also the version of the stored messages.
///
/// A change that stores a field which an older Muster would erase needs a new migration, and that migration raises
/// `oldest_version`. The store then refuses every writer that knows only an older version.
pub const SCHEMA_VERSION: i64 = 2;

/// The header in which a client of the store gives its [`SCHEMA_VERSION`]. Version 1 sends none.
pub const SCHEMA_VERSION_HEADER: &str = "muster-schema-version";

/// The kind of the entries that hold captured logs. The store gives this kind a retention and a budget of its own.
pub const CONTAINER_LOG: &str = "container_log";

/// The field of a filter that is the time when the store learned of a record's end.
pub const ENDED_AT: &str = "ended_at";
