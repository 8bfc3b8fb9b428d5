//! Phases, times and what a build is waiting for.

use muster_api::{duration::from_proto, v1::attempt};
use muster_model::Scope;
use muster_testkit::{at, refusal};
use serde_json::json;

use super::*;

#[test]
fn job_that_completes_while_the_tracker_is_down_has_succeeded() {
    let mut world = world();
    assert_eq!(state(world.see(&started()).see(&running())), "RUNNING Running");
    assert_eq!(state(world.stop().see(&started().completed("13:22:18")).start()), "SUCCEEDED Completed");
}

#[test]
fn job_first_seen_in_mid_run_is_running_with_its_own_start() {
    let build = build(world().stop().see(&job("ci")).clock("13:21:00").see(&started()).see(&running()).start());
    assert_eq!((build.reason.as_str(), build.start_time), ("Running", at("13:19:19")));
}

#[test]
fn job_first_seen_finished_keeps_its_own_times_even_if_they_are_equal_or_backwards() {
    for (end, seconds) in [("13:22:18", 179), ("13:19:19", 0), ("13:19:00", 0)] {
        let build = build(world().clock("13:28:12").see(&started().completed(end)));
        assert_eq!((build.reason.as_str(), from_proto(build.duration).unwrap().as_secs()), ("Completed", seconds));
        assert_eq!((build.start_time, build.end_time, build.observe_time), (at("13:19:19"), at(end), at("13:28:12")));
    }
}

#[test]
fn job_with_no_ttl_that_ends_and_goes_unseen_has_its_true_outcome() {
    let last = started().completed("13:22:18").deleting("13:22:18");
    let build = build(world().see(&started()).stop().clock("13:23:18").delete(&last).start());
    assert_eq!((build.reason.as_str(), build.end_time), ("Completed", at("13:22:18")));
}

#[test]
fn job_that_vanishes_is_lost_unless_its_last_state_had_a_verdict() {
    for (last, expected) in [(started(), "LOST JobVanished"), (started().completed("13:22:18"), "SUCCEEDED Completed")]
    {
        assert_eq!(state(world().stop().see(&last).vanish(&last).start()), expected);
    }
}

#[test]
fn job_deleted_before_any_verdict_is_cancelled_whatever_it_says_later() {
    let deleting = || started().deleting("13:20:00");
    for late in [deleting().failed("13:20:00", "BackoffLimitExceeded"), deleting().completed("13:20:05")] {
        let build = build(world().stop().see(&deleting()).delete(&late).start());
        assert_eq!((build.reason.as_str(), build.end_time), ("JobDeleted", at("13:20:00")));
    }
    assert_eq!(state(world().list(&deleting().completed("13:20:05"))), "CANCELLED JobDeleted");
}

#[test]
fn finished_job_that_is_deleted_keeps_its_outcome_and_nothing_runs() {
    let (mut world, done) = (world(), started().completed("13:22:18"));
    let before = build(world.see(&done).see(&running().exited("13:22:15", 0, "Completed", "")));
    assert_eq!(build(world.clock("15:00:00").delete(&done).prune(&done)), before);
    assert_eq!(world.effects, []);
}

#[test]
fn evicted_pod_with_a_running_successor_is_one_failed_attempt_of_a_running_build() {
    let build = build(world().see(&started().set("status/failed", 1)).delete(&evicted()).see(&second_pod()));
    let attempts: Vec<_> =
        build.attempts.iter().map(|attempt| (attempt.phase(), attempt.disruption.as_str(), attempt.end_time)).collect();
    assert_eq!(
        attempts,
        [(attempt::Phase::Failed, "EvictionByEvictionAPI", at("13:20:00")), (attempt::Phase::Running, "", None)]
    );
    assert_eq!((build.reason.as_str(), build.failure_class), ("Running", 0));
}

#[test]
fn deadline_with_no_counters_and_no_completion_time_ends_at_its_conditions_time() {
    let build = build(world().see(&started().failed("13:29:19", "DeadlineExceeded")));
    assert_eq!(
        (build.phase().as_str_name(), build.reason.as_str(), build.end_time),
        ("FAILED", "DeadlineExceeded", at("13:29:19"))
    );
}

#[test]
fn only_a_true_complete_or_failed_condition_is_a_verdict() {
    let mut world = world();
    world.see(&running());
    for condition in ["SuccessCriteriaMet=True", "FailureTarget=True", "Complete=False", "Failed=Unknown"] {
        assert_eq!(
            state(world.see(&started().set("status/succeeded", 1).condition(condition, "13:22:17", "", ""))),
            "RUNNING Running"
        );
    }
    assert_eq!(state(world.see(&started().completed("13:22:18"))), "SUCCEEDED Completed");
}

