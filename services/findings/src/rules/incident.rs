//! SHARED_CAUSE: several builds or workers failed or are stuck for one cause, close in time.
//!
//! An *incident* gathers the troubles that name one cause. It becomes a finding once enough of them are close together.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{
    Time,
    v1::{build::FailureClass, finding::Member, problem::Severity},
};
use muster_causes::{CauseRule, Departure};
use muster_model::{
    Kind, Proof,
    kinds::Builds,
    signal::{Signal, Trouble},
};

use super::{
    audience::{Audience, Viewer},
    cause::{self, Subject},
    report::{Report, Topic, counted, member},
};

pub(crate) const LEAST_MEMBERS: usize = 3;
const MOST_MEMBERS: usize = 500;
/// Troubles are close if at most this lies between them. An incident is over this long after its last failure.
const CLOSE: Duration = Duration::from_secs(600);
/// An incident whose members have all recovered is over this long after the last did.
const RECOVERY: Duration = Duration::from_secs(60);
/// A pod that is held up for less than this may be starting normally.
const NORMAL_HOLD_UP: Duration = Duration::from_secs(60);
/// A worker that gets into trouble up to this long after a rollout began may be a member of that rollout's incident.
pub(crate) const AFTER_ROLLOUT: Duration = Duration::from_secs(3600);

pub(crate) const RESOLUTION: &str = "Nothing is stuck for this cause, and nothing more has failed for it.";

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Incident {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub topic: Option<Topic>,
    /// In order of time.
    #[prost(message, repeated, tag = "3")]
    pub cases: Vec<Case>,
    /// It is kept at least until then.
    #[prost(message, optional, tag = "4")]
    pub keep_time: Option<Time>,
    /// For a zone: on how many Nodes there must be trouble.
    #[prost(uint32, tag = "5")]
    pub least_nodes: u32,
    /// For a rollout: what it changed, in a sentence.
    #[prost(string, tag = "6")]
    pub change: String,
    /// For a rollout: when it began.
    #[prost(message, optional, tag = "7")]
    pub change_time: Option<Time>,
    /// For a Node: the link of its zone's topic. Empty for none.
    #[prost(string, tag = "8")]
    pub wider_topic: String,
    /// For a rollout: until when it is kept, with no cases, in case its workers get into trouble.
    #[prost(message, optional, tag = "9")]
    pub watch_end: Option<Time>,
}

muster_model::memo!(Incident, "incident");

/// The trouble of one record.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Case {
    #[prost(message, required, tag = "1")]
    pub member: Member,
    #[prost(message, optional, tag = "2")]
    pub audience: Option<Audience>,
    /// When the record failed, or recovered. Unset while it is stuck.
    #[prost(message, optional, tag = "3")]
    pub end_time: Option<Time>,
    #[prost(bool, tag = "4")]
    pub has_failed: bool,
    #[prost(enumeration = "Severity", tag = "5")]
    pub severity: i32,
    #[prost(enumeration = "FailureClass", tag = "6")]
    pub class: i32,
    #[prost(string, tag = "7")]
    pub reason: String,
    /// Why its Node left. Empty if that is not known.
    #[prost(string, tag = "8")]
    pub departure: String,
}

impl Case {
    pub fn new(record: &Signal, trouble: &Trouble, audience: Option<Audience>, now: Time) -> Self {
        // One clock that is far ahead must not keep an incident open.
        let time = trouble.start_time.unwrap_or(now).min(now);
        Self {
            member: member(record, Some(time)),
            audience,
            end_time: trouble.is_ending.then_some(time),
            has_failed: trouble.is_ending,
            severity: trouble.severity,
            class: cause::class(record, trouble).into(),
            reason: trouble.reason.clone(),
            departure: trouble.departure.clone(),
        }
    }

    fn time(&self) -> Time {
        self.member.time.unwrap_or_default()
    }

    /// From when it counts, if it is still in trouble then.
    fn count_time(&self) -> Time {
        if self.severity() == Severity::Error { self.time() } else { self.time() + NORMAL_HOLD_UP }
    }

    fn counts(&self, proof: Proof) -> bool {
        let has_lasted = self.end_time.map_or(proof.reaches(self.count_time()), |end| end >= self.count_time());
        self.severity() == Severity::Error || has_lasted
    }

    /// Whether it was in trouble at `time`, or had been shortly before.
    fn lasts_until(&self, time: Time) -> bool {
        self.end_time.is_none_or(|end| end + CLOSE >= time)
    }
}

impl Incident {
    /// Takes in a record's trouble, in place of any earlier one of that record.
    pub fn add(&mut self, mut case: Case, now: Time) {
        let earlier = self.cases.extract_if(.., |known| known.member.uid == case.member.uid).next();
        if let Some(earlier) = earlier.filter(|earlier| earlier.lasts_until(case.time())) {
            case.member.time = earlier.member.time;
            case.severity = case.severity.max(earlier.severity);
        }
        // Old cases that were never close to enough others must not use up the room. They stay until they might, because
        // troubles arrive in any order after an outage.
        if self.cases.len() >= MOST_MEMBERS / 5 && self.members(Proof::through(now)).is_empty() {
            self.cases.retain(|known| known.lasts_until(case.time()));
        }
        self.keep_time = self.keep_time.max(case.has_failed.then_some(now + CLOSE));
        if self.cases.len() < MOST_MEMBERS {
            self.cases.insert(self.cases.partition_point(|known| known.time() <= case.time()), case);
        }
    }

