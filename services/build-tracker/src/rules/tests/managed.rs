//! Definitions, and the builds that Muster runs for them.

use muster_api::v1::{BuildDefinition, build::Phase};
use muster_model::{EffectError, kinds::Definitions};
use muster_testkit::{at, config_map, to_struct};
use serde_json::json;

use super::*;
use crate::rules::{effect::Effect, requests};

type Managed = World<BuildDomain>;

pub(super) fn submitted(uid: &str, config_map: &str) -> BuildDefinition {
    let (job_template, inputs) = (to_struct(&json!({"spec": {}})), [("REF".into(), "a".into())].into());
    let given = BuildDefinition {
        namespace: "default".into(),
        name: "app".into(),
        uid: uid.into(),
        job_template,
        inputs,
        ..Default::default()
    };
    requests::create_definition(
        BuildDefinition { input_config_map: config_map.into(), ..given },
        at("13:00:00").unwrap(),
    )
}

pub(super) fn watched() -> Managed {
    let mut world = world();
    world.confirm_kind("Job", "13:00:00");
    world
}

fn defined() -> Managed {
    let mut world = watched();
    world.put::<Definitions>(&submitted("first", ""));
    world
}

fn definition(world: &Managed) -> BuildDefinition {
    world.only::<Definitions>()
}

fn current(world: &Managed) -> Build {
    let mut current: Vec<_> = world.records::<Builds>().into_iter().filter(|build| build.current).collect();
    assert_eq!(
        current.iter().map(|build| &build.uid).collect::<Vec<_>>(),
        [&definition(world).current_build.unwrap().uid]
    );
    current.remove(0)
}

fn phases(world: &Managed) -> Vec<&'static str> {
    world.records::<Builds>().iter().map(|build| build.phase().as_str_name()).collect()
}

fn set_input<'a>(world: &'a mut Managed, value: &str, time: &str) -> &'a mut Managed {
    let inputs = [("REF".into(), value.into())].into();
    let changed = BuildDefinition { inputs, input_change_time: at(time), edit_time: at(time), ..definition(world) };
    world.clock(time).put::<Definitions>(&changed)
}

/// Takes the effects since the last call, as text.
fn effects(world: &mut Managed) -> Vec<String> {
    std::mem::take(&mut world.effects).iter().map(|effect| format!("{effect:?}")).collect()
}

/// The Job that the latest effect creates, as the API server would then have it.
pub(super) fn created(world: &mut Managed) -> Object {
    let Some(Effect::Create(job)) = world.effects.pop() else { panic!("no Job was asked for") };
    let uid = format!("job-{}", job["metadata"]["name"].as_str().unwrap());
    Object(job).set("metadata/uid", uid).created("13:00:00")
}

fn released(held: &Object, time: &str) -> Object {
    held.clone()
        .set("metadata/annotations", json!({}))
        .set("spec/suspend", false)
        .condition("Suspended=True", time, "", "")
        .started(time)
}

fn pod_of(job: &Object, time: &str) -> Object {
    pod(&format!("{}-pod", job.uid())).owned_by(job).running(time)
}

/// Acts as Kubernetes until the current build is running.
fn run(world: &mut Managed, time: &str) -> Object {
    let held = created(world);
    let job = released(&held, time);
    world.clock(time).see(&held).see(&job).see(&pod_of(&job, time));
    assert_eq!(
        (effects(world).pop(), current(world).phase()),
        (Some(format!("release {}", job.uid())), Phase::Running)
    );
    job
}

fn succeed(world: &mut Managed, job: &Object, time: &str, message: &str) {
    world.clock(time).see(&job.clone().completed(time)).see(&pod_of(job, time).exited(time, 0, "Completed", message));
}

fn fail(world: &mut Managed, job: &Object, time: &str) {
    world
        .clock(time)
        .see(&job.clone().failed(time, "BackoffLimitExceeded"))
        .see(&pod_of(job, time).exited(time, 1, "Error", ""));
}

