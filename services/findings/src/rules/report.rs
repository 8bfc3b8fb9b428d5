//! What a rule has found, and the finding that stores it.

use std::fmt;

use muster_api::{
    Time,
    v1::{
        Finding,
        build::FailureClass,
        finding::{Member, Phase, Type},
        problem::Severity,
    },
};
use muster_model::signal::Signal;

/// How the reason of a share ends.
pub(crate) const SHARE_SUFFIX: &str = "InNamespace";

/// What a finding is about. There is at most one open whole finding for each topic.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Topic {
    #[prost(enumeration = "Type", tag = "1")]
    pub r#type: i32,
    #[prost(string, tag = "2")]
    pub subject_kind: String,
    /// Empty for a subject that is in no namespace.
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "4")]
    pub subject: String,
}

impl Topic {
    pub fn new(r#type: Type, subject_kind: &str, namespace: &str, subject: &str) -> Self {
        let [subject_kind, namespace, subject] = [subject_kind, namespace, subject].map(str::to_owned);
        Self { r#type: r#type.into(), subject_kind, namespace, subject }
    }

    /// The topic of a whole finding, or of the whole that a share is of.
    pub fn of(finding: &Finding) -> Self {
        let namespace = if finding.whole_uid.is_empty() { &finding.namespace } else { "" };
        Self::new(finding.r#type(), &finding.subject_kind, namespace, &finding.subject)
    }
}

/// The link by which the findings and the alarm of a topic are found.
impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}", self.r#type, self.subject_kind, self.namespace, self.subject)
    }
}

/// A pattern, as one viewer may see it.
#[derive(Default)]
pub(crate) struct Report {
    /// A few words, for the heading of a notice.
    pub title: String,
    pub message: String,
    pub advice: String,
    pub class: FailureClass,
    pub severity: Severity,
    pub figures: Vec<(&'static str, f64)>,
    /// Oldest first.
    pub members: Vec<Member>,
    pub differences: Vec<String>,
}

/// A record as a member of a finding.
pub(crate) fn member(record: &Signal, time: Option<Time>) -> Member {
    let Signal { kind, namespace, name, id: uid, node, pool_uid, .. } = record;
    let [kind, namespace, name, uid, node, pool_uid] = [kind, namespace, name, uid, node, pool_uid].map(String::clone);
    Member { kind, namespace, name, uid, time, node, pool_uid }
}

/// `1 build` or `2 builds`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A finding that has just opened, and says nothing yet.
pub(crate) fn open(topic: &Topic, uid: String, now: Time) -> Finding {
    let stem = topic.subject.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem: String = stem.chars().take(40).collect();
    let suffix: String = uid.chars().take(5).collect();
    Finding {
        namespace: topic.namespace.clone(),
        name: format!("{}-{suffix}", stem.trim_matches('-')).trim_start_matches('-').to_owned(),
        uid,
        phase: Phase::Open.into(),
        reason: format!("{:?}", topic.r#type()),
        create_time: Some(now),
        observe_time: Some(now),
        r#type: topic.r#type,
        subject: topic.subject.clone(),
        subject_kind: topic.subject_kind.clone(),
        ..Finding::default()
    }
}

impl Report {
    /// An open finding, brought up to date.
    pub fn fill(self, finding: Finding) -> Finding {
        Finding {
            message: self.message,
            advice: self.advice,
            failure_class: self.class.into(),
            severity: self.severity.into(),
            figures: self.figures.into_iter().map(|(name, figure)| (name.to_owned(), figure)).collect(),
            differences: self.differences,
            start_time: finding.start_time.into_iter().chain(self.members.iter().filter_map(|it| it.time)).min(),
            record_count: self.members.len().try_into().unwrap_or(i32::MAX),
            members: self.members,
            ..finding
        }
    }
}

/// A finding that has ended. It keeps its message, its figures and its members.
pub(crate) fn resolve(finding: Finding, resolution: &str, now: Time) -> Finding {
    let (end_time, resolution) = (Some(now), resolution.to_owned());
    Finding { phase: Phase::Resolved.into(), end_time, observe_time: end_time, resolution, ..finding }
}
