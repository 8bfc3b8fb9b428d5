//! Tests of the rules. They start from Kubernetes JSON, and use the watcher's real parsing and the real reconcile engine.

mod argo;
mod departures;
mod details;
mod events;
mod failures;
mod history;
mod holding;
mod inferred;
mod lifecycle;
mod managed;
mod nodes;
mod orders;
mod pods;
mod queues;
mod requests;
mod retries;
mod runners;
mod runs;
mod schedules;
mod series;
mod stuck;
mod tekton;
mod unseen_pods;

use muster_api::v1::Build;
use muster_model::kinds::Builds;
use muster_testkit::{Object, World, job, pod};

use crate::domain::{BuildDomain, RetryPolicy, SERIES_LABEL};

fn domain() -> BuildDomain {
    BuildDomain {
        jobs: Default::default(),
        skips_runners: false,
        pods: Vec::new(),
        series_label: SERIES_LABEL.into(),
        managed_namespaces: vec!["default".into()],
        retries: RetryPolicy { namespaces: vec!["default".into()], budget: 2 },
    }
}

fn world() -> World<BuildDomain> {
    World::new(domain())
}

fn build(world: &World<BuildDomain>) -> Build {
    world.only::<Builds>()
}

fn state(world: &World<BuildDomain>) -> String {
    world.state::<Builds>()
}

/// The Job that most tests use. The builders below are later states of this Job and its pods.
fn started() -> Object {
    job("ci").started("13:19:19")
}

fn its_pod() -> Object {
    pod("ci-1").owned_by(&job("ci")).created("13:19:19").scheduled("node-1", "13:19:20")
}

fn running() -> Object {
    its_pod().running("13:19:30")
}

fn second_pod() -> Object {
    pod("ci-2").owned_by(&job("ci")).created("13:20:10").scheduled("node-2", "13:20:10").running("13:20:15")
}

fn evicted() -> Object {
    running()
        .condition("DisruptionTarget=True", "13:20:00", "EvictionByEvictionAPI", "Eviction API: evicting")
        .deleting("13:20:00")
}

/// The Job after it has used up its retries.
fn gave_up() -> Object {
    started().set("status/failed", 1).failed("13:20:02", "BackoffLimitExceeded")
}

fn out_of_time() -> Object {
    started().failed("13:29:19", "DeadlineExceeded")
}

fn class(world: &World<BuildDomain>) -> String {
    let build = build(world);
    format!("{} {}", build.failure_class().as_str_name(), build.failure_reason)
}

fn image() -> String {
    format!("registry.example/app@sha256:{}", "ab".repeat(32))
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "{text:?} lacks one of {words:?}");
}
