//! `CancelBuild` and `RetryBuild`. They store the intent, and the reconciler does the rest.

use muster_api::{
    error::Fault,
    v1::{Build, CancelBuildRequest, RetryBuildRequest, build::Phase},
};
use muster_domain_service::{Edit, Lookup, check_request_id, request_id_or_new};
use muster_model::{Kind, derived_uid};
use tonic::{Request, Status};

use super::{Api, on_jobs};
use crate::{
    record::{Builds, Definitions},
    rules::{Reason, definition, managed},
};

impl Api {
    pub(super) async fn cancel(&self, request: Request<CancelBuildRequest>) -> Result<Build, Status> {
        check_request_id(&request.get_ref().request_id)?;
        let (mut edit, lookup) = (self.builds.edit(&request).await?, request.into_inner().into());
        loop {
            let build = self.managed_build(&mut edit, &lookup).await?;
            edit.caller().require(on_jobs("delete", &build.namespace)).await?;
            let uid = build.uid.clone();
            if !Builds::is_ended(&build) {
                edit.put::<Builds>(managed::cancel(
                    build,
                    Reason::CancelRequested,
                    "A caller cancelled it.",
                    edit.now(),
                ))?;
            } else if build.phase() != Phase::Cancelled {
                return Err(
                    Fault::WrongState.status(format!("the build has already ended as {}", build.phase().as_str_name()))
                );
            }
            if let Some(build) = edit.commit::<Builds>(&uid, false).await? {
                return Ok(build);
            }
        }
    }

    pub(super) async fn retry(&self, request: Request<RetryBuildRequest>) -> Result<Build, Status> {
        let request_id = request_id_or_new(&request.get_ref().request_id)?;
        let (mut edit, lookup) = (self.builds.edit(&request).await?, request.into_inner().into());
        loop {
            let old = self.managed_build(&mut edit, &lookup).await?;
            edit.caller().require(on_jobs("create", &old.namespace)).await?;
            // Derived from the request, so that a repeat finds what the first one made.
            let uid = derived_uid::<Builds>(&["retry", &old.uid, &request_id]);
            if edit.get::<Builds>(&uid).await?.is_none() {
                begin_again(&mut edit, &old, &uid).await?;
            }
            if let Some(build) = edit.commit::<Builds>(&uid, false).await? {
                return Ok(build);
            }
        }
    }

    async fn managed_build(&self, edit: &mut Edit, lookup: &Lookup) -> Result<Build, Status> {
        self.mandate.check_cluster(&lookup.cluster)?;
        self.mandate.check_namespace(&lookup.namespace)?;
        let build = edit.find::<Builds>(lookup).await?;
        self.mandate.check_namespace(&build.namespace)?;
        if build.managed {
            Ok(build)
        } else {
            Err(Fault::NotManaged.status("Muster only tracks this build; delete or create its Job with kubectl"))
        }
    }
}

async fn begin_again(edit: &mut Edit, old: &Build, uid: &str) -> Result<(), Status> {
    let refuse = |why: String| Err(Fault::WrongState.status(why));
    let Some(definition) =
        edit.get::<Definitions>(&old.definition_uid).await?.filter(|found| !Definitions::is_ended(found))
    else {
        return refuse("the build's definition has been deleted".to_owned());
    };
    let current = edit.get::<Builds>(&definition.current_build.clone().unwrap_or_default().uid).await?;
    if let Some(open) = current.as_ref().filter(|build| !Builds::is_ended(build)) {
        return refuse(format!("the build {} is still under way; wait for it or cancel it", open.name));
    }
    if definition.paused {
        return refuse("the build's definition is paused; resume it first".to_owned());
    }
    if !definition.input_config_map.is_empty() && definition.config_map_hash.is_empty() {
        return refuse(format!("the ConfigMap {} has not been seen", definition.input_config_map));
    }

    let (definition, build) = definition::retried(definition, current.as_ref(), uid.to_owned(), edit.now());
    edit.put::<Definitions>(definition)?;
    if let Some(current) = current {
        edit.put::<Builds>(Build { current: false, ..current })?;
    }
    edit.put::<Builds>(build)
}
