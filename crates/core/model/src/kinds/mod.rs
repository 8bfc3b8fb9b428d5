//! The table of record kinds. The CLI, retention, metrics and `ListProblems` read it, and keep no lists of their own.
//!
//! A kind is one row and one [`Kind`](crate::Kind) implementation, in the file of its family.

mod build_signal;
mod builds;
mod failed_builds;
mod findings;
mod info;
mod machines;
mod pod_names;
#[cfg(test)]
mod tests;
mod workers;

use std::{cmp::Reverse, collections::BTreeSet};

use muster_api::v1::Problem;

pub use self::{
    builds::*,
    failed_builds::{failed_build_problems, summarize_streaks},
    findings::*,
    info::{AnyRecord, ApiService, Decode, KindInfo, Record},
    machines::*,
    pod_names::{attempt_of_pod, owner_filters, owner_names},
    workers::*,
};

/// Every kind, from the ground up: a finding or a sick machine explains a degraded pool or a failed build.
pub fn all() -> impl DoubleEndedIterator<Item = &'static KindInfo> {
    [findings::FAMILY, machines::FAMILY, workers::FAMILY, builds::FAMILY].into_iter().flatten().copied()
}

/// The kinds of the service with this name.
pub fn of_service(service: &str) -> impl Iterator<Item = &'static KindInfo> {
    all().filter(move |kind| kind.service.name() == service)
}

/// The kind with this name in the store.
pub fn named(name: &str) -> Option<&'static KindInfo> {
    all().find(|kind| kind.name == name)
}

/// Drops each problem that only follows from another in the list, and sorts the rest: errors before warnings, then in
/// the order of [`all`], then newest first. A problem of no known kind comes before the others of its severity.
pub fn arrange_problems(problems: &mut Vec<Problem>) {
    let listed: BTreeSet<_> = problems.iter().map(|problem| problem.uid.clone()).collect();
    problems.retain(|problem| problem.origin_uid.is_empty() || !listed.contains(&problem.origin_uid));
    problems.sort_by_key(|problem| {
        let place_of_kind = all().position(|kind| kind.name == problem.kind);
        (Reverse(problem.severity), place_of_kind, Reverse(problem.start_time))
    });
}

/// Lets findings stand in for their members. Call this once, on the problems of all services.
///
/// A finding stands in for a smaller one whose members it has too, as a zone's does for those of its Nodes. A resolved
/// finding stays only if some problem of a member is still there.
pub fn fold_into_findings(problems: &mut Vec<Problem>) {
    let listed: BTreeSet<_> = problems.iter().map(|problem| problem.uid.clone()).collect();
    let mut findings: Vec<_> = problems.extract_if(.., |problem| !problem.member_uids.is_empty()).collect();
    findings.sort_by_key(|finding| (finding.resolved, Reverse(finding.member_uids.len())));

    let mut covered = BTreeSet::new();
    findings.retain(|finding| {
        let is_needed = |uid: &String| !covered.contains(uid) && (!finding.resolved || listed.contains(uid));
        let stays = finding.member_uids.iter().any(is_needed);
        covered.extend(finding.member_uids.iter().filter(|_| stays).cloned());
        stays
    });
    problems.retain(|problem| !covered.contains(&problem.uid) && !covered.contains(&problem.origin_uid));
    problems.extend(findings);
    arrange_problems(problems);
}