/// A definition whose first build has succeeded, and whose Job is long gone.
fn built() -> Managed {
    let mut world = defined();
    let job = run(&mut world, "13:00:01");
    succeed(&mut world, &job, "13:01:00", &image());
    assert_eq!(effects(&mut world), [format!("remove {}", job.uid())]);
    world.delete(&job.clone().completed("13:01:00")).prune(&job);
    world
}

#[test]
fn job_is_released_only_once_its_uid_is_stored_and_removed_only_once_its_image_is() {
    let mut world = defined();
    let held = created(&mut world);
    assert_eq!((state(&world).as_str(), &held.0["spec"]["suspend"]), ("PENDING CreatingJob", &json!(true)));
    assert_eq!(
        (current(world.see(&held)).source.unwrap().uid.as_str(), current(&world).phase()),
        (held.uid(), Phase::Pending)
    );
    assert_eq!(effects(&mut world), [format!("release {}", held.uid())]);

    let job = released(&held, "13:00:01");
    world.clock("13:01:00").see(&job.clone().completed("13:01:00"));
    assert_eq!((effects(&mut world), definition(&world).reason.as_str()), (vec![], "Building"));
    world.see(&pod_of(&job, "13:00:02").exited("13:01:00", 0, "Completed", &image()));
    assert_eq!(effects(&mut world), [format!("remove {}", job.uid())]);
    assert_eq!((world.state::<Definitions>().as_str(), definition(&world).last_good_image), ("READY Built", image()));
}

#[test]
fn input_that_changes_while_the_tracker_is_down_gives_exactly_one_new_build() {
    let mut world = built();
    set_input(set_input(world.stop(), "b", "13:10:00"), "c", "13:11:00").start().stop().start();
    assert_eq!((phases(&world), current(&world).create_time), (vec!["SUCCEEDED", "PENDING"], at("13:11:00")));
}

#[test]
fn config_map_that_changes_twice_while_the_watcher_is_down_gives_exactly_one_new_build() {
    let mut world = watched();
    world.put::<Definitions>(&submitted("first", "recipe"));
    assert_eq!(world.state::<Definitions>(), "WAITING ConfirmingInputs");
    assert_eq!(world.confirm("13:00:00").state::<Definitions>(), "WAITING ConfigMapMissing");
    world.see(&config_map("recipe", "FROM a", "13:00:00"));
    let job = run(&mut world, "13:00:01");
    succeed(&mut world, &job, "13:01:00", &image());

    world
        .clock("13:20:00")
        .see(&config_map("recipe", "FROM b", "13:10:00"))
        .see(&config_map("recipe", "FROM c", "13:11:00"));
    assert_eq!(phases(&world), ["SUCCEEDED"]);
    assert_eq!(phases(world.confirm("13:20:00")), ["SUCCEEDED", "PENDING"]);
    // The first content did not change while it was being built, so that build is reused.
    world.see(&config_map("recipe", "FROM a", "13:21:00")).confirm("13:22:00");
    assert_eq!((phases(&world), current(&world).output_image), (vec!["SUCCEEDED", "SUPERSEDED"], image()));
}

#[test]
fn build_that_ran_while_its_config_map_changed_is_never_reused() {
    let (mut world, job) = running_on_a_config_map();
    // The Job's feed wins the race, so the success is stored before the change is seen.
    succeed(&mut world, &job, "13:01:00", &image());
    world.see(&config_map("recipe", "FROM b", "13:00:30")).confirm("13:02:00");
    world.see(&config_map("recipe", "FROM a", "13:03:00")).confirm("13:04:00");
    assert_eq!(phases(&world), ["SUCCEEDED", "SUPERSEDED", "PENDING"]);
}

