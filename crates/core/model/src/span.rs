//! A record's life as periods, for drawing a timeline.

use muster_api::{
    Time,
    v1::{Attempt, Build, ContainerRun, Span, Transition},
};

/// When a transition happened, or else when it was stored.
pub fn time_of(transition: &Transition) -> Option<Time> {
    transition.event_time.or(transition.record_time)
}

/// A period that never ends before it starts. `None` if its start is not known.
fn span(label: &str, start: Option<Time>, end: Option<Time>, state: &str, note: &str) -> Option<Span> {
    start.is_some().then(|| Span {
        label: label.to_owned(),
        start_time: start,
        end_time: end.max(start),
        state: state.to_owned(),
        note: note.to_owned(),
        nested: false,
    })
}

/// One period from each transition to the next. The last lasts until `now`, or has no length if that is `None`.
pub(crate) fn of_transitions(transitions: &[Transition], now: Option<Time>) -> Vec<Span> {
    let ends = transitions.iter().skip(1).map(time_of).chain([now]);
    let periods = transitions.iter().zip(ends);
    periods.filter_map(|(from, end)| span(&from.phase, time_of(from), end, &from.phase, &from.reason)).collect()
}

/// A build's time in the queue, its start-up, and each attempt with its containers.
pub(crate) fn of_build(build: &Build, now: Time) -> Vec<Span> {
    let is_open = build.phase().is_open();
    // A LOST build has no end time, so its periods end when Muster missed it.
    let last_known = if is_open { Some(now) } else { build.end_time.or(build.observe_time).or(Some(now)) };
    let obstacle = build.obstacle.as_ref().map_or("", |obstacle| &obstacle.reason);
    let obstacle_until = |end: Option<Time>| if end.is_none() { obstacle } else { "" };

    // A build that ended with no pod seen may have run, so its whole life is not called a queue.
    let first_label = if build.attempts.is_empty() && !is_open { "build" } else { "queued" };
    let queue_end = build.schedule_time.or(build.run_start_time).or(last_known);
    let startup_end = build.run_start_time.or(last_known);
    let mut spans = vec![
        span(first_label, build.create_time, queue_end, "QUEUED", obstacle_until(build.schedule_time)),
        span("start-up", build.schedule_time, startup_end, "STARTING", obstacle_until(build.run_start_time)),
    ];
    for (number, attempt) in (1..).zip(&build.attempts) {
        // An attempt's number is not known if others have been left out.
        let label = if build.omitted_attempt_count > 0 { "attempt".to_owned() } else { format!("attempt {number}") };
        let label = only_step(build, attempt).map_or(label, str::to_owned);
        let (start, end) = (attempt.start_time.or(attempt.create_time), attempt.end_time.or(last_known));
        spans.push(span(&label, start, end, attempt.phase().as_str_name(), &outcome(attempt)));
        // A lone container would only repeat its attempt.
        if attempt.containers.len() > 1 {
            spans.extend(attempt.containers.iter().map(|container| of_container(container, end)));
        }
    }
    spans.into_iter().flatten().collect()
}

/// The name of the step that an attempt ran, if it ran just one.
fn only_step<'a>(build: &'a Build, attempt: &Attempt) -> Option<&'a str> {
    let pod = attempt.pod.as_ref()?;
    let mut steps = build.steps.iter().filter(|step| step.pod == pod.name);
    steps.next().filter(|_| steps.next().is_none()).map(|step| step.name.as_str())
}

fn outcome(attempt: &Attempt) -> String {
    let outcome = match (attempt.exit_code, &attempt.obstacle) {
        _ if !attempt.disruption.is_empty() => attempt.disruption.clone(),
        (Some(code), _) if code != 0 => format!("exit {code} ({})", attempt.exit_reason),
        (_, Some(obstacle)) => obstacle.reason.clone(),
        _ => attempt.phase().as_str_name().to_lowercase(),
    };
    if attempt.node.is_empty() { outcome } else { format!("{outcome} on {}", attempt.node) }
}

fn of_container(container: &ContainerRun, attempt_end: Option<Time>) -> Option<Span> {
    let (state, note) = match container.exit_code {
        _ if container.sidecar => ("SIDECAR", "sidecar".to_owned()),
        Some(0) => ("SUCCEEDED", "exit 0".to_owned()),
        Some(code) => ("FAILED", format!("exit {code} ({})", container.exit_reason)),
        None => ("RUNNING", String::new()),
    };
    let run = span(&container.name, container.start_time, container.end_time.or(attempt_end), state, &note)?;
    Some(Span { nested: true, ..run })
}
