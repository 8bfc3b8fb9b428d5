//! One list of records, and printing it.

use anyhow::ensure;
use muster_model::kinds::{AnyRecord, KindInfo};
use serde_json::json;

use super::{json_path::Path, printer::Printer, sort};
use crate::{
    freshness,
    json::to_value,
    kind::record_value,
    pick::{Pick, newest},
    select::in_namespace,
    session::{CallError, Page, Session},
    terminal::{Tone, print, remark},
};

/// Which records to get, and how to print them.
pub(super) struct Query<'a> {
    pub session: &'a Session,
    pub kind: &'static KindInfo,
    pub namespace: &'a str,
    pub filter: String,
    pub limit: usize,
    pub printer: Printer,
}

impl Query<'_> {
    pub async fn list(&self) -> Result<Page<Box<dyn AnyRecord>>, CallError> {
        if self.printer.records.shows_clusters {
            return self.session.list_everywhere(self.kind, self.namespace, &self.filter, self.limit).await;
        }
        self.session.list_any(self.kind, self.namespace, &self.filter, self.limit).await
    }

    /// Prints the list, or only its newest record if one was picked by name.
    pub async fn print_once(mut self, pick: Option<&Pick>, sort_by: Option<&Path>) -> anyhow::Result<()> {
        let Page { mut records, has_more, freshness } = self.list().await?;
        freshness::warn(&freshness);
        if let Some(pick) = pick {
            ensure!(!records.is_empty(), pick.missing(self.kind.singular, self.namespace));
            records = Vec::from_iter(newest(records)?);
        }
        if let Some(path) = sort_by {
            records = sort::sorted(records, path)?;
        }
        let whole = || {
            let mut items = records.iter().map(|record| record_value(&**record)).collect::<Result<Vec<_>, _>>()?;
            let freshness = to_value("Freshness", &freshness.unwrap_or_default())?;
            Ok(match pick {
                Some(_) => items.remove(0),
                None => json!({"kind": "List", "items": items, "freshness": freshness}),
            })
        };
        match self.printer.output.as_ref().map(|output| output.of_whole(whole)).transpose()?.flatten() {
            Some(text) => print(&text)?,
            None if records.is_empty() => {
                remark(Tone::Plain, &format!("No {} were found{}.", self.kind.plural, in_namespace(self.namespace)));
            }
            None => self.printer.print(&records)?,
        }
        note_limit(pick.is_none() && has_more, self.limit);
        Ok(())
    }
}

pub(super) fn note_limit(is_cut: bool, limit: usize) {
    if is_cut {
        remark(Tone::Warning, &format!("These are the newest {limit}. --limit 0 lists all."));
    }
}
