//! The formats of `muster get`.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::kinds::AnyRecord;
use muster_text::quote;
use serde_json::Value;

use super::json_path::{Path, Template};
use crate::{
    columns::RecordTable,
    json::{json_text, yaml_text},
    kind::record_value,
    now,
    table::{Cell, Table},
    terminal::{Terminal, Tone, escape, print, remark},
};

/// The argument of `-o`.
#[derive(Clone)]
pub(super) enum Output {
    Wide,
    Json,
    Yaml,
    Name,
    JsonPath(Template),
    CustomColumns(Vec<(String, Path)>),
}

impl Output {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once('=').unwrap_or((text, "")) {
            ("wide", "") => Ok(Self::Wide),
            ("json", "") => Ok(Self::Json),
            ("yaml", "") => Ok(Self::Yaml),
            ("name", "") => Ok(Self::Name),
            ("jsonpath", template) => Template::parse(template).map(Self::JsonPath),
            ("custom-columns", columns) => parse_columns(columns).map(Self::CustomColumns),
            _ => Err("expected wide, json, yaml, name, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,…".to_owned()),
        }
    }

    /// A record or a list in this format, if the format is one that takes a whole value.
    pub fn of_whole(&self, value: impl FnOnce() -> anyhow::Result<Value>) -> anyhow::Result<Option<String>> {
        Ok(match self {
            Self::Json => Some(json_text(&value()?)),
            Self::Yaml => Some(yaml_text(&value()?)),
            Self::JsonPath(template) => Some(template.render(&value()?)),
            Self::Wide | Self::Name | Self::CustomColumns(_) => None,
        })
    }
}

fn parse_columns(mut rest: &str) -> Result<Vec<(String, Path)>, String> {
    let mut columns = Vec::new();
    loop {
        let end = super::json_path::closing(rest, '\0', ',').unwrap_or(rest.len());
        let malformed = || format!("{} is not HEADING:PATH, as in NAME:.name", quote(&rest[..end]));
        let (heading, path) = rest[..end].split_once(':').ok_or_else(malformed)?;
        columns.push((heading.trim().to_owned(), Path::parse(path)?));
        let Some(after) = rest.get(end + 1..) else { return Ok(columns) };
        rest = after;
    }
}

/// Prints records one after another. A table's headings come once.
pub(super) struct Printer {
    pub output: Option<Output>,
    /// The namespace in which other verbs look for a bare name. Empty if they look in all.
    pub usual_namespace: String,
    pub records: RecordTable,
    /// The table of custom columns, once it has begun.
    pub custom: Option<Table>,
}

impl Printer {
    pub fn print(&mut self, records: &[Box<dyn AnyRecord>]) -> anyhow::Result<()> {
        let mut text = String::new();
        match &self.output {
            _ if records.is_empty() => {}
            None | Some(Output::Wide) => {
                records.iter().for_each(|record| self.records.add(&**record, now()));
                let is_first = !self.records.table.has_been_rendered();
                print(&self.records.table.render(Terminal::stdout()))?;
                let left_out = self.records.table.left_out().join(", ");
                if is_first && !left_out.is_empty() && (self.records.is_wide || self.records.shows_labels) {
                    remark(Tone::Warning, &format!("There is no room for {left_out}. Add `| less -S` to see all."));
                }
            }
            Some(Output::Name) => text = names(records, &self.usual_namespace),
            Some(Output::CustomColumns(columns)) => {
                let table = self.custom.get_or_insert_default();
                if self.records.shows_headings && !table.has_been_rendered() {
                    table.row(columns.iter().map(|(heading, _)| Cell::new(Tone::Strong, heading)));
                }
                for record in records {
                    let value = record_value(&**record)?;
                    let found = columns.iter().map(|(_, path)| path.text(&value, ","));
                    table.row(found.map(|text| if text.is_empty() { "<none>".into() } else { text.into() }));
                }
                text = table.render(Terminal::stdout());
            }
            Some(whole) => {
                for record in records {
                    text += if matches!(whole, Output::Yaml) { "---\n" } else { "" };
                    text.extend(whole.of_whole(|| record_value(&**record))?);
                }
            }
        }
        Ok(print(&text)?)
    }
}

/// A line for each record, which other verbs take as it is. It has the namespace only where they need that.
fn names(records: &[Box<dyn AnyRecord>], usual_namespace: &str) -> String {
    let mut namespaces: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for header in records.iter().map(|record| record.header()) {
        namespaces.entry(header.name).or_default().insert(header.namespace);
    }
    let line = |record: &dyn AnyRecord| {
        let header = record.header();
        let is_enough = match usual_namespace {
            "" => namespaces.get(header.name).is_none_or(|found| found.len() == 1),
            usual => header.namespace == usual,
        };
        let name = if is_enough { header.shown_name().to_owned() } else { header.path() };
        format!("{}/{}\n", record.info().singular, escape(&name))
    };
    records.iter().map(|record| line(&**record)).collect()
}

#[cfg(test)]
mod tests {
    use muster_api::v1::Machine;

    use super::*;

    #[test]
    fn a_name_has_its_namespace_where_a_bare_one_would_find_another_record_or_none() {
        let machine = |(namespace, name): (&str, &str)| {
            Box::new(Machine { namespace: namespace.into(), name: name.into(), ..Machine::default() })
                as Box<dyn AnyRecord>
        };
        let records = [("a", "x"), ("b", "x"), ("b", "y")].map(machine);
        assert_eq!(names(&records, "a"), "machine/x\nmachine/b/x\nmachine/b/y\n");
        assert_eq!(names(&records, ""), "machine/a/x\nmachine/b/x\nmachine/y\n");
    }

    #[test]
    fn a_comma_in_quotes_does_not_end_a_column() {
        let columns = parse_columns(r#"NAME:.name,WHY:.conditions[?(@.type=="a,b")].reason"#).unwrap();
        assert_eq!(columns.iter().map(|(heading, _)| heading).collect::<Vec<_>>(), ["NAME", "WHY"]);
        assert!(parse_columns("NAME:.name,").unwrap_err().contains("is not HEADING:PATH"));
    }
}
