//! Creating, updating and deleting definitions.

use muster_api::{
    error::{Fault, required},
    v1::{
        Build, BuildDefinition, CreateBuildDefinitionRequest, DeleteBuildDefinitionRequest,
        UpdateBuildDefinitionRequest,
    },
};
use muster_domain_service::{Lookup, masked};
use muster_model::Kind;
use tonic::{Request, Status};
use uuid::Uuid;

use super::{Api, on_jobs};
use crate::{
    effects,
    record::{Builds, Definitions},
    rules::{Reason, definition, managed},
    template,
};

/// The Job that the next build would have, but for its name.
fn sample_job(definition: &BuildDefinition) -> serde_json::Value {
    template::job(definition, &definition::begin(&mut definition.clone(), Uuid::nil().to_string(), Default::default()))
}

impl Api {
    pub(super) async fn create_definition(
        &self,
        request: Request<CreateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let edit = self.definitions.edit(&request).await?;
        let CreateBuildDefinitionRequest { build_definition, request_id, validate_only } = request.into_inner();
        let given = required("build_definition", build_definition)?;
        self.mandate.check_cluster(&given.cluster)?;
        self.mandate.check_namespace(&given.namespace)?;
        super::check::definition(&given)?;
        edit.caller().require(on_jobs("create", &given.namespace)).await?;
        let named = BuildDefinition {
            namespace: given.namespace.clone(),
            name: given.name.clone(),
            ..BuildDefinition::default()
        };
        let new = definition::submitted(masked(named, &given, &[])?, edit.now());
        effects::validate(&self.mandate, &sample_job(&new)).await?;
        edit.create::<Definitions>(new, &request_id, validate_only).await
    }

    pub(super) async fn update_definition(
        &self,
        request: Request<UpdateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let UpdateBuildDefinitionRequest { build_definition, update_mask, validate_only } = request.into_inner();
        let (given, paths) = (required("build_definition", build_definition)?, update_mask.unwrap_or_default().paths);
        self.mandate.check_cluster(&given.cluster)?;
        self.mandate.check_namespace(&given.namespace)?;
        loop {
            let old = edit.find::<Definitions>(&Lookup::of::<Definitions>(&given)).await?;
            self.mandate.check_namespace(&old.namespace)?;
            edit.caller().require(on_jobs("create", &old.namespace)).await?;
            edit.check_etag::<Definitions>(&old, &given.etag)?;
            if Definitions::is_ended(&old) {
                return Err(Fault::WrongState.status("the definition has been deleted"));
            }
            let mut new = masked(old.clone(), &given, &paths)?;
            super::check::definition(&new)?;
            // Only then, so that pausing works while the API server is away.
            if sample_job(&new) != sample_job(&old) {
                effects::validate(&self.mandate, &sample_job(&new)).await?;
            }
            if new != old {
                new.edit_time = Some(edit.now());
            }
            let has_new_inputs = template::input_hash(&new, "") != template::input_hash(&old, "");
            // Each of these can make Muster delete a Job.
            if has_new_inputs
                || new.input_config_map != old.input_config_map
                || new.failed_job_retention != old.failed_job_retention
            {
                edit.caller().require(on_jobs("delete", &old.namespace)).await?;
            }
            if has_new_inputs {
                new.input_change_time = Some(edit.now());
            }
            if new.input_config_map != old.input_config_map {
                new.config_map_hash.clear();
            }
            edit.put::<Definitions>(new)?;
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
        self.mandate.check_cluster(&request.cluster)?;
        loop {
            let Some(definition) =
                edit.find_to_delete::<Definitions>(&request.clone().into(), request.allow_missing).await?
            else {
                return Ok(BuildDefinition::default());
            };
            edit.caller().require(on_jobs("delete", &definition.namespace)).await?;
            edit.check_etag::<Definitions>(&definition, &request.etag)?;
            if let Some(current) = &definition.current_build
                && let Some(mut build) = edit.get::<Builds>(&current.uid).await?
            {
                if !Builds::is_ended(&build) {
                    // Only this needs the namespace. Letting go must be possible in one that is no longer managed.
                    self.mandate.check_namespace(&definition.namespace)?;
                    build =
                        managed::cancel(build, Reason::DefinitionDeleted, "Its definition was deleted.", edit.now());
                }
                edit.put::<Builds>(Build { current: false, ..build })?;
            }
            let uid = definition.uid.clone();
            edit.put::<Definitions>(definition::deleted(definition))?;
            if let Some(ended) = edit.commit::<Definitions>(&uid, false).await? {
                return Ok(ended);
            }
        }
    }
}
