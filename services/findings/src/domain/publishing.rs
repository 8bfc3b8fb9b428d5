//! Storing what a rule has found: the whole finding, a share for each namespace, and the alarm.

use std::collections::BTreeSet;

use muster_api::{Time, store::Write, v1::Finding};
use muster_model::{Memo, Update, View, derived_uid, kinds::Findings, memo_id};

use super::intake::start_time;
use crate::rules::{
    alarm::{Alarm, Notice},
    audience::Viewer,
    choice::Choice,
    report::{self, Report, SHARE_SUFFIX, Topic},
};

/// The most namespaces that get a share of one finding.
const MOST_SHARES: usize = 200;

/// The open findings of one topic.
pub(super) struct Publication<'a> {
    topic: Topic,
    pub whole: Option<Finding>,
    shares: Vec<Finding>,
    choices: &'a [Choice],
    now: Time,
    /// The link of a topic whose alarm stands for this one's.
    pub wider_topic: Option<String>,
}

impl<'a> Publication<'a> {
    pub fn of(topic: Topic, choices: &'a [Choice], now: Time, view: &mut View<'_>) -> Self {
        let mut shares = view.linked_records::<Findings>(&topic.to_string(), usize::MAX);
        let whole = shares.extract_if(.., |finding| finding.whole_uid.is_empty()).next();
        Self { topic, whole, shares, choices, now, wider_topic: None }
    }

    /// The writes that bring the topic in line with `report_for`. If that finds nothing, `resolution` says why.
    pub fn update(
        mut self,
        report_for: impl Fn(Viewer<'_>) -> Option<Report>,
        resolution: &str,
        view: &mut View<'_>,
    ) -> Vec<Write> {
        let report = report_for(Viewer::Everyone);
        if report.is_none() && self.whole.is_none() {
            return Vec::new();
        }
        let open = report.map(|report| self.open_findings(report, &report_for)).unwrap_or_default();
        let alarm_id = memo_id(&["finding", &self.topic.to_string()]);
        let alarm = self.alarm(&alarm_id, &open, &report_for, start_time(view));
        let mut writes = Vec::from_iter(Alarm::change(view.unguarded_memo(&alarm_id).as_ref(), alarm.as_ref()));

        let left_over = self.whole.into_iter().chain(self.shares);
        for finding in open.into_iter().chain(left_over.map(|finding| report::resolve(finding, resolution, self.now))) {
            writes.extend(view.write_beside::<Findings>(Update::new(finding, Some(self.now))));
        }
        writes
    }

    /// The whole finding, and then its shares. Those that were open already are taken out of `self`.
    fn open_findings(&mut self, report: Report, report_for: impl Fn(Viewer<'_>) -> Option<Report>) -> Vec<Finding> {
        // A topic can open again, so its uid has the time and the newest member in it.
        let newest = report.members.last().map(|member| member.uid.clone()).unwrap_or_default();
        let (topic, now) = (self.topic.to_string(), self.now.to_string());
        let new_uid = |part: &str| derived_uid::<Findings>(&[&topic, &now, &newest, part]);
        let whole = report.fill(self.whole.take().unwrap_or_else(|| report::open(&self.topic, new_uid(""), self.now)));

        let touched = whole.members.iter().filter(|_| whole.namespace.is_empty()).map(|member| &member.namespace);
        let mut open = Vec::new();
        for namespace in touched.collect::<BTreeSet<_>>().into_iter().take(MOST_SHARES) {
            let Some(report) = report_for(Viewer::Namespace(namespace)) else { continue };
            let stored = self.shares.extract_if(.., |share| share.namespace == *namespace).next();
            open.push(report.fill(stored.unwrap_or_else(|| Finding {
                namespace: namespace.clone(),
                name: whole.name.clone(),
                reason: format!("{}{SHARE_SUFFIX}", whole.reason),
                whole_uid: whole.uid.clone(),
                ..report::open(&self.topic, new_uid(namespace), self.now)
            })));
        }
        open.insert(0, whole);
        open
    }

    /// The alarm of the `open` findings. Nothing is announced whose members are all from before `start`.
    fn alarm(
        &self,
        id: &str,
        open: &[Finding],
        report_for: impl Fn(Viewer<'_>) -> Option<Report>,
        start: Option<Time>,
    ) -> Option<Alarm> {
        let whole = open.first().filter(|whole| whole.members.iter().any(|member| member.time >= start))?;
        let mut alarm = Alarm::default();
        for choice in self.choices {
            let Some(report) = report_for(choice.viewer()) else { continue };
            // The people behind a route that is about one namespace may have rights only there.
            let namespaces: BTreeSet<_> = report.members.iter().map(|member| &member.namespace).collect();
            let is_its_share = |share: &&Finding| namespaces.len() == 1 && namespaces.contains(&share.namespace);
            let linked = open.iter().find(is_its_share).filter(|_| choice.selection().is_some()).unwrap_or(whole);
            let notice = Notice::of_finding(id, linked, report);
            if notice.is_wanted_by(choice) {
                alarm.add_draft(notice, choice);
            }
        }
        let pools: BTreeSet<_> =
            whole.members.iter().map(|it| it.pool_uid.clone()).filter(|uid| !uid.is_empty()).collect();
        (!alarm.drafts.is_empty()).then(|| Alarm {
            id: id.to_owned(),
            covers: pools.into_iter().chain([self.topic.to_string()]).collect(),
            covered_by: Vec::from_iter(self.wider_topic.clone()),
            patience: 1,
            ..alarm
        })
    }
}
