//! Builds, definitions and schedules: the kinds of the build-tracker.

use muster_api::{
    Time,
    duration::from_proto,
    holds,
    store::{EventState, Filter, JobState, Key, PodState, RunState},
    v1::{
        Build, BuildDefinition, Problem, Schedule, Span, Transition, attempt,
        build::{FailureClass, Phase},
        build_definition,
        problem::Severity,
        retry, schedule,
    },
};
use strum::VariantNames;

use super::{
    build_signal,
    info::{ApiService, kinds},
};
use crate::{
    ObjectState,
    column::{Columns, Shown},
    events,
    record::{Field, Kind, Settable, live_trouble, settable},
    record_header,
    signal::{Signal, Trouble},
    span,
};

kinds! {
    Definitions(BuildDefinition) {
        singular: "definition", plural: "definitions", aliases: &["builddefinition", "builddefinitions"],
        service: ApiService::Builds, indexed: &[]
    }
    Schedules(Schedule) {
        singular: "schedule", plural: "schedules", aliases: &["cronjob", "cronjobs"],
        service: ApiService::Builds, indexed: &[]
    }
    Builds(Build) {
        singular: "build", plural: "builds", aliases: &[],
        service: ApiService::Builds, indexed: &["series", "node", "failure_node", "failure_class", "failure_reason"]
    }
}

/// The names of the failure classes.
pub const FAILURE_CLASSES: &[&str] = FailureClass::VARIANTS.split_at(1).1;

impl Kind for Builds {
    type Record = Build;
    type Private = ();
    const NAME: &'static str = "build";
    const FIELDS: &'static [Field<Build>] = &[
        Field::Text("source.kind", |build| Some(&build.source.as_ref()?.kind)),
        Field::Text("source.name", |build| Some(&build.source.as_ref()?.name)),
        Field::Text("source.uid", |build| Some(&build.source.as_ref()?.uid)),
        Field::Text("series", |build| Some(&build.series)),
        Field::Time("start_time", |build| build.start_time),
        Field::Time("end_time", |build| build.end_time),
        Field::Duration("duration", |build| from_proto(build.duration)),
        Field::Duration("queue_duration", |build| from_proto(build.queue_duration)),
        Field::Duration("startup_duration", |build| from_proto(build.startup_duration)),
        Field::Duration("run_duration", |build| from_proto(build.run_duration)),
        Field::Number("attempt_count", |build| Some(attempt_count(build).into())),
        Field::Choice("failure_class", FAILURE_CLASSES, failure_class),
        Field::Text("failure_reason", |build| Some(&build.failure_reason)),
        Field::Text("failure_node", |build| Some(&build.failure_node)),
        Field::Text("node", |build| Some(Self::node(build))),
        Field::Text("output_image", |build| Some(&build.output_image)),
        Field::Flag("details_pending", |build| build.details_pending),
        Field::Flag("inferred", |build| build.inferred),
        Field::Text("definition_uid", |build| Some(&build.definition_uid)),
        Field::Flag("current", |build| build.current),
        Field::Text("trace_id", |build| Some(&build.trace_id)),
        Field::Text("failed_step", |build| Some(&build.failed_step)),
        Field::Text("retry_of", |build| Some(&build.retry_of)),
        Field::Text("run_uid", |build| Some(&build.run_uid)),
        Field::Flag("in_run", is_part_of_run),
    ];
    record_header!(Phase);

    fn is_ended(build: &Build) -> bool {
        !build.phase().is_open()
    }

    /// A current build names its definition, so that it stays cached and retained for as long as the definition does.
    /// An inferred build names its Job's Events, because the Job itself may never have been seen.
    fn subject(build: &Build) -> Option<Key> {
        if build.current {
            return Some(Key::new(Definitions::NAME, &build.definition_uid));
        }
        let source = build.source.as_ref()?;
        if build.inferred {
            return Some(Key::new(EventState::KIND, &events::observation_id(&build.namespace, &source.uid)));
        }
        Some(Key::new(if is_run(build) { RunState::KIND } else { &source.kind }, &source.uid))
    }

    fn counted() -> Filter {
        Filter::equal("in_run", false)
    }

    /// Once a build has been run again, it is the new build that may need attention.
    fn problem(build: &Build) -> Option<Problem> {
        if is_part_of_run(build) || build.retry_phase() == retry::Phase::Started {
            return None;
        }
        if let Some(problem) = bad_ending(build) {
            return Some(problem);
        }
        let header = Self::header(build);
        let obstacle = build.obstacle.as_ref()?;
        Some(Problem {
            severity: Severity::Warning.into(),
            start_time: obstacle.start_time.or(build.observe_time),
            ..header.problem(format!("is held up ({})", obstacle.reason))
        })
    }

    /// An ending is told once its details are in.
    fn signal(build: &Build) -> Option<Signal> {
        // A build can be held up before it is known to be a part of a run. That trouble must then end.
        if is_part_of_run(build) {
            return Some(Signal::default());
        }
        if build.details_pending {
            return None;
        }
        if Self::is_ended(build) {
            return Some(build_signal::of_ended(build, bad_ending(build)));
        }
        let reason = build.obstacle.as_ref().map(|obstacle| obstacle.reason.clone()).unwrap_or_default();
        Some(Signal { trouble: live_trouble::<Self>(build).map(|it| Trouble { reason, ..it }), ..Signal::default() })
    }

    fn node(build: &Build) -> &str {
        let latest = build.attempts.last().map_or("", |attempt| &attempt.node);
        if build.failure_node.is_empty() { latest } else { &build.failure_node }
    }

    fn columns(build: &Build) -> Columns<'_> {
        let took = match build.phase() {
            Phase::Running => Shown::Age(build.start_time),
            _ => Shown::Duration(from_proto(build.duration)),
        };
        Columns {
            usual: vec![
                ("REASON", Shown::Text(&build.reason)),
                ("FAILURE_REASON", Shown::Text(&build.failure_reason)),
                ("FAILURE_CLASS", Shown::Text(failure_class(build).unwrap_or_default())),
                ("DURATION", took),
            ],
            wide: vec![
                ("SERIES", Shown::Text(&build.series)),
                ("ATTEMPT_COUNT", Shown::Number(attempt_count(build).into())),
                ("FAILURE_NODE", Shown::Text(&build.failure_node)),
                ("OUTPUT_IMAGE", Shown::Text(&build.output_image)),
            ],
        }
    }

    fn spans(build: &Build, _: &[Transition], now: Time) -> Vec<Span> {
        span::of_build(build, now)
    }
}

