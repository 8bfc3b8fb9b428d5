//! What the handlers share.

use std::sync::Arc;

use muster_api::{error::Fault, v1::WorkerPool};
use muster_domain_service::{Lookup, ManagedScope, Reader, Records, Right, check_name};
use muster_model::{
    Kind,
    kinds::{Pools, Rollouts, Workers},
};
use tonic::Status;

use super::{heartbeats::Heartbeats, queues::PoolQueues};

pub(crate) struct Api {
    pub reader: Reader,
    pub workers: Records<Workers>,
    pub pools: Records<Pools>,
    pub heartbeats: Arc<Heartbeats>,
    pub queues: PoolQueues,
    pub rollouts: Records<Rollouts>,
    pub managed_scope: ManagedScope,
}

impl Api {
    /// The pool with this name, unless it has ended. Its counts change all the time, so the read guards no commit.
    ///
    /// Workloads of different kinds can share a name. If `uid` is empty, the newer workload's pool is returned.
    pub(super) async fn live_pool(&self, namespace: &str, name: &str, uid: &str) -> Result<Option<WorkerPool>, Status> {
        check_required_name("pool", name)?;
        let [namespace, name, uid] = [namespace, name, uid].map(str::to_owned);
        match self.pools.get(Lookup { namespace, name, uid, ..Lookup::default() }).await {
            Err(status) if Fault::of(&status) == Some(Fault::NotFound) => Ok(None),
            found => Ok(Some(found?).filter(|pool| !Pools::is_ended(pool))),
        }
    }
}

pub(super) fn check_required_name(field: &str, name: &str) -> Result<(), Status> {
    if name.is_empty() { Err(Fault::InvalidField.in_field(field, "is required")) } else { check_name(field, name, 253) }
}

/// The right that a caller must hold before Muster changes a pool's pods on the caller's behalf.
pub(super) fn right_to_scale(pool: &WorkerPool) -> Right {
    Right::new("update", "deployments.apps/scale", &pool.namespace, &pool.name)
}
