//! `RegisterWorker`, and showing workers' heartbeats on their records.

use muster_api::{
    store::{Key, Observation, PodState, ReplicaSetState, find_request::By},
    v1::{HeartbeatWorkerRequest, ObjectReference, RegisterWorkerRequest, RegisterWorkerResponse, Worker},
};
use muster_domain_service::{Caller, Edit};
use muster_model::{
    HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid,
    kinds::{Workers, pod_claim, queue_claim_prefix},
    tracked_uid,
    workload::owning_workload,
};
use prost::Message;
use tonic::{Request, Status};

use super::{
    context::{Api, check_required_name},
    heartbeats::{authorize, not_callers_worker},
};
use crate::rules::{arrival, heartbeat, registration, requests};

/// Fills in the pod that the caller's token is bound to, if any. Refuses a request that names another pod.
fn fill_in_pod(given: &mut RegisterWorkerRequest, caller: &Caller) -> Result<(), Status> {
    let Some(pod) = caller.pod() else { return Ok(()) };
    let fields =
        [(&mut given.namespace, &pod.namespace), (&mut given.pod_name, &pod.name), (&mut given.pod_uid, &pod.uid)];
    for (field, value) in fields {
        if !field.is_empty() && field != value {
            return Err(not_callers_worker(caller));
        }
        field.clone_from(value);
    }
    Ok(())
}

/// Returns `new`, unless the reconciler has meanwhile given the pod the record `uid`. That record then counts instead.
/// Reading `uid` also makes the commit conflict if the reconciler stores that record later.
async fn unless_taken(
    edit: &mut Edit,
    given: &RegisterWorkerRequest,
    mut uid: String,
    mut new: Worker,
) -> Result<Worker, Status> {
    while let Some(stored) = edit.get::<Workers>(&uid).await? {
        if !Workers::is_ended(&stored) {
            return Ok(stored);
        }
        new = registration::successor(given, &[stored], edit.now())?.ok_or_else(registration::in_other_namespace)?;
        uid.clone_from(&new.uid);
    }
    Ok(new)
}

impl Api {
    pub(super) async fn register(
        &self,
        request: Request<RegisterWorkerRequest>,
    ) -> Result<RegisterWorkerResponse, Status> {
        let caller = Caller::of(&request)?;
        let mut given = request.get_ref().clone();
        fill_in_pod(&mut given, &caller)?;
        authorize(&caller).await?;
        self.managed_scope.check_cluster(&given.cluster)?;
        check_required_name("namespace", &given.namespace)?;
        check_required_name("pool", &given.pool)?;
        check_required_name("pod_name", &given.pod_name)?;
        check_required_name("pod_uid", &given.pod_uid)?;

        let mut edit = self.workers.edit(&request).await?;
        let pod_claim = pod_claim(&ObjectUid::new(&given.pod_uid));
        let worker = loop {
            let worker = match edit.find_by::<Workers>(By::ClaimPrefix(pod_claim.clone())).await?.pop() {
                Some(worker) => worker,
                None => self.new_record(&mut edit, &given).await?,
            };
            let uid = worker.uid.clone();
            edit.put::<Workers>(registration::register(&given, worker, edit.now())?)?;
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                break worker;
            }
        };
        // A worker that has just started is idle, whatever its last heartbeat before a restart said.
        let idle = HeartbeatWorkerRequest { uid: worker.uid.clone(), ..Default::default() };
        let heartbeat_period = self.heartbeats.take(&caller, idle).await?.heartbeat_period;
        Ok(RegisterWorkerResponse { worker: Some(worker), heartbeat_period })
    }

    /// The record for a pod that has no live record. It is the record that the reconciler would give the pod.
    async fn new_record(&self, edit: &mut Edit, given: &RegisterWorkerRequest) -> Result<Worker, Status> {
        let RegisterWorkerRequest { namespace, pod_name, pod_uid, .. } = given.clone();
        let reference = ObjectReference { kind: PodState::KIND.to_owned(), name: pod_name, uid: pod_uid };
        let pod = self.observation(&reference).await?;
        registration::check_namespace(given, pod.as_ref())?;
        let ended = edit.find_by::<Workers>(By::EndedAbout(reference.uid.clone())).await?;
        if let Some(successor) = registration::successor(given, &ended, edit.now())? {
            return unless_taken(edit, given, successor.uid.clone(), successor).await;
        }

        let pool = match self.live_pool(&namespace, &given.pool, "").await? {
            Some(pool) => pool,
            None if self.pools.freshness("", &namespace).await?.stale => registration::assumed_pool(given),
            None => return Err(requests::no_such_pool(&namespace, &given.pool)),
        };
        let replica_set = match pod.as_ref().and_then(owning_workload::<ReplicaSetState>) {
            Some(owner) => self.observation(owner).await?,
            None => None,
        };
        let mut waiting = None;
        if registration::may_be_in_pool(&pool, pod.as_ref(), replica_set.as_ref()) {
            waiting =
                edit.find_by::<Workers>(By::ClaimPrefix(queue_claim_prefix(&RecordUid::new(&pool.uid)))).await?.pop();
        }
        let uid = tracked_uid::<Workers>(&reference.object_uid()).to_string();
        let worker = arrival::registering(&pool, reference, waiting, edit.now());
        unless_taken(edit, given, uid, worker).await
    }

    async fn observation(&self, object: &ObjectReference) -> Result<Option<Observation>, Status> {
        let entry = self.workers.store().get(vec![Key::new(&object.kind, &object.uid)]).await?.entries.pop();
        Ok(entry.and_then(|entry| Observation::decode(entry.body).ok()))
    }

    /// Fills in the heartbeats of live workers, which are stored apart from their records.
    pub(super) async fn add_heartbeats(&self, workers: &mut [Worker]) -> Result<(), Status> {
        let registered: Vec<_> =
            workers.iter_mut().filter(|worker| worker.register_time.is_some() && !Workers::is_ended(worker)).collect();
        let Some(first) = registered.first() else { return Ok(()) };
        let uids = registered.iter().map(|worker| worker.uid.clone()).collect();
        let beats = self.workers.store().for_cluster(&first.cluster).beats(Workers::NAME, uids, None).await?;
        for worker in registered {
            let index = beats.binary_search_by(|beat| beat.id.cmp(&worker.uid)).ok();
            worker.heartbeat = index.map(|index| heartbeat::decode(&beats[index]));
        }
        Ok(())
    }
}