#[test]
fn running_build_is_superseded_its_job_deleted_and_its_late_success_never_becomes_current() {
    let mut world = defined();
    let old = run(&mut world, "13:00:01");
    assert_eq!(phases(set_input(&mut world, "b", "13:05:00")), ["RUNNING"]);
    assert_eq!(phases(world.confirm("13:05:00")), ["SUPERSEDED", "PENDING"]);
    assert!(effects(&mut world).contains(&format!("remove {}", old.uid())));

    succeed(&mut world, &old, "13:05:10", &image());
    assert_eq!((phases(&world), definition(&world).last_good_image.as_str()), (vec!["SUPERSEDED", "PENDING"], ""));
    assert_eq!((world.records::<Builds>()[0].end_time, definition(&world).reusable_builds), (at("13:05:00"), vec![]));
}

#[test]
fn job_that_ended_unseen_keeps_its_verdict_only_if_that_came_before_the_change() {
    for (end, expected) in [("13:04:59", "SUCCEEDED"), ("13:05:00", "SUPERSEDED"), ("13:05:01", "SUPERSEDED")] {
        let mut world = defined();
        let job = run(&mut world, "13:00:01");
        set_input(&mut world, "b", "13:05:00").clock("13:30:00");
        world.see(&pod_of(&job, "13:00:01").exited(end, 0, "Completed", "")).see(&job.completed(end));
        assert_eq!(phases(&world), [expected, "PENDING"]);
    }
}

#[test]
fn inputs_that_return_to_an_earlier_success_reuse_its_image_with_no_job() {
    let mut world = built();
    let first = current(&world);
    let job = run(set_input(&mut world, "b", "13:10:00"), "13:10:01");
    fail(&mut world, &job, "13:11:00");
    set_input(&mut world, "a", "13:20:00");
    assert_eq!((current(&world), effects(&mut world)), (first, vec![]));
    assert_eq!((world.state::<Definitions>().as_str(), definition(&world).last_good_image), ("READY Built", image()));
    // Inputs that failed are tried again, as a new build.
    assert_eq!(phases(set_input(&mut world, "b", "13:30:00")), ["SUCCEEDED", "FAILED", "PENDING"]);
}

#[test]
fn failed_build_degrades_its_definition_keeps_the_last_good_image_and_is_not_retried() {
    let mut world = built();
    let job = run(set_input(&mut world, "b", "13:10:00"), "13:10:01");
    fail(&mut world, &job, "13:11:00");
    let BuildDefinition { conditions, last_good_image, .. } = definition(world.stop().start().confirm("14:10:59"));
    assert_eq!(
        (conditions[0].status.as_str(), conditions[0].last_transition_time, last_good_image),
        ("True", at("13:11:00"), image())
    );
    assert_says(&conditions[0].message, &[&current(&world).name, "exited with code 1"]);
    // Its Job is kept for an hour.
    assert_eq!((effects(&mut world), phases(&world)), (vec![], vec!["SUCCEEDED", "FAILED"]));
    assert_eq!(effects(world.confirm("14:11:00")), [format!("remove {}", job.uid())]);
}

#[test]
fn after_a_crash_the_same_job_is_asked_for_and_one_made_late_is_removed_without_running() {
    let mut world = defined();
    let first = created(&mut world);
    assert_eq!(created(world.stop().start()).0, first.0);

    // The build runs and its Job is removed. Only then does a former leader's request arrive.
    let mut world = built();
    let late = first.set("metadata/uid", "late");
    assert_eq!((effects(world.see(&late)), phases(&world)), (vec!["remove late".to_owned()], vec!["SUCCEEDED"]));
}

#[test]
fn job_that_appears_for_a_build_that_was_cancelled_and_forgotten_is_removed() {
    let mut world = defined();
    let held = created(&mut world);
    let cancelled = requests::cancel_build(current(&world), at("13:00:05").unwrap()).unwrap();
    assert_eq!(world.put::<Builds>(&cancelled).state::<Definitions>(), "WAITING BuildCancelled");
    set_input(&mut world, "b", "13:01:00").effects.clear();
    assert_eq!(
        (effects(world.see(&held)), phases(&world)),
        (vec![format!("remove {}", held.uid())], vec!["CANCELLED", "PENDING"])
    );
}

