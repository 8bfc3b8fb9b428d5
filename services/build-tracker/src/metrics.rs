//! The metrics that only builds have.

use std::{sync::LazyLock, time::Duration};

use muster_api::{
    duration::from_proto,
    store::{
        Filter,
        aggregate_request::{Measure, measure::Function},
        filter::test::Operator,
    },
    v1::{Build, build::Phase},
};
use muster_domain_service::{GroupedGauge, Service};
use muster_model::{Kind, kinds::Builds};
use muster_telemetry::metrics::{Buckets, GaugeSpec, Timings};

/// Long enough for a monthly build, and a bound on the work if builds are kept for years.
const STREAK_WINDOW: Duration = Duration::from_secs(35 * 86_400);
const TIMED: [Phase; 2] = [Phase::Succeeded, Phase::Failed];

static DURATIONS: LazyLock<Timings<2>> = LazyLock::new(|| {
    let buckets =
        Buckets(&[1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 21600.0]);
    Timings::new("build_duration_seconds", ["stage", "phase"], buckets, "Times of builds that succeeded or failed")
});

pub(crate) fn add_to(service: &mut Service) {
    TIMED.into_iter().for_each(|phase| time(&Build { phase: phase.into(), ..Build::default() }));
    service.add_gauge::<Builds>(GroupedGauge {
        spec: GaugeSpec(
            "series_consecutive_failures",
            &["record_namespace", "series"],
            "Failures since a series last succeeded",
        ),
        by: &["namespace", "series"],
        filter: |now| {
            let recent = Filter::field("create_time", Operator::Greater, now - STREAK_WINDOW);
            Filter::all([recent, Filter::equal("series", "").negated(), Builds::counted()])
        },
        measure: consecutive_failures(),
    });
}

/// Counts the failures that are newer than the last success.
pub(crate) fn consecutive_failures() -> Measure {
    let in_phase = |phase: Phase| Filter::equal("phase", phase.as_str_name());
    Measure { filter: Some(in_phase(Phase::Failed)), function: Some(Function::CountSince(in_phase(Phase::Succeeded))) }
}

/// Counts the times of a build that has ended.
pub(crate) fn time(build: &Build) {
    let stages = [
        ("queue", build.queue_duration),
        ("startup", build.startup_duration),
        ("run", build.run_duration),
        ("total", build.duration),
    ];
    for (stage, duration) in stages.into_iter().filter(|_| TIMED.contains(&build.phase())) {
        DURATIONS.observe([stage, build.phase().as_str_name()], from_proto(duration));
    }
}
