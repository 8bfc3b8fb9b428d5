//! Alarms: what there is to tell, and to which routes. An alarm exists for as long as its problem or finding is open.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{Finding, ObjectReference, build::FailureClass, problem::Severity},
};
use muster_causes::Departure;
use muster_model::{
    Kind,
    kinds::{self, Findings},
    signal::{Signal, Trouble},
};
use muster_text::path;

use super::{
    cause,
    choice::{Choice, MUSTER},
    report::Report,
};

/// A build that stands alone never passes again, so its alarm lapses after this long. Its end is not told.
pub(crate) const LIFE_OF_FAILURE: Duration = Duration::from_secs(3600);
/// The alarm of a series ends with its next pass, or lapses this long after its last failure.
pub(crate) const LIFE_OF_SERIES_FAILURE: Duration = Duration::from_secs(7 * 86_400);
/// A warning is told only if it lasts this many times the usual wait, since most come right by themselves.
const PATIENCE_WITH_WARNINGS: u32 = 10;
/// The same for a fault of Muster itself, which must outlast a restart or a first list.
pub(crate) const PATIENCE_WITH_MUSTER: u32 = 4;

/// What one message says.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Notice {
    /// The id of the alarm. A problem's opening and its end have the same.
    #[prost(string, tag = "1")]
    pub alarm_id: String,
    /// The kind of the record that it is about, or [`MUSTER`].
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub title: String,
    #[prost(string, tag = "7")]
    pub cause: String,
    #[prost(string, tag = "8")]
    pub advice: String,
    #[prost(enumeration = "FailureClass", tag = "9")]
    pub class: i32,
    #[prost(enumeration = "Severity", tag = "10")]
    pub severity: i32,
    #[prost(message, optional, tag = "11")]
    pub start_time: Option<Time>,
    /// The pod whose failing lines a route may ask for. They are read at delivery.
    #[prost(message, optional, tag = "12")]
    pub pod: Option<ObjectReference>,
    #[prost(string, tag = "13")]
    pub container: String,
    /// The [selection](Choice::selection) that its route had when it was written.
    #[prost(fixed32, optional, tag = "14")]
    pub selection: Option<u32>,
}

/// A notice, and the routes that are to get it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Draft {
    #[prost(string, repeated, tag = "1")]
    pub routes: Vec<String>,
    #[prost(message, required, tag = "2")]
    pub notice: Notice,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Alarm {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub drafts: Vec<Draft>,
    /// The uids and topics that this alarm stands for.
    #[prost(string, repeated, tag = "3")]
    pub covers: Vec<String>,
    /// A route that gets an alarm which stands for any of these does not get this one.
    #[prost(string, repeated, tag = "4")]
    pub covered_by: Vec<String>,
    /// How many times the usual wait must pass before it is told.
    #[prost(uint32, tag = "5")]
    pub patience: u32,
    /// Set if it is about a failure, which has no end of its own.
    #[prost(message, optional, tag = "6")]
    pub lapse_time: Option<Time>,
    /// When its record was created. Only the pass of a later build ends the alarm of a series.
    #[prost(message, optional, tag = "7")]
    pub create_time: Option<Time>,
}

muster_model::memo!(Alarm, "alarm");

impl Alarm {
    pub fn notice_for(&self, route: &str) -> Option<&Notice> {
        self.drafts.iter().find(|draft| draft.routes.iter().any(|name| name == route)).map(|draft| &draft.notice)
    }

    /// The alarm of a record's trouble. `None` if no route wants it.
    pub fn of_record(id: &str, record: &Signal, trouble: &Trouble, choices: &[Choice]) -> Option<Self> {
        let kind = kinds::named(&record.kind)?;
        let of_departure = trouble.departure.parse().ok().and_then(Departure::advice);
        let notice = Notice {
            alarm_id: id.to_owned(),
            kind: record.kind.clone(),
            namespace: record.namespace.clone(),
            name: record.name.clone(),
            uid: record.id.clone(),
            title: format!("The {} {} {}", kind.singular, path(&record.namespace, &record.name), trouble.state),
            cause: trouble.message.clone(),
            advice: of_departure.or(cause::rule(trouble).map(|rule| rule.advice)).unwrap_or_default().to_owned(),
            class: cause::class(record, trouble).into(),
            severity: trouble.severity,
            start_time: trouble.start_time,
            pod: trouble.pod.clone(),
            container: trouble.container.clone(),
            selection: None,
        };
        Some(Self {
            covers: vec![record.id.clone()],
            // A pool or a build that is a member of a finding is found under its own uid.
            covered_by: [&trouble.origin_uid, &record.id].into_iter().filter(|uid| !uid.is_empty()).cloned().collect(),
            patience: if trouble.severity() == Severity::Error { 1 } else { PATIENCE_WITH_WARNINGS },
            create_time: record.create_time,
            ..Self::of_notice(notice, record, choices)?
        })
    }

