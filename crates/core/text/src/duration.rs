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

#[cfg(test)]
mod tests {
    use super::*;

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
