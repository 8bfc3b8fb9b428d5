//! The trace of a build's whole life. It is made from the record's times, once the build has ended.

use muster_api::{
    Time,
    v1::{Attempt, Build, ContainerRun, attempt, build::Phase},
};
use muster_model::{Kind, kinds::Builds};
use muster_telemetry::past::{KeyValue, PastSpan};

/// Whether a change gives a build an ending with all its details. This happens twice if a LOST build is corrected.
pub(crate) fn is_completed_by(before: Option<&Build>, after: &Build) -> bool {
    let ending = |build: &Build| (Builds::is_ended(build) && !build.details_pending).then(|| build.phase());
    ending(after).is_some() && before.and_then(ending) != ending(after)
}

pub(crate) fn root_span(build: &Build) -> PastSpan {
    let end = build.end_time.or(build.observe_time).or(build.create_time);
    let queued = stretch("queued", build.create_time, build.schedule_time.or(end));
    let startup = stretch("start-up", build.schedule_time, build.run_start_time.or(end));
    let failure = matches!(build.phase(), Phase::Failed | Phase::Lost).then(|| build.message.clone());
    let error_type = if build.failure_reason.is_empty() { &build.reason } else { &build.failure_reason };
    let attempts = build.attempts.iter().filter_map(|attempt| attempt_span(attempt, end));
    PastSpan {
        attributes: text_attributes([
            ("k8s.namespace.name", &build.namespace),
            ("muster.name", &build.name),
            ("muster.uid", &build.uid),
            ("muster.series", &build.series),
            ("muster.phase", build.phase().as_str_name()),
            ("muster.reason", &build.reason),
            ("muster.output_image", &build.output_image),
            ("error.type", if failure.is_some() { error_type } else { "" }),
        ]),
        failure,
        children: queued.into_iter().chain(startup).chain(attempts).collect(),
        ..stretch(format!("build {}", build.series).trim_end(), build.create_time, end).unwrap_or_default()
    }
}

fn attempt_span(attempt: &Attempt, build_end: Option<Time>) -> Option<PastSpan> {
    let pod = attempt.pod.clone().unwrap_or_default();
    let end = attempt.end_time.or(build_end);
    let failure = match &attempt.obstacle {
        _ if !attempt.disruption.is_empty() => Some(format!("{}: {}", attempt.disruption, attempt.disruption_message)),
        _ if attempt.phase() == attempt::Phase::Failed => Some(match attempt.exit_code {
            Some(code) => describe_exit(&attempt.container, code, &attempt.exit_reason),
            None => "The pod failed.".to_owned(),
        }),
        Some(obstacle) => Some(format!("{}: {}", obstacle.reason, obstacle.message)),
        None => None,
    };
    Some(PastSpan {
        attributes: text_attributes([
            ("k8s.pod.name", &pod.name),
            ("k8s.pod.uid", &pod.uid),
            ("k8s.node.name", &attempt.node),
            ("muster.phase", attempt.phase().as_str_name()),
        ]),
        failure,
        children: attempt.containers.iter().filter_map(|run| container_span(run, end)).collect(),
        ..stretch("attempt", attempt.create_time, end)?
    })
}

fn container_span(run: &ContainerRun, attempt_end: Option<Time>) -> Option<PastSpan> {
    let mut attributes = text_attributes([("k8s.container.name", &run.name)]);
    attributes.extend(run.exit_code.map(|code| KeyValue::new("process.exit.code", i64::from(code))));
    // A sidecar is killed when the work is done, and that is no failure.
    let failed = run.exit_code.filter(|code| *code != 0 && !run.sidecar);
    Some(PastSpan {
        attributes,
        failure: failed.map(|code| describe_exit(&run.name, code, &run.exit_reason)),
        ..stretch(&format!("container {}", run.name), run.start_time, run.end_time.or(attempt_end))?
    })
}

fn describe_exit(container: &str, code: i32, reason: &str) -> String {
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    format!("Container {container} exited with code {code}{reason}.")
}

/// `None` if the stage never began.
fn stretch(name: &str, start: Option<Time>, end: Option<Time>) -> Option<PastSpan> {
    let start = start?;
    Some(PastSpan {
        name: name.to_owned(),
        start: start.micros(),
        end: end.unwrap_or(start).micros(),
        ..PastSpan::default()
    })
}

fn text_attributes<const N: usize>(pairs: [(&'static str, &str); N]) -> Vec<KeyValue> {
    let non_empty = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    non_empty.map(|(key, text)| KeyValue::new(key, text.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use muster_api::v1::Obstacle;
    use muster_testkit::at;

    use super::*;

    #[test]
    fn each_ending_is_traced_once_when_its_details_have_arrived() {
        let build = |phase: Phase, details_pending| Build { phase: phase.into(), details_pending, ..Build::default() };
        let [running, pending, failed, lost] =
            [(Phase::Running, false), (Phase::Failed, true), (Phase::Failed, false), (Phase::Lost, false)]
                .map(|(phase, pending)| build(phase, pending));
        for (before, after, is_traced) in [
            (None, &running, false),
            (None, &failed, true),
            (Some(&running), &pending, false),
            (Some(&pending), &failed, true),
            (Some(&failed), &failed, false),
            (Some(&running), &lost, true),
            (Some(&lost), &failed, true),
        ] {
            assert_eq!(is_completed_by(before, after), is_traced, "{before:?} to {after:?}");
        }
    }

    #[test]
    fn a_build_that_never_ran_spent_its_life_starting_and_says_why() {
        let obstacle = Obstacle { reason: "ErrImagePull".into(), message: "not found".into(), ..Obstacle::default() };
        let root = root_span(&Build {
            phase: Phase::Cancelled.into(),
            create_time: at("13:00:00"),
            schedule_time: at("13:00:05"),
            end_time: at("13:01:00"),
            attempts: vec![Attempt { create_time: at("13:00:01"), obstacle: Some(obstacle), ..Attempt::default() }],
            ..Build::default()
        });
        let children = root
            .children
            .iter()
            .map(|part| (&*part.name, (part.end - part.start) / 1_000_000, part.failure.as_deref()));
        let expected = [("queued", 5, None), ("start-up", 55, None), ("attempt", 59, Some("ErrImagePull: not found"))];
        assert_eq!((children.collect::<Vec<_>>(), &*root.name, &root.failure), (expected.into(), "build", &None));
    }
}
