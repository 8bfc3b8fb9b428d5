//! Nothing is LOST, and nothing goes unrecorded, while its evidence existed.

use std::collections::BTreeSet;

use muster_api::{Time, v1::CoverageGap};

use crate::{
    Invariant, Journal, Violation,
    object::{BUILD_LABEL, Life},
    record::{Body, Record},
};

pub(crate) fn unexcused(journal: &Journal) -> Vec<Violation> {
    let lost = journal.records.values().filter_map(|versions| {
        let record = versions.iter().find(|record| record.phase == "LOST" && !is_rightly_lost(journal, record))?;
        Some(format!("{record}, though Muster could have seen what became of its object"))
    });
    let needless = journal.gaps.iter().map(|(_, gap)| gap).filter(|gap| !had_cause(journal, gap));
    let needless = needless.map(|gap| format!("Kubernetes had lost nothing, yet there is the gap {gap:?}"));
    let missing = unrecorded(journal).filter(|life| !life.is_present() && !journal.may_have_missed(life));
    let missing = missing.map(|life| format!("{life} came and went outside every gap, and has no record"));
    lost.chain(needless).chain(missing).map(|detail| Invariant::LostOnlyWhenBlind.broken(detail)).collect()
}

fn is_rightly_lost(journal: &Journal, record: &Record) -> bool {
    match (journal.subject_of(record), &record.body) {
        (None, Body::Machine(machine)) => machine.deletion.as_ref().is_some_and(|deletion| deletion.keep_host),
        (None, _) => false,
        (Some(life), _) if record.reason == "OutOfScope" => journal.lineage(life).any(Life::was_ever_ignored),
        (Some(life), _) => {
            let went_unseen =
                |at| at <= record.at + journal.slack() && journal.was_blind(life.kind(), at, record.undone);
            let came = life.versions.first().map(|first| first.at).filter(|_| record.reason == "PodNeverSeen");
            // A clock that steps back makes a proof seem later than it is.
            let is_early = came.is_some_and(|came| record.at < came + journal.terms.skew);
            is_early || life.goings().chain(came).any(went_unseen)
        }
    }
}

fn had_cause(journal: &Journal, gap: &CoverageGap) -> bool {
    let since_start = |times: &[Time]| times.iter().any(|at| Some(*at + journal.slack()) >= gap.start_time);
    match gap.reason.as_str() {
        "HistoryExpired" => since_start(&journal.history_losses) || !journal.cluster_restores.is_empty(),
        "ClusterRestored" | "AuditFoundDrift" => !journal.cluster_restores.is_empty(),
        _ => false,
    }
}

/// The objects that should have a record, and have none.
pub(crate) fn unrecorded(journal: &Journal) -> impl Iterator<Item = &Life> {
    let mut recorded = BTreeSet::new();
    for record in journal.stored() {
        recorded.extend(record.subject.iter().map(|subject| subject.uid.as_str()));
        if let Body::Machine(machine) = &record.body {
            recorded.extend(machine.node.iter().map(|node| node.uid.as_str()));
        }
    }
    let is_due = move |life: &&Life| {
        let is_tracked = match life.kind() {
            kind if journal.untracked.contains(&kind) => false,
            // One that Muster made and never let run is no build of its own.
            "Job" => life.label(BUILD_LABEL).is_none() || life.states().any(|json| json["spec"]["suspend"] != true),
            "Pod" => journal.lineage(life).any(|owner| ["Deployment", "StatefulSet"].contains(&owner.kind())),
            // One that has gone may have been a machine's, which names only its latest.
            "Node" => life.is_present(),
            kind => ["Deployment", "StatefulSet", "Machine", "MachineSet", "BareMetalHost"].contains(&kind),
        };
        is_tracked && !recorded.contains(life.uid()) && !journal.lineage(life).any(Life::was_ever_ignored)
    };
    journal.objects.values().filter(is_due)
}

impl Journal {
    /// Whether Muster says that it could not see a kind at a time, or had yet to list it for the first time.
    fn was_blind(&self, kind: &str, at: Time, count_undone: bool) -> bool {
        let slack = self.slack();
        let gaps =
            || self.gaps.iter().filter(|(stored, gap)| gap.kind == kind && (self.stands(*stored) || count_undone));
        let is_closed = |open: &CoverageGap| {
            let is_its_end = |gap: &CoverageGap| {
                gap.end_time.is_some() && (&gap.group, gap.start_time) == (&open.group, open.start_time)
            };
            !count_undone && gaps().any(|(_, gap)| is_its_end(gap))
        };
        let covers = |gap: &CoverageGap| {
            gap.start_time <= Some(at + slack) && gap.end_time.map_or_else(|| !is_closed(gap), |end| at <= end + slack)
        };
        let first_lists = self.first_lists.iter().filter(|((listed, _), _)| listed == kind);
        let first_lists = first_lists.flat_map(|(_, lists)| lists).filter(|(stored, _)| self.stands(*stored));
        // A watch can resume across a restore that had no bump. Only its next list shows that.
        let is_misled = |&(restored, unbumped_since): &(Time, Option<Time>)| {
            let has_listed =
                |gap: &CoverageGap| gap.end_time.is_some_and(|end| restored + slack < end && end + slack < at);
            unbumped_since.is_some_and(|since| since <= at) && !gaps().any(|(_, gap)| has_listed(gap))
        };
        gaps().any(|(_, gap)| covers(gap))
            || first_lists.map(|(_, at)| *at).max().is_none_or(|first| at <= first)
            || self.cluster_restores.iter().any(is_misled)
    }

    /// Whether an object, or an owner that says what it is, may have gone unseen.
    pub(crate) fn may_have_missed(&self, life: &Life) -> bool {
        self.lineage(life).any(|life| life.rewound || life.goings().any(|at| self.was_blind(life.kind(), at, false)))
    }

    /// Whether any version of an object or its owners may have been missed.
    pub(crate) fn may_have_missed_part_of(&self, life: &Life) -> bool {
        let in_part = |life: &Life| life.versions.iter().any(|version| self.was_blind(life.kind(), version.at, false));
        self.lineage(life).any(|life| life.rewound || in_part(life))
    }
}
