//! The shared loop, on the real store, with a fourth domain that has effects and that the store has never heard of.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use muster_api::{
    Time,
    store::{
        DeploymentState, Entry, Feed, Key, Observation, Position, WatchResponse, Write, commit_response::Outcome,
        observation::Presence, watch_response::Change,
    },
    v1::{Build, build::Phase},
};
use muster_model::{
    Decision, Domain, EffectError, Field, Follow, HasObjectUid, Kind, ObjectUid, RecordUid, Route, Update, View,
    record_header,
};
use muster_store_client::{Election, LeaseSettings};
use prost::Message;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::harness::{Backend, until};

/// A chore borrows the message of a build, and claims its series.
struct Chores;

impl Kind for Chores {
    type Record = Build;
    type Private = ();
    const NAME: &'static str = "chore";
    const FIELDS: &'static [Field<Build>] = &[];
    record_header!(Phase);

    fn is_ended(chore: &Build) -> bool {
        chore.phase() == Phase::Succeeded
    }

    fn subject(chore: &Build) -> Option<Key> {
        Some(Key::new("Deployment", &chore.uid))
    }

    fn claim(chore: &Build) -> String {
        chore.series.clone()
    }
}

/// Each Deployment is a chore, whose labels give its phase and claim. A RUNNING one wants its effect performed.
struct ChoreDomain;

impl Domain for ChoreDomain {
    type Key = ObjectUid;
    type Effect = ObjectUid;

    fn follows(&self) -> Vec<Follow<ObjectUid>> {
        vec![
            Follow::objects::<DeploymentState>(|object| Route::to([object.object_uid()])),
            Follow::records::<Chores>(|_| Route::default()),
        ]
    }

    fn decide(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<ObjectUid> {
        let seen = view.guarded_object::<DeploymentState>(uid);
        let Some(object) = seen.last() else { return Decision::default() };
        let (phase, series) = (Phase::from_str_name(&object.labels["phase"]).unwrap(), object.labels["claim"].clone());
        let chore = Build {
            uid: uid.to_string(),
            phase: phase.into(),
            series,
            ..view.guarded_record::<Chores>(&RecordUid::new(uid)).unwrap_or_default()
        };
        let effects = Vec::from_iter((phase == Phase::Running).then(|| uid.clone()));
        Decision { effects, ..view.decision::<Chores, _, _>(Some(Update::new(chore, None)), Some(object)) }
    }
}

#[derive(Default)]
struct Effects {
    /// Each effect that was performed, and the phase that the store had for its chore at that moment.
    performed: Vec<(String, Option<Phase>)>,
    failing: bool,
}

struct Household {
    _leader: JoinSet<()>,
    effects: Arc<Mutex<Effects>>,
    backend: Backend,
}

async fn stored(store: &muster_store_client::Store, uid: &str) -> Option<Build> {
    Some(Build::decode(store.get(vec![Key::new("chore", uid)]).await.unwrap().entries.pop()?.body).unwrap())
}

fn request(uid: &str, phase: &str, claim: &str) -> Entry {
    let labels = [("phase".into(), phase.into()), ("claim".into(), claim.into())].into();
    let (create_time, presence) = (Some(Time::default()), Presence::Present.into());
    let observation = Observation { uid: uid.into(), labels, create_time, presence, ..Observation::default() };
    Entry { key: Some(Key::new("Deployment", uid)), body: observation.encode_to_vec().into(), ..Entry::default() }
}

impl Household {
    async fn start() -> Self {
        let (backend, effects) = (Backend::start(&[]).await, Arc::<Mutex<Effects>>::default());
        let (store, shared) = (backend.store.clone(), effects.clone());
        let performer: muster_reconcile::Performer<ObjectUid> = Arc::new(move |uid| {
            let (store, effects) = (store.clone(), shared.clone());
            let perform = async move {
                if &*uid == "hanging" {
                    std::future::pending::<()>().await;
                }
                let phase = stored(&store, &uid).await.map(|chore| chore.phase());
                let mut effects = effects.lock().unwrap();
                effects.performed.push((uid.to_string(), phase));
                if effects.failing { Err(EffectError { message: "no soap".into(), permanent: false }) } else { Ok(()) }
            };
            perform.map(|done| done.map(|()| Vec::new())).boxed()
        });
        let lease = LeaseSettings { lease_duration: Duration::from_secs(60) };
        let (election, mut leader) =
            (Election::new(backend.store.clone(), "chores", Vec::new(), &lease), JoinSet::new());
        leader.spawn(async move {
            election
                .serve_one_term(&CancellationToken::new(), |term| {
                    muster_reconcile::lead("test", term, Arc::new(ChoreDomain), performer, None)
                })
                .await;
        });
        Self { _leader: leader, effects, backend }
    }

    async fn ask(&self, uid: &str, phase: &str, claim: &str) {
        self.backend.write([Write::put(request(uid, phase, claim))]).await;
    }

    async fn chore(&self, uid: &str, wanted: impl Fn(&Build) -> bool) -> Build {
        until(async || stored(&self.backend.store, uid).await, |chore| chore.as_ref().is_some_and(&wanted))
            .await
            .unwrap()
    }

