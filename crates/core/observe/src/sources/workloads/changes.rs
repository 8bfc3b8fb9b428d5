//! What differs between two pod templates, in words.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    store::{TemplateSummary, template_summary::Setting},
    v1::TemplateChange,
};

use super::summary::{IMAGE, RESTART};

const MOST_CHANGES: usize = 30;

/// The first changes from one template to the next, and how many more there are.
///
/// If the two were hashed with different keys, only the changes to what is shown can be told.
pub fn template_changes(old: &TemplateSummary, new: &TemplateSummary) -> (Vec<TemplateChange>, i32) {
    let (old_settings, new_settings) = (by_place(old), by_place(new));
    let (old_containers, new_containers) = (containers(old), containers(new));
    let is_in_both = |name: &str| name.is_empty() || (old_containers.contains(name) && new_containers.contains(name));
    let differs = |a: &Setting, b: &Setting| a.shown != b.shown || (old.key_id == new.key_id && a.hash != b.hash);

    let added_or_changed = new.settings.iter().filter_map(|after| match old_settings.get(&place(after)) {
        Some(before) => differs(before, after).then_some((Some(*before), Some(after))),
        None => Some((None, Some(after))),
    });
    let removed = old.settings.iter().filter(|before| !new_settings.contains_key(&place(before)));
    let pairs = added_or_changed.chain(removed.map(|before| (Some(before), None)));

    let mut changes: Vec<_> = pairs
        .filter_map(|(before, after)| {
            let setting = after.or(before)?;
            match is_in_both(&setting.container) {
                true => Some(change(setting, before, after, new_containers.len() > 1)),
                // A whole container came or went. Its image stands for all its settings.
                false => (setting.field == IMAGE).then(|| whole_container(setting, after.is_some())),
            }
        })
        .collect();
    let omitted = changes.split_off(changes.len().min(MOST_CHANGES)).len();
    (changes, omitted.try_into().unwrap_or(i32::MAX))
}

fn place(setting: &Setting) -> [&str; 3] {
    [&setting.container, &setting.field, &setting.name]
}

fn by_place(template: &TemplateSummary) -> BTreeMap<[&str; 3], &Setting> {
    template.settings.iter().map(|setting| (place(setting), setting)).collect()
}

fn containers(template: &TemplateSummary) -> BTreeSet<&str> {
    template.settings.iter().filter(|setting| setting.field == IMAGE).map(|image| image.container.as_str()).collect()
}

fn whole_container(image: &Setting, is_added: bool) -> TemplateChange {
    let description = format!("{} the container {}", if is_added { "added" } else { "removed" }, image.container);
    TemplateChange {
        container: image.container.clone(),
        field: "container".to_owned(),
        description,
        ..TemplateChange::default()
    }
}

fn change(
    setting: &Setting,
    before: Option<&Setting>,
    after: Option<&Setting>,
    names_container: bool,
) -> TemplateChange {
    let Setting { container, field, name, .. } = setting.clone();
    let mut what = match field.as_str() {
        "other settings" => field.clone(),
        "limit" | "request" | "probe" => format!("the {name} {field}"),
        _ => format!("the {field} {name}").trim_end().to_owned(),
    };
    if names_container && !container.is_empty() {
        what += &format!(" of {container}");
    }
    let [old, new] = [before, after].map(|setting| setting.map(|setting| setting.shown.as_str()));
    let description = match (old, new) {
        _ if field == RESTART => "restarted the pods".to_owned(),
        (None, Some("")) => format!("added {what}"),
        (None, Some(new)) => format!("set {what} to {new}"),
        (_, None) => format!("removed {what}"),
        (Some(old), Some(new)) if old == new || old.is_empty() || new.is_empty() => format!("changed {what}"),
        (Some(old), Some(new)) => {
            let (old, new) = if field == IMAGE { without_common_name(old, new) } else { (old, new) };
            format!("changed {what} from {old} to {new}")
        }
    };
    let [before, after] = [old, new].map(|shown| shown.unwrap_or_default().to_owned());
    TemplateChange { container, field, name, before, after, description }
}

/// Only the tags of two images, if that is all that differs.
fn without_common_name<'a>(old: &'a str, new: &'a str) -> (&'a str, &'a str) {
    let split = |image: &'a str| image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/') && !image.contains('@'));
    match split(old).zip(split(new)) {
        Some(((old_name, old_tag), (new_name, new_tag))) if old_name == new_name => (old_tag, new_tag),
        _ => (old, new),
    }
}
