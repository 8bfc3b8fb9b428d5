//! Each template that a workload has had is one rollout, which ends as that template's time did.

use muster_api::Time;
use serde_json::Value;

use crate::{
    checker::Checker,
    object::{ObjectHistory, POOL_KINDS, Version, time},
    record::{Body, Record},
};

/// The time in which a workload had one template.
struct Period<'a> {
    start: Time,
    template: &'a Value,
    /// True if every pod had the template and was available, at some time.
    was_available: bool,
    /// True if that was so at the end of the period, or is so now.
    is_available: bool,
}

fn periods(workload: &ObjectHistory) -> Vec<Period<'_>> {
    let mut periods: Vec<Period<'_>> = Vec::new();
    for version in &workload.versions {
        let (template, is_available) = (&version.json["spec"]["template"], is_available(&version.json));
        match periods.last_mut().filter(|period| period.template == template) {
            Some(period) => {
                (period.was_available, period.is_available) = (period.was_available || is_available, is_available)
            }
            None => {
                periods.push(Period { start: written_at(version), template, was_available: is_available, is_available })
            }
        }
    }
    periods
}

/// When the template of this version was written. A real watch can deliver the version much later.
fn written_at(version: &Version) -> Time {
    let writers = version.json["metadata"]["managedFields"].as_array().into_iter().flatten();
    let of_template = writers.filter(|writer| writer.pointer("/fieldsV1/f:spec/f:template").is_some());
    of_template.filter_map(|writer| time(writer, "/time")).max().unwrap_or(version.at)
}

fn is_available(workload: &Value) -> bool {
    let count = |field: &str| workload["status"][field].as_i64().unwrap_or(0);
    let (wanted, [all, updated, available]) = if workload["kind"] == "DaemonSet" {
        (count("desiredNumberScheduled"), ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"])
    } else {
        (workload["spec"]["replicas"].as_i64().unwrap_or(1), ["replicas", "updatedReplicas", "availableReplicas"])
    };
    // An Argo Rollout has this number as text.
    let observed = &workload["status"]["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    observed >= workload["metadata"]["generation"].as_i64()
        && count(updated) >= wanted.max(count(all))
        && count(available) >= wanted
}

/// Whether a rollout may be the record of a period. Its time is rounded, so it may fit several.
fn fits(checker: &Checker, rollout: &Record, period: &Period<'_>) -> bool {
    let Body::Rollout(rollout) = &rollout.body else { return false };
    rollout.create_time.is_some_and(|time| time.max(period.start).since(time.min(period.start)) <= checker.tolerance())
}

pub(crate) fn check_ending(checker: &Checker, record: &Record, workload: &ObjectHistory) -> Result<(), &'static str> {
    let periods = periods(workload);
    // A rollout whose start was missed has no time to find its period by.
    let is_start_unknown = checker.may_have_missed_part_of(workload, record.undone);
    let ended_so = |(index, period): (usize, &Period<'_>)| {
        let next = periods.get(index + 1);
        let is_rollback = next.is_some_and(|next| periods[..index].iter().any(|old| old.template == next.template));
        let is_unfinished = !period.is_available || is_start_unknown;
        let has_true_ending = match record.reason.as_str() {
            "Available" => period.was_available,
            "RolledBack" => is_unfinished && is_rollback,
            "NewRevision" => is_unfinished && next.is_some() && (!is_rollback || is_start_unknown),
            "PoolDeleted" => is_unfinished && workload.deletion_began(record.at + checker.tolerance()),
            _ => false,
        };
        has_true_ending && (is_start_unknown || fits(checker, record, period))
    };
    periods.iter().enumerate().any(ended_so).then_some(()).ok_or("no template of its workload ended so")
}

/// Why an open rollout no longer fits its workload, if it does not.
pub(crate) fn compare_open(record: &Record, workload: &ObjectHistory) -> Result<(), String> {
    let image = workload.last().pointer("/spec/template/spec/containers/0/image").and_then(Value::as_str);
    // The simulated kubelet cannot pull such an image.
    let lacks_image = image.is_some_and(|image| image.ends_with("-typo"));
    match record.phase {
        _ if is_available(workload.last()) => Err("all its pods are available".to_owned()),
        "STALLED" if record.reason == "ImagePullBackOff" && !lacks_image => Err("its image can be pulled".to_owned()),
        "PROGRESSING" if lacks_image => Err("its image cannot be pulled".to_owned()),
        _ => Ok(()),
    }
}

/// The workloads that Muster saw all of, and that have not had one rollout for each template.
pub(crate) fn miscounted(checker: &Checker) -> impl Iterator<Item = String> {
    let workloads = POOL_KINDS.into_iter().flat_map(|kind| checker.of_kind(kind));
    let seen_whole = workloads.filter(|it| !it.was_ever_ignored() && !checker.may_have_missed_part_of(it, false));
    seen_whole.filter_map(|workload| {
        let is_rollout = |record: &&Record| record.kind == "rollout" && record.is_about(workload.uid());
        let (rollouts, templates) = (checker.stored().filter(is_rollout).count(), periods(workload).len());
        (rollouts != templates).then(|| format!("{workload} had {templates} templates, and has {rollouts} rollouts"))
    })
}
