//! `UpdateWorkerPool`.

use muster_api::{
    error::Fault,
    text::quote,
    v1::{PoolControl, UpdateWorkerPoolRequest, WorkerPool},
};
use muster_domain_service::Lookup;
use muster_model::Kind;
use tonic::{Request, Status};

use super::{Api, to_scale};
use crate::{effects, record::Pools, rules::settings};

pub(super) const MOST_WORKERS: i32 = 10_000;

fn invalid<T>(field: &str, problem: impl Into<String>) -> Result<T, Status> {
    Err(Fault::InvalidField.in_field(field, problem))
}

/// The paths that an update with no mask means: those that it sets.
fn implied_paths(given: &WorkerPool) -> Vec<String> {
    let own = [
        ("managed", given.managed),
        ("desired", given.desired != 0),
        ("paused", given.paused),
        ("halted", given.halted),
    ];
    let own = own.into_iter().filter(|(_, is_set)| *is_set).map(|(path, _)| path.to_owned());
    own.chain(settings::names_set(&given.settings.unwrap_or_default()).map(|name| format!("settings.{name}"))).collect()
}

/// A pool with the fields that `paths` names taken from `given`, if that leaves it valid.
fn changed(old: &WorkerPool, given: &WorkerPool, paths: &[String]) -> Result<WorkerPool, Status> {
    let mut pool = old.clone();
    for path in paths {
        match path.as_str() {
            "managed" => pool.managed = given.managed,
            "desired" => pool.desired = given.desired,
            "paused" => pool.paused = given.paused,
            "halted" if given.halted && !old.halted => {
                return invalid("worker_pool.halted", "can only be cleared; set desired to 0 instead");
            }
            "halted" => pool.halted = given.halted,
            "settings" => pool.settings = given.settings,
            other => {
                let name = other.strip_prefix("settings.").unwrap_or_default();
                if !settings::copy(name, pool.settings.get_or_insert_default(), &given.settings.unwrap_or_default()) {
                    let known = "managed, desired, paused, halted, settings, settings.FIELD";
                    return invalid("update_mask", format!("{} cannot be set; these can: {known}", quote(other)));
                }
            }
        }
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
        let Some(given) = worker_pool else { return invalid("worker_pool", "is required") };
        self.mandate.check_cluster(&given.cluster)?;
        let paths = update_mask
            .map(|mask| mask.paths)
            .filter(|paths| !paths.is_empty())
            .unwrap_or_else(|| implied_paths(&given));
        let lookup = Lookup {
            namespace: given.namespace.clone(),
            name: given.name.clone(),
            uid: given.uid.clone(),
            ..Lookup::default()
        };
        loop {
            let old = edit.find::<Pools>(&lookup).await?;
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
