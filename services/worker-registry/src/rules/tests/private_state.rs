//! A pool's `recover_time` is stored with its record, and is no part of the API.

use std::sync::Arc;

use muster_api::v1::{PoolSettings, Transition};
use muster_model::{
    Decision, Domain, Follow, View,
    history::{self, StoredRecord},
    kinds::PoolPrivate,
    to_write,
};
use parking_lot::Mutex;
use prost::Message;

use super::*;
use crate::{
    domain::Key,
    rules::{effect::Effect, requests},
};

/// The real domain, which also shares the last body that it wrote for a pool.
#[derive(Default)]
struct Recorder {
    domain: WorkerDomain,
    pool_body: Arc<Mutex<Vec<u8>>>,
}

impl Domain for Recorder {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        self.domain.follows()
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Effect> {
        let decision = self.domain.decide(key, view);
        let mut entries = decision.writes.iter().filter_map(|write| write.entry.as_ref());
        if let Some(entry) = entries.find(|entry| entry.key().kind == Pools::NAME) {
            *self.pool_body.lock() = entry.body.to_vec();
        }
        decision
    }
}

#[test]
fn recovery_from_failed_starts_survives_a_restart_and_an_update_and_is_not_in_the_record() {
    let recorder = Recorder::default();
    let pool_body = recorder.pool_body.clone();
    let mut world = World::new(recorder);
    let message = |world: &World<Recorder>| world.only::<Pools>().message;
    world.see(&deployment("queue")).see(&set_of("queue")).see(&refused(1, "13:00:01"));
    assert_says(&message(&world), &["GPU is lost"]);

    // The pool recovers, and then lacks a pod again. From here on, `recover_time` could not be worked out afresh.
    world.see(&numbered(2).created("13:00:02").running("13:00:05")).see(&deployment("queue").set("spec/replicas", 2));
    assert_eq!(message(world.stop().start()), "No worker is in trouble.");

    let stored_body = pool_body.lock().clone();
    let old = WorkerPool::decode(&stored_body[..]).unwrap();
    let private = PoolPrivate { recover_time: at("13:00:01"), ..PoolPrivate::default() }.encode_to_vec();
    assert!(stored_body.ends_with(&private));
    assert_eq!((&old, &old.control), (&world.only::<Pools>(), &None));

    // These are the steps by which `UpdateWorkerPool` stores a pool.
    let settings = Some(PoolSettings { max_replacements: Some(7), ..PoolSettings::default() });
    let updated = requests::update_pool(&old, WorkerPool { settings, ..old.clone() }, at("13:01:00").unwrap()).unwrap();
    let write = to_write::<Pools>(Some(&old), &updated, 0, Transition::default());
    let write_over = |body| {
        history::in_order(
            write.clone(),
            Some(StoredRecord { body, update_time: None }),
            history::Attachments::default(),
            None,
        )
    };
    world.commit([write_over(&stored_body)]).stop().start();
    assert_eq!(Limits::of(Some(&world.only::<Pools>())).max_replacements, 7);
    assert_eq!(message(&world), "No worker is in trouble.");

    // With only what the API shows, the old failure would be blamed again.
    let public_body = old.encode_to_vec();
    assert_says(&message(world.commit([write_over(&public_body)])), &["GPU is lost"]);
}
