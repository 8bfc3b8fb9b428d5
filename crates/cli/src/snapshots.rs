//! Output as people see it, compared with the files in `snapshots/`. `MUSTER_UPDATE_SNAPSHOTS=1` rewrites those.

use std::time::Duration;

use muster_api::{Time, duration::to_proto, v1::*};
use tonic::Status;

use crate::{
    columns::Layout,
    explain::View,
    json::{json_text, yaml_text},
    kind::Record,
    session::Refusal,
    status::{Builds, Machines, Survey},
    summary,
    terminal::Terminal,
};

/// Clears the screen, sets the title, overwrites the line, forges another and reverses what follows.
const HOSTILE: &str = "\u{1b}[2J\u{1b}]0;owned\u{7}\rok\nforged \u{9b}31m\u{202e}gnp.exe\u{2066} 構築";
const PIPE: Terminal = Terminal { colour: false, width: None };
const NARROW: Terminal = Terminal { colour: false, width: Some(80) };

#[track_caller]
fn check(name: &str, text: &str) {
    let path = format!("{}/snapshots/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    // Apart from the snapshot, so that updating one cannot bless this.
    assert!(!text.chars().any(|c| (c.is_control() && c != '\n') || "\u{202e}\u{2066}".contains(c)), "{text:?}");
    if std::env::var_os("MUSTER_UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == text, "{name} is now:\n{text}");
}

fn now() -> Time {
    "2026-03-01T03:10:00Z".parse().unwrap()
}

fn ago(seconds: u64) -> Option<Time> {
    Some(now() - Duration::from_secs(seconds))
}

fn fresh() -> Option<Freshness> {
    Some(Freshness { confirmed_through: ago(6), ..Default::default() })
}

fn failed_build(name: &str, message: &str) -> Build {
    let container = |name: &str, start, end, code, reason: &str| ContainerRun {
        name: name.into(),
        start_time: ago(start),
        end_time: ago(end),
        exit_code: Some(code),
        exit_reason: reason.into(),
        ..Default::default()
    };
    let attempt = |node: &str, start, end| Attempt {
        node: node.into(),
        phase: attempt::Phase::Failed.into(),
        start_time: ago(start),
        end_time: ago(end),
        ..Default::default()
    };
    let containers = vec![container("clone", 380, 350, 0, "Completed"), container("link", 350, 200, 137, "OOMKilled")];
    Build {
        namespace: "ci".into(),
        name: name.into(),
        uid: "0c5e7c1e-5f0e-5d55-9a3e-1b2c3d4e5f60".into(),
        series: "link".into(),
        phase: build::Phase::Failed.into(),
        reason: "BackoffLimitExceeded".into(),
        message: message.into(),
        failure_class: build::FailureClass::Workload.into(),
        failure_reason: "OOMKilled".into(),
        create_time: ago(600),
        schedule_time: ago(540),
        run_start_time: ago(500),
        end_time: ago(200),
        duration: Some(to_proto(Duration::from_secs(400))),
        attempts: vec![
            Attempt { disruption: "Evicted".into(), ..attempt("node-1", 500, 400) },
            Attempt {
                exit_code: Some(137),
                exit_reason: "OOMKilled".into(),
                containers,
                ..attempt("node-2", 380, 200)
            },
        ],
        ..Default::default()
    }
}

fn explanation(summary: &str, steps: &[(u64, &str, &str, &str)]) -> Option<Explanation> {
    let transition = |&(seconds, phase, reason, message): &(u64, &str, &str, &str)| Transition {
        event_time: ago(seconds),
        phase: phase.into(),
        reason: reason.into(),
        message: message.into(),
        trace_id: format!("{seconds:032}"),
        ..Default::default()
    };
    Some(Explanation {
        summary: summary.into(),
        transitions: steps.iter().map(transition).collect(),
        ..Default::default()
    })
}

fn explained_build(words: &str) -> ExplainBuildResponse {
    let steps = [
        (600, "PENDING", "Starting", "It is starting."),
        (500, "RUNNING", "Running", "It runs."),
        (200, "FAILED", "BackoffLimitExceeded", words),
    ];
    ExplainBuildResponse {
        build: Some(Build { trace_id: "ab".repeat(16), ..failed_build("link-7", words) }),
        explanation: explanation(&format!("The build ci/link-7 is FAILED (BackoffLimitExceeded). {words}"), &steps),
        evidence: vec![format!("It is classed as WORKLOAD. {words}")],
        ..Default::default()
    }
}

fn series(key: &str) -> BuildSummary {
    let percentiles = |p50, p95| build_summary::Percentiles {
        p50: Some(to_proto(Duration::from_secs(p50))),
        p95: Some(to_proto(Duration::from_secs(p95))),
    };
    BuildSummary {
        namespace: "ci".into(),
        key: key.into(),
        count: 12,
        phase_counts: [("SUCCEEDED".into(), 9), ("FAILED".into(), 3)].into(),
        failure_class_counts: [("WORKLOAD".into(), 3)].into(),
        duration: Some(percentiles(179, 3700)),
        last_success_time: ago(7200),
        consecutive_failures: 3,
        ..Default::default()
    }
}

fn survey(words: &str, sick_machines: u64) -> Survey {
    let machine = |number| Machine {
        name: format!("node-{number}"),
        phase: machine::Phase::Running.into(),
        health: machine::Health::Unhealthy.into(),
        reason: "NodeNotReady".into(),
        message: words.into(),
        health_time: ago(60 + number),
        ..Default::default()
    };
    let recovered = Build { series: "recovered".into(), ..failed_build("recovered-1", "It has passed since.") };
    let obstacle = Some(Obstacle { reason: "ImagePullBackOff".into(), start_time: ago(90), ..Default::default() });
    let builds = Builds {
        series: vec![series("link"), BuildSummary { consecutive_failures: 0, ..series("recovered") }],
        failed: vec![failed_build("link-7", words), failed_build("link-6", "An older one."), recovered],
        open: vec![Build {
            phase: build::Phase::Pending.into(),
            obstacle,
            ..failed_build("docs-2", "The image is not there.")
        }],
        ..Default::default()
    };
    let pool = WorkerPool { desired: 3, phase_counts: [("READY".into(), 3)].into(), ..Default::default() };
    Survey {
        place: "the context \"prod\"".into(),
        now: now(),
        since: Duration::from_secs(86_400),
        builds: Ok((builds, fresh())),
        pools: Ok((vec![pool], fresh())),
        machines: Ok((Machines { machines: (0..sick_machines).map(machine).collect(), ..Default::default() }, fresh())),
    }
}

fn table(build: &Build, wide: bool) -> String {
    let layout = Layout { namespaces: wide, wide, headings: true };
    let mut table = layout.table::<Build>();
    layout.add(&mut table, build, now());
    layout.add(
        &mut table,
        &Build { name: "new".into(), phase: build::Phase::Pending.into(), ..Default::default() },
        now(),
    );
    table.render(PIPE)
}

const OOM: &str =
    "The pod link-7-d77c5 on the Node node-2 failed. The container link was OOMKilled at its memory limit of 64Mi.";

#[test]
fn status_puts_problems_first_and_fits_a_screen() {
    check("status", &survey(OOM, 1).render(NARROW, false));
    let crowded = survey(OOM, 50).render(NARROW, false);
    assert!(crowded.lines().count() <= 24 && crowded.contains("link-7"), "{crowded}");
    assert_eq!(survey(OOM, 50).render(PIPE, true).matches("UNHEALTHY").count(), 50);
}

#[test]
fn status_never_calls_a_blind_cluster_fine() {
    let problems = vec!["Jobs cannot be listed: forbidden.".into()];
    let blind = Survey {
        builds: Ok((
            Builds::default(),
            Some(Freshness {
                confirmed_through: ago(400),
                stale: true,
                problems,
                read_time: ago(0),
                ..Default::default()
            }),
        )),
        machines: Err(Refusal(Status::unavailable("cannot reach the machine-health"))),
        ..survey("", 0)
    };
    check("status-blind", &blind.render(NARROW, false));
}

#[test]
fn explain_gives_the_cause_the_timeline_and_the_trace() {
    let view = View { terminal: NARROW, now: now(), trace_url: Some("https://traces.example/{trace_id}") };
    check("explain-build", &view.build(explained_build(OOM)));
    let steps = [
        (900, "STARTING", "Starting", "It is starting."),
        (840, "READY", "Ready", "It is ready."),
        (300, "UNREADY", "CrashLoop", "It exits with 1."),
    ];
    let worker = ExplainWorkerResponse {
        worker: Some(Worker { pool: "queue".into(), ..Default::default() }),
        explanation: explanation("The worker web/queue-0 is UNREADY (CrashLoop).", &steps),
    };
    check("explain-worker", &View { trace_url: None, ..view }.worker(worker));
}

#[test]
fn tables_are_aligned() {
    let summary = summary::table(&[series("link"), BuildSummary::default()], "series", true, true, now()).render(PIPE);
    check(
        "tables",
        &[table(&failed_build("link-7", OOM), false), table(&failed_build("link-7", OOM), true), summary].join("\n"),
    );
}

#[test]
fn control_characters_in_cluster_text_are_spelled_out_everywhere() {
    let mut answer = explained_build(HOSTILE);
    let build = answer.build.as_mut().unwrap();
    for field in [&mut build.name, &mut build.logs_url, &mut build.attempts[0].disruption] {
        *field = "a\u{1b}[8m\u{202e}".into();
    }
    let value = Build { message: HOSTILE.into(), ..Default::default() }.to_value().unwrap();
    let view = View { terminal: NARROW, now: now(), trace_url: None };
    let outputs = [
        survey(HOSTILE, 1).render(PIPE, false),
        table(build, true),
        view.build(answer),
        view.other(&Host { name: "h".into(), message: HOSTILE.into(), ..Default::default() }).unwrap(),
        summary::table(&[series(HOSTILE)], "series", false, false, now()).render(PIPE),
        json_text(&value),
        yaml_text(&value),
    ];
    check("hostile", &outputs.join("\n"));
}

#[test]
fn colour_adds_nothing_but_colour() {
    let coloured = survey(HOSTILE, 1).render(Terminal { colour: true, ..NARROW }, false);
    assert!(coloured.contains("\u{1b}[31mis UNHEALTHY"));
    let plain = ["0", "1", "2", "31", "32", "33"]
        .iter()
        .fold(coloured, |text, code| text.replace(&format!("\u{1b}[{code}m"), ""));
    assert_eq!(plain, survey(HOSTILE, 1).render(NARROW, false));
}