#[test]
fn copy_of_a_managed_job_is_only_tracked() {
    let mut world = defined();
    let copy = run(&mut world, "13:00:01")
        .set("metadata/name", "copy")
        .set("metadata/uid", "copy")
        .created("13:30:00")
        .completed("13:31:00");
    assert_eq!((effects(world.see(&copy).confirm("14:00:00")), phases(&world)), (vec![], vec!["RUNNING", "SUCCEEDED"]));
    assert!(!world.records::<Builds>()[1].managed);
}

#[test]
fn template_rejected_permanently_fails_the_build_and_an_unavailable_api_server_is_retried() {
    let mut world = watched();
    world.effect_error = Some(EffectError { message: "connection refused".into(), permanent: false });
    world.put::<Definitions>(&submitted("first", "")).retry();
    assert_eq!(
        (state(&world).as_str(), build(&world).reconcile_error.as_str()),
        ("PENDING CreatingJob", "connection refused")
    );
    assert_eq!(effects(&mut world).len(), 2);

    world.effect_error = Some(EffectError { message: "denied by policy".into(), permanent: true });
    let build = build(world.retry());
    assert_eq!(
        (state(&world).as_str(), build.failure_class().as_str_name()),
        ("FAILED TemplateRejected", "CONFIGURATION")
    );
    assert_says(&build.message, &["denied by policy"]);
    assert_eq!((build.reconcile_error.as_str(), world.state::<Definitions>().as_str()), ("", "FAILED BuildFailed"));
}

#[test]
fn success_with_no_digest_or_a_malformed_one_says_that_there_is_no_image() {
    for (message, why) in [("", "has no digest"), ("registry.example/app@sha256:abc", "is malformed")] {
        let mut world = built();
        let job = run(set_input(&mut world, "b", "13:10:00"), "13:10:01");
        succeed(&mut world, &job, "13:11:00", message);
        let build = current(&world);
        assert_eq!(
            (build.phase(), build.output_image.as_str(), definition(&world).last_good_image),
            (Phase::Succeeded, "", image())
        );
        assert_says(&build.message, &["There is no image", why]);
    }
}

#[test]
fn definition_made_again_under_its_name_is_untouched_by_the_old_ones_clean_up() {
    let mut world = defined();
    let old = run(&mut world, "13:00:01");
    let cancelled = requests::detach_build(current(&world), at("13:00:05").unwrap());
    world
        .stop()
        .put::<Builds>(&cancelled)
        .commit([muster_api::store::Write::delete(muster_api::store::Key::new("build_definition", "first"))]);
    world.put::<Definitions>(&submitted("second", "")).start();
    let mut asked = effects(&mut world);
    asked.sort();
    assert_eq!(asked, [format!("create {}", current(&world).name), format!("remove {}", old.uid())]);
    assert_ne!(current(&world).name, cancelled.name);
}

#[test]
fn paused_definition_lets_its_build_finish_and_starts_no_other_until_it_is_resumed() {
    let mut world = defined();
    let job = run(&mut world, "13:00:01");
    world.put::<Definitions>(&BuildDefinition { paused: true, ..definition(&world) });
    succeed(set_input(&mut world, "b", "13:01:00").confirm("13:02:00"), &job, "13:03:00", &image());
    assert_eq!((phases(&world), world.state::<Definitions>().as_str()), (vec!["SUCCEEDED"], "WAITING Paused"));
    assert_eq!(definition(&world).last_good_image, image());
    assert_eq!(
        phases(world.put::<Definitions>(&BuildDefinition { paused: false, ..definition(&world) })),
        ["SUCCEEDED", "PENDING"]
    );
}