/// The problem of a build that FAILED or was LOST.
fn bad_ending(build: &Build) -> Option<Problem> {
    let header = Builds::header(build);
    matches!(build.phase(), Phase::Failed | Phase::Lost).then(|| Problem {
        cause: with_termination_message(build.message.clone(), build),
        start_time: build.end_time.or(build.observe_time),
        ..header.problem(format!("is {} ({})", header.phase, failure_class(build).unwrap_or(&build.reason)))
    })
}

/// Whether a build is a run of a pipeline engine.
pub fn is_run(build: &Build) -> bool {
    build.source.as_ref().is_some_and(|source| source.kind != JobState::KIND && source.kind != PodState::KIND)
}

/// Whether a build is a Job or a pod of a run that has a build of its own.
pub fn is_part_of_run(build: &Build) -> bool {
    !build.run_uid.is_empty()
}

fn failure_class(build: &Build) -> Option<&str> {
    (build.failure_class() != FailureClass::Unspecified).then(|| build.failure_class().as_str_name())
}

/// `text`, followed by what the last attempt of a failed build wrote to its termination log, unless `text` has that.
pub fn with_termination_message(text: String, build: &Build) -> String {
    let last_failed = build.attempts.iter().rfind(|attempt| attempt.phase() == attempt::Phase::Failed);
    // The last pod to fail in a run need not be the pod that failed the run.
    match last_failed.filter(|_| !is_run(build)).map(|attempt| attempt.termination_message.trim()) {
        Some(message) if build.phase() == Phase::Failed && !text.contains(message.trim_end_matches('.')) => {
            format!("{text} It wrote: {}", muster_text::clip(message.to_owned(), 300))
        }
        _ => text,
    }
}

