//! `muster apply --prune`: deleting the records that a selector chooses and no document declares.

use std::collections::BTreeSet;

use anyhow::ensure;
use muster_api::v1::{BuildDefinition, MachineHealthPolicy, MachineSet};
use muster_filter::Selector;
use muster_model::kinds::{AnyRecord, KindInfo, Record};

use super::{
    change::Change,
    delete::{Deleter, has_ended},
};
use crate::{
    select::all_of,
    terminal::{Tone, remark},
};

const PRUNED: [&KindInfo; 3] = [BuildDefinition::INFO, MachineSet::INFO, MachineHealthPolicy::INFO];

/// Refuses a selector that chooses everything.
pub(super) fn parse_selector(text: &str) -> Result<Selector, String> {
    let selector: Selector = text.parse()?;
    if selector.is_empty() { Err("give a label, such as app=shop".to_owned()) } else { Ok(selector) }
}

/// Refuses a record that a later prune with this selector would never find.
pub(super) fn check_chosen(record: &dyn AnyRecord, selector: &Selector) -> anyhow::Result<()> {
    let is_chosen = !PRUNED.contains(&record.info()) || selector.matches(record.header().labels);
    ensure!(is_chosen, "its labels do not match -l, so it would never be pruned; add them");
    Ok(())
}

/// The deletions, within the namespaces of the declared records.
pub(super) async fn plan<'a>(
    declared: &[Box<dyn AnyRecord>],
    selector: &Selector,
    deleter: Deleter<'a>,
) -> anyhow::Result<Vec<Change<'a>>> {
    let titles: BTreeSet<_> = declared.iter().map(|record| record.title()).collect();
    let namespaces: BTreeSet<_> = declared.iter().map(|record| record.header().namespace).collect();
    let (filter, mut changes) = (all_of(["managed = true", &selector.to_filter()]), Vec::new());
    for (kind, namespace) in PRUNED.into_iter().flat_map(|kind| namespaces.iter().map(move |it| (kind, *it))) {
        let records = match deleter.session.list_any(kind, namespace, &filter, usize::MAX).await {
            Ok(page) => page.records,
            // An install may lack machine-health, and a caller the right to a kind that they do not use.
            Err(error) if declared.iter().all(|record| record.info() != kind) => {
                remark(Tone::Warning, &format!("No {} are pruned: {error}", kind.plural));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        for record in records {
            let header = record.header();
            let is_going = has_ended(&*record) || header.phase == "DELETING";
            if header.namespace == namespace && !is_going && !titles.contains(&record.title()) {
                changes.push(deleter.plan(&*record).await?);
            }
        }
    }
    Ok(changes)
}
