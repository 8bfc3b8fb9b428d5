//! Taking signals in. A batch of them is deleted in the commit that adds them to the windows, so each counts once.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Entry, Feed, Key, NodeState, Observation, Write},
    v1::{build::FailureClass, finding::Type},
};
use muster_model::{
    Decision, Kind, Memo, View,
    kinds::{Builds, Workers},
    memo_id,
    signal::{Pulse, Run, SIGNAL, SIGNAL_FEED, Signal, Trouble},
};
use prost::Message;
use strum::VariantArray;

use super::staged::Staged;
use crate::rules::{
    alarm::{Alarm, Fault, LIFE_OF_FAILURE, LIFE_OF_SERIES_FAILURE, Notice},
    cause::{self, Subject},
    choice::{Choice, audience_of},
    incident::{AFTER_ROLLOUT, Case, Incident, LEAST_MEMBERS},
    outbox::Call,
    report::Topic,
    series::{Series, SeriesRun},
    suspect_node::{self, ClusterWindow, NodeWindow, Trial},
};

/// The link of every memo of a kind, and of every Node.
pub(super) const EVERY: &str = "*";
/// The feed whose proof is the time of the latest pulse that has been taken in.
pub(super) const CLOCK: &str = "clock";
/// The id of each memo of which there is only one.
const ONLY: &str = "cluster";

/// A batch ends well before the store's limits of 1,000 writes and 3 MiB.
const MOST_WRITES: usize = 950;
const MOST_BYTES: usize = 3 << 19;
/// Beyond this many alarms, failures get none, and one more says so. Live problems are no more than the cluster's objects.
const MOST_ALARMS: usize = 5000;
/// A failure that Muster first sees this long after it happened is history, as when a namespace begins to be watched.
const OLD_NEWS: Duration = Duration::from_secs(86_400);
/// The problems that show within this time of a first start were there before it.
const FIRST_LOOK: Duration = Duration::from_secs(60);

/// When the findings service first ran on this database.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Start {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub time: Option<Time>,
}

muster_model::memo!(Start, "findings_start");

/// Nothing from before this time is announced.
pub(super) fn start_time(view: &mut View<'_>) -> Option<Time> {
    view.unguarded_memo::<Start>(ONLY)?.time
}

fn zone_of(node: &Observation) -> Option<&String> {
    node.labels.get("topology.kubernetes.io/zone")
}

pub(super) fn zone_link(node: &Observation) -> Option<String> {
    zone_of(node).map(|zone| format!("zone/{zone}"))
}

pub(super) fn decide(choices: &[Choice], now: Time, view: &mut View<'_>) -> Decision<Call> {
    let ids = view.queued_ids::<Signal>(MOST_WRITES);
    if ids.is_empty() {
        return Decision::default();
    }
    let mut writes = Vec::new();
    let start = start_time(view).unwrap_or_else(|| {
        writes.push(Start { id: ONLY.to_owned(), time: Some(now.whole_seconds()) }.put());
        now.whole_seconds()
    });
    let (series, nodes, cluster, incidents, alarms) = Default::default();
    let mut batch = Batch { choices, now, start, view, writes, series, nodes, cluster, incidents, alarms };
    for (place, id) in ids.iter().enumerate() {
        // A pulse is replaced often and needs no guard, since taking in an older one is harmless.
        let mut signal: Signal = batch.view.unguarded_memo(id).unwrap_or_default();
        let pulse = signal.pulse.take();
        // A pulse goes in a batch of its own. So the findings of the signals before it are stored before its time counts.
        if batch.is_full() || (pulse.is_some() && place > 0) {
            break;
        }
        batch.writes.push(Signal::delete(id));
        if let Some(pulse) = pulse {
            batch.take_pulse(&pulse);
            break;
        }
        batch.view.guard_memo::<Signal>(id);
        batch.take(&signal);
    }
    Decision { writes: batch.into_writes(), ..Decision::default() }
}

struct Batch<'a, 'v> {
    choices: &'a [Choice],
    now: Time,
    start: Time,
    view: &'a mut View<'v>,
    writes: Vec<Write>,
    series: Staged<Series>,
    nodes: Staged<NodeWindow>,
    cluster: Staged<ClusterWindow>,
    incidents: Staged<Incident>,
    alarms: Staged<Alarm>,
}

impl Batch<'_, '_> {
    fn is_full(&self) -> bool {
        let Self { writes, series, nodes, incidents, alarms, .. } = self;
        writes.len() + series.count() + nodes.count() + incidents.count() + alarms.count() >= MOST_WRITES
            || series.bytes + nodes.bytes + incidents.bytes + alarms.bytes >= MOST_BYTES
    }

    fn into_writes(mut self) -> Vec<Write> {
        self.writes.extend(self.series.into_writes().chain(self.nodes.into_writes()).chain(self.cluster.into_writes()));
        self.writes.extend(self.incidents.into_writes().chain(self.alarms.into_writes()));
        self.writes
    }

