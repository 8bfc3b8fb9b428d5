//! CronJobs.

use muster_model::{Kind, kinds::Schedules};
use muster_testkit::{at, custom, event, stamp};
use serde_json::json;

use super::*;

/// A CronJob that is due every half hour, and whose latest run was due at `last_run`.
fn cron_job(policy: &str, last_run: &str, active: usize) -> Object {
    let status = json!({"lastScheduleTime": stamp(last_run), "active": vec![json!({}); active]});
    custom("batch/v1", "CronJob", "backup")
        .set("spec", json!({"schedule": "*/30 * * * *", "concurrencyPolicy": policy}))
        .set("status", status)
}

/// The reason, whether it is a problem, and the missed, skipped and replaced runs.
fn standing(world: &World<BuildDomain>) -> (String, bool, [i32; 3]) {
    let schedule = world.only::<Schedules>();
    let lapses = schedule.lapses.clone().unwrap_or_default();
    (
        schedule.reason.clone(),
        Schedules::problem(&schedule).is_some(),
        [lapses.missed_count, lapses.skipped_count, lapses.replaced_count],
    )
}

#[test]
fn a_run_is_missed_only_with_proof_and_stays_counted() {
    let (idle, mut world) = (cron_job("Allow", "13:00:00", 0), world());
    world.see(&idle).confirm("13:31:59").clock("20:00:00").stop().start();
    assert_eq!(standing(&world), ("OnTime".into(), false, [0; 3]));
    assert_eq!(world.only::<Schedules>().next_run_time, at("13:30:00"));

    world.see(&event(&idle, "13:30:01", "FailedCreate", "exceeded quota")).confirm("14:02:00");
    assert_eq!(standing(&world), ("Overdue".into(), true, [2, 0, 0]));
    let schedule = world.only::<Schedules>();
    assert_eq!(schedule.message, "It has missed every run since 2026-03-01T13:30:00Z: exceeded quota.");
    assert_eq!(schedule.next_run_time, at("14:30:00"));
    assert_eq!(standing(world.see(&cron_job("Allow", "14:30:00", 1))), ("OnTime".into(), false, [2, 0, 0]));
}

#[test]
fn runs_that_never_finish_are_a_problem_after_an_hour() {
    let mut forbidding = world();
    forbidding.see(&cron_job("Forbid", "13:00:00", 1)).confirm("13:45:00");
    assert_eq!(standing(&forbidding), ("OnTime".into(), false, [0, 1, 0]));
    assert_eq!(standing(forbidding.confirm("14:02:00")), ("NeverFinishes".into(), true, [0, 2, 0]));
    assert_eq!(standing(forbidding.see(&cron_job("Forbid", "14:00:00", 1))), ("OnTime".into(), false, [0, 1, 0]));

    let mut replacing = world();
    ["13:00:00", "13:30:00", "14:00:00"].iter().for_each(|due| _ = replacing.see(&cron_job("Replace", due, 1)));
    assert_eq!(standing(replacing.confirm("14:02:00")), ("NeverFinishes".into(), true, [0, 0, 2]));
}

#[test]
fn neither_a_suspension_nor_musters_own_blindness_counts_against_a_schedule() {
    let idle = cron_job("Allow", "13:00:00", 0);
    let mut suspended = world();
    suspended.see(&idle.clone().set("spec/suspend", true)).confirm("18:10:00");
    assert_eq!(standing(&suspended), ("Suspended".into(), false, [0; 3]));
    assert_eq!(standing(suspended.see(&idle).confirm("18:20:00")), ("OnTime".into(), false, [0; 3]));

    let mut blind = world();
    blind.see(&idle).list(&cron_job("Allow", "18:00:00", 0)).confirm("18:10:00");
    assert_eq!(standing(&blind), ("OnTime".into(), false, [0; 3]));
}

#[test]
fn a_controller_in_another_time_zone_raises_no_false_alarm() {
    let daily = cron_job("Allow", "13:00:00", 0).set("spec/schedule", "0 15 * * *");
    assert_eq!(standing(world().see(&daily).confirm("23:00:00")), ("OnTime".into(), false, [0; 3]));
    let in_utc = daily.set("spec/timeZone", "Etc/UTC");
    assert_eq!(standing(world().see(&in_utc).confirm("23:00:00")), ("Overdue".into(), true, [1, 0, 0]));
}
