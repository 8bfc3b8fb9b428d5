//! The workers in the pods of the managed pools. Some are made to fall silent, and only those may be timed out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams},
};
use muster_api::v1::{RegisterWorkerRequest, Worker};
use muster_invariants::Event;
use muster_sandbox::manifests::api_of;
use serde_json::json;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::{
    caller::Caller,
    change_log::ChangeLogCopy,
    heartbeats::{Method, Sender},
    random::Random,
};
use crate::harness::Lab;

/// A worker can miss two heartbeats in a row.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// The managed pool that is resized all the time.
pub const CHANGING_POOL: &str = "crew";
/// The managed pool that keeps its size, so that its workers live through outages.
pub const STEADY_POOL: &str = "steady";

#[derive(Default)]
struct State {
    /// The tasks that send heartbeats, by their pod's UID.
    sending: BTreeMap<String, AbortHandle>,
    /// The UIDs of the pods that were made to fall silent.
    silenced: BTreeSet<String>,
    /// How many heartbeats were answered.
    answered: BTreeMap<Method, usize>,
}

#[derive(Clone)]
pub struct Workers {
    pods: Api<DynamicObject>,
    caller: Caller,
    state: Arc<Mutex<State>>,
    held_until: watch::Sender<Instant>,
}

fn pod_uid(worker: &Worker) -> &str {
    worker.pod.as_ref().map_or("", |pod| &pod.uid)
}

impl Workers {
    pub fn new(client: &kube::Client, caller: Caller) -> Self {
        let pods = api_of(client, &json!({"apiVersion": "v1", "kind": "Pod"}));
        Self { pods, caller, state: Arc::default(), held_until: watch::Sender::new(Instant::now()) }
    }

