//! `--sort-by`.

use anyhow::ensure;
use muster_model::kinds::{AnyRecord, KindInfo};
use muster_text::quote;
use serde_json::Value;

use super::json_path::Path;
use crate::{json::descriptor, kind::record_value};

/// What a record is sorted by. JSON leaves out a zero and an empty text, so a missing value comes first.
#[derive(Debug, PartialEq, PartialOrd)]
enum Key {
    Missing,
    Number(f64),
    Time(jiff::Timestamp),
    Text(String),
}

impl Key {
    /// Protobuf's JSON writes large numbers, durations and times as text, which does not sort as they do.
    fn of(value: Option<&Value>) -> Self {
        let Some(value) = value else { return Self::Missing };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let number = text.strip_suffix('s').unwrap_or(&text).parse().ok().filter(|number: &f64| number.is_finite());
        number.map(Self::Number).or_else(|| text.parse().ok().map(Self::Time)).unwrap_or(Self::Text(text))
    }
}

/// Refuses a path that no record of a kind can have.
pub(super) fn check(path: &Path, kind: &KindInfo) -> anyhow::Result<()> {
    ensure!(
        descriptor(kind.message)?.get_field_by_json_name(&path.first_field).is_some(),
        "a {} has no field {} to sort by; `-o json` shows its fields",
        kind.singular,
        quote(&path.first_field)
    );
    Ok(())
}

/// The records from the least value at `path` to the greatest. Equal ones keep their order.
pub(super) fn sorted(records: Vec<Box<dyn AnyRecord>>, path: &Path) -> anyhow::Result<Vec<Box<dyn AnyRecord>>> {
    let mut keyed = Vec::new();
    for record in records {
        keyed.push((Key::of(path.find(&record_value(&*record)?).first().copied()), record));
    }
    keyed.sort_by(|(one, _), (other, _)| one.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal));
    Ok(keyed.into_iter().map(|(_, record)| record).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_durations_and_times_sort_by_their_size() {
        for (less, more) in [
            (json!(9), json!(10)),
            (json!("9"), json!("10")),
            (json!("9.500s"), json!("10s")),
            (json!("2026-03-01T13:00:00Z"), json!("2026-03-01T13:00:00.5Z")),
            (json!("nan"), json!("nap")),
        ] {
            assert!(Key::of(None) < Key::of(Some(&less)) && Key::of(Some(&less)) < Key::of(Some(&more)), "{less}");
        }
    }
}
