//! `CancelBuild` and `RetryBuild`. They only change records. The reconcile loop then deletes or creates the Job.

use muster_api::{
    error::Fault,
    v1::{Build, CancelBuildRequest, RetryBuildRequest},
};
use muster_domain_service::{Caller, Edit, Lookup, check_request_id, request_id_or_new, right_on};
use muster_model::{
    derived_uid,
    kinds::{Builds, Definitions, Record},
};
use tonic::{Request, Status};

use super::{Api, on_jobs};
use crate::rules::requests;

impl Api {
    pub(super) async fn cancel(&self, request: Request<CancelBuildRequest>) -> Result<Build, Status> {
        check_request_id(&request.get_ref().request_id)?;
        let mut edit = self.builds.edit(&request).await?;
        let lookup = request.into_inner().into();
        loop {
            let build = self.managed_build(&mut edit, &lookup).await?;
            edit.caller().require(on_jobs("delete", &build.namespace)).await?;
            let uid = build.uid.clone();
            let cancelled = requests::cancel_build(build, edit.now()).map_err(|why| Fault::WrongState.status(why))?;
            edit.put::<Builds>(cancelled)?;
            if let Some(build) = edit.commit::<Builds>(&uid, false).await? {
                return Ok(build);
            }
        }
    }

    pub(super) async fn retry(&self, request: Request<RetryBuildRequest>) -> Result<Build, Status> {
        let request_id = request_id_or_new(&request.get_ref().request_id)?;
        let mut edit = self.builds.edit(&request).await?;
        let lookup = request.into_inner().into();
        loop {
            let old = self.managed_build(&mut edit, &lookup).await?;
            edit.caller().require(on_jobs("create", &old.namespace)).await?;
            // The uid is derived from the request, so that a repeated request finds the build that the first one made.
            let uid = derived_uid::<Builds>(&["retry", &old.uid, &request_id]);
            if edit.get::<Builds>(&uid).await?.is_none() {
                put_retry(&mut edit, &old, &uid).await?;
            }
            if let Some(build) = edit.commit::<Builds>(&uid, false).await? {
                return Ok(build);
            }
        }
    }

    /// What the caller may ask for now: to cancel an open managed build, or to retry an ended one.
    pub(super) async fn actions(&self, caller: &Caller, build: &Build) -> Result<Vec<String>, Status> {
        let (action, on_job) = if build.phase().is_open() { ("cancel", "delete") } else { ("retry", "create") };
        let is_offered = build.managed
            && self.managed_scope.check_cluster(&build.cluster).is_ok()
            && self.managed_scope.check_namespace(&build.namespace).is_ok()
            && caller.may(right_on(action, Build::INFO, &build.namespace)).await?
            && caller.may(on_jobs(on_job, &build.namespace)).await?;
        Ok(Vec::from_iter(is_offered.then(|| action.to_owned())))
    }

    async fn managed_build(&self, edit: &mut Edit, lookup: &Lookup) -> Result<Build, Status> {
        self.managed_scope.check_cluster(&lookup.cluster)?;
        let build = edit.find::<Builds>(lookup).await?;
        // This comes first, because managing the namespace would not help with a tracked build.
        if !build.managed {
            let kind = build.source.as_ref().map_or("Job", |source| &source.kind);
            let words = format!("Muster only tracks this build; delete or create its {kind} with kubectl");
            return Err(Fault::NotManaged.status(words));
        }
        self.managed_scope.check_namespace(&build.namespace)?;
        Ok(build)
    }
}

async fn put_retry(edit: &mut Edit, old: &Build, uid: &str) -> Result<(), Status> {
    let definition = edit.get::<Definitions>(&old.definition_uid).await?;
    let current = match definition.as_ref().and_then(|definition| definition.current_build.as_ref()) {
        Some(current) => edit.get::<Builds>(&current.uid).await?,
        None => None,
    };
    let retried = requests::retry_build(definition, current, uid.to_owned(), edit.now());
    let (definition, builds) = retried.map_err(|why| Fault::WrongState.status(why))?;
    edit.put::<Definitions>(definition)?;
    builds.into_iter().try_for_each(|build| edit.put::<Builds>(build))
}
