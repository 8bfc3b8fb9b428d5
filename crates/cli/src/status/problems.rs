//! What counts as a problem.

use muster_api::{Time, holds, v1::*};
use muster_text::path;

use super::{Builds, Machines, Survey};
use crate::{
    explain::with_last_words,
    kind::{Kind, Record},
    terminal::Tone,
};

pub(super) struct Problem {
    /// `None` for a problem of Muster itself.
    pub kind: Option<Kind>,
    pub path: String,
    /// What is wrong, in a word or a few.
    pub state: String,
    pub tone: Tone,
    pub since: Option<Time>,
    pub cause: String,
}

impl Problem {
    fn new<R: Record>(record: &R, tone: Tone, state: &str) -> Self {
        let header = record.header();
        Self {
            kind: Some(R::KIND),
            path: header.path(),
            state: state.to_owned(),
            tone,
            since: header.observe_time,
            cause: header.message.to_owned(),
        }
    }

    fn since(self, since: Option<Time>) -> Self {
        Self { since: since.or(self.since), ..self }
    }
}

fn changed(conditions: &[Condition], name: &str) -> Option<Time> {
    conditions.iter().find(|condition| condition.r#type == name)?.last_transition_time
}

/// What `judge` finds in each record, and any that Muster is failing to keep up to date.
fn among<R: Record>(records: &[R], judge: impl Fn(&R) -> Option<Problem>) -> Vec<Problem> {
    let stuck = |record: &R| {
        let cause = Some(record.header().reconcile_error.to_owned()).filter(|error| !error.is_empty())?;
        Some(Problem { cause, since: None, ..Problem::new(record, Tone::Bad, "cannot be brought up to date") })
    };
    records.iter().flat_map(|record| [stuck(record), judge(record)]).flatten().collect()
}

impl Survey {
    /// The worst first; then Muster's own; then from the ground up, since a sick machine explains a failed build; then the newest.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self.machines.iter().flat_map(|(machines, _)| of_machines(machines)).collect();
        problems.extend(self.pools.iter().flat_map(|(pools, _)| among(pools, of_pool)));
        problems.extend(self.builds.iter().flat_map(|(builds, _)| of_builds(builds)));
        for own in self.conditions().map(of_muster) {
            // Each service may report it, and so does each record that it holds up. It is told once.
            problems.retain(|problem| !is_same_cause(&problem.cause, &own.cause));
            problems.push(own);
        }
        problems.sort_by_key(|problem| (problem.tone != Tone::Bad, problem.kind, std::cmp::Reverse(problem.since)));
        problems
    }

    /// What the services say is wrong with Muster itself.
    pub(super) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let freshness = self.answers().into_iter().filter_map(|(_, answer)| answer.ok()?.as_ref());
        freshness.flat_map(|freshness| &freshness.conditions)
    }
}

/// A record's `reconcile_error` has no capital letter and no full stop.
fn is_same_cause(one: &str, other: &str) -> bool {
    one.trim_end_matches('.').eq_ignore_ascii_case(other.trim_end_matches('.'))
}

