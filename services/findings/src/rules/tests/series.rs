use muster_api::{duration::to_proto, v1::attempt};
use muster_testkit::node;

use super::*;

/// Plays runs of the series `app`, on two Nodes in turn. A digit passes on that commit, and a letter from `a` fails on the
/// commit of its place in the alphabet. `!` is an eviction, and `~` passes on a later attempt.
fn play(bench: &mut Bench, runs: &str) {
    for (place, run) in runs.chars().enumerate() {
        let mut build = bench.passed("app", ["node-1", "node-2", "node-3"][place % 3]);
        let build = match run {
            '!' => of_commit(evicted(build), "1"),
            '~' => {
                let (phase, exit_reason) = (attempt::Phase::Failed.into(), "Error".into());
                build.attempts.insert(0, Attempt { phase, exit_reason, ..build.attempts[0].clone() });
                build
            }
            'a'..='i' => of_commit(exited(build), &(run as u8 - b'a' + 1).to_string()),
            _ => of_commit(build, &run.to_string()),
        };
        bench.end(build);
    }
}

#[test]
fn runs_give_the_findings_that_they_should() {
    for (runs, expected) in [
        ("11bb", &NONE[..]),
        ("11bbb", &["OPEN FAILING_SERIES app 3"]),
        ("11bb!b3", &["RESOLVED FAILING_SERIES app 3"]),
        ("1b3d5f7hhh", &NONE),
        ("a1b2", &NONE),
        ("a1b2c3", &["OPEN FLAKY_SERIES app 3"]),
        ("1a2b3c4", &["OPEN FLAKY_SERIES app 3"]),
        ("~1~1~", &["OPEN FLAKY_SERIES app 3"]),
        ("1b3d5f7h9", &NONE),
        ("!1!1!1!1", &NONE),
        (&format!("a1b2c3{}", "4".repeat(51)), &["RESOLVED FLAKY_SERIES app 3"]),
    ] {
        let mut bench = Bench::new([]);
        play(&mut bench, runs);
        let mut found = bench.findings();
        found.retain(|finding| !finding.contains("SHARED_CAUSE"));
        assert_eq!(found, expected, "{runs}");
    }
}

#[test]
fn a_failing_series_says_what_differs_however_long_it_fails_and_in_whatever_order_runs_arrive() {
    let mut bench = Bench::new([]);
    let with_image = |build, image: &str| Build { images: vec![image.into()], ..build };
    let good = with_image(of_commit(bench.passed("app", "n"), "aaa"), "app:1");
    let first = with_image(of_commit(exited(bench.passed("app", "n")), "bbb"), "app:2");
    let second = of_commit(exited(bench.passed("app", "n")), "ccc");
    bench.end(second).end(first).end(good);
    play(&mut bench, &"d".repeat(148));
    assert_eq!(
        bench.wholes()[0].message,
        "The series app has failed 150 times in a row, since b2. Since the last good run, b1, the commit changed from aaa \
         to bbb, and the image changed from app:1 to app:2."
    );
}

#[test]
fn a_series_is_slower_only_if_most_of_its_latest_passes_are() {
    let mut bench = Bench::new([]);
    let mut run = |seconds: &[u64]| {
        for seconds in seconds {
            let build = bench.passed("app", "n");
            bench.end(Build { run_duration: Some(to_proto(Duration::from_secs(*seconds))), ..build });
        }
        bench.wholes()
    };
    assert_eq!(run(&[[100, 95, 105, 900, 102]; 8].concat()), []);
    assert_eq!(run(&[[101, 96, 104, 99, 102]; 30].concat()), []);
    let message = run(&[180; 10])[0].message.clone();
    assert!(
        message.starts_with("The series app runs for longer: a median of 3m in its last 10 passes, against 1m41s"),
        "{message}"
    );
    assert!(run(&[100; 10])[0].end_time.is_some());
}

#[test]
fn a_node_is_suspect_for_what_passes_elsewhere_and_not_for_a_broken_series_that_is_pinned_to_it() {
    let mut bench = Bench::new([]);
    for name in ["good", "bad", "host"] {
        bench.world.see(&node(name).condition("Ready=True", "13:00:00", "", "")).confirm_kind("Node", "13:00:00");
    }
    for turn in 0..12 {
        let series = ["a", "b"][turn % 2];
        let runs =
            [bench.passed(series, "good"), exited(bench.passed(series, "bad")), exited(bench.passed("pinned", "host"))];
        runs.into_iter().for_each(|build| _ = bench.end(build));
    }
    let found = bench.findings();
    assert!(found.len() == 2 && found[0] == "OPEN FAILING_SERIES pinned 12", "{found:?}");
    assert!(found[1].starts_with("OPEN SUSPECT_NODE bad"), "{found:?}");
    bench.world.delete(&node("bad"));
    assert!(bench.wholes().iter().any(|finding| finding.resolution == "The Node has gone."));
}

#[test]
fn the_failures_on_a_suspect_node_are_no_flakes_even_after_it_has_gone() {
    let mut bench = Bench::new([]);
    let bad = node("bad").condition("Ready=True", "13:00:00", "", "");
    bench.world.see(&bad).confirm_kind("Node", "13:00:00");
    let mut run = |node, how: fn(Build) -> Build, commit: usize| {
        let build = of_commit(how(bench.passed("app", node)), &commit.to_string());
        bench.end(build);
    };
    run("bad", |passed| passed, 0);
    for commit in 1..12 {
        run("good", |passed| passed, commit);
        run("bad", exited, commit);
        run("good", |passed| passed, commit);
    }
    assert!(bench.findings().iter().any(|finding| finding.starts_with("OPEN SUSPECT_NODE")), "{:?}", bench.findings());
    bench.world.delete(&bad);
    assert!(bench.findings().iter().all(|finding| finding.starts_with("RESOLVED")), "{:?}", bench.findings());
}