    fn take_pulse(&mut self, pulse: &Pulse) {
        for (id, kind, confirmed_through) in [(CLOCK, SIGNAL_FEED, pulse.time), (SIGNAL, SIGNAL, pulse.proof)] {
            let feed =
                Feed { kind: kind.to_owned(), source_kind: "Finding".to_owned(), confirmed_through, ..Feed::default() };
            let (key, body) = (Some(Key::new(SIGNAL_FEED, id)), feed.encode_to_vec().into());
            self.writes.push(Write::put(Entry { key, body, ..Entry::default() }));
        }
        for fault in Fault::VARIANTS.iter().filter(|fault| **fault != Fault::TooManyProblems) {
            let id = fault.to_string();
            let stored = self.view.unguarded_memo::<Alarm>(&id);
            let since = stored.as_ref().and_then(|alarm| alarm.drafts.first()?.notice.start_time).or(pulse.time);
            let notice = pulse.faults.get(&id).map(|cause| Notice::of_muster(*fault, cause, since));
            let alarm = notice.and_then(|notice| Alarm::of_muster(notice, self.choices)).map(|alarm| Alarm {
                covers: vec![id],
                // When the watcher is down, Muster is blind to everything.
                covered_by: Vec::from_iter((*fault == Fault::BlindToMachines).then(|| Fault::Blind.to_string())),
                ..alarm
            });
            self.writes.extend(Alarm::change(stored.as_ref(), alarm.as_ref()));
        }
    }

    fn take(&mut self, record: &Signal) {
        let series_id = memo_id(&[&record.namespace, &record.series]);
        if let Some(run) = record.run.as_ref().filter(|_| !record.series.is_empty()) {
            self.add_run(&series_id, record, run);
        }
        if !record.change.is_empty() {
            self.note_rollout(record);
        }
        let oldest_news = record.observe_time.unwrap_or(self.now) - OLD_NEWS;
        let trouble = record.trouble.as_ref().filter(|it| !it.is_ending || it.start_time >= Some(oldest_news));
        let topics = self.add_to_incidents(record, trouble);

        // A worker has no problem of its own. Its pool has.
        if record.kind != Workers::NAME {
            self.set_alarm(&series_id, record, trouble, topics);
        }
    }

    fn add_run(&mut self, series_id: &str, build: &Signal, run: &Run) {
        let (mut new, audience) = (SeriesRun::new(build, run), audience_of(build, self.choices));
        let series = self.series.get_or(series_id, self.view, |id| Series { id, ..Series::default() });
        let cluster = self.cluster.get_or(ONLY, self.view, |id| ClusterWindow { id, ..ClusterWindow::default() });
        new.selections = audience.iter().flat_map(|audience| audience.selections.clone()).collect();
        new.in_outage = cluster.is_outage_beside(series);
        if let Some(trial) = suspect_node::trial(build, &new, series, cluster) {
            let node = self.nodes.get_or(&build.node, self.view, |id| NodeWindow { id, ..NodeWindow::default() });
            node.add(Trial { audience, ..trial });
            node.update_time = Some(self.now);
        }
        if let Some(cleared) = suspect_node::cleared_by(&new, series)
            && let Some(node) = self.nodes.get(&cleared.node, self.view)
        {
            node.retract(&cleared.uid);
        }
        if new.is_series_own() {
            series.add(new, &run.retry_of);
        }
        series.update_time = Some(self.now);
        series.namespace.clone_from(&build.namespace);
        series.name.clone_from(&build.series);
    }

    fn note_rollout(&mut self, rollout: &Signal) {
        let topic = Some(Subject::Rollout.topic(&rollout.namespace, &rollout.name));
        let new = |id| Incident { id, topic, ..Incident::default() };
        let incident = self.incidents.get_or(&rollout_incident_id(rollout), self.view, new);
        // While workers are in trouble after one rollout, the next is more likely the remedy than the cause.
        if incident.stuck_uids().next().is_none() {
            incident.cases.clear();
            incident.change.clone_from(&rollout.change);
            incident.change_time = rollout.create_time;
            incident.watch_end = Some(self.now + AFTER_ROLLOUT);
        }
    }

    /// Makes a record a case of the incidents that its trouble belongs to, and of no others. Returns their topics.
    fn add_to_incidents(&mut self, record: &Signal, trouble: Option<&Trouble>) -> Vec<String> {
        let can_share = record.kind == Builds::NAME || record.kind == Workers::NAME;
        let trouble = trouble.filter(|_| can_share);
        let ids = trouble.map(|trouble| self.incidents_of(record, trouble)).unwrap_or_default();
        for id in self.view.peek_memo_ids::<Incident>(&record.id).iter().filter(|id| !ids.contains(id)) {
            self.incidents.get(id, self.view).into_iter().for_each(|incident| incident.recover(&record.id, self.now));
        }
        let mut topics = Vec::new();
        for id in &ids {
            if let Some((incident, trouble)) = self.incidents.get(id, self.view).zip(trouble) {
                incident.add(Case::new(record, trouble, audience_of(record, self.choices), self.now), self.now);
                topics.extend(incident.topic.as_ref().map(Topic::to_string));
            }
        }
        topics
    }

