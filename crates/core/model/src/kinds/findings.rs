//! Findings and notifications: the kinds of the findings service. Neither sends signals, since that service reads them.

use muster_api::{
    store::{Filter, Key},
    v1::{
        Finding, Notification, Problem,
        finding::{Phase, Type},
        notification,
        problem::Severity,
        timeline_entry::Weight,
    },
};
use strum::VariantNames;

use super::info::{ApiService, kinds};
use crate::{
    column::{Columns, Shown},
    record::{Field, Kind},
    record_header,
    signal::Signal,
};

kinds! {
    Findings(Finding) {
        singular: "finding", plural: "findings", aliases: &[],
        service: ApiService::Findings, indexed: &[]
    }
    Notifications(Notification) {
        singular: "notification", plural: "notifications", aliases: &[],
        service: ApiService::Findings, indexed: &[]
    }
}

/// The `subject_kind` of a finding about a Node.
pub const NODE_SUBJECT: &str = "Node";

impl Kind for Findings {
    type Record = Finding;
    type Private = ();
    const NAME: &'static str = "finding";
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<Finding>] = &[
        Field::Choice("type", Type::VARIANTS.split_at(1).1, |finding| Some(finding.r#type().as_str_name())),
        Field::Text("subject", |finding| Some(&finding.subject)),
        Field::Text("subject_kind", |finding| Some(&finding.subject_kind)),
        Field::Number("record_count", |finding| Some(finding.record_count.into())),
        Field::Choice("failure_class", super::FAILURE_CLASSES, |finding| Some(finding.failure_class().as_str_name())),
        Field::Choice("severity", Severity::VARIANTS.split_at(1).1, |finding| Some(finding.severity().as_str_name())),
        Field::Time("start_time", |finding| finding.start_time),
        Field::Time("end_time", |finding| finding.end_time),
        Field::Text("whole_uid", |finding| Some(&finding.whole_uid)),
    ];
    record_header!(Phase);

    fn is_ended(finding: &Finding) -> bool {
        finding.phase() == Phase::Resolved
    }

    fn subject(_: &Finding) -> Option<Key> {
        None
    }

    /// A share repeats a part of its whole.
    fn listed_across_namespaces() -> Option<Filter> {
        Some(Filter::equal("whole_uid", ""))
    }

    /// A shared cause stands in for its members and their pools, and a failing series for its builds.
    fn problem(finding: &Finding) -> Option<Problem> {
        let stands_in = matches!(finding.r#type(), Type::SharedCause | Type::FailingSeries);
        let members = finding.members.iter().filter(|_| stands_in);
        let uids = members.map(|member| if member.pool_uid.is_empty() { &member.uid } else { &member.pool_uid });
        let header = Self::header(finding);
        Some(Problem {
            severity: finding.severity,
            start_time: finding.start_time,
            member_uids: uids.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
            resolved: Self::is_ended(finding),
            ..header.problem(format!("is {} ({})", header.phase, finding.r#type().as_str_name()))
        })
    }

    fn signal(_: &Finding) -> Option<Signal> {
        None
    }

    fn weight(finding: &Finding) -> Weight {
        if Self::is_ended(finding) { Weight::Routine } else { Weight::Trouble }
    }

    fn node(finding: &Finding) -> &str {
        if finding.subject_kind == NODE_SUBJECT { &finding.subject } else { "" }
    }

    fn columns(finding: &Finding) -> Columns<'_> {
        Columns {
            usual: vec![
                ("TYPE", Shown::Text(finding.r#type().as_str_name())),
                ("SUBJECT", Shown::Text(&finding.subject)),
                ("RECORD_COUNT", Shown::Number(finding.record_count.into())),
            ],
            wide: vec![
                ("SUBJECT_KIND", Shown::Text(&finding.subject_kind)),
                ("FAILURE_CLASS", Shown::Text(finding.failure_class().as_str_name())),
            ],
        }
    }
}

impl Kind for Notifications {
    type Record = Notification;
    /// The encoded notice.
    type Private = Vec<u8>;
    const NAME: &'static str = "notification";
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<Notification>] = &[
        Field::Text("route", |notification| Some(&notification.route)),
        Field::Text("about_kind", |notification| Some(&notification.about_kind)),
        Field::Text("about_name", |notification| Some(&notification.about_name)),
        Field::Text("about_uid", |notification| Some(&notification.about_uid)),
        Field::Flag("resolves", |notification| notification.resolves),
        Field::Number("attempt_count", |notification| Some(notification.attempt_count.into())),
        Field::Time("end_time", |notification| notification.end_time),
    ];
    record_header!(notification::Phase);

    fn is_ended(notification: &Notification) -> bool {
        notification.phase() != notification::Phase::Pending
    }

    fn subject(_: &Notification) -> Option<Key> {
        None
    }

    /// A route is sent one notification at a time, so a route that is down is one problem.
    fn problem(notification: &Notification) -> Option<Problem> {
        let has_failed = notification.attempt_count > 0 && notification.phase() != notification::Phase::Delivered;
        has_failed.then(|| Problem {
            severity: Severity::Warning.into(),
            ..Self::header(notification).problem(format!("cannot be delivered to the route {}", notification.route))
        })
    }

    fn signal(_: &Notification) -> Option<Signal> {
        None
    }

    fn columns(notification: &Notification) -> Columns<'_> {
        Columns {
            usual: vec![
                ("REASON", Shown::Text(&notification.reason)),
                ("ROUTE", Shown::Text(&notification.route)),
                ("ABOUT_KIND", Shown::Text(&notification.about_kind)),
                ("ABOUT_NAME", Shown::Text(&notification.about_name)),
                ("RESOLVES", Shown::Flag(notification.resolves)),
            ],
            wide: vec![("ATTEMPT_COUNT", Shown::Number(notification.attempt_count.into()))],
        }
    }
}
