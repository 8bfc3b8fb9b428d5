//! Nothing is LOST, and nothing goes unrecorded, while its evidence existed.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{Time, v1::CoverageGap};

use crate::{
    checker::Checker,
    object::{ObjectHistory, POOL_KINDS},
    record::{Body, Record},
    runs::{RUN_KINDS, is_runner},
    violation::{Invariant, Violation},
};

pub(crate) fn unexplained_losses(checker: &Checker) -> Vec<Violation> {
    let lost = checker.records.values().filter_map(|versions| {
        let record = versions.iter().find(|record| record.phase == "LOST" && !is_loss_justified(checker, record))?;
        Some(format!("{record}, though Muster could have seen what became of its object"))
    });
    let needless = checker.gaps.iter().map(|(_, gap)| gap).filter(|gap| !is_gap_justified(checker, gap));
    let needless = needless.map(|gap| format!("Kubernetes had lost nothing, yet there is the gap {gap:?}"));
    let too_wide = checker.gaps.iter().map(|(_, gap)| (gap, longest_calm(checker, gap)));
    let too_wide = too_wide.filter(|(_, calm)| *calm > checker.setup.gap_margin + checker.tolerance());
    let too_wide = too_wide.map(|(gap, calm)| format!("nothing was wrong for {calm:?} of the gap {gap:?}"));
    let missing = unrecorded(checker).filter(|object| !object.is_present() && !checker.may_have_missed(object));
    let missing = missing.map(|object| format!("{object} came and went outside every gap, and has no record"));
    lost.chain(needless)
        .chain(too_wide)
        .chain(missing)
        .map(|detail| Invariant::LostOnlyWhenBlind.broken(detail))
        .collect()
}

fn is_loss_justified(checker: &Checker, record: &Record) -> bool {
    match (checker.subject_of(record), &record.body) {
        (None, Body::Machine(machine)) => machine.deletion.as_ref().is_some_and(|deletion| deletion.keep_host),
        (None, _) => false,
        (Some(object), _) if record.reason == "OutOfScope" => {
            // A Node's own record gives way to that of a NodeClaim that Muster sees late.
            let has_claim = object.kind() == "Node" && checker.claims_of(object).next().is_some();
            has_claim || checker.with_owners(object).any(ObjectHistory::was_ever_ignored)
        }
        (Some(workload), Body::Rollout(_)) => checker.may_have_missed_part_of(workload, record.undone),
        (Some(object), _) => {
            let was_unseen =
                |at| at <= record.at + checker.tolerance() && checker.was_blind(object.kind(), at, record.undone);
            let created = object.versions.first().map(|first| first.at).filter(|_| record.reason == "PodNeverSeen");
            // A clock that steps back makes a proof seem later than it is.
            let is_early = created.is_some_and(|created| record.at < created + checker.setup.skew);
            is_early || object.deletion_times().chain(created).any(was_unseen)
        }
    }
}

fn is_gap_justified(checker: &Checker, gap: &CoverageGap) -> bool {
    let since_start = |times: &[Time]| times.iter().any(|at| Some(*at + checker.tolerance()) >= gap.start_time);
    match gap.reason.as_str() {
        "HistoryExpired" => since_start(&checker.history_losses) || !checker.cluster_restores.is_empty(),
        "ClusterRestored" | "AuditFoundDrift" => !checker.cluster_restores.is_empty(),
        _ => false,
    }
}

/// The longest part of a closed gap in which there was no fault. A gap that is too wide would excuse any loss.
fn longest_calm(checker: &Checker, gap: &CoverageGap) -> Duration {
    let (Some(mut calm_since), Some(end)) = (gap.start_time, gap.end_time) else { return Duration::ZERO };
    let mut faults = checker.faults.clone();
    // A watch that has passed over a restore of etcd stays wrong until an audit finds that out.
    if gap.reason == "AuditFoundDrift" {
        let in_gap = checker.cluster_restores.iter().filter(|(at, _)| *at + checker.tolerance() >= calm_since);
        faults.extend(in_gap.map(|(restored, _)| (*restored, end)));
    }
    faults.sort();
    let mut longest = Duration::ZERO;
    for (began, ended) in faults.into_iter().filter(|(began, _)| *began < end) {
        longest = longest.max(began.since(calm_since));
        calm_since = calm_since.max(ended);
    }
    longest.max(end.since(calm_since))
}

