//! Label selectors, as `kubectl -l` takes them.

use std::{collections::BTreeMap, str::FromStr};

use muster_api::{
    store::{
        Filter,
        filter::test::{Operator, Target},
    },
    text::{is_dns_name, quote},
};

use crate::matches_labels;

/// A Kubernetes label selector. The empty one selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector(Filter);

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        matches_labels(&self.0, labels)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let requirements = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let filters = requirements.map(|text| {
            requirement(text.trim()).ok_or_else(|| {
                let forms = "key=value, key!=value, key in (a,b), key notin (a,b), key or !key";
                format!("{} is not a label requirement; write {forms}", quote(text.trim()))
            })
        });
        Ok(Self(Filter::all(filters.collect::<Result<Vec<_>, _>>()?)))
    }
}

fn requirement(text: &str) -> Option<Filter> {
    if let Some(key) = text.strip_prefix('!') {
        return Some(Filter::test(label(key)?, Operator::Present, None).negated());
    }
    if let Some((head, values)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let (key, operator) = head.trim().split_once(char::is_whitespace)?;
        let any = Filter::any(values.split(',').map(|value| equal(key, value)).collect::<Option<Vec<_>>>()?);
        return match operator.trim() {
            "in" => Some(any),
            "notin" => Some(any.negated()),
            _ => None,
        };
    }
    if let Some((key, value)) = text.split_once("!=") {
        return Some(equal(key, value)?.negated());
    }
    match text.split_once("==").or_else(|| text.split_once('=')) {
        Some((key, value)) => equal(key, value),
        None => Some(Filter::test(label(text)?, Operator::Present, None)),
    }
}

fn equal(key: &str, value: &str) -> Option<Filter> {
    let value = Some(value.trim()).filter(|value| value.is_empty() || is_name(value))?;
    Some(Filter::test(label(key)?, Operator::Equal, Some(value.into())))
}

/// Whether Kubernetes would accept this label.
pub fn is_label(key: &str, value: &str) -> bool {
    key.trim() == key && value.trim() == value && equal(key, value).is_some()
}

fn label(key: &str) -> Option<Target> {
    let key = key.trim();
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix, 253) && is_name(name),
        None => is_name(key),
    };
    valid.then(|| Target::Label(key.to_owned()))
}

fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}
