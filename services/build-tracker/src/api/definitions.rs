//! Creating, updating and deleting definitions.

use muster_api::{
    error::Fault,
    v1::{
        Build, BuildDefinition, CreateBuildDefinitionRequest, DeleteBuildDefinitionRequest,
        UpdateBuildDefinitionRequest, build_definition::Phase,
    },
};
use muster_domain_service::{Lookup, Settable, masked, required};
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

const SETTABLE: [Settable<BuildDefinition>; 6] = [
    ("labels", |to, from| to.labels.clone_from(&from.labels)),
    ("job_template", |to, from| to.job_template.clone_from(&from.job_template)),
    ("inputs", |to, from| to.inputs.clone_from(&from.inputs)),
    ("input_config_map", |to, from| to.input_config_map.clone_from(&from.input_config_map)),
    ("paused", |to, from| to.paused = from.paused),
    ("failed_job_retention", |to, from| to.failed_job_retention = from.failed_job_retention),
];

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
        let new = definition::submitted(masked(&SETTABLE, named, &given, &[])?, edit.now());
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
            let mut new = masked(&SETTABLE, old.clone(), &given, &paths)?;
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
            // It stays so that its history does, but without its template and inputs, which can hold secrets.
            let BuildDefinition { namespace, name, uid, labels, create_time, managed, .. } = definition;
            let (phase, reason, message) = (Phase::Deleted.into(), "Deleted".to_owned(), "It was deleted.".to_owned());
            let ended = BuildDefinition {
                namespace,
                name,
                uid: uid.clone(),
                labels,
                create_time,
                managed,
                phase,
                reason,
                message,
                ..Default::default()
            };
            edit.put::<Definitions>(ended)?;
            if let Some(ended) = edit.commit::<Definitions>(&uid, false).await? {
                return Ok(ended);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_replaces_what_it_names_and_no_mask_replaces_what_is_set() {
        let old = BuildDefinition {
            paused: true,
            input_config_map: "old".into(),
            last_good_image: "kept".into(),
            ..Default::default()
        };
        let given =
            BuildDefinition { input_config_map: "new".into(), last_good_image: "forged".into(), ..Default::default() };
        for (paths, paused, config_map) in
            [(vec![], true, "new"), (vec!["paused".to_owned()], false, "old"), (vec!["*".to_owned()], false, "new")]
        {
            let expected = BuildDefinition { paused, input_config_map: config_map.into(), ..old.clone() };
            assert_eq!(masked(&SETTABLE, old.clone(), &given, &paths).unwrap(), expected);
        }
        assert!(
            masked(&SETTABLE, old, &given, &["name".into()]).unwrap_err().message().contains(r#""name" cannot be set"#)
        );
    }
}
