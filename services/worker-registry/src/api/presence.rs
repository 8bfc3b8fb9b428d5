//! What workers say for themselves: `RegisterWorker` and `HeartbeatWorker`.

use muster_api::{
    duration,
    error::Fault,
    store::{Key, Observation, PodState, ReplicaSetState, find_request::By, put_beats_request::Sign},
    v1::{
        HeartbeatWorkerRequest, HeartbeatWorkerResponse, ObjectReference, RegisterWorkerRequest,
        RegisterWorkerResponse, Worker, WorkerPool, heartbeat_worker_response::Instruction, worker,
    },
};
use muster_domain_service::{Caller, Edit, Right, check_name};
use muster_model::{HasObjectUid, Kind, ObjectState, tracked_uid, workload::owning_workload};
use muster_text::{clip, quote};
use prost::Message;
use tonic::{Request, Status};
use uuid::Uuid;

use super::{Api, beats::Heard};
use crate::{
    record::{Workers, on_pod, queue_of},
    rules::{arrival, heartbeat_of},
};

const NOTE_BYTES: usize = 256;
const FOREIGN: &str = "is that of a pod in another namespace";

fn not_its_own(caller: &Caller) -> Status {
    Fault::PermissionDenied.status(match caller.pod() {
        Some(pod) => format!("the token is bound to the pod {}/{}, and speaks for no other", pod.namespace, pod.name),
        None => format!("the worker is not in {}", caller.namespace()),
    })
}

/// A worker that falls silent or says that it is idle can lose its pod, so speaking for another is as good as deleting it.
async fn may_speak(caller: &Caller) -> Result<(), Status> {
    if caller.pod().is_some() {
        Ok(())
    } else {
        caller.require(Right::new("delete", "pods", caller.namespace(), "")).await
    }
}