fn of_muster(condition: &Condition) -> Problem {
    let state = match condition.r#type.as_str() {
        "EffectsPaused" => "is not writing to the cluster",
        "StoreUnwritable" => "is recording nothing",
        _ => "needs attention",
    };
    let (state, cause) = (format!("{state} ({})", condition.r#type), condition.message.clone());
    Problem { kind: None, path: String::new(), state, tone: Tone::Bad, since: None, cause }
}

fn of_pool(pool: &WorkerPool) -> Option<Problem> {
    let state = format!("is DEGRADED ({})", pool.reason);
    holds(&pool.conditions, "Degraded")
        .then(|| Problem::new(pool, Tone::Bad, &state).since(changed(&pool.conditions, "Degraded")))
}

fn of_machines(all: &Machines) -> impl Iterator<Item = Problem> {
    let fleets = among(&all.fleets, |fleet| match fleet.phase() {
        fleet_status::Phase::Degraded => {
            Some(Problem::new(fleet, Tone::Bad, "is DEGRADED").since(changed(&fleet.conditions, "Degraded")))
        }
        fleet_status::Phase::Initializing => Some(Problem::new(fleet, Tone::Warning, "is INITIALIZING")),
        _ => None,
    });
    let machines = among(&all.machines, |machine| {
        let (tone, state) = match (machine.phase(), machine.health()) {
            (machine::Phase::Failed, _) => (Tone::Bad, "FAILED"),
            (_, machine::Health::Unhealthy) => (Tone::Bad, "UNHEALTHY"),
            (_, machine::Health::Suspect) => (Tone::Warning, "SUSPECT"),
            _ => return None,
        };
        Some(Problem::new(machine, tone, &format!("is {state} ({})", machine.reason)).since(machine.health_time))
    });
    let sets = among(&all.sets, |set| {
        let looping = set
            .conditions
            .iter()
            .find(|condition| condition.r#type == "ReplacementLoop" && condition.status == "True")?;
        let problem = Problem::new(set, Tone::Bad, "keeps replacing machines").since(looping.last_transition_time);
        Some(Problem { cause: looping.message.clone(), ..problem })
    });
    let hosts = among(&all.hosts, |host| {
        let last = host.failures.last();
        let (state, cause) = match last {
            Some(last) if host.failing_repeatedly => ("keeps failing", &last.message),
            _ if !host.error.is_empty() => ("has an error", &host.error),
            _ => return None,
        };
        Some(Problem {
            cause: cause.clone(),
            ..Problem::new(host, Tone::Bad, state).since(last.and_then(|last| last.time))
        })
    });
    [fleets, machines, sets, hosts].into_iter().flatten()
}

fn of_builds(all: &Builds) -> impl Iterator<Item = Problem> {
    let blocked = among(&all.open, |build| {
        let obstacle = build.obstacle.as_ref()?;
        Some(
            Problem::new(build, Tone::Warning, &format!("is held up ({})", obstacle.reason)).since(obstacle.start_time),
        )
    });
    let ended = |build: &Build| {
        let why = if build.failure_class == 0 { &build.reason } else { build.failure_class().as_str_name() };
        let problem = Problem::new(build, Tone::Bad, &format!("is {} ({why})", build.phase().as_str_name()));
        Problem { cause: with_last_words(problem.cause.clone(), build), ..problem.since(build.end_time) }
    };
    let alone =
        all.failed.iter().filter(|build| build.series.is_empty() || build.phase() == build::Phase::Lost).map(ended);
    // A series is one problem, and only until it next succeeds.
    let series =
        all.series.iter().filter(|series| !series.key.is_empty() && series.consecutive_failures > 0).map(|series| {
            let is_latest = |build: &&Build| {
                build.namespace == series.namespace
                    && build.series == series.key
                    && build.phase() == build::Phase::Failed
            };
            let count = series.consecutive_failures;
            match all.failed.iter().find(is_latest).map(ended) {
                Some(problem) if count == 1 => problem,
                Some(problem) => Problem { state: format!("{}, {count} in a row", problem.state), ..problem },
                None => Problem {
                    kind: Some(Kind::Builds),
                    path: path(&series.namespace, &series.key),
                    state: format!("is a series with {count} FAILED in a row"),
                    tone: Tone::Bad,
                    since: None,
                    cause: String::new(),
                },
            }
        });
    let builds: Vec<_> = alone.chain(series).chain(blocked).collect();
    let definitions = among(&all.definitions, |definition| {
        let build = definition.current_build.as_ref().map(|build| path(&definition.namespace, &build.name));
        let is_told = definition.phase() == build_definition::Phase::Failed
            && builds.iter().any(|problem| Some(&problem.path) == build.as_ref());
        let state = format!("is {} ({})", definition.phase().as_str_name(), definition.reason);
        (holds(&definition.conditions, "Degraded") && !is_told).then(|| Problem::new(definition, Tone::Bad, &state))
    });
    builds.into_iter().chain(definitions)
}
