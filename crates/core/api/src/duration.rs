//! Durations as protobuf carries them.

use std::time::Duration;

/// The protobuf form of a duration.
pub fn to_proto(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}

/// The duration in a protobuf field; `None` if it is unset or negative.
pub fn from_proto(duration: Option<prost_types::Duration>) -> Option<Duration> {
    duration?.try_into().ok()
}