#[test]
fn nothing_is_written_to_a_namespace_that_is_no_longer_managed() {
    let mut managed = defined();
    let (held, mut world) =
        (created(&mut managed), World::new(BuildDomain { managed_namespaces: Vec::new(), ..domain() }));
    assert_eq!(world.put::<Definitions>(&submitted("first", "")).state::<Definitions>(), "WAITING NamespaceNotManaged");
    world
        .confirm("13:00:00")
        .stop()
        .put::<Builds>(&current(&managed))
        .put::<Definitions>(&definition(&managed))
        .start()
        .see(&held);
    assert_eq!((world.state::<Definitions>().as_str(), world.effects), ("WAITING NamespaceNotManaged", vec![]));
}

#[test]
fn no_job_is_made_where_jobs_are_not_watched() {
    let mut world = world();
    assert_eq!(world.put::<Definitions>(&submitted("first", "")).effects, []);
    assert_says(&definition(&world).message, &["MUSTER_NAMESPACES"]);
    assert_eq!(effects(world.confirm("13:00:00")).len(), 1);
}

fn running_on_a_config_map() -> (Managed, Object) {
    let mut world = world();
    world
        .see(&config_map("recipe", "FROM a", "13:00:00"))
        .confirm("13:00:00")
        .put::<Definitions>(&submitted("first", "recipe"));
    let job = run(&mut world, "13:00:01");
    (world, job)
}

#[test]
fn first_change_of_a_config_map_supersedes_also_when_the_tracker_sees_only_the_last() {
    let (mut world, job) = running_on_a_config_map();
    succeed(world.stop().see(&config_map("recipe", "FROM b", "13:05:00")), &job, "13:10:00", &image());
    world.see(&config_map("recipe", "FROM c", "13:20:00")).start();
    assert_eq!((phases(&world)[0], world.records::<Builds>()[0].end_time), ("SUPERSEDED", at("13:05:00")));
}

#[test]
fn success_is_built_again_if_its_config_map_changed_and_changed_back_while_it_ran() {
    let (mut world, job) = running_on_a_config_map();
    succeed(&mut world, &job, "13:10:00", &image());
    world.see(&config_map("recipe", "FROM b", "13:05:00")).see(&config_map("recipe", "FROM a", "13:06:00"));
    assert_eq!(phases(world.confirm("13:11:00")), ["SUCCEEDED", "PENDING"]);
}

#[test]
fn failed_job_that_is_kept_holds_back_no_pruning() {
    let mut world = defined();
    let job = run(&mut world, "13:00:01");
    fail(&mut world, &job, "13:01:00");
    world.delete(&pod_of(&job, "13:01:00").exited("13:01:00", 1, "Error", "")).confirm("13:02:00");
    assert_eq!(world.engine().settled_through(), Some(world.revision()));
}

#[test]
fn job_last_seen_held_may_have_run_and_ended_before_the_inputs_changed() {
    let mut world = defined();
    let held = created(&mut world);
    assert_eq!(effects(world.see(&held)), [format!("release {}", held.uid())]);
    assert_eq!(phases(set_input(&mut world, "b", "13:05:00")), ["PENDING"]);
    world.clock("13:06:00").see(&released(&held, "13:00:01").completed("13:04:00"));
    assert_eq!(phases(&world)[0], "SUCCEEDED");
}

#[test]
fn build_whose_job_vanished_is_lost_and_not_guessed_to_be_superseded() {
    let mut world = defined();
    let job = run(&mut world, "13:00:01");
    set_input(&mut world, "b", "13:05:00").stop().vanish(&job).confirm("13:06:00").start();
    assert_eq!(phases(&world)[0], "LOST");
}

#[test]
fn build_that_a_restore_took_back_to_before_its_job_waits_for_proof_and_makes_no_job() {
    let mut world = defined();
    let job = released(&created(&mut world), "13:00:01").completed("13:04:00");
    assert_eq!(phases(set_input(&mut world, "b", "13:05:00")), ["PENDING"]);
    assert_eq!(effects(world.retry()), [""; 0]);
    assert_eq!(phases(world.clock("13:06:00").see(&job))[0], "SUCCEEDED");
}
