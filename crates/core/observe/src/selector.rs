//! Converts the label selectors in objects to text.

use std::collections::BTreeMap;

use muster_filter::is_label;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl LabelSelector {
    /// The selector in the syntax of `kubectl -l`. Returns `None` if it is invalid, since CRDs do not validate selectors.
    pub(crate) fn text(&self) -> Option<String> {
        let labels =
            self.match_labels.iter().map(|(key, value)| is_label(key, value).then(|| format!("{key}={value}")));
        let expressions = self.match_expressions.iter().map(|Requirement { key, operator, values }| {
            let text = match (operator.as_str(), values.is_empty()) {
                ("In", false) => format!("{key} in ({})", values.join(",")),
                ("NotIn", false) => format!("{key} notin ({})", values.join(",")),
                ("Exists", true) => key.clone(),
                ("DoesNotExist", true) => format!("!{key}"),
                _ => return None,
            };
            (is_label(key, "") && values.iter().all(|value| is_label(key, value))).then_some(text)
        });
        Some(labels.chain(expressions).collect::<Option<Vec<_>>>()?.join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_label_cannot_add_another_requirement() {
        let expression = |operator: &str, values: &[&str]| json!({"matchLabels": {"spot": ""}, "matchExpressions": [{"key": "k", "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), Some("")),
            (expression("NotIn", &["a", "b"]), Some("spot=,k notin (a,b)")),
            (expression("DoesNotExist", &[]), Some("spot=,!k")),
            (expression("In", &["a),b in (c"]), None),
            (expression("Near", &["a"]), None),
            (json!({"matchLabels": {"a": "b,c"}}), None),
        ] {
            assert_eq!(serde_json::from_value::<LabelSelector>(selector).unwrap().text().as_deref(), expected);
        }
    }
}