    /// The ids of the incidents that a trouble belongs to. Those that do not exist yet are begun.
    fn incidents_of(&mut self, record: &Signal, trouble: &Trouble) -> Vec<String> {
        let Some(topic) = cause::shared(record, trouble) else {
            let id = rollout_incident_id(record);
            let rollout =
                self.view.unguarded_memo::<Incident>(&id).or_else(|| self.incidents.get(&id, self.view).cloned());
            let follows_rollout = rollout.is_some_and(|rollout| record.create_time >= rollout.change_time);
            return Vec::from_iter(follows_rollout.then_some(id));
        };
        let zone = self.zone_of(&topic);
        let wider_topic = zone.as_ref().map(|(zone, _)| zone.to_string()).unwrap_or_default();
        let mut begin = |topic: Topic, least_nodes, wider_topic| {
            let new = |id| Incident { id, topic: Some(topic.clone()), least_nodes, wider_topic, ..Incident::default() };
            self.incidents.get_or(&memo_id(&[&topic.to_string()]), self.view, new).id.clone()
        };
        let own = begin(topic, 0, wider_topic);
        [own].into_iter().chain(zone.map(|(zone, least_nodes)| begin(zone, least_nodes, String::new()))).collect()
    }

    /// The topic of a Node's zone, and on how many Nodes there must be trouble for the zone to be the cause: a quarter.
    /// `None` if there is no other zone, since trouble would then look the same whatever its cause.
    fn zone_of(&mut self, topic: &Topic) -> Option<(Topic, u32)> {
        let is_node = topic.subject_kind.parse() == Ok(Subject::Node);
        let node = self.view.linked_objects::<NodeState>(&topic.subject).pop().filter(|_| is_node)?;
        let in_zone = self.view.count_objects::<NodeState>(&zone_link(&node)?);
        let least_nodes = in_zone.div_ceil(4).max(LEAST_MEMBERS).try_into().ok()?;
        let has_others = self.view.count_objects::<NodeState>(EVERY) > in_zone;
        Some((Subject::Zone.topic("", zone_of(&node)?), least_nodes)).filter(|_| has_others)
    }

    /// Raises or ends the alarm of a record. The failures of a series share one alarm for each class, until it passes.
    fn set_alarm(&mut self, series_id: &str, record: &Signal, trouble: Option<&Trouble>, mut topics: Vec<String>) {
        let is_of_series = record.run.is_some() && !record.series.is_empty();
        let id_in_series = |class: i32| format!("{series_id}/{class}");
        if is_of_series && record.trouble.is_none() {
            for class in FailureClass::Workload as i32..=FailureClass::Unknown as i32 {
                self.alarms.delete_if(&id_in_series(class), self.view, |alarm| alarm.create_time <= record.create_time);
            }
        }
        let alarm = trouble.filter(|trouble| self.is_news(record, trouble)).and_then(|trouble| {
            let id = if is_of_series { id_in_series(trouble.class) } else { record.id.clone() };
            let mut alarm = Alarm::of_record(&id, record, trouble, self.choices)?;
            let life = if is_of_series { LIFE_OF_SERIES_FAILURE } else { LIFE_OF_FAILURE };
            alarm.lapse_time = trouble.is_ending.then_some(self.now + life);
            let failing = Topic::new(Type::FailingSeries, "Series", &record.namespace, &record.series);
            let is_own_fault = matches!(trouble.class(), FailureClass::Workload | FailureClass::Configuration);
            topics.extend((is_of_series && is_own_fault).then(|| failing.to_string()));
            alarm.covered_by.append(&mut topics);
            Some(alarm)
        });
        self.alarms.delete_if(&record.id, self.view, |_| true);
        if let Some(alarm) = alarm.and_then(|alarm| self.within_limit(alarm)) {
            self.alarms.set(alarm);
        }
    }

    fn is_news(&self, record: &Signal, trouble: &Trouble) -> bool {
        let began = trouble.start_time.unwrap_or(self.now);
        let may_be_older = !trouble.is_ending && record.create_time < Some(self.start);
        began >= if may_be_older { self.start + FIRST_LOOK } else { self.start }
    }

    /// The alarm itself, or else the one that says that there are too many.
    fn within_limit(&mut self, alarm: Alarm) -> Option<Alarm> {
        if alarm.lapse_time.is_none()
            || self.view.peek_memo_count::<Alarm>(EVERY) < MOST_ALARMS
            || self.view.unguarded_memo::<Alarm>(&alarm.id).is_some()
        {
            return Some(alarm);
        }
        let cause = format!(
            "Over {MOST_ALARMS} problems are open, and newer failed builds are told only as part of a finding."
        );
        let too_many =
            Alarm::of_muster(Notice::of_muster(Fault::TooManyProblems, &cause, Some(self.now)), self.choices)?;
        Some(Alarm { lapse_time: Some(self.now + LIFE_OF_FAILURE), ..too_many })
    }
}

fn rollout_incident_id(record: &Signal) -> String {
    format!("pool/{}", record.pool_uid)
}
