//! Tests of the rules. They start from records, and use the real signals and the real reconcile engine.

mod histories;
mod history;
mod notices;
mod series;
mod shared_causes;

use std::{sync::Arc, time::Duration};

use muster_api::{
    Time,
    v1::{
        Attempt, Build, Condition, Finding, WorkerPool,
        build::{FailureClass, Phase},
    },
};
use muster_model::{
    Kind, Memo,
    kinds::{Builds, Findings},
    signal::{Pulse, Signal},
    signal_between,
};
use muster_testkit::{World, at};

use crate::{
    domain::FindingsDomain,
    routes::{Destination, Route, Routes},
    rules::{
        choice::Choice,
        outbox::{Call, Receipt},
    },
};

const WAIT: Duration = Duration::from_secs(30);

struct Bench {
    world: World<FindingsDomain>,
    routes: Arc<Routes>,
    now: Time,
    builds: usize,
    /// The calls that routes have taken.
    delivered: Vec<Call>,
    /// What the route `down` answers.
    outage: Receipt,
    /// When the route `down` was called, in seconds from the start.
    tries: Vec<u64>,
}

fn route(name: &str) -> Choice {
    Choice { name: name.into(), ..Choice::default() }
}

fn start() -> Time {
    at("13:00:00").unwrap()
}

impl Bench {
    fn new(choices: impl IntoIterator<Item = Choice>) -> Self {
        let routes = Arc::new(Routes::default());
        let world = World::new(FindingsDomain { routes: routes.clone(), wait: WAIT });
        let outage = Receipt { error: "it answers 503".into(), ..Receipt::default() };
        let mut bench =
            Self { world, routes, now: start(), builds: 0, delivered: Vec::new(), outage, tries: Vec::new() };
        bench.set_routes(choices);
        bench.pulse(Pulse::default());
        bench
    }

    fn set_routes(&self, choices: impl IntoIterator<Item = Choice>) {
        let destination = Destination::new("http://127.0.0.1", None).unwrap();
        self.routes.set(choices.into_iter().map(|choice| Route { choice, destination: destination.clone() }).collect());
    }

    fn pulse(&mut self, pulse: Pulse) {
        let pulse = Some(Pulse { time: Some(self.now), proof: Some(self.now), ..pulse });
        self.world.set_time(self.now).commit([Signal { id: "pulse".into(), pulse, ..Signal::default() }.send()]);
        while let Some(call) = self.world.effects.pop() {
            let answer = if call.route == "down" { self.outage.clone() } else { Receipt::default() };
            self.tries.extend((call.route == "down").then(|| self.now.since(start()).as_secs()));
            self.delivered.extend(answer.error.is_empty().then(|| call.clone()));
            self.world.commit([Receipt { id: call.route, notification_uid: call.id, ..answer }.put()]);
        }
    }

    /// Lets time pass, with a pulse every ten seconds.
    fn pass(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds / 10 {
            self.now = self.now + Duration::from_secs(10);
            self.pulse(Pulse::default());
        }
        self
    }

    fn change<K: Kind>(&mut self, before: Option<&K::Record>, after: &K::Record) -> &mut Self {
        self.world.set_time(self.now).commit([signal_between::<K>(before, after).unwrap().send()]);
        self
    }

    /// A build that has just passed on a Node. Each is a second later than the one before.
    fn passed(&mut self, series: &str, node: &str) -> Build {
        (self.builds, self.now) = (self.builds + 1, self.now + Duration::from_secs(1));
        Build {
            namespace: "ci".into(),
            name: format!("b{}", self.builds),
            uid: format!("uid-{}", self.builds),
            phase: Phase::Succeeded.into(),
            create_time: Some(self.now),
            end_time: Some(self.now),
            series: series.into(),
            attempts: vec![Attempt { node: node.into(), ..Attempt::default() }],
            ..Build::default()
        }
    }

    fn end(&mut self, build: Build) -> &mut Self {
        self.change::<Builds>(None, &build)
    }

    /// The whole findings, as `PHASE TYPE subject count`.
    fn findings(&self) -> Vec<String> {
        let show = |it: &Finding| {
            format!("{} {} {} {}", it.phase().as_str_name(), it.r#type().as_str_name(), it.subject, it.record_count)
        };
        let mut shown: Vec<_> = self.wholes().iter().map(show).collect();
        shown.sort();
        shown
    }

    fn wholes(&self) -> Vec<Finding> {
        self.world.records::<Findings>().into_iter().filter(|finding| finding.whole_uid.is_empty()).collect()
    }

    /// What has been delivered since the last look, as `route: title`. An end has a minus before it.
    fn told(&mut self) -> Vec<String> {
        let show = |call: Call| {
            let sign = if call.resolves {
                "-"
            } else if call.id.is_empty() {
                "again "
            } else {
                ""
            };
            format!("{sign}{}: {}", call.route, call.notices[0].title)
        };
        let mut shown: Vec<_> = self.delivered.drain(..).map(show).collect();
        shown.sort();
        shown
    }
}

fn failed(build: Build, class: FailureClass, reason: &str, message: &str) -> Build {
    let failure_node = build.attempts[0].node.clone();
    let (failure_reason, message) = (reason.into(), message.into());
    Build { phase: Phase::Failed.into(), failure_class: class.into(), failure_reason, failure_node, message, ..build }
}

fn exited(build: Build) -> Build {
    failed(build, FailureClass::Workload, "NonZeroExit", "The container main exited with code 1.")
}

fn evicted(build: Build) -> Build {
    failed(build, FailureClass::Infrastructure, "EvictionByEvictionAPI", "The pod was evicted.")
}

fn of_commit(mut build: Build, commit: &str) -> Build {
    build.annotations.insert("muster.dev/commit".into(), commit.into());
    build
}

const NONE: [&str; 0] = [];

/// The pool `web`, which has been degraded since it was made at `time`.
fn degraded(time: Time) -> WorkerPool {
    let time = Some(time);
    let condition = Condition {
        r#type: "Degraded".into(),
        status: "True".into(),
        last_transition_time: time,
        ..Condition::default()
    };
    let (name, uid, reason) = ("web".into(), "web".into(), "CrashLoop".into());
    WorkerPool { name, uid, reason, create_time: time, conditions: vec![condition], ..WorkerPool::default() }
}