    /// Keeps a worker going in each pod that runs, for ever.
    pub async fn run(self) {
        let (mut tasks, mut started) = (JoinSet::new(), BTreeSet::new());
        loop {
            // Pods run on while the API server is down.
            if let Some(pods) = self.running_pods(&[CHANGING_POOL, STEADY_POOL]).await {
                for pod in &pods {
                    if started.insert(pod.uid().unwrap()) {
                        self.start(pod, started.len(), &mut tasks);
                    }
                }
                let has_ended = |uid: &&String| pods.iter().all(|pod| pod.uid().as_ref() != Some(uid));
                let ended: Vec<_> = self.state.lock().unwrap().sending.keys().filter(has_ended).cloned().collect();
                ended.iter().for_each(|uid| self.stop(uid));
            }
            while let Some(result) = tasks.try_join_next() {
                assert!(result.is_err_and(|error| error.is_cancelled()), "a worker has failed");
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Workers take turns in their method and in the replica that they try first.
    fn start(&self, pod: &DynamicObject, number: usize, tasks: &mut JoinSet<()>) {
        let (method, side, state) = ([Method::Calls, Method::Stream][number % 2], number / 2 % 2, self.state.clone());
        let registration = RegisterWorkerRequest {
            namespace: "default".into(),
            pool: pod.labels()["app"].clone(),
            pod_name: pod.name_any(),
            pod_uid: pod.uid().unwrap(),
            ..Default::default()
        };
        let count = move || *state.lock().unwrap().answered.entry(method).or_default() += 1;
        let sender = Sender::new(self.caller.clone(), registration, method, side);
        let task = tasks.spawn(sender.run(self.held_until.subscribe(), count));
        self.state.lock().unwrap().sending.insert(pod.uid().unwrap(), task);
    }

    fn stop(&self, pod_uid: &str) {
        if let Some(task) = self.state.lock().unwrap().sending.remove(pod_uid) {
            task.abort();
            self.caller.journal.note(Event::HeartbeatsStopped(pod_uid.to_owned()));
        }
    }

    fn silence(&self, pod_uid: &str) {
        if self.state.lock().unwrap().sending.contains_key(pod_uid) {
            self.state.lock().unwrap().silenced.insert(pod_uid.to_owned());
            self.stop(pod_uid);
        }
    }

    fn is_silenced(&self, pod_uid: &str) -> bool {
        self.state.lock().unwrap().silenced.contains(pod_uid)
    }

    /// Keeps every worker from sending before a time. The checker is not told, so none may be timed out for it.
    pub fn hold_until(&self, time: Instant) {
        self.held_until.send_replace(time);
    }

    /// Makes workers of the steady pool fall silent until `end`. Most of the pool always keeps sending.
    pub async fn silence_some(&self, mut random: Random, end: Instant) {
        loop {
            let pods = self.running_pods(&[STEADY_POOL]).await.unwrap_or_default();
            let uids: Vec<_> = pods.iter().filter_map(ResourceExt::uid).collect();
            if uids.iter().filter(|uid| self.is_silenced(uid)).count() < uids.len() / 2 {
                self.silence(&random.pick(&uids));
            }
            let next = Instant::now() + Duration::from_secs((5 + random.below(20)).into());
            if next > end {
                return;
            }
            sleep_until(next).await;
        }
    }

    /// Says what is still to happen, once faults have stopped: each silent worker must end, and one by a timeout.
    pub async fn settle(&self, lab: &Lab, change_log: &ChangeLogCopy) -> Vec<String> {
        let Ok(list) = lab.workers("register_time:* AND NOT end_time:*").await else {
            return vec!["the workers cannot be listed".to_owned()];
        };
        let (silent, sending): (Vec<_>, Vec<_>) = list.workers.iter().partition(|it| self.is_silenced(pod_uid(it)));
        // After many timeouts Muster waits for minutes before it replaces another pod, so the test does that.
        for pod in self.running_pods(&[STEADY_POOL]).await.unwrap_or_default() {
            let uid = pod.uid().unwrap();
            if self.is_silenced(&uid) && silent.iter().all(|worker| pod_uid(worker) != uid) {
                self.pods.delete(&pod.name_any(), &DeleteParams::default()).await.ok();
            }
        }
        let mut awaited: Vec<_> = silent.iter().map(|it| format!("a silent worker is live: {it:?}")).collect();
        if awaited.is_empty() && self.timeouts(change_log) == 0 {
            // The churn has taken each silent pod before its timeout.
            if let Some(worker) = sending.iter().find(|worker| worker.pool == STEADY_POOL) {
                self.silence(pod_uid(worker));
            }
            awaited.push("no silent worker has been timed out".to_owned());
        }
        awaited
    }

    /// Prints what the workers did, and sees that both methods were used.
    pub fn assert_were_heard(&self, change_log: &ChangeLogCopy) {
        let (timeouts, state) = (self.timeouts(change_log), self.state.lock().unwrap());
        let (answered, silenced) = (&state.answered, state.silenced.len());
        println!("heartbeats answered: {answered:?}; {silenced} workers fell silent, and {timeouts} were timed out");
        assert_eq!(answered.len(), 2, "no heartbeat was answered by one of the methods");
    }

    /// How many of the silenced pods have been timed out, even if a restore has taken that back.
    fn timeouts(&self, change_log: &ChangeLogCopy) -> usize {
        let workers = change_log.eras.iter().flat_map(|era| era.versions::<Worker>("worker"));
        let timed_out = workers.filter(|worker| worker.reason == "HeartbeatTimeout");
        let pods: BTreeSet<_> = timed_out.map(|worker| pod_uid(&worker).to_owned()).collect();
        pods.intersection(&self.state.lock().unwrap().silenced).count()
    }

    async fn running_pods(&self, pools: &[&str]) -> Option<Vec<DynamicObject>> {
        let params = ListParams::default().labels(&format!("app in ({})", pools.join(", ")));
        Some(self.pods.list(&params.fields("status.phase=Running")).await.ok()?.items)
    }
}
