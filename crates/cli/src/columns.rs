//! The columns of each kind's table.

use muster_api::{Time, duration::from_proto, holds, v1::*};

use crate::{
    kind::Record,
    table::{Cell, Table},
    terminal::{Tone, brief},
};

type Row = Vec<(&'static str, Cell)>;

pub(crate) trait Columns {
    /// The kind's own columns, and those that `-o wide` adds.
    fn columns(&self, now: Time) -> (Row, Row);
}

/// Which columns a table has.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub namespaces: bool,
    pub wide: bool,
    pub headings: bool,
}

impl Layout {
    fn row<R: Record>(self, record: &R, now: Time) -> Row {
        let (header, (own, wide)) = (record.header(), record.columns(now));
        let mut row: Row = self.namespaces.then(|| ("NAMESPACE", header.namespace.into())).into_iter().collect();
        row.extend([("NAME", header.shown_name().into()), ("PHASE", Cell::state(header.phase))]);
        row.extend(own);
        row.push(("AGE", age(header.create_time, now).into()));
        if self.wide {
            row.extend(wide.into_iter().chain([("UID", header.uid.into()), ("MESSAGE", header.message.into())]));
        }
        row
    }

    pub fn table<R: Record>(self) -> Table {
        let row = self.row(&R::default(), Time::default());
        Table::new(&row.iter().filter(|_| self.headings).map(|(heading, _)| *heading).collect::<Vec<_>>())
    }

    pub fn add<R: Record>(self, table: &mut Table, record: &R, now: Time) {
        table.row(self.row(record, now).into_iter().map(|(_, cell)| cell.or_dash()));
    }
}

pub(crate) fn age(time: Option<Time>, now: Time) -> String {
    time.map(|time| brief(now.since(time))).unwrap_or_default()
}

pub(crate) fn length(duration: Option<prost_types::Duration>) -> String {
    from_proto(duration).map(brief).unwrap_or_default()
}

fn named(object: &Option<ObjectReference>) -> Cell {
    object.as_ref().map_or("", |object| &object.name).into()
}

fn flag(value: bool) -> Cell {
    if value { "yes" } else { "no" }.into()
}

fn ratio(have: i32, want: i32) -> Cell {
    Cell::new(if have < want { Tone::Warning } else { Tone::Plain }, &format!("{have}/{want}"))
}

pub(crate) fn ready_count(pool: &WorkerPool) -> i32 {
    pool.phase_counts.get("READY").copied().unwrap_or_default()
}

impl Columns for Build {
    fn columns(&self, now: Time) -> (Row, Row) {
        let reason = if self.failure_reason.is_empty() { &self.reason } else { &self.failure_reason };
        let class = if self.failure_class == 0 { "" } else { self.failure_class().as_str_name() };
        let is_running = self.phase() == build::Phase::Running;
        let took = if is_running { age(self.start_time, now) } else { length(self.duration) };
        let attempts = self.attempts.len().saturating_add(self.omitted_attempt_count.try_into().unwrap_or_default());
        (
            vec![("REASON", reason.into()), ("FAULT", class.into()), ("TOOK", took.into())],
            vec![
                ("SERIES", (&self.series).into()),
                ("ATTEMPTS", attempts.to_string().into()),
                ("NODE", self.attempts.last().map_or("", |attempt| &attempt.node).into()),
                ("IMAGE", (&self.output_image).into()),
            ],
        )
    }
}

impl Columns for BuildDefinition {
    fn columns(&self, _: Time) -> (Row, Row) {
        let build = self.current_build.as_ref().map_or("", |build| &build.name);
        (
            vec![("REASON", (&self.reason).into()), ("BUILD", build.into())],
            vec![("PAUSED", flag(self.paused)), ("IMAGE", (&self.last_good_image).into())],
        )
    }
}

impl Columns for Worker {
    fn columns(&self, now: Time) -> (Row, Row) {
        let beat = age(self.heartbeat.as_ref().and_then(|beat| beat.time), now);
        (
            vec![
                ("REASON", (&self.reason).into()),
                ("POOL", (&self.pool).into()),
                ("RESTARTS", self.restart_count.to_string().into()),
            ],
            vec![("POD", named(&self.pod)), ("NODE", (&self.node).into()), ("HEARTBEAT", beat.into())],
        )
    }
}

impl Columns for WorkerPool {
    fn columns(&self, _: Time) -> (Row, Row) {
        let tone = if holds(&self.conditions, "Degraded") { Tone::Bad } else { Tone::Plain };
        (
            vec![
                ("READY", ratio(ready_count(self), self.desired)),
                ("REASON", Cell::new(tone, &self.reason)),
                ("MANAGED", flag(self.managed)),
            ],
            vec![("WORKLOAD", self.workload.as_ref().map_or("", |workload| &workload.kind).into())],
        )
    }
}

impl Columns for Machine {
    fn columns(&self, _: Time) -> (Row, Row) {
        (
            vec![("HEALTH", Cell::state(self.health().as_str_name())), ("REASON", (&self.reason).into())],
            vec![
                ("SET", (&self.machine_set).into()),
                ("FLEET", (&self.fleet).into()),
                ("NODE", named(&self.node)),
                ("HOST", named(&self.host)),
            ],
        )
    }
}

impl Columns for Host {
    fn columns(&self, _: Time) -> (Row, Row) {
        (
            vec![("STATE", (&self.state).into()), ("CONSUMER", named(&self.consumer))],
            vec![
                ("REASON", (&self.reason).into()),
                ("POWERED", flag(self.powered_on)),
                ("FAILURES", self.failures.len().to_string().into()),
            ],
        )
    }
}

impl Columns for MachineSet {
    fn columns(&self, _: Time) -> (Row, Row) {
        (
            vec![
                ("HEALTHY", ratio(self.healthy_count, self.replicas)),
                ("REASON", (&self.reason).into()),
                ("MANAGED", flag(self.managed)),
            ],
            vec![
                ("RUNNING", self.running_count.to_string().into()),
                ("FLEET", (&self.fleet).into()),
                ("PAUSED", flag(self.paused)),
            ],
        )
    }
}

impl Columns for MachineHealthPolicy {
    fn columns(&self, _: Time) -> (Row, Row) {
        (
            vec![
                ("HEALTHY", ratio(self.healthy_count, self.machine_count)),
                ("REMEDIATE", flag(self.remediate)),
                ("REASON", (&self.reason).into()),
            ],
            vec![("SELECTOR", (&self.selector).into()), ("MANAGED", flag(self.managed))],
        )
    }
}

impl Columns for FleetStatus {
    fn columns(&self, _: Time) -> (Row, Row) {
        (
            vec![("HEALTHY", ratio(self.healthy_count, self.machine_count)), ("REASON", (&self.reason).into())],
            vec![
                ("RUNNING", self.running_count.to_string().into()),
                ("EXPECTED", self.expected_count.to_string().into()),
            ],
        )
    }
}
