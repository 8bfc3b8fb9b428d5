//! `CancelBuild`, and what a caller may ask for. Cancelling only changes the record. The reconcile loop then deletes the Job.

use muster_api::{
    error::Fault,
    v1::{Build, CancelBuildRequest, retry::Phase},
};
use muster_domain_service::{Caller, Edit, Lookup, check_request_id, right_on};
use muster_model::kinds::{Builds, Record};
use tonic::{Request, Status};

use super::{Api, on_jobs, retry::right_to_copy};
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

    /// What the caller may ask for now: to cancel an open managed build, or to retry an ended build.
    pub(super) async fn actions(&self, caller: &Caller, build: &Build) -> Result<Vec<String>, Status> {
        let (action, on_object) = match build.phase().is_open() {
            true => ("cancel", on_jobs("delete", &build.namespace)),
            false => ("retry", right_to_copy(build)),
        };
        let is_possible = match build.managed {
            true => self.managed_scope.check_namespace(&build.namespace).is_ok(),
            false => build.retry_phase() != Phase::Started && self.check_can_copy(build).await.is_ok(),
        };
        let is_offered = is_possible
            && self.managed_scope.check_cluster(&build.cluster).is_ok()
            && caller.may(right_on(action, Build::INFO, &build.namespace)).await?
            && caller.may(on_object).await?;
        Ok(Vec::from_iter(is_offered.then(|| action.to_owned())))
    }

    async fn managed_build(&self, edit: &mut Edit, lookup: &Lookup) -> Result<Build, Status> {
        self.managed_scope.check_cluster(&lookup.cluster)?;
        let build = edit.find::<Builds>(lookup).await?;
        // This comes first, because managing the namespace would not help with a tracked build.
        if !build.managed {
            let kind = build.source.as_ref().map_or("Job", |source| &source.kind);
            let words = format!("Muster only tracks this build; delete its {kind} with kubectl");
            return Err(Fault::NotManaged.status(words));
        }
        self.managed_scope.check_namespace(&build.namespace)?;
        Ok(build)
    }
}
