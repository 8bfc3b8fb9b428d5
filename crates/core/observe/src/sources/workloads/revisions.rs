//! The templates that a workload has had. The history is kept here, so that a rollout which begins and ends while the
//! worker-registry is away still gets its record.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Revision, RevisionHistory, TemplateSummary},
    v1::Author,
};
use muster_logs::mask_message;
use muster_model::workload::SETTLING_TIME;
use muster_text::clip;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::{changes::template_changes, summary::summarize};
use crate::{keyed_hash::keyed_hash, object::NAME_BYTES, source::Context};

const REVISIONS_KEPT: usize = 8;

/// What one version of a workload says about its current revision.
pub(super) struct Reported<'a> {
    /// The JSON of its pod template.
    pub template: &'a str,
    /// The annotation in which the controller numbers the revision.
    pub number_annotation: &'static str,
    /// True if the controller has acted on the current spec.
    pub is_current: bool,
    /// The value of the label that the pods of the revision have.
    pub pod_label: String,
    /// True if every pod has the template and is available.
    pub is_available: bool,
    /// When the controller says that the rollout completed.
    pub complete_time: Option<Time>,
}

pub(super) fn follow(mut history: RevisionHistory, reported: Reported<'_>, context: &Context) -> RevisionHistory {
    let number = context.annotations.get(reported.number_annotation).and_then(|text| text.parse::<i64>().ok());
    // A template is edited only with a new generation. Otherwise a new default or a new key only refreshes the summary.
    let is_edited = context.generation != history.generation || history.revisions.is_empty();
    let old_template = history.template.clone();
    if is_edited || context.after_gap {
        history.template = summarize(reported.template, context.hash_key);
    }
    let is_rewound = context.generation < history.generation;
    history.rewind_count = history.rewind_count.saturating_add(is_rewound.into());
    history.generation = context.generation;

    let (changes, omitted_change_count) = match old_template.as_ref().zip(history.template.as_ref()) {
        Some((old, new)) if is_edited => template_changes(old, new),
        _ => Default::default(),
    };
    // An Argo Rollout that borrows its template shows a new one only by its number.
    let is_borrowed = history.template.is_none();
    let has_new_number = is_borrowed && history.revisions.last().is_some_and(|last| number > Some(last.number));
    let is_first = history.revisions.is_empty();
    // A restore of etcd can bring back an earlier revision that has the same template as the latest.
    let has_old_number = is_rewound && history.revisions.last().zip(number).is_some_and(|(last, it)| it < last.number);
    if is_first || has_new_number || has_old_number || !changes.is_empty() {
        let id = revision_id(&history, number.filter(|_| is_borrowed));
        let mut revision = Revision { id, changes, omitted_change_count, ..new_revision(&history, number, context) };
        if is_rewound {
            revision =
                Revision { number: number.unwrap_or(revision.number), rollback_to: 0, after_gap: true, ..revision };
        }
        history.revisions.push(revision);
        history.revisions.drain(..history.revisions.len().saturating_sub(REVISIONS_KEPT));
    }

    let change_cause = change_cause(context);
    let number_before = history.revisions.iter().rev().nth(1).map(|before| before.number);
    let Some(current) = history.revisions.last_mut() else { return history };
    if change_cause != history.change_cause {
        current.author.get_or_insert_default().change_cause.clone_from(&change_cause);
        history.change_cause = change_cause;
    }
    if reported.is_current {
        // A paused Deployment keeps its old number.
        current.number = number.filter(|_| number > number_before).unwrap_or(current.number);
        current.pod_label = clip(reported.pod_label.clone(), NAME_BYTES);
    }
    note_progress(current, &reported, is_first, context);
    history
}

/// Generations repeat after a restore of etcd, so the generation alone would not tell a revision from all others.
fn revision_id(history: &RevisionHistory, borrowed_number: Option<i64>) -> String {
    let id = format!("{}/{}", history.generation, borrowed_number.unwrap_or(0));
    if history.rewind_count == 0 { id } else { format!("{id}/{}", history.rewind_count) }
}

fn new_revision(history: &RevisionHistory, number: Option<i64>, context: &Context) -> Revision {
    let before = history.revisions.last();
    let digest = history.template.as_ref().map_or(0, |template| digest(template, context));
    let same_template = history.revisions.iter().rfind(|earlier| digest != 0 && earlier.digest == digest);

    let earliest = before.and_then(|before| before.start_time).map(|start| start + Duration::from_micros(1));
    // The API server rounds its times down to seconds. A write from before the last revision did not make this one.
    let is_of_this = |time: &Time| *time <= context.now && Some(*time + Duration::from_secs(1)) >= earliest;
    let (manager, time) = latest_writer(context.json).filter(|(_, time)| is_of_this(time)).unzip();
    let start_time = match before {
        None if context.generation <= 1 => context.create_time,
        None => time.unwrap_or(context.create_time),
        Some(_) => time.unwrap_or(context.now),
    };
    Revision {
        number: before.map_or(number.unwrap_or(context.generation.max(1)), |before| before.number.saturating_add(1)),
        start_time: Some(start_time).max(earliest),
        author: manager.map(|field_manager| Author { field_manager, change_cause: String::new() }),
        digest,
        rollback_to: same_template.map_or(0, |earlier| earlier.number),
        after_gap: context.after_gap,
        ..Revision::default()
    }
}

fn digest(template: &TemplateSummary, context: &Context) -> u64 {
    keyed_hash(context.hash_key, &template.encode_to_vec())
}

fn note_progress(revision: &mut Revision, reported: &Reported<'_>, is_first_sight: bool, context: &Context) {
    if revision.complete {
        return;
    }
    // A rollout that was over before Muster came is complete, whatever has become of its pods since.
    if is_first_sight && context.after_gap && (reported.is_available || reported.complete_time.is_some()) {
        (revision.complete, revision.available_since) = (true, reported.complete_time);
        return;
    }
    revision.complete = revision.available_since.is_some_and(|since| context.now >= since + SETTLING_TIME);
    if !revision.complete {
        revision.available_since = revision.available_since.or(Some(context.now)).filter(|_| reported.is_available);
    }
}

/// The annotation in which people say why they made a change. `kubectl --record` puts the whole command there, and the
/// arguments of some commands are values.
fn change_cause(context: &Context) -> String {
    let cause = context.annotations.get("kubernetes.io/change-cause").map_or("", String::as_str);
    let values_start = [" set env", " patch"].iter().filter_map(|verb| Some(cause.find(verb)? + verb.len())).min();
    let is_command = cause.starts_with("kubectl") || cause.starts_with("oc ");
    clip(mask_message(&cause[..values_start.filter(|_| is_command).unwrap_or(cause.len())]), NAME_BYTES)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    metadata: Option<Box<Managed>>,
    managed_fields: Vec<Writer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writer {
    manager: String,
    time: Option<Time>,
    fields_v1: Value,
}

/// Of the field managers that own a part of the template, the one that wrote last, and when.
/// Of two that wrote in the same second, it is the one that owns less, since an edit takes over only what it changes.
fn latest_writer(json: &str) -> Option<(String, Time)> {
    let writers = serde_json::from_str::<Managed>(json).ok()?.metadata?.managed_fields;
    let owned = |writer: &Writer| Some(writer.fields_v1.pointer("/f:spec/f:template")?.to_string().len());
    let of_template =
        writers.iter().filter_map(|writer| Some((writer.time?, std::cmp::Reverse(owned(writer)?), &writer.manager)));
    of_template.max().map(|(time, _, manager)| (clip(manager.clone(), NAME_BYTES), time))
}
