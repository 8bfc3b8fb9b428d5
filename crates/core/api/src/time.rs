//! The one time type that messages, rules and the store share.

use std::{fmt, ops, str::FromStr, time::Duration};

/// A `google.protobuf.Timestamp` that can be compared and added to.
///
/// It has the precision of Postgres (microseconds) and the range of protobuf (years 1 to 9999). Times outside
/// that range are clamped, because nothing may refuse an outcome for its times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

const MICROS_PER_SECOND: i64 = 1_000_000;
const EARLIEST: i64 = -62_135_596_800 * MICROS_PER_SECOND;
const LATEST: i64 = 253_402_207_200 * MICROS_PER_SECOND;

impl Time {
    /// The time so many microseconds after 1970 began.
    pub fn from_micros(micros: i64) -> Self {
        let micros = micros.clamp(EARLIEST, LATEST);
        let nanos = i32::try_from(micros.rem_euclid(MICROS_PER_SECOND) * 1000).unwrap_or_default();
        Self { seconds: micros.div_euclid(MICROS_PER_SECOND), nanos }
    }

    /// Microseconds since 1970 began.
    pub fn micros(self) -> i64 {
        let whole = self.seconds.saturating_mul(MICROS_PER_SECOND);
        whole.saturating_add(i64::from(self.nanos / 1000)).clamp(EARLIEST, LATEST)
    }

    /// This time without its fraction of a second.
    #[must_use]
    pub fn whole_seconds(self) -> Self {
        Self { nanos: 0, ..self }
    }

    /// How long after `earlier` this is; zero if it is not after.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.micros() - earlier.micros()).unwrap_or_default())
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.micros().saturating_add(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.micros().saturating_sub(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self::from_micros(time.as_microsecond())
    }
}

impl From<Time> for jiff::Timestamp {
    fn from(time: Time) -> Self {
        Self::from_microsecond(time.micros()).unwrap_or(Self::MAX)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // jiff stops a day short of the end of the year 9999, which Kubernetes accepts.
        let is_last_days =
            || text.starts_with("9999-12-3") && text.replacen("9999", "1999", 1).parse::<jiff::Timestamp>().is_ok();
        match text.parse::<jiff::Timestamp>() {
            Err(_) if is_last_days() => Ok(Self::from_micros(LATEST)),
            parsed => parsed.map(Self::from),
        }
    }
}

impl<'de> serde::Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(|_| serde::de::Error::custom(format_args!("{} is not a time", muster_text::quote(&text))))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&jiff::Timestamp::from(*self), f)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn encodes_as_a_protobuf_timestamp_also_before_1970() {
        for (text, seconds, nanos) in
            [("2026-01-01T00:00:00.25Z", 1_767_225_600, 250_000_000), ("1969-12-31T23:59:59.75Z", -1, 750_000_000)]
        {
            let time: Time = text.parse().unwrap();
            assert_eq!(time.encode_to_vec(), prost_types::Timestamp { seconds, nanos }.encode_to_vec());
            assert_eq!(time.to_string(), text);
        }
    }

    #[test]
    fn times_out_of_range_are_clamped() {
        let year_zero: Time = serde_json::from_str("\"0000-01-01T00:00:00Z\"").unwrap();
        assert_eq!(year_zero.to_string(), "0001-01-01T00:00:00Z");
        assert_eq!((year_zero + Duration::MAX).to_string(), "9999-12-30T22:00:00Z");
        assert_eq!("9999-12-31T23:59:59Z".parse::<Time>().unwrap().micros(), LATEST);
        assert_eq!(Time { seconds: i64::MIN, nanos: i32::MIN }.micros(), EARLIEST);
        assert_eq!(year_zero.since(Time::default()), Duration::ZERO);
    }
}
