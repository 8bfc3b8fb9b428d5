//! Durations as people write them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Reads a duration such as `90s`, `1h30m` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    text.trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| "expected a duration with a unit, such as 500ms, 10s, 5m, 2h or 30d".to_owned())
}

/// Reads a duration that must lie in a range.
pub fn parse_duration_between(text: &str, shortest: Duration, longest: Duration) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if (shortest..=longest).contains(&duration) {
        Ok(duration)
    } else {
        Err(format!("expected a duration from {} to {}", show_duration(shortest), show_duration(longest)))
    }
}

/// Writes a duration as in `2m 59s`.
pub fn show_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// A duration in at most two units, as in `45s`, `2m59s` or `3d4h`.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let two = |(size, unit): (u64, char), (small, small_unit): (u64, char)| match seconds % size / small {
        0 => format!("{}{unit}", seconds / size),
        rest => format!("{}{unit}{rest}{small_unit}", seconds / size),
    };
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => two((60, 'm'), (1, 's')),
        3600..86_400 => two((3600, 'h'), (60, 'm')),
        _ => two((86_400, 'd'), (3600, 'h')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_two_units_at_most() {
        let shown = [0, 179, 3601, 273_659].map(|seconds| brief(Duration::from_secs(seconds)));
        assert_eq!(shown, ["0s", "2m59s", "1h", "3d4h"]);
    }

    #[test]
    fn reads_the_usual_spellings() {
        for (text, millis) in [("500ms", 500), ("3s", 3000), (" 1h30m ", 5_400_000), ("2d", 172_800_000), ("0s", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(show_duration(Duration::from_secs(179)), "2m 59s");
    }

    #[test]
    fn refuses_a_bare_number_a_negative_and_a_month() {
        for text in ["10", "-3s", "1mo", "", "soon"] {
            assert!(parse_duration(text).unwrap_err().contains("such as 500ms"), "{text}");
        }
    }
}