    /// The alarm of a fault of Muster itself. `None` if no route wants it.
    pub fn of_muster(notice: Notice, choices: &[Choice]) -> Option<Self> {
        Some(Self { patience: PATIENCE_WITH_MUSTER, ..Self::of_notice(notice, &Signal::default(), choices)? })
    }

    fn of_notice(notice: Notice, record: &Signal, choices: &[Choice]) -> Option<Self> {
        let wanting = choices.iter().filter(|choice| choice.selects(record) && notice.is_wanted_by(choice));
        let mut alarm = Self { id: notice.alarm_id.clone(), ..Self::default() };
        wanting.for_each(|choice| alarm.add_draft(notice.clone(), choice));
        Some(alarm).filter(|alarm| !alarm.drafts.is_empty())
    }

    pub fn add_draft(&mut self, notice: Notice, choice: &Choice) {
        let notice = Notice { selection: choice.selection(), ..notice };
        match self.drafts.iter_mut().find(|draft| draft.notice == notice) {
            Some(same) => same.routes.push(choice.name.clone()),
            None => self.drafts.push(Draft { routes: vec![choice.name.clone()], notice }),
        }
    }
}

impl Notice {
    pub fn is_wanted_by(&self, choice: &Choice) -> bool {
        choice.wants(&self.kind, self.class(), self.severity())
    }

    /// Whether a route may still see it. The route's namespaces or labels may have changed since it was written.
    pub fn is_within(&self, choice: &Choice) -> bool {
        let is_named = choice.labels.is_empty() && choice.namespaces.contains(&self.namespace);
        choice.selection().is_none() || choice.selection() == self.selection || is_named
    }

    /// A notice that links to `finding`, and says what `report` does.
    pub fn of_finding(alarm_id: &str, finding: &Finding, report: Report) -> Self {
        Self {
            alarm_id: alarm_id.to_owned(),
            kind: Findings::NAME.to_owned(),
            namespace: finding.namespace.clone(),
            name: finding.name.clone(),
            uid: finding.uid.clone(),
            start_time: report.members.iter().filter_map(|member| member.time).min(),
            title: report.title,
            cause: report.message,
            advice: report.advice,
            class: report.class.into(),
            severity: report.severity.into(),
            ..Self::default()
        }
    }

    pub fn of_muster(fault: Fault, cause: &str, start_time: Option<Time>) -> Self {
        let (title, advice) = fault.words();
        Self {
            alarm_id: fault.to_string(),
            kind: MUSTER.to_owned(),
            name: fault.to_string(),
            title: title.to_owned(),
            cause: cause.to_owned(),
            advice: advice.to_owned(),
            class: FailureClass::Infrastructure.into(),
            severity: Severity::Error.into(),
            start_time,
            ..Self::default()
        }
    }
}

/// What can be wrong with Muster itself. The name of each is the id of its alarm.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Fault {
    Blind,
    BlindToMachines,
    EffectsPaused,
    BadRoutes,
    TooManyProblems,
    StoreDown,
}

impl Fault {
    /// The title and the advice.
    fn words(self) -> (&'static str, &'static str) {
        let look = "Run `muster status`. Until this ends, no news is not good news.";
        match self {
            Self::Blind => ("Muster cannot see builds or workers", look),
            Self::BlindToMachines => ("Muster cannot see machines", look),
            Self::EffectsPaused => {
                ("Muster is not writing to the cluster", "Run `muster status`, which says what to do.")
            }
            Self::BadRoutes => {
                ("Muster cannot use its new routes file", "Correct the file. The last good routes stay.")
            }
            Self::TooManyProblems => ("There are more problems than Muster tells", "Run `muster status --all`."),
            Self::StoreDown => ("Muster is recording nothing", "Look at the state-store's /readyz, and at Postgres."),
        }
    }
}
