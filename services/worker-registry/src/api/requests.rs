//! `CreateWorker`, `StopWorker` and `UpdateWorkerPool`. Each loop runs again if its commit meets a conflict.

use muster_api::{
    error::required,
    v1::{CreateWorkerRequest, StopWorkerRequest, UpdateWorkerPoolRequest, Worker, WorkerPool},
};
use muster_domain_service::{Caller, Edit, lookup_of, masked, request_id_or_new, right_on};
use muster_model::{
    derived_uid,
    kinds::{Pools, Record, Workers},
};
use tonic::{Request, Status};

use super::context::{Api, right_to_scale};
use crate::{
    effects,
    rules::{arrival, requests},
};

impl Api {
    pub(super) async fn create(&self, request: Request<CreateWorkerRequest>) -> Result<Worker, Status> {
        let mut edit = self.workers.edit(&request).await?;
        let CreateWorkerRequest { cluster, namespace, pool: pool_name, request_id } = request.into_inner();
        self.managed_scope.check_cluster(&cluster)?;
        // The uid is derived from the request, so that a repeated call finds the record that the first call made.
        let uid = derived_uid::<Workers>(&["created", &namespace, &pool_name, &request_id_or_new(&request_id)?]);
        let mut turn = None;
        loop {
            if edit.get::<Workers>(&uid).await?.is_none() {
                let pool = self.live_pool(&namespace, &pool_name, "").await?;
                let pool = pool.ok_or_else(|| requests::no_such_pool(&namespace, &pool_name))?;
                if pool.managed {
                    if turn.is_none() {
                        turn = Some(self.queues.wait_for_turn(&pool.uid).await);
                    }
                    self.grow_pool(&mut edit, &pool.uid).await?;
                }
                edit.put::<Workers>(arrival::waiting(&pool, uid.clone(), edit.now()))?;
            }
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                return Ok(worker);
            }
        }
    }

    async fn grow_pool(&self, edit: &mut Edit, pool_uid: &str) -> Result<(), Status> {
        let pool = edit.get::<Pools>(pool_uid).await?.unwrap_or_default();
        self.managed_scope.check_namespace(&pool.namespace)?;
        requests::check_acting(&pool)?;
        edit.caller().require(right_to_scale(&pool)).await?;
        edit.put::<Pools>(requests::grow_by_one(pool)?)
    }

    /// What the caller may ask for now: to stop a live worker of a managed pool.
    pub(super) async fn actions(&self, caller: &Caller, worker: &Worker) -> Result<Vec<String>, Status> {
        let may_stop = worker.managed
            && !requests::is_stopped_or_asked_to(worker)
            && self.managed_scope.check_cluster(&worker.cluster).is_ok()
            && self.managed_scope.check_namespace(&worker.namespace).is_ok()
            && caller.may(right_on("stop", Worker::INFO, &worker.namespace)).await?;
        if !may_stop {
            return Ok(Vec::new());
        }
        let pool = self.live_pool(&worker.namespace, &worker.pool, &worker.pool_uid).await?;
        match pool.filter(|pool| requests::check_acting(pool).is_ok()) {
            Some(pool) if caller.may(right_to_scale(&pool)).await? => Ok(vec!["stop".to_owned()]),
            _ => Ok(Vec::new()),
        }
    }

    pub(super) async fn stop(&self, request: Request<StopWorkerRequest>) -> Result<Worker, Status> {
        let mut edit = self.workers.edit(&request).await?;
        let request = request.into_inner();
        self.managed_scope.check_cluster(&request.cluster)?;
        loop {
            let worker = edit.find::<Workers>(&request.clone().into()).await?;
            let uid = worker.uid.clone();
            if !requests::is_stopped_or_asked_to(&worker) {
                edit.check_etag::<Workers>(&worker, &request.etag)?;
                let pool = self.live_pool(&worker.namespace, &worker.pool, &worker.pool_uid).await?;
                let worker = requests::stop_worker(worker, pool.as_ref(), edit.now())?;
                if worker.pod.is_some() {
                    self.managed_scope.check_namespace(&worker.namespace)?;
                }
                if let Some(pool) = pool.filter(|pool| pool.managed) {
                    edit.caller().require(right_to_scale(&pool)).await?;
                }
                edit.put::<Workers>(worker)?;
            }
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                return Ok(worker);
            }
        }
    }

    pub(super) async fn update_pool(&self, request: Request<UpdateWorkerPoolRequest>) -> Result<WorkerPool, Status> {
        let mut edit = self.pools.edit(&request).await?;
        let UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only } = request.into_inner();
        let given = required("worker_pool", worker_pool)?;
        let paths = update_mask.unwrap_or_default().paths;
        self.managed_scope.check_cluster(&given.cluster)?;
        loop {
            let old = edit.find::<Pools>(&lookup_of(&given)).await?;
            edit.check_etag::<Pools>(&old, &given.etag)?;
            let pool = requests::update_pool(&old, masked(old.clone(), &given, &paths)?, edit.now())?;
            if pool.managed || old.managed {
                edit.caller().require(right_to_scale(&pool)).await?;
            }
            if pool.managed {
                self.managed_scope.check_namespace(&pool.namespace)?;
            }
            if pool.managed && !old.managed {
                effects::check_no_autoscaler(&self.managed_scope, &pool).await?;
            }
            edit.put::<Pools>(pool)?;
            if let Some(pool) = edit.commit::<Pools>(&old.uid, validate_only).await? {
                return Ok(pool);
            }
        }
    }
}
