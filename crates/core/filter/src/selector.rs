//! Label selectors, in the syntax of `kubectl -l`.
//!
//! kube's `Selector` cannot be parsed from text, and does not validate keys or values.

use std::{collections::BTreeMap, fmt, str::FromStr};

use muster_text::{is_dns_name, quote};

/// A Kubernetes label selector. An empty selector selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// If this is empty, the label only has to exist.
    values: Vec<String>,
    is_negated: bool,
}

impl Selector {
    /// Whether the selector has no requirement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, is_negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *is_negated
        })
    }

    /// The selector in the API's filter language. Valid labels have no character that needs escaping there.
    pub fn to_filter(&self) -> String {
        let test = |Requirement { key, values, is_negated }: &Requirement| {
            let any: Vec<_> = values.iter().map(|value| format!("labels.{key} = \"{value}\"")).collect();
            let test = match &any[..] {
                [] => format!("labels:{key}"),
                [one] => one.clone(),
                _ => format!("({})", any.join(" OR ")),
            };
            if *is_negated { format!("NOT {test}") } else { test }
        };
        self.0.iter().map(test).collect::<Vec<_>>().join(" AND ")
    }
}

/// The text can be parsed again.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write = |Requirement { key, values, is_negated }: &Requirement| match (&values[..], is_negated) {
            ([], false) => key.clone(),
            ([], true) => format!("!{key}"),
            ([value], false) => format!("{key}={value}"),
            ([value], true) => format!("{key}!={value}"),
            (_, false) => format!("{key} in ({})", values.join(",")),
            (_, true) => format!("{key} notin ({})", values.join(",")),
        };
        f.write_str(&self.0.iter().map(write).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        // A comma separates requirements, except inside the parentheses of a set.
        let mut in_set = false;
        let requirements = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let requirements = requirements.map(|text| {
            requirement(text.trim()).ok_or_else(|| {
                let forms = "key=value, key!=value, key in (a,b), key notin (a,b), key or !key";
                format!("{} is not a label requirement; write {forms}", quote(text.trim()))
            })
        });
        requirements.collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, values, is_negated) = if let Some(key) = text.strip_prefix('!') {
        (key, Vec::new(), true)
    } else if let Some((head, values)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let (key, operator) = head.trim().split_once(char::is_whitespace)?;
        let operator = Some(operator.trim()).filter(|operator| ["in", "notin"].contains(operator))?;
        (key, values.split(',').collect(), operator == "notin")
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, vec![value], true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, vec![value], false)
    } else {
        (text, Vec::new(), false)
    };
    let key = key.trim();
    let values: Vec<_> = values.into_iter().map(|value| value.trim().to_owned()).collect();
    let is_valid = is_label(key, "") && values.iter().all(|value| is_label(key, value));
    is_valid.then(|| Requirement { key: key.to_owned(), values, is_negated })
}

/// Whether Kubernetes would accept this label.
pub fn is_label(key: &str, value: &str) -> bool {
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix, 253) && is_name(name),
        None => is_name(key),
    };
    is_key && (value.is_empty() || is_name(value))
}

fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

/// Several selectors, separated by semicolons. An object matches if it matches any.
#[derive(Clone, Debug)]
pub struct Selectors(pub Vec<Selector>);

impl FromStr for Selectors {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(';').filter(|part| !part.trim().is_empty()).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use muster_api::store::{Entry, Listing};

    use super::*;

    #[test]
    fn a_selector_as_a_filter_chooses_the_same_labels() {
        let selectors = "a=1|a==1|a!=1|a|!a|a=|a in (1, 2)|a notin (1,2),x.io/b| a = 2 , !x.io/b|";
        let labels = [&[][..], &[("a", "1")], &[("a", "")], &[("a", "2")], &[("a", "3"), ("x.io/b", "")]];
        for text in selectors.split('|') {
            let selector: Selector = text.parse().unwrap();
            let filter = crate::parse(&selector.to_filter(), &[]).unwrap();
            for pairs in labels {
                let labels = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
                let expected = selector.matches(&labels);
                let entry = Entry { listing: Some(Listing { labels, ..Listing::default() }), ..Entry::default() };
                assert_eq!(crate::matches(&filter, &entry), expected, "{text} on {pairs:?}");
            }
        }
        assert!(r#"a=" OR name:*"#.parse::<Selector>().is_err());
    }

    #[test]
    fn a_selector_is_written_as_it_was_read() {
        for text in ["", "a,!b,c=1,d!=2,e=,f in (1,2),g notin (3,4)"] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
        }
    }
}