/// How many pods a build has had.
pub fn attempt_count(build: &Build) -> i32 {
    i32::try_from(build.attempts.len()).unwrap_or(i32::MAX).saturating_add(build.omitted_attempt_count)
}

impl Kind for Definitions {
    type Record = BuildDefinition;
    type Private = ();
    const NAME: &'static str = "build_definition";
    const IS_DECLARED: bool = true;
    const FIELDS: &'static [Field<BuildDefinition>] = &[
        Field::Flag("paused", |definition| definition.paused),
        Field::Text("input_config_map", |definition| Some(&definition.input_config_map)),
        Field::Text("last_good_image", |definition| Some(&definition.last_good_image)),
    ];
    const SETTABLE: &'static [Settable<Self::Record>] =
        settable![labels, paused, failed_job_retention, inputs, input_config_map, job_template];
    record_header!(build_definition::Phase);

    fn is_ended(definition: &BuildDefinition) -> bool {
        definition.phase() == build_definition::Phase::Deleted
    }

    fn subject(_: &BuildDefinition) -> Option<Key> {
        None
    }

    fn claim(definition: &BuildDefinition) -> String {
        format!("{}/{}", definition.namespace, definition.name)
    }

    fn problem(definition: &BuildDefinition) -> Option<Problem> {
        let header = Self::header(definition);
        let has_failed = definition.phase() == build_definition::Phase::Failed;
        let failed_build = definition.current_build.as_ref().filter(|_| has_failed);
        holds(&definition.conditions, "Degraded").then(|| Problem {
            origin_uid: failed_build.map(|build| build.uid.clone()).unwrap_or_default(),
            ..header.problem(format!("is {} ({})", header.phase, header.reason))
        })
    }

    fn columns(definition: &BuildDefinition) -> Columns<'_> {
        let build = definition.current_build.as_ref().map_or("", |build| &build.name);
        Columns {
            usual: vec![("REASON", Shown::Text(&definition.reason)), ("BUILD", Shown::Text(build))],
            wide: vec![
                ("PAUSED", Shown::Flag(definition.paused)),
                ("LAST_GOOD_IMAGE", Shown::Text(&definition.last_good_image)),
            ],
        }
    }
}

impl Kind for Schedules {
    type Record = Schedule;
    type Private = ();
    const NAME: &'static str = "schedule";
    const FIELDS: &'static [Field<Schedule>] = &[
        Field::Text("cron", |schedule| Some(&schedule.cron)),
        Field::Text("time_zone", |schedule| Some(&schedule.time_zone)),
        Field::Time("last_run_time", |schedule| schedule.last_run_time),
        Field::Time("last_success_time", |schedule| schedule.last_success_time),
        Field::Time("next_run_time", |schedule| schedule.next_run_time),
    ];
    record_header!(schedule::Phase);

    fn is_ended(schedule: &Schedule) -> bool {
        matches!(schedule.phase(), schedule::Phase::Deleted | schedule::Phase::Lost)
    }

    fn subject(schedule: &Schedule) -> Option<Key> {
        schedule.source.as_ref().map(|source| Key::new(&source.kind, &source.uid))
    }

    fn problem(schedule: &Schedule) -> Option<Problem> {
        let problem = Self::header(schedule).problem(format!("is not keeping its times ({})", schedule.reason));
        Some(Problem { start_time: Some(schedule.trouble_time?), ..problem })
    }

    fn columns(schedule: &Schedule) -> Columns<'_> {
        let reason = if schedule.trouble_time.is_some() { Shown::Fault } else { Shown::Text };
        let lapses = schedule.lapses.clone().unwrap_or_default();
        Columns {
            usual: vec![
                ("REASON", reason(&schedule.reason)),
                ("CRON", Shown::Text(&schedule.cron)),
                ("LAST_RUN_TIME", Shown::Age(schedule.last_run_time)),
                ("LAST_SUCCESS_TIME", Shown::Age(schedule.last_success_time)),
            ],
            wide: vec![
                ("TIME_ZONE", Shown::Text(&schedule.time_zone)),
                ("MISSED", Shown::Number(lapses.missed_count.into())),
                ("SKIPPED", Shown::Number(lapses.skipped_count.into())),
                ("REPLACED", Shown::Number(lapses.replaced_count.into())),
            ],
        }
    }
}