    /// Notes that a record that was stuck no longer has this cause.
    pub fn recover(&mut self, uid: &str, now: Time) {
        for case in self.cases.iter_mut().filter(|case| case.member.uid == uid) {
            case.end_time.get_or_insert(now);
        }
        // A pod that was held up only briefly takes no place from others.
        self.cases.retain(|case| case.end_time.is_none() || case.counts(Proof::default()));
        self.keep_time = self.keep_time.max(Some(now + RECOVERY));
    }

    pub fn stuck_uids(&self) -> impl Iterator<Item = &String> {
        self.cases.iter().filter(|case| case.end_time.is_none()).map(|case| &case.member.uid)
    }

    /// The cases of the finding. Empty if too few have been close together.
    pub fn members(&self, proof: Proof) -> Vec<&Case> {
        let mut cases: Vec<_> = self.cases.iter().filter(|case| case.counts(proof)).collect();
        let is_enough = |count: &usize| {
            let close = cases[..*count].iter().filter(|case| case.lasts_until(cases[count - 1].time()));
            let nodes: BTreeSet<_> = close.clone().map(|case| &case.member.node).collect();
            close.count() >= LEAST_MEMBERS && nodes.len() >= self.least_nodes as usize
        };
        let Some(count) = (LEAST_MEMBERS..=cases.len()).find(is_enough) else { return Vec::new() };
        let opening = cases[count - 1].time();
        cases.retain(|case| case.lasts_until(opening));
        cases
    }

    /// When it is over, unless another trouble comes. `None` while a record is stuck.
    pub fn end_time(&self) -> Option<Time> {
        self.stuck_uids().next().is_none().then(|| self.keep_time.unwrap_or_default())
    }

    /// When the next record that is stuck begins to count.
    pub fn next_count_time(&self, proof: Proof) -> Option<Time> {
        let waiting = self.cases.iter().filter(|case| case.end_time.is_none() && !case.counts(proof));
        waiting.map(Case::count_time).min()
    }

    pub fn report(&self, members: &[&Case], viewer: Viewer<'_>) -> Option<Report> {
        let cases: Vec<_> = members.iter().copied().filter(|case| viewer.sees(&case.audience)).collect();
        let usual =
            *cases.iter().max_by_key(|case| cases.iter().filter(|other| other.reason == case.reason).count())?;
        let nodes: BTreeSet<_> = cases.iter().map(|case| &case.member.node).filter(|node| !node.is_empty()).collect();
        let departure = cases.iter().filter_map(|case| case.departure.parse::<Departure>().ok()).max();
        let cause = self.cause_in_words(usual, departure, nodes.len())?;

        let builds = cases.iter().filter(|case| case.member.kind == Builds::NAME).count();
        let counts = [(builds, "build"), (cases.len() - builds, "worker")];
        let counts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)).collect();
        // To a viewer who sees only some cases, "at least" would tell that the others are many.
        let is_cut = self.cases.len() >= MOST_MEMBERS && cases.len() == members.len();
        let at_least = if is_cut { "at least " } else { "" };
        let failed = cases.iter().filter(|case| case.has_failed).count();
        let verb = match failed {
            0 => "held up",
            _ if failed == cases.len() => "failed",
            _ => "failed or held up",
        };
        let counts = format!("{at_least}{}", counts.join(" and "));
        let of_table = CauseRule::stored(&usual.reason, usual.class()).map(|rule| rule.advice);
        Some(Report {
            title: format!("One cause has {verb} {counts}"),
            message: format!("{cause} That {verb} {counts}."),
            advice: departure.and_then(Departure::advice).or(of_table).unwrap_or_default().to_owned(),
            class: usual.class(),
            severity: cases.iter().map(|case| case.severity()).max()?,
            figures: vec![
                ("builds", builds as f64),
                ("workers", (cases.len() - builds) as f64),
                ("failures", failed as f64),
                ("nodes", nodes.len() as f64),
            ],
            members: cases.iter().map(|case| case.member.clone()).collect(),
            ..Report::default()
        })
    }

    fn cause_in_words(&self, usual: &Case, departure: Option<Departure>, node_count: usize) -> Option<String> {
        let (Topic { subject_kind, subject: name, .. }, reason) = (self.topic.as_ref()?, &usual.reason);
        Some(match subject_kind.parse().ok()? {
            Subject::Node => match departure {
                Some(departure) => departure.describe_for_pod(name),
                None => format!("The Node {name} could not keep its pods running ({reason})."),
            },
            Subject::Zone => {
                format!("Pods were lost on {} in the zone {name} ({reason}).", counted(node_count, "Node"))
            }
            Subject::Registry => format!("The registry {name} is failing image pulls."),
            Subject::Image => format!("The image {name} cannot be pulled."),
            Subject::Webhook if usual.class() == FailureClass::Infrastructure => {
                format!("The admission webhook {name} is failing.")
            }
            Subject::Webhook => format!("The admission webhook {name} refuses pods."),
            Subject::Quota => format!("The quota {name} is used up."),
            Subject::Secret => format!("The Secret {name} does not exist."),
            Subject::ConfigMap => format!("The ConfigMap {name} does not exist."),
            Subject::Rollout => {
                format!("The new pods of {name} are in trouble ({reason}) after a rollout. {}", self.change)
            }
        })
    }
}