#[test]
fn one_of_three_completions_is_still_running() {
    let build = build(world().see(&started().set("spec/completions", 3).set("status/succeeded", 1)));
    assert_eq!(build.reason, "Running");
    assert_says(&build.message, &["1 of 3"]);
}

#[test]
fn active_pod_that_cannot_start_is_pending_with_its_reason_and_can_recover() {
    let unschedulable =
        pod("ci-1").owned_by(&job("ci")).condition("PodScheduled=False", "13:19:21", "Unschedulable", "0/3 nodes");
    for (pod, reason, since) in [
        (unschedulable, "Unschedulable", "13:19:21"),
        (its_pod().waiting("ErrImagePull", "not found"), "ImagePullBackOff", "13:19:20"),
        (its_pod().waiting("ImagePullBackOff", "backing off"), "ImagePullBackOff", "13:19:20"),
    ] {
        let mut world = world();
        assert_eq!(state(world.see(&started().set("status/active", 1)).see(&pod)), format!("PENDING {reason}"));
        assert_eq!(build(&world).obstacle.unwrap().start_time, at(since));
        assert_eq!((state(world.see(&running())).as_str(), build(&world).obstacle), ("RUNNING Running", None));
    }
}

#[test]
fn quota_or_a_missing_service_account_is_pending_with_the_events_text_even_after_it_expires() {
    for (text, reason) in [
        (r#"pods "ci-x" is forbidden: exceeded quota: compute, requested: pods=1"#, "QuotaExceeded"),
        (
            r#"pods "ci-" is forbidden: error looking up service account default/ci: serviceaccount "ci" not found"#,
            "ServiceAccountMissing",
        ),
        (r#"pods "ci-x" is forbidden: violates PodSecurity"#, "FailedCreate"),
    ] {
        let (mut world, first, later) =
            (world(), refusal(&job("ci"), "13:19:19", text), refusal(&job("ci"), "13:19:25", text));
        world.see(&refusal(&job("other"), "13:19:30", "not ours")).see(&started()).see(&first).see(&later);
        let waiting = build(world.delete(&first).prune(&first));
        assert_eq!(
            (state(&world), waiting.obstacle.unwrap().start_time),
            (format!("PENDING {reason}"), at("13:19:19"))
        );
        assert_says(&waiting.message, &[text]);
        assert_eq!(state(world.see(&its_pod().created("13:19:25"))), "PENDING Starting");
    }
}

#[test]
fn retry_that_cannot_start_is_still_running_but_says_why() {
    let retry = pod("ci-2")
        .owned_by(&job("ci"))
        .created("13:20:10")
        .scheduled("node-2", "13:20:10")
        .waiting("ErrImagePull", "");
    assert_eq!(state(world().see(&started()).delete(&evicted()).see(&retry)), "RUNNING ImagePullBackOff");
}

#[test]
fn work_in_an_init_container_is_running() {
    let statuses = json!([{"name": "build", "state": {"running": {"startedAt": "2026-03-01T13:19:30Z"}}}]);
    let pod = its_pod()
        .waiting("PodInitializing", "")
        .set("spec/initContainers", json!([{"name": "build"}]))
        .set("status/phase", "Pending");
    assert_eq!(
        state(world().see(&started()).see(&pod.set("status/initContainerStatuses", statuses))),
        "RUNNING Running"
    );
}

#[test]
fn suspended_job_that_resumes_runs_again_and_keeps_its_first_start() {
    let suspended = job("ci").set("spec/suspend", true).condition("Suspended=True", "13:20:00", "JobSuspended", "");
    let resumed = job("ci").started("13:30:00").condition("Suspended=False", "13:30:00", "JobResumed", "");
    let mut world = world();
    assert_eq!(state(world.see(&started()).see(&running()).see(&suspended)), "SUSPENDED Suspended");
    assert_eq!(build(&world).obstacle.unwrap().start_time, at("13:20:00"));
    assert_eq!((state(world.see(&resumed)).as_str(), build(&world).start_time), ("RUNNING Running", at("13:19:19")));
    assert_eq!(
        build(super::world().stop().see(&started()).see(&suspended).see(&resumed).start()).start_time,
        at("13:19:19")
    );
}

#[test]
fn same_name_with_a_new_uid_is_another_build_and_shares_nothing_with_the_first() {
    let (mut world, old) = (world(), started().failed("13:20:00", "BackoffLimitExceeded"));
    world
        .see(&job("ci").set("metadata/uid", "new").created("13:30:00"))
        .delete(&old)
        .see(&running().exited("13:20:00", 3, "Error", ""));
    let builds = world.records::<Builds>();
    let seen: Vec<_> =
        builds.iter().map(|build| (build.reason.as_str(), build.attempts.len(), build.start_time)).collect();
    assert_eq!(seen, [("BackoffLimitExceeded", 1, at("13:19:19")), ("WaitingForPod", 0, None)]);
}

#[test]
fn older_state_after_a_newer_one_changes_no_ending() {
    let mut world = world();
    let before =
        build(world.see(&started().completed("13:22:18")).see(&running().exited("13:22:15", 0, "Completed", "")));
    assert_eq!(build(world.see(&job("ci")).see(&started())), before);
}

#[test]
fn ended_build_is_kept_with_its_jobs_observation_and_does_not_return_as_new() {
    let (mut world, done) = (world(), started().completed("13:22:18"));
    let before = build(world.see(&done).confirm("13:30:00"));
    assert_eq!(<Builds as muster_model::Kind>::subject(&before), Some(muster_api::store::Key::new("Job", done.uid())));
    let steps = world.history::<Builds>().len();
    assert_eq!(
        (build(world.stop().confirm("23:59:59").list(&done).start()), world.history::<Builds>().len()),
        (before, steps)
    );
}

#[test]
fn every_step_goes_to_history_with_its_own_time_and_the_three_stages_are_timed_separately() {
    let mut world = world();
    world.clock("13:30:00").see(&started()).see(&its_pod()).see(&running()).see(&started().completed("13:22:18"));
    let history = world.history::<Builds>();
    let steps: Vec<_> = history.iter().map(|step| (step.reason.as_str(), step.event_time)).collect();
    let expected =
        [("WaitingForPod", "13:00:00"), ("Starting", "13:19:19"), ("Running", "13:19:30"), ("Completed", "13:22:18")];
    assert_eq!(steps, expected.map(|(reason, time)| (reason, at(time))));
    let build = build(&world);
    assert_eq!(
        [build.queue_duration, build.startup_duration, build.run_duration].map(|time| time.unwrap().seconds),
        [1160, 10, 168]
    );
}

#[test]
fn lost_build_is_corrected_when_its_job_returns_even_after_leaving_memory() {
    let mut world = world();
    world.see(&started()).vanish(&started()).prune(&started());
    assert_eq!((state(&world).as_str(), world.engine().size()), ("LOST JobVanished", 0));
    assert_eq!(state(world.list(&started().completed("13:22:18"))), "SUCCEEDED Completed");
    assert_eq!(world.history::<Builds>().last().unwrap().previous_phase, "LOST");
}

#[test]
fn job_that_cannot_be_parsed_ends_nothing_until_it_is_deleted() {
    let (mut world, garbled) = (world(), started().set("status/conditions", "garbled"));
    assert_eq!(state(world.see(&started()).see(&garbled).confirm("14:00:00")), "PENDING WaitingForPod");
    assert_eq!(state(world.delete(&garbled)), "LOST JobUnreadable");
}

#[test]
fn changed_label_takes_a_build_out_of_scope_and_never_looks_like_a_deletion() {
    let mut world = World::new(BuildDomain { jobs: Scope("team=infra".parse().unwrap()), ..domain() });
    let ours = started().label("team", "infra");
    assert_eq!(
        world.see(&started()).see(&ours.clone().annotation("muster.dev/ignore", "true")).records::<Builds>(),
        []
    );
    assert_eq!(state(world.see(&ours).see(&started())), "LOST OutOfScope");
    assert_eq!(state(world.see(&started().completed("13:22:18"))), "SUCCEEDED Completed");
}

#[test]
fn series_comes_from_the_label_or_else_the_cron_job_and_only_allowed_annotations_are_kept() {
    let nightly = started().owned_by(&job("nightly").set("kind", "CronJob"));
    assert_eq!(build(world().see(&nightly)).series, "nightly");
    let annotated = nightly
        .label(SERIES_LABEL, "release")
        .annotation("muster.dev/commit", "abc")
        .annotation("ci/link", "x")
        .annotation("other", "y");
    let mut world = world();
    world.annotations = vec!["ci/link".into()];
    let build = build(world.see(&annotated));
    assert_eq!(
        (build.series.as_str(), build.annotations.into_values().collect::<String>().as_str()),
        ("release", "xabc")
    );
}

#[test]
fn attempts_are_bounded_keep_failures_and_the_newest_and_outlast_their_pods() {
    let numbered = |number: usize| {
        let time = format!("13:{}:00", 20 + number);
        let code = i32::from(number == 2);
        pod(&format!("ci-{number:02}")).owned_by(&job("ci")).created(&time).running(&time).exited(&time, code, "", "")
    };
    let mut world = world();
    for number in 0..30 {
        let counted = started()
            .set("status/succeeded", number + 1 - usize::from(number >= 2))
            .set("status/failed", usize::from(number >= 2));
        world.see(&counted).delete(&numbered(number)).prune(&numbered(number));
    }
    let build = build(&world);
    let names: Vec<_> = build.attempts.iter().map(|attempt| attempt.pod.clone().unwrap().name).collect();
    assert_eq!((names.len(), build.omitted_attempt_count, build.run_start_time), (20, 10, at("13:20:00")));
    assert_eq!([&names[0], &names[1], &names[19]], ["ci-02", "ci-11", "ci-29"]);
}

#[test]
fn plain_pod_is_a_build_if_a_selector_chooses_it() {
    let selectors = ["ci=gitlab", "ci=tekton"].map(|selector| Scope(selector.parse().unwrap()));
    let task = pod("task").label("ci", "tekton").scheduled("node-1", "13:00:01").running("13:00:05");
    let preempted =
        task.clone().condition("DisruptionTarget=True", "13:01:00", "PreemptionByScheduler", "").deleting("13:01:00");
    for (last, expected, class) in [
        (task.clone(), "RUNNING Running", ""),
        (task.clone().exited("13:01:00", 0, "Completed", ""), "SUCCEEDED Completed", ""),
        (task.clone().exited("13:01:00", 2, "Error", ""), "FAILED PodFailed", "NonZeroExit"),
        (preempted, "FAILED PodFailed", "PreemptionByScheduler"),
        (task.clone().deleting("13:01:00").exited("13:01:00", 143, "Error", ""), "CANCELLED PodDeleted", ""),
    ] {
        let mut world = World::new(BuildDomain { pods: selectors.to_vec(), ..domain() });
        world.see(&pod("web")).see(&its_pod().label("ci", "tekton")).see(&task).see(&last);
        assert_eq!((state(&world).as_str(), build(&world).failure_reason.as_str()), (expected, class));
        assert_eq!((build(&world).source.unwrap().kind.as_str(), build(&world).attempts.len()), ("Pod", 1));
    }
    assert_eq!(world().see(&task).records::<Builds>(), []);
}

#[test]
fn deleted_jobs_tombstone_is_kept_until_its_pods_have_been_seen_to_go() {
    let mut world = world();
    world.see(&started()).see(&running()).clock("13:20:00").delete(&started());
    let tombstone = world.revision();
    let is_kept = |world: &World<BuildDomain>| world.engine().settled_through() < Some(tombstone - 1);
    assert!(is_kept(world.confirm("13:20:10")));
    assert!(!is_kept(world.see(&running().deleting("13:20:11"))));
    assert_eq!(build(&world).attempts[0].phase(), muster_api::v1::attempt::Phase::Deleted);
}

#[test]
fn image_outlasts_a_pod_that_is_pruned_before_its_jobs_verdict_arrives() {
    let (mut world, pod) = (world(), running().exited("13:22:00", 0, "Completed", &image()));
    world.see(&started()).see(&pod).delete(&pod).prune(&pod).see(&started().completed("13:22:01"));
    assert_eq!(build(&world).output_image, image());
}

#[test]
fn tombstone_of_a_pod_is_kept_until_its_job_is_seen_or_proven_gone() {
    let mut world = world();
    world.clock("13:20:00").delete(&running());
    let tombstone = world.revision();
    assert!(world.confirm_kind("Pod", "13:30:00").engine().settled_through() < Some(tombstone));
    assert!(world.confirm_kind("Job", "13:30:00").engine().settled_through() > Some(tombstone));
}

#[test]
fn pods_that_are_no_builds_take_no_memory_until_a_build_turns_out_to_need_one() {
    assert_eq!(world().see(&pod("web")).engine().size(), world().engine().size());

    let selector = Scope("ci=tekton".parse().unwrap());
    let (task, mut world) = (pod("task").label("ci", "tekton"), world());
    let build = World::new(BuildDomain { pods: vec![selector], ..domain() }).see(&task).only::<Builds>();
    assert_eq!(state(world.see(&task).put::<Builds>(&build)), "LOST OutOfScope");
}