    async fn performed(&self, at_least: usize) -> Vec<(String, Option<Phase>)> {
        until(async || self.effects.lock().unwrap().performed.clone(), |performed| performed.len() >= at_least).await
    }
}

#[tokio::test]
async fn effect_follows_its_commit_and_one_that_hangs_holds_up_no_other() {
    let house = Household::start().await;
    house.ask("hanging", "RUNNING", "").await;
    house.ask("dishes", "RUNNING", "").await;
    house.performed(1).await;
    house.ask("dishes", "SUCCEEDED", "").await;
    house.chore("dishes", |chore| chore.phase() == Phase::Succeeded).await;
    assert_eq!(house.performed(1).await, [("dishes".to_owned(), Some(Phase::Running))]);
}

#[tokio::test]
async fn failing_effect_shows_on_its_record_and_is_retried_until_it_works() {
    let house = Household::start().await;
    house.effects.lock().unwrap().failing = true;
    house.ask("dishes", "RUNNING", "").await;
    house.chore("dishes", |chore| chore.reconcile_error == "no soap").await;
    house.performed(3).await;
    house.effects.lock().unwrap().failing = false;
    house.chore("dishes", |chore| chore.reconcile_error.is_empty()).await;
}

#[tokio::test]
async fn write_that_the_store_rejects_shows_on_its_record_has_no_effect_and_is_retried() {
    let house = Household::start().await;
    house.ask("first", "PENDING", "broom").await;
    house.ask("second", "PENDING", "mop").await;
    house.chore("second", |chore| chore.series == "mop").await;

    house.ask("second", "RUNNING", "broom").await;
    let blocked = house.chore("second", |chore| chore.reconcile_error.contains("same claim")).await;
    assert_eq!((blocked.phase(), house.performed(0).await), (Phase::Pending, vec![]));
    house.ask("first", "SUCCEEDED", "broom").await;
    house.chore("second", |chore| chore.series == "broom" && chore.reconcile_error.is_empty()).await;
    house.performed(1).await;
}

#[tokio::test]
async fn rule_cannot_change_an_ending_and_the_loop_outlives_its_store() {
    let mut house = Household::start().await;
    house.ask("dishes", "SUCCEEDED", "").await;
    house.chore("dishes", |_| true).await;
    house.backend.restart().await;
    house.ask("dishes", "RUNNING", "").await;
    let chore = house.chore("dishes", |chore| chore.reconcile_error.contains("change the ending SUCCEEDED")).await;
    assert_eq!((chore.phase(), house.performed(0).await), (Phase::Succeeded, vec![]));
}

#[test]
fn recalled_record_stays_in_memory_while_a_commit_is_unanswered_and_no_longer() {
    let (mut engine, now) = (muster_reconcile::Engine::new(Arc::new(ChoreDomain)), tokio::time::Instant::now());
    let news = |entries| WatchResponse {
        changes: vec![Change { entries, ..Change::default() }],
        position: Some(Position::default()),
        synced: true,
    };
    let (key, subject) = (Key::new("chore", "old"), Some(Key::new("Deployment", "old")));
    engine.ingest(news(vec![request("dishes", "PENDING", "")]));
    engine.load(&Entry { key: Some(key.clone()), subject, ended: true, ..Entry::default() });

    let proposal = engine.propose(now).unwrap();
    engine.ingest(news(Vec::new()));
    assert!(engine.has(&key) && !engine.has_work());
    engine.conclude(&proposal, &Outcome::default(), now);
    engine.ingest(news(Vec::new()));
    assert!(!engine.has(&key));
}

#[test]
fn key_that_is_stuck_holds_back_pruning_for_two_hours_and_no_longer() {
    let (mut engine, now) = (muster_reconcile::Engine::new(Arc::new(ChoreDomain)), tokio::time::Instant::now());
    let at_minute = |minute: i64| Some(Time::default() + Duration::from_secs(60 * minute.unsigned_abs()));
    // An entry's revision is the minute in which it was committed.
    let mut settled_after = |minute: i64, entry: Entry| {
        let entries = vec![Entry { revision: minute, update_time: at_minute(minute), ..entry }];
        let position = Some(Position { revision: minute, ..Position::default() });
        engine.ingest(WatchResponse { changes: vec![Change { entries, ..Change::default() }], position, synced: true });
        while engine.has_work() {
            if let Some(proposal) = engine.propose(now) {
                engine.conclude(&proposal, &Outcome { rejection: "never".into(), ..Outcome::default() }, now);
            }
        }
        engine.release_tombstones();
        engine.settled_through().unwrap()
    };
    let confirmation = |minute| {
        let feed = Feed { kind: "Deployment".into(), confirmed_through: at_minute(minute), ..Feed::default() };
        muster_model::feed::entry(&feed)
    };

    assert_eq!(settled_after(5, Entry { ended: true, ..request("gone", "PENDING", "") }), 4);
    assert_eq!([124, 125].map(|minute| settled_after(minute, confirmation(minute))), [4, 125]);
}