impl Api {
    pub(super) async fn register(
        &self,
        request: Request<RegisterWorkerRequest>,
    ) -> Result<RegisterWorkerResponse, Status> {
        let (mut given, caller) = (request.get_ref().clone(), Caller::of(&request)?);
        if let Some(pod) = caller.pod() {
            let own = [
                (&mut given.namespace, &pod.namespace),
                (&mut given.pod_name, &pod.name),
                (&mut given.pod_uid, &pod.uid),
            ];
            for (field, value) in own {
                if !field.is_empty() && field != value {
                    return Err(not_its_own(&caller));
                }
                field.clone_from(value);
            }
        }
        may_speak(&caller).await?;
        self.mandate.check_cluster(&given.cluster)?;
        for (field, value) in [
            ("namespace", &given.namespace),
            ("pool", &given.pool),
            ("pod_name", &given.pod_name),
            ("pod_uid", &given.pod_uid),
        ] {
            check_name(field, value, 253)?;
            if value.is_empty() {
                return Err(Fault::InvalidField.in_field(field, "is required"));
            }
        }
        let mut edit = self.workers.edit(&request).await?;
        let worker = loop {
            let worker = match edit.find_by::<Workers>(By::ClaimPrefix(on_pod(&given.pod_uid))).await?.pop() {
                Some(worker) => worker,
                None => self.record_for(&mut edit, &given).await?,
            };
            let pod_name = worker.pod.clone().unwrap_or_default().name;
            if (&worker.namespace, &worker.pool, &pod_name) != (&given.namespace, &given.pool, &given.pod_name) {
                let problem = if worker.namespace == given.namespace {
                    format!("is that of the pod {}/{pod_name} in the pool {}", worker.namespace, worker.pool)
                } else {
                    FOREIGN.to_owned()
                };
                return Err(Fault::InvalidField.in_field("pod_uid", problem));
            }
            let uid = worker.uid.clone();
            edit.put::<Workers>(Worker { register_time: worker.register_time.or(Some(edit.now())), ..worker })?;
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                break worker;
            }
        };
        // A worker that has just started has no work in hand, whatever it had before it restarted.
        let beat =
            self.heartbeat(&caller, HeartbeatWorkerRequest { uid: worker.uid.clone(), ..Default::default() }).await?;
        Ok(RegisterWorkerResponse { worker: Some(worker), heartbeat_period: beat.heartbeat_period })
    }

    /// The record that a pod with no live one should have: the same that it would get if the watcher came first.
    async fn record_for(&self, edit: &mut Edit, given: &RegisterWorkerRequest) -> Result<Worker, Status> {
        // A record shows its pod's state, so it must not be a window on another namespace.
        let observed = self.observation(PodState::KIND, &given.pod_uid).await?;
        if observed.as_ref().is_some_and(|pod| pod.namespace != given.namespace) {
            return Err(Fault::InvalidField.in_field("pod_uid", FOREIGN));
        }
        let mut earlier = edit.find_by::<Workers>(By::EndedAbout(given.pod_uid.clone())).await?;
        earlier.retain(|worker| worker.namespace == given.namespace);
        let last = earlier.into_iter().max_by_key(|worker| worker.create_time);
        if let Some(last) = last.as_ref().filter(|last| !last.pod_lingers) {
            return Err(Fault::WrongState.status(format!(
                "this pod's worker has ended as {}. {}",
                last.phase().as_str_name(),
                last.message
            )));
        }
        if let Some(last) = last {
            let successor = arrival::successor(&last, Some(edit.now()));
            edit.get::<Workers>(&successor.uid).await?;
            return Ok(successor);
        }

        let pool = match self.live_pool(&given.namespace, &given.pool).await {
            // While Muster is blind, a pool that it does not know may well exist.
            Err(status)
                if Fault::of(&status) == Some(Fault::NotFound)
                    && self.pools.freshness("", &given.namespace).await?.stale =>
            {
                WorkerPool { namespace: given.namespace.clone(), name: given.pool.clone(), ..WorkerPool::default() }
            }
            pool => pool?,
        };
        let pod = ObjectReference {
            kind: PodState::KIND.to_owned(),
            name: given.pod_name.clone(),
            uid: given.pod_uid.clone(),
        };
        let waiting = match observed {
            Some(pod) if self.is_stranger(pod.clone(), &pool).await? => None,
            _ => edit.find_by::<Workers>(By::ClaimPrefix(queue_of(&pool.uid))).await?.pop(),
        };
        edit.get::<Workers>(&tracked_uid::<Workers>(&pod.object_uid())).await?;
        Ok(arrival::announced(&pool, pod, waiting, edit.now()))
    }

    /// Whether a pod is known not to be of a pool, whatever it says. It must not take a record that waits for another.
    async fn is_stranger(&self, pod: Observation, pool: &WorkerPool) -> Result<bool, Status> {
        let owner = match owning_workload::<ReplicaSetState>(&pod) {
            Some(set) => match self.observation(ReplicaSetState::KIND, &set.uid).await? {
                Some(set) => set.owner,
                None => return Ok(false),
            },
            None => pod.owner,
        };
        Ok(owner.map(|owner| owner.uid) != pool.workload.as_ref().map(|workload| workload.uid.clone()))
    }

    async fn observation(&self, kind: &str, uid: &str) -> Result<Option<Observation>, Status> {
        let entry = self.workers.store().get(vec![Key::new(kind, uid)]).await?.entries.pop();
        Ok(entry.and_then(|entry| Observation::decode(entry.body).ok()))
    }

    pub(super) async fn heartbeat(
        &self,
        caller: &Caller,
        request: HeartbeatWorkerRequest,
    ) -> Result<HeartbeatWorkerResponse, Status> {
        may_speak(caller).await?;
        self.mandate.check_cluster(&request.cluster)?;
        let uid = Uuid::try_parse(&request.uid).map_err(|_| {
            Fault::InvalidField
                .in_field("uid", format!("{} is not the uid that RegisterWorker returned", quote(&request.uid)))
        })?;
        let said = worker::Heartbeat { busy: request.busy, note: clip(request.note, NOTE_BYTES), ..Default::default() };
        let (worker, period) = self.beat(caller, uid, &said).await?;
        // Idle is not enough: a worker that was idle and told to carry on may have taken work since.
        if !said.busy && worker.as_ref().is_some_and(|worker| worker.phase() == worker::Phase::Stopping) {
            self.beat(caller, uid, &worker::Heartbeat { drained: true, ..said }).await?;
        }

        let (instruction, reason) = match worker {
            // The record was pruned, or lost in a restore. Either way registering again is the cure.
            None => (Instruction::Ended, "NoSuchWorker".to_owned()),
            Some(worker) if Workers::is_ended(&worker) => (Instruction::Ended, worker.reason.clone()),
            Some(worker) if worker.phase() == worker::Phase::Stopping => (Instruction::Drain, worker.reason.clone()),
            Some(_) => (Instruction::Continue, String::new()),
        };
        let heartbeat_period = Some(duration::to_proto(period));
        Ok(HeartbeatWorkerResponse { instruction: instruction.into(), reason, heartbeat_period })
    }

    /// Stores a heartbeat, unless it is another worker's.
    async fn beat(&self, caller: &Caller, uid: Uuid, said: &worker::Heartbeat) -> Result<Heard, Status> {
        let sign = Sign {
            id: uid.to_string(),
            body: said.encode_to_vec().into(),
            namespace: caller.namespace().to_owned(),
            subject_id: caller.pod().map(|pod| pod.uid.clone()).unwrap_or_default(),
        };
        let (worker, period) = self.beats.put(sign).await?;
        let is_own = |worker: &Worker| {
            let is_own_pod = caller.pod().is_none_or(|own| worker.pod.as_ref().is_some_and(|pod| pod.uid == own.uid));
            is_own_pod && ["", worker.namespace.as_str()].contains(&caller.namespace())
        };
        if worker.as_deref().is_none_or(is_own) { Ok((worker, period)) } else { Err(not_its_own(caller)) }
    }

    /// Fills in the heartbeats of live workers, which are stored apart from their records.
    pub(super) async fn add_heartbeats(&self, workers: &mut [Worker]) -> Result<(), Status> {
        let mut beating: Vec<_> =
            workers.iter_mut().filter(|worker| worker.register_time.is_some() && !Workers::is_ended(worker)).collect();
        let Some(store) = beating.first().map(|worker| self.workers.store().for_cluster(&worker.cluster)) else {
            return Ok(());
        };
        let beats = store.beats(Workers::NAME, beating.iter().map(|worker| worker.uid.clone()).collect(), None).await?;
        for worker in &mut beating {
            worker.heartbeat =
                beats.binary_search_by(|beat| beat.id.cmp(&worker.uid)).ok().map(|index| heartbeat_of(&beats[index]));
        }
        Ok(())
    }
}
