use muster_api::v1::Obstacle;
use muster_model::kinds::{Notifications, Pools};

use super::*;

const OPENED: &str = "all: The pool web is DEGRADED (CrashLoop)";
const ENDED: &str = "-all: The pool web is DEGRADED (CrashLoop)";

fn set_degraded(bench: &mut Bench, is_degraded: bool) -> &mut Bench {
    let (sick, well) = (degraded(bench.now), WorkerPool { conditions: Vec::new(), ..degraded(bench.now) });
    let [before, after] = if is_degraded { [well, sick] } else { [sick, well] };
    bench.change::<Pools>(Some(&before), &after)
}

fn fail(bench: &mut Bench, series: &str, how: fn(Build) -> Build) {
    let build = how(bench.passed(series, &format!("node-{}", bench.builds)));
    bench.end(build);
}

#[test]
fn a_problem_is_told_when_it_opens_and_ends_unless_it_is_brief_and_flapping_is_damped() {
    let mut bench = Bench::new([route("all")]);
    set_degraded(&mut bench, true).pass(20);
    assert_eq!(set_degraded(&mut bench, false).pass(200).told(), NONE);

    assert_eq!(set_degraded(&mut bench, true).pass(40).told(), [OPENED]);
    for gap in [50, 100, 200, 400, 400, 400] {
        set_degraded(&mut bench, false).pass(gap);
        set_degraded(&mut bench, true).pass(100);
    }
    assert_eq!(bench.told(), NONE);
    assert_eq!(set_degraded(&mut bench, false).pass(3900).told(), [ENDED]);
}

#[test]
fn a_series_is_told_once_for_each_class_to_the_route_of_that_class_until_it_passes() {
    let of_class = |name, class| Choice { classes: vec![class], ..route(name) };
    let mut bench =
        Bench::new([of_class("platform", FailureClass::Infrastructure), of_class("owners", FailureClass::Workload)]);
    for how in [exited, evicted, exited] {
        fail(&mut bench, "app", how);
        bench.pass(60);
    }
    assert_eq!(
        bench.told(),
        ["owners: The build ci/b1 is FAILED (WORKLOAD)", "platform: The build ci/b2 is FAILED (INFRASTRUCTURE)"]
    );
    fail(&mut bench, "app", |passed| passed);
    assert_eq!(bench.pass(90).told().iter().map(|told| &told[..7]).collect::<Vec<_>>(), ["-owners", "-platfo"]);
}

#[test]
fn a_first_start_announces_nothing_that_was_there_before() {
    let mut bench = Bench::new([route("all")]);
    for _ in 0..4 {
        let old = Build { end_time: at("12:59:00"), ..evicted(bench.passed("", "n")) };
        bench.end(old);
    }
    bench.change::<Pools>(None, &WorkerPool { create_time: at("09:00:00"), ..degraded(bench.now) });
    assert_eq!(bench.pass(120).findings(), ["OPEN SHARED_CAUSE n 4"]);
    assert_eq!(bench.told(), NONE);
}

#[test]
fn a_route_that_is_down_backs_off_holds_up_no_other_and_gets_all_in_order_under_the_same_ids() {
    let mut bench = Bench::new([route("all"), route("down")]);
    assert_eq!(set_degraded(&mut bench, true).pass(40).told(), [OPENED]);
    assert_eq!(set_degraded(&mut bench, false).pass(160).told(), [ENDED]);
    assert_eq!(bench.tries, [30, 40, 50, 60, 80, 120, 190]);
    bench.outage.retry_after_seconds = 1000;
    bench.pass(1000).world.stop().start();
    assert_eq!(bench.pass(100).tries[7..], [320]);

    let pending: Vec<_> =
        bench.world.records::<Notifications>().into_iter().filter(|it| it.end_time.is_none()).collect();
    let problems: Vec<_> = pending.iter().filter_map(Notifications::problem).collect();
    assert_eq!(
        (problems.len(), &*problems[0].cause),
        (1, "The route did not take it: it answers 503. Muster keeps trying.")
    );
    bench.outage = Receipt::default();
    let sent: Vec<_> = bench.pass(30).delivered.iter().map(|call| (&call.id, call.resolves)).collect();
    assert_eq!(sent, [(&pending[0].uid, false), (&pending[1].uid, true)]);
}

#[test]
fn a_message_that_is_refused_or_a_day_old_is_given_up() {
    for (is_rejection, reason) in [(true, "Rejected"), (false, "Expired")] {
        let mut bench = Bench::new([route("down")]);
        bench.outage.is_rejection = is_rejection;
        set_degraded(&mut bench, true).pass(40);
        bench.now = bench.now + Duration::from_secs(86_400);
        assert_eq!(bench.pass(10).world.state::<Notifications>(), format!("FAILED {reason}"));
    }
}