/// The gaps that have not ended.
pub(crate) fn open_gaps(checker: &Checker) -> impl Iterator<Item = &CoverageGap> {
    let stored = || checker.gaps.iter().filter(|(point, _)| checker.is_in_database(*point)).map(|(_, gap)| gap);
    stored().filter(move |gap| !stored().any(|later| closes(later, gap)))
}

fn closes(later: &CoverageGap, gap: &CoverageGap) -> bool {
    later.end_time.is_some() && (&later.kind, &later.group, later.start_time) == (&gap.kind, &gap.group, gap.start_time)
}

/// The objects that should have a record, and have none.
pub(crate) fn unrecorded(checker: &Checker) -> impl Iterator<Item = &ObjectHistory> {
    let mut recorded = BTreeSet::new();
    for record in checker.stored().filter(|record| record.kind != "rollout") {
        recorded.extend(record.subject.iter().map(|subject| subject.uid.as_str()));
        if let Body::Machine(machine) = &record.body {
            recorded.extend(machine.node.iter().map(|node| node.uid.as_str()));
        }
    }
    let needs_record = move |object: &&ObjectHistory| {
        let is_tracked = match object.kind() {
            kind if checker.untracked.contains(&kind) => false,
            // One that Muster made and never let run is no build of its own.
            "Job" => object.made_for().is_none() || object.states().any(|json| json["spec"]["suspend"] != true),
            "Pod" => is_runner(object) || checker.with_owners(object).any(|owner| POOL_KINDS.contains(&owner.kind())),
            "TaskRun" => object.owner().is_empty(),
            // One that has gone may have been a machine's, which names only its latest.
            "Node" => object.is_present(),
            "BareMetalHost" | "CronJob" | "Machine" | "MachineSet" | "NodeClaim" => true,
            kind => POOL_KINDS.contains(&kind) || RUN_KINDS.contains(&kind),
        };
        is_tracked
            && !recorded.contains(object.uid())
            && !checker.with_owners(object).any(ObjectHistory::was_ever_ignored)
    };
    checker.objects.values().filter(needs_record)
}

impl Checker {
    /// Whether Muster says that it could not see a kind at a time, or had yet to list it for the first time.
    pub(crate) fn was_blind(&self, kind: &str, at: Time, count_undone: bool) -> bool {
        let tolerance = self.tolerance();
        let gaps = || {
            self.gaps.iter().filter(|(stored, gap)| gap.kind == kind && (self.is_in_database(*stored) || count_undone))
        };
        let is_closed = |open: &CoverageGap| !count_undone && gaps().any(|(_, later)| closes(later, open));
        let covers = |gap: &CoverageGap| {
            gap.start_time <= Some(at + tolerance)
                && gap.end_time.map_or_else(|| !is_closed(gap), |end| at <= end + tolerance)
        };
        let first_proofs = self.first_proofs.iter().filter(|((listed, _), _)| listed == kind);
        let first_proofs = first_proofs.flat_map(|(_, lists)| lists).filter(|(stored, _)| self.is_in_database(*stored));
        // A watch can resume across a restore that had no bump. Only its next list shows that.
        let is_misled = |&(restored, unbumped_since): &(Time, Option<Time>)| {
            let has_listed =
                |gap: &CoverageGap| gap.end_time.is_some_and(|end| restored + tolerance < end && end + tolerance < at);
            unbumped_since.is_some_and(|since| since <= at) && !gaps().any(|(_, gap)| has_listed(gap))
        };
        gaps().any(|(_, gap)| covers(gap))
            || first_proofs.map(|(_, at)| *at).max().is_none_or(|first| at <= first)
            || self.cluster_restores.iter().any(is_misled)
    }

    /// Whether an object, or an owner that says what it is, may have gone unseen.
    pub(crate) fn may_have_missed(&self, object: &ObjectHistory) -> bool {
        self.with_owners(object)
            .any(|object| object.rewound || object.deletion_times().any(|at| self.was_blind(object.kind(), at, false)))
    }

    /// Whether any version of an object or its owners may have been missed. With `count_undone`, the gaps that a restore of
    /// the database has taken back count too.
    pub(crate) fn may_have_missed_part_of(&self, object: &ObjectHistory, count_undone: bool) -> bool {
        let in_part = |object: &ObjectHistory| {
            object.versions.iter().any(|version| self.was_blind(object.kind(), version.at, count_undone))
        };
        self.with_owners(object).any(|object| object.rewound || in_part(object))
    }
}
