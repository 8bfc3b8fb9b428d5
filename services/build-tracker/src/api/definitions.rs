//! Creating, updating and deleting definitions.

use muster_api::{
    error::{Fault, required},
    v1::{BuildDefinition, CreateBuildDefinitionRequest, DeleteBuildDefinitionRequest, UpdateBuildDefinitionRequest},
};
use muster_domain_service::{lookup_of, masked};
use muster_model::{
    Kind,
    kinds::{Builds, Definitions},
};
use tonic::{Request, Status};
use uuid::Uuid;

use super::{Api, on_jobs};
use crate::{
    effects,
    rules::{definition::begin_build, requests},
    template,
};

/// The Job that the definition's next build would have, apart from its name.
fn sample_job(definition: &BuildDefinition) -> serde_json::Value {
    let build = begin_build(&mut definition.clone(), Uuid::nil().to_string(), Default::default());
    template::job(definition, &build)
}

impl Api {
    pub(super) async fn create_definition(
        &self,
        request: Request<CreateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let edit = self.definitions.edit(&request).await?;
        let CreateBuildDefinitionRequest { build_definition, request_id, validate_only } = request.into_inner();
        let given = required("build_definition", build_definition)?;
        self.managed_scope.check_cluster(&given.cluster)?;
        self.managed_scope.check_namespace(&given.namespace)?;
        super::check::definition(&given)?;
        edit.caller().require(on_jobs("create", &given.namespace)).await?;
        let named = BuildDefinition {
            namespace: given.namespace.clone(),
            name: given.name.clone(),
            ..BuildDefinition::default()
        };
        let new = requests::create_definition(masked(named, &given, &[])?, edit.now());
        effects::validate(&self.managed_scope, &sample_job(&new)).await?;
        edit.create::<Definitions>(new, &request_id, validate_only).await
    }

    pub(super) async fn update_definition(
        &self,
        request: Request<UpdateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let UpdateBuildDefinitionRequest { build_definition, update_mask, validate_only } = request.into_inner();
        let given = required("build_definition", build_definition)?;
        let paths = update_mask.unwrap_or_default().paths;
        self.managed_scope.check_cluster(&given.cluster)?;
        self.managed_scope.check_namespace(&given.namespace)?;
        loop {
            let old = edit.find::<Definitions>(&lookup_of(&given)).await?;
            self.managed_scope.check_namespace(&old.namespace)?;
            edit.caller().require(on_jobs("create", &old.namespace)).await?;
            edit.check_etag::<Definitions>(&old, &given.etag)?;
            requests::check_can_update(&old).map_err(|why| Fault::WrongState.status(why))?;
            let new = masked(old.clone(), &given, &paths)?;
            super::check::definition(&new)?;
            // Validate only a changed Job, so that pausing works while the API server is down.
            if sample_job(&new) != sample_job(&old) {
                effects::validate(&self.managed_scope, &sample_job(&new)).await?;
            }
            if requests::update_may_delete_job(&old, &new) {
                edit.caller().require(on_jobs("delete", &old.namespace)).await?;
            }
            edit.put::<Definitions>(requests::update_definition(&old, new, edit.now()))?;
            if let Some(definition) = edit.commit::<Definitions>(&old.uid, validate_only).await? {
                return Ok(definition);
            }
        }
    }

    pub(super) async fn delete_definition(
        &self,
        request: Request<DeleteBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let request = request.into_inner();
        self.managed_scope.check_cluster(&request.cluster)?;
        loop {
            let Some(definition) =
                edit.find_to_delete::<Definitions>(&request.clone().into(), request.allow_missing).await?
            else {
                return Ok(BuildDefinition::default());
            };
            edit.caller().require(on_jobs("delete", &definition.namespace)).await?;
            edit.check_etag::<Definitions>(&definition, &request.etag)?;
            if let Some(current) = &definition.current_build
                && let Some(build) = edit.get::<Builds>(&current.uid).await?
            {
                // Cancelling a build deletes its Job. With no open build, the namespace need not be managed any more.
                if !Builds::is_ended(&build) {
                    self.managed_scope.check_namespace(&definition.namespace)?;
                }
                edit.put::<Builds>(requests::detach_build(build, edit.now()))?;
            }
            let uid = definition.uid.clone();
            edit.put::<Definitions>(requests::delete_definition(definition))?;
            if let Some(ended) = edit.commit::<Definitions>(&uid, false).await? {
                return Ok(ended);
            }
        }
    }
}
