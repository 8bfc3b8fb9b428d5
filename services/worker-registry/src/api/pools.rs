//! `UpdateWorkerPool`.

use muster_api::{
    error::{Fault, required},
    v1::{PoolControl, PoolSettings, UpdateWorkerPoolRequest, WorkerPool},
};
use muster_domain_service::{Lookup, masked};
use muster_model::Kind;
use tonic::{Request, Status};

use super::{Api, to_scale};
use crate::{effects, record::Pools, rules::settings};

pub(super) const MOST_WORKERS: i32 = 10_000;

fn invalid<T>(field: &str, problem: impl Into<String>) -> Result<T, Status> {
    Err(Fault::InvalidField.in_field(field, problem))
}

/// A pool with the fields that `paths` names taken from `given`, if that leaves it valid.
fn changed(old: &WorkerPool, given: &WorkerPool, paths: &[String]) -> Result<WorkerPool, Status> {
    let mut pool = masked(old.clone(), given, paths)?;
    pool.settings.take_if(|settings| *settings == PoolSettings::default());
    if pool.halted && !old.halted {
        return invalid("worker_pool.halted", "can only be cleared; set desired to 0 instead");
    }
    if !(0..=MOST_WORKERS).contains(&pool.desired) && pool.desired != old.desired {
        return invalid("worker_pool.desired", format!("give a count from 0 to {MOST_WORKERS}"));
    }
    settings::check(&pool.settings.unwrap_or_default()).or_else(|problem| invalid("worker_pool.settings", problem))?;
    if !pool.managed && (pool.desired != old.desired || (pool.paused && !old.paused)) {
        return Err(Fault::NotManaged.status("Muster only tracks this pool; set managed too, or scale it with kubectl"));
    }
    if pool.managed && pool.workload.as_ref().is_none_or(|workload| workload.kind != "Deployment") {
        return Err(Fault::WrongState.status("only the pool of a Deployment can be managed"));
    }
    Ok(pool)
}

impl Api {
    pub(super) async fn update_pool(&self, request: Request<UpdateWorkerPoolRequest>) -> Result<WorkerPool, Status> {
        let mut edit = self.pools.edit(&request).await?;
        let UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only } = request.into_inner();
        let (given, paths) = (required("worker_pool", worker_pool)?, update_mask.unwrap_or_default().paths);
        self.mandate.check_cluster(&given.cluster)?;
        loop {
            let old = edit.find::<Pools>(&Lookup::of::<Pools>(&given)).await?;
            edit.check_etag::<Pools>(&old, &given.etag)?;
            if Pools::is_ended(&old) {
                return Err(Fault::WrongState.status(format!("the pool has ended. {}", old.message)));
            }
            let mut pool = changed(&old, &given, &paths)?;
            if pool.managed || old.managed {
                edit.caller().require(to_scale(&pool)).await?;
            }
            if pool.managed {
                self.mandate.check_namespace(&pool.namespace)?;
                if !old.managed {
                    effects::check_no_autoscaler(&self.mandate, &pool).await?;
                    pool.control = Some(PoolControl {
                        recorded: old.replicas,
                        asked: Vec::new(),
                        ..old.control.clone().unwrap_or_default()
                    });
                }
            }
            if pool != old {
                pool.control.get_or_insert_default().edit_time = Some(edit.now());
            }
            edit.put::<Pools>(pool)?;
            if let Some(pool) = edit.commit::<Pools>(&old.uid, validate_only).await? {
                return Ok(pool);
            }
        }
    }
}
