//! Jobs that Kueue holds.

use muster_testkit::custom;

use super::*;

fn workload(of: &str) -> Object {
    custom("kueue.x-k8s.io/v1beta2", "Workload", of).owned_by(&job(of)).set("spec/queueName", "team")
}

#[test]
fn a_held_job_says_for_which_quota_it_waits_and_who_preempted_it() {
    let waiting = workload("ci").condition("QuotaReserved=False", "13:00:01", "Pending", "insufficient quota for cpu");
    let mut world = world();
    assert_eq!(
        build(world.see(&job("ci").set("spec/suspend", true)).see(&waiting)).message,
        "The Job is suspended until Kueue admits it from the queue team: insufficient quota for cpu."
    );

    let words = "Preempted to accommodate a workload (UID: Workload-urgent, JobUID: Job-urgent) due to priority";
    world.see(&waiting.condition("Evicted=True", "13:05:00", "Preempted", words));
    assert_says(&build(world.see(&workload("urgent").set("metadata/namespace", "other"))).message, &[words]);
    world.delete(&workload("urgent")).prune(&workload("urgent")).see(&workload("urgent"));
    assert_eq!(
        build(&world).message,
        "Kueue stopped the Job (Preempted): Preempted to accommodate the Job urgent due to priority. \
         It waits in the queue team: insufficient quota for cpu."
    );
}
