//! Output as people see it, compared with the files in `snapshots/`. `INSTA_UPDATE=always` rewrites those.

use std::time::Duration;

use muster_api::{Time, duration::to_proto, v1::*};
use muster_model::{
    Kind,
    kinds::{self, AnyRecord, ApiService, Builds, Workers},
};
use tonic::Status;

use crate::{
    columns::RecordTable,
    explain::View,
    json::{json_text, yaml_text},
    kind::record_value,
    session::CallError,
    status::{Answer, Survey},
    summary,
    table::Table,
    terminal::Terminal,
};

/// Clears the screen, sets the title, overwrites the line, forges another and reverses what follows.
const HOSTILE: &str = "\u{1b}[2J\u{1b}]0;owned\u{7}\rok\nforged \u{9b}31m\u{202e}gnp.exe\u{2066} 構築";
const PIPE: Terminal = Terminal { colour: false, width: None };
const NARROW: Terminal = Terminal { colour: false, width: Some(80) };

#[track_caller]
fn check(name: &str, text: &str) {
    // Apart from the snapshot, so that updating one cannot bless this.
    assert!(!text.chars().any(|c| (c.is_control() && c != '\n') || "\u{202e}\u{2066}".contains(c)), "{text:?}");
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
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

fn explanation<K: Kind>(record: &K::Record, summary: &str, steps: &[(u64, &str, &str, &str)]) -> Option<Explanation> {
    let transition = |&(seconds, phase, reason, message): &(u64, &str, &str, &str)| Transition {
        event_time: ago(seconds),
        phase: phase.into(),
        reason: reason.into(),
        message: message.into(),
        trace_id: format!("{seconds:032}"),
        ..Default::default()
    };
    let transitions: Vec<_> = steps.iter().map(transition).collect();
    Some(Explanation {
        summary: summary.into(),
        spans: K::spans(record, &transitions, now()),
        transitions,
        ..Default::default()
    })
}

fn explained_build(words: &str) -> ExplainBuildResponse {
    let steps = [
        (600, "PENDING", "Starting", "It is starting."),
        (500, "RUNNING", "Running", "It runs."),
        (200, "FAILED", "BackoffLimitExceeded", words),
    ];
    let build = Build { trace_id: "ab".repeat(16), ..failed_build("link-7", words) };
    ExplainBuildResponse {
        build: Some(build.clone()),
        explanation: explanation::<Builds>(
            &build,
            &format!("The build ci/link-7 is FAILED (BackoffLimitExceeded). {words}"),
            &steps,
        ),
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
    let series = [series("link"), BuildSummary { consecutive_failures: 0, ..series("recovered") }];
    let failed = [failed_build("link-7", words), failed_build("link-6", "An older one."), recovered];
    let open =
        Build { phase: build::Phase::Pending.into(), obstacle, ..failed_build("docs-2", "The image is not there.") };
    let builds = [kinds::failed_build_problems(&failed, &series), open.live_problems()].concat();
    let machines: Vec<_> = (0..sick_machines).map(machine).collect();
    let answer = |problems, heading, counts: &str| {
        let listed = ListProblemsResponse { problems, freshness: fresh(), ..Default::default() };
        Ok(Answer { listed, totals: vec![(heading, counts.to_owned())], gap: None })
    };
    let sick = machines.iter().flat_map(AnyRecord::live_problems).collect();
    let answers = vec![
        (ApiService::Builds, answer(builds, "Builds", "1 pending; 6 failed, 18 succeeded in 24h")),
        (ApiService::Workers, answer(Vec::new(), "Workers", "3 of 3 ready, in 1 pool")),
        (ApiService::Machines, answer(sick, "Machines", &crate::status::health(&machines))),
    ];
    Survey { place: "the context \"prod\"".into(), now: now(), answers }
}

fn table(build: &Build, is_wide: bool) -> String {
    table_on(PIPE, build, is_wide)
}

fn table_on(terminal: Terminal, build: &Build, is_wide: bool) -> String {
    let mut table = RecordTable {
        shows_clusters: false,
        shows_namespaces: is_wide,
        is_wide,
        shows_labels: false,
        shows_headings: true,
        table: Table::default(),
    };
    table.add(build, now());
    table.add(&Build { name: "new".into(), phase: build::Phase::Pending.into(), ..Default::default() }, now());
    table.table.render(terminal)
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
    let freshness = Some(Freshness { confirmed_through: ago(400), stale: true, problems, ..Default::default() });
    let listed = ListProblemsResponse { freshness, ..Default::default() };
    let mut blind = survey("", 0);
    blind.answers[0].1 = Ok(Answer { listed, totals: vec![("Builds", "none in 24h".into())], gap: None });
    blind.answers[2].1 = Err(CallError(Status::unavailable("cannot reach the machine-health")));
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
        explanation: explanation::<Workers>(
            &Worker::default(),
            "The worker web/queue-0 is UNREADY (CrashLoop).",
            &steps,
        ),
    };
    check("explain-worker", &View { trace_url: None, ..view }.worker(worker));
}

#[test]
fn tables_are_aligned() {
    let summary =
        summary::table(&[series("link"), BuildSummary::default()], None, "series", true, true, now()).render(PIPE);
    check(
        "tables",
        &[table(&failed_build("link-7", OOM), false), table(&failed_build("link-7", OOM), true), summary].join("\n"),
    );
}

#[test]
fn tables_fit_the_terminal_and_keep_the_name_whole_for_as_long_as_they_can() {
    let build = Build { reason: "BackoffLimitExceeded".into(), ..failed_build("integration-tests-7", OOM) };
    for (width, is_wide) in (50..300).flat_map(|width| [(width, false), (width, true)]) {
        let text = table_on(Terminal { colour: false, width: Some(width) }, &build, is_wide);
        assert!(text.lines().all(|line| line.chars().count() <= width), "{width}\n{text}");
        assert!(text.contains("integration-tests-7 ") && text.contains("AGE"), "{width}\n{text}");
    }
    let on = |width, is_wide| table_on(Terminal { colour: false, width: Some(width) }, &build, is_wide);
    check("fitted", &[on(80, false), on(120, false), on(160, true)].join("\n"));
}

#[test]
fn control_characters_in_cluster_text_are_spelled_out_everywhere() {
    let mut answer = explained_build(HOSTILE);
    let build = answer.build.as_mut().unwrap();
    for field in [&mut build.name, &mut build.logs_url, &mut build.attempts[0].disruption] {
        *field = "a\u{1b}[8m\u{202e}".into();
    }
    let explanation = answer.explanation.as_mut().unwrap();
    explanation.spans = Builds::spans(build, &explanation.transitions, now());
    explanation.failing_lines = HOSTILE.into();
    explanation.events = vec![Event { reason: HOSTILE.into(), message: HOSTILE.into(), ..Default::default() }];
    let value = record_value(&Build { message: HOSTILE.into(), ..Default::default() }).unwrap();
    let view = View { terminal: NARROW, now: now(), trace_url: None };
    let outputs = [
        survey(HOSTILE, 1).render(PIPE, false),
        table(build, true),
        view.build(answer),
        view.other(&Host { name: "h".into(), message: HOSTILE.into(), ..Default::default() }).unwrap(),
        summary::table(&[series(HOSTILE)], None, "series", false, false, now()).render(PIPE),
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