#[test]
fn alertmanager_is_sent_what_is_open_again_and_again() {
    let mut bench = Bench::new([Choice { needs_repeats: true, ..route("all") }]);
    let told = set_degraded(&mut bench, true).pass(220).told();
    assert_eq!(told.iter().filter(|told| told.starts_with("again")).count(), 4, "{told:?}");
    set_degraded(&mut bench, false).pass(90).told();
    assert_eq!(bench.pass(300).told(), NONE);
}

#[test]
fn blindness_is_told_once_if_it_lasts_and_only_to_routes_about_the_whole_cluster() {
    let mut bench = Bench::new([route("all"), Choice { namespaces: vec!["ci".into()], ..route("ci") }]);
    for expected in [&NONE[..], &NONE, &["all: Muster cannot see builds or workers"], &NONE] {
        bench.now = bench.now + Duration::from_secs(70);
        let faults = ["blind", "blind-to-machines"].map(|fault| (fault.to_owned(), "Jobs are forbidden.".to_owned()));
        bench.pulse(Pulse { faults: faults.into(), ..Pulse::default() });
        assert_eq!(bench.told(), expected);
    }
    assert_eq!(bench.pass(90).told(), ["-all: Muster cannot see builds or workers"]);
}

#[test]
fn a_failure_that_stands_alone_is_told_once_and_then_forgotten() {
    let mut bench = Bench::new([route("all")]);
    fail(&mut bench, "", exited);
    assert_eq!(bench.pass(3700).told(), ["all: The build ci/b1 is FAILED (WORKLOAD)"]);
    // The start and the route's outbox.
    assert_eq!(bench.world.engine().size() - Bench::new([]).world.engine().size(), 2);
}

/// A build that has been held up for long enough to be told.
fn held_up(bench: &mut Bench) -> Build {
    let obstacle =
        Some(Obstacle { reason: "Unschedulable".into(), start_time: Some(bench.now), ..Obstacle::default() });
    let build = Build { phase: Phase::Pending.into(), obstacle, ..bench.passed("", "n") };
    assert_eq!(bench.end(build.clone()).pass(320).told(), ["all: The build ci/b1 is held up (Unschedulable)"]);
    build
}

#[test]
fn a_warning_that_becomes_an_error_is_told_again() {
    let mut bench = Bench::new([route("all")]);
    let build = held_up(&mut bench);
    bench.change::<Builds>(Some(&build), &exited(build.clone()));
    assert_eq!(bench.pass(300).told(), ["all: The build ci/b1 is FAILED (WORKLOAD)"]);
}

#[test]
fn the_trouble_of_a_build_ends_when_it_turns_out_to_be_a_part_of_a_run() {
    let mut bench = Bench::new([route("all")]);
    let build = held_up(&mut bench);
    bench.change::<Builds>(Some(&build), &Build { run_uid: "run".into(), ..build.clone() });
    assert_eq!(bench.pass(90).told(), ["-all: The build ci/b1 is held up (Unschedulable)"]);
}

#[test]
fn a_route_that_is_narrowed_hears_no_more_of_other_namespaces() {
    let narrowed = |namespace: &str| Choice { namespaces: vec![namespace.into()], needs_repeats: true, ..route("all") };
    let mut bench = Bench::new([Choice { needs_repeats: true, ..route("all") }]);
    fail(&mut bench, "app", exited);
    bench.pass(40).set_routes([narrowed("ci")]);
    let notices = |bench: &mut Bench| bench.pass(130).delivered.drain(..).map(|call| call.notices.len()).sum::<usize>();
    assert!(notices(&mut bench) > 1);
    bench.set_routes([narrowed("web")]);
    assert_eq!(notices(&mut bench), 0);
    fail(&mut bench, "app", |passed| passed);
    assert_eq!(notices(&mut bench), 0);
}

#[test]
fn a_failure_is_told_after_the_service_was_down_for_days() {
    let mut bench = Bench::new([route("all")]);
    bench.world.stop();
    fail(&mut bench, "", |build| Build { observe_time: build.end_time, ..exited(build) });
    bench.now = bench.now + Duration::from_secs(3 * 86_400);
    bench.pass(10).world.start();
    assert_eq!(bench.pass(60).told(), ["all: The build ci/b1 is FAILED (WORKLOAD)"]);
}

#[test]
fn a_route_with_labels_is_told_only_of_the_runs_that_have_them() {
    let mut bench = Bench::new([Choice { labels: "branch=main".parse().unwrap(), ..route("main") }]);
    for branch in ["main", "topic", "main", "main", "topic"] {
        let labels = [("branch".to_owned(), branch.to_owned())].into();
        let build = Build { labels, ..exited(bench.passed("app", "n")) };
        bench.end(build);
    }
    let [call] = &bench.pass(300).delivered[..] else { panic!("{:?}", bench.delivered) };
    assert!(call.notices[0].cause.starts_with("The series app has failed 3 times in a row"));
}
