//! What a table of records shows, apart from how it is drawn.

use std::time::Duration;

use muster_api::{Time, v1::ObjectReference};

/// A heading and a value. If a filter has a field for the value, the heading is that field's name in capitals.
pub type Column<'a> = (&'static str, Shown<'a>);

/// A kind's own columns. Every table also has the name, the phase and the age.
pub struct Columns<'a> {
    /// The columns that are always shown.
    pub usual: Vec<Column<'a>>,
    /// The columns that a wide table adds.
    pub wide: Vec<Column<'a>>,
}

/// One value in a table.
pub enum Shown<'a> {
    /// Plain text.
    Text(&'a str),
    /// Text that should stand out as a fault.
    Fault(&'a str),
    /// A phase or a health verdict.
    State(&'a str),
    /// A count.
    Number(i64),
    /// Yes or no.
    Flag(bool),
    /// How many there are, and how many there should be.
    Ratio(i32, i32),
    /// The time since something happened.
    Age(Option<Time>),
    /// How long something took.
    Duration(Option<Duration>),
}

impl<'a> Shown<'a> {
    pub(crate) fn name_of(object: &'a Option<ObjectReference>) -> Self {
        Self::Text(object.as_ref().map_or("", |object| &object.name))
    }
}

/// What a phase or a health verdict means to a reader, which decides how it is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outlook {
    /// All is well.
    Good,
    /// The work is under way.
    Working,
    /// Not there yet, or in doubt.
    Waiting,
    /// Failed.
    Bad,
    /// Over, with no verdict.
    Over,
}

impl Outlook {
    /// The outlook of a phase or a health verdict.
    pub fn of(state: &str) -> Self {
        match state {
            "SUCCEEDED" | "READY" | "HEALTHY" | "AVAILABLE" | "ACTIVE" | "COMPLETE" | "DELIVERED" => Self::Good,
            "FAILED" | "LOST" | "UNHEALTHY" | "DEGRADED" | "UNREADY" | "STALLED" | "OPEN" => Self::Bad,
            "PENDING" | "SUSPENDED" | "STARTING" | "STOPPING" | "SUSPECT" | "UNKNOWN" | "INITIALIZING" | "WAITING"
            | "PROVISIONING" | "PROVISIONED" | "DELETING" | "UNAVAILABLE" | "PAUSED" => Self::Waiting,
            "CANCELLED" | "SUPERSEDED" | "FINISHED" | "SKIPPED" | "STOPPED" | "DELETED" | "QUEUED" | "SIDECAR"
            | "ROLLED_BACK" | "RESOLVED" => Self::Over,
            _ => Self::Working,
        }
    }
}
