//! Filters and label selectors. The input is tried as each.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{Entry, Key, Listing},
};
use muster_filter::{FieldType, Selector, matches, parse, period};

use crate::area::{Area, assert_no_controls, texts};

/// Filters and label selectors.
pub const AREA: Area = Area {
    samples: || {
        texts(&[
            r#"phase = FAILED AND labels.team = "infra" AND create_time > "2026-01-01T00:00:00Z""#,
            r#"create_time <= '2026-03-01T13:00:00+01:00' OR (create_time >= "2027-01-01T00:00:00Z" name:*)"#,
            r#"-(managed = true OR restart_count >= 3) NOT name = "night\*l*""#,
            r#"duration > 2m59s labels:team labels."a.io/b" != c"#,
            "team in (web, infra),!absent",
            "team=infra, a.io/b!=c,empty notin (x,)",
        ])
    },
    words: &[" AND ", " OR ", "NOT ", "-", "(", ")", "'", "*", ":*", "!=", ">=", " in ", "labels.", "name = a "],
    check,
};

const FIELDS: [(&str, FieldType); 6] = [
    ("create_time", FieldType::Time),
    ("duration", FieldType::Duration),
    ("managed", FieldType::Flag),
    ("name", FieldType::Text),
    ("phase", FieldType::Choice(&["RUNNING", "FAILED"])),
    ("restart_count", FieldType::Number),
];
/// An error quotes a bounded part of the input, and may escape each character of it.
const ERROR_BYTES: usize = 2048;

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let outcomes = [check_filter(&text), check_selector(&text)];
    for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert_no_controls(error, &[]);
        assert!(error.len() <= ERROR_BYTES, "{error}");
    }
    outcomes.iter().any(Result::is_ok)
}

fn check_filter(text: &str) -> Result<(), String> {
    let filter = parse(text, &FIELDS).map_err(|error| error.to_string())?;
    // An empty filter cannot be negated, and neither can one that is at the limit of length or depth.
    let negated = parse(&format!("NOT ({text})"), &FIELDS).ok();
    let (start, end) = period(&filter, &["create_time"]);
    for (record, time, _) in records() {
        let is_match = matches(&filter, &record);
        assert!(negated.iter().all(|negated| matches(negated, &record) != is_match), "NOT changes nothing");
        let is_in_period = start.is_none_or(|start| start <= time) && end.is_none_or(|end| time <= end);
        assert!(is_in_period || !is_match, "a match at {time} is outside the filter's period");
    }
    Ok(())
}

fn check_selector(text: &str) -> Result<(), String> {
    let selector: Selector = text.parse()?;
    let written = selector.to_string();
    assert_eq!(written.parse::<Selector>().unwrap().to_string(), written);
    match parse(&selector.to_filter(), &[]) {
        Ok(filter) => {
            for (record, _, labels) in records() {
                assert_eq!(matches(&filter, &record), selector.matches(&labels), "as a filter, on {labels:?}");
            }
        }
        Err(error) => assert!(error.to_string().contains("over the limit"), "as a filter: {error}"),
    }
    Ok(())
}

/// Records that differ in every field, each with its time and its labels.
fn records() -> [(Entry, Time, BTreeMap<String, String>); 3] {
    let all_labels = [("team", "infra"), ("a.io/b", "c"), ("empty", "")];
    [("2025-06-01T00:00:00Z", 0), ("2026-03-01T12:00:00Z", 1), ("2027-06-01T00:00:00Z", 3)].map(|(time, count)| {
        let time: Time = time.parse().unwrap();
        let labels: BTreeMap<_, _> =
            all_labels[..count].iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let name = "night*ly"[..2 * count].to_owned();
        let mut listing = Listing { name, create_time: Some(time), labels: labels.clone(), ..Listing::default() };
        listing.add_fields([
            ("duration", std::time::Duration::from_secs(100 * count as u64).into()),
            ("managed", (count == 1).into()),
            ("phase", if count == 0 { "RUNNING" } else { "FAILED" }.into()),
            ("restart_count", (count as i64).into()),
        ]);
        (Entry { key: Some(Key::new("build", "1")), listing: Some(listing), ..Entry::default() }, time, labels)
    })
}

#[test]
fn the_properties_hold_for_damaged_filters() {
    let accepted = AREA.check_damaged(15_000);
    assert!((500..14_000).contains(&accepted), "{accepted}");
}
