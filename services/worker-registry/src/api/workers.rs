//! `CreateWorker` and `StopWorker`. They store the intent, and the reconciler does the rest.

use muster_api::{
    error::Fault,
    v1::{CreateWorkerRequest, StopWorkerRequest, Worker, WorkerPool},
};
use muster_domain_service::{Edit, Lookup, check_name, request_id_or_new};
use muster_model::{Kind, derived_uid};
use muster_text::quote;
use tonic::{Request, Status};

use super::{Api, pools::MOST_WORKERS, to_scale};
use crate::{
    record::{Pools, Workers},
    rules::{Reason, arrival, stopping::ask_to_stop},
};

impl Api {
    /// The pool of this name, whose workload must exist. Its counts change all the time, so it is not guarded.
    pub(super) async fn live_pool(&self, namespace: &str, name: &str) -> Result<WorkerPool, Status> {
        self.live_pool_with_uid(namespace, name, "").await
    }

    /// A Deployment and a StatefulSet can share a name. With no `uid`, this is the newer one's.
    async fn live_pool_with_uid(&self, namespace: &str, name: &str, uid: &str) -> Result<WorkerPool, Status> {
        check_name("pool", name, 253)?;
        let missing = || {
            let problem =
                format!("Muster has seen no Deployment or StatefulSet {} in {}", quote(name), quote(namespace));
            Fault::NotFound.in_field("pool", problem)
        };
        if name.is_empty() {
            return Err(Fault::InvalidField.in_field("pool", "is required"));
        }
        let [namespace, name, uid] = [namespace, name, uid].map(str::to_owned);
        match self.pools.get(Lookup { namespace, name, uid, ..Lookup::default() }).await {
            Ok(pool) if Pools::is_ended(&pool) => Err(missing()),
            Err(status) if Fault::of(&status) == Some(Fault::NotFound) => Err(missing()),
            found => found,
        }
    }

    pub(super) async fn create(&self, request: Request<CreateWorkerRequest>) -> Result<Worker, Status> {
        let mut edit = self.workers.edit(&request).await?;
        let CreateWorkerRequest { cluster, namespace, pool, request_id } = request.into_inner();
        self.mandate.check_cluster(&cluster)?;
        // Derived from the request, so that a repeat finds what the first one made.
        let uid = derived_uid::<Workers>(&["created", &namespace, &pool, &request_id_or_new(&request_id)?]);
        let mut turn = None;
        loop {
            if edit.get::<Workers>(&uid).await?.is_none() {
                let pool = self.live_pool(&namespace, &pool).await?;
                if pool.managed {
                    if turn.is_none() {
                        turn = Some(self.queues.wait_for_turn(&pool.uid).await);
                    }
                    self.make_room(&mut edit, &pool.uid).await?;
                }
                edit.put::<Workers>(arrival::waiting(&pool, uid.clone(), edit.now()))?;
            }
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                return Ok(worker);
            }
        }
    }

    /// Makes a managed pool one larger, for a record that the caller brings.
    async fn make_room(&self, edit: &mut Edit, pool_uid: &str) -> Result<(), Status> {
        let mut pool = edit.get::<Pools>(pool_uid).await?.unwrap_or_default();
        self.check_acting(&pool)?;
        edit.caller().require(to_scale(&pool)).await?;
        if pool.desired >= MOST_WORKERS {
            return Err(Fault::WrongState.status(format!("the pool already has {MOST_WORKERS} workers")));
        }
        pool.desired += 1;
        pool.control.get_or_insert_default().recorded += 1;
        edit.put::<Pools>(pool)
    }

    fn check_acting(&self, pool: &WorkerPool) -> Result<(), Status> {
        self.mandate.check_namespace(&pool.namespace)?;
        if !pool.managed {
            return Err(Fault::NotManaged
                .status("Muster only tracks this pool; make it managed, or delete the pod with kubectl"));
        }
        if pool.paused || pool.halted {
            return Err(Fault::WrongState.status("the pool is paused or halted; resume it first"));
        }
        Ok(())
    }

    pub(super) async fn stop(&self, request: Request<StopWorkerRequest>) -> Result<Worker, Status> {
        let mut edit = self.workers.edit(&request).await?;
        let request = request.into_inner();
        self.mandate.check_cluster(&request.cluster)?;
        loop {
            let worker = edit.find::<Workers>(&request.clone().into()).await?;
            let uid = worker.uid.clone();
            if !Workers::is_ended(&worker) && worker.stop.is_none() {
                edit.check_etag::<Workers>(&worker, &request.etag)?;
                let pool = self.live_pool_with_uid(&worker.namespace, &worker.pool, &worker.pool_uid).await;
                if worker.pod.is_some() {
                    self.mandate.check_namespace(&worker.namespace)?;
                    self.check_acting(&pool.clone()?)?;
                }
                match pool {
                    Ok(pool) if pool.managed => edit.caller().require(to_scale(&pool)).await?,
                    Err(status) if Fault::of(&status) != Some(Fault::NotFound) => return Err(status),
                    _ => {}
                }
                edit.put::<Workers>(ask_to_stop(worker, Reason::StopRequested, Some(edit.now())).record)?;
            }
            if let Some(worker) = edit.commit::<Workers>(&uid, false).await? {
                return Ok(worker);
            }
        }
    }
}
