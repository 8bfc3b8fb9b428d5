//! Creating, updating and deleting definitions.

use muster_api::{
    error::Fault,
    text::quote,
    v1::{
        Build, BuildDefinition, CreateBuildDefinitionRequest, DeleteBuildDefinitionRequest,
        UpdateBuildDefinitionRequest,
    },
};
use muster_domain_service::{Lookup, request_id_or_new};
use muster_model::{Kind, derived_uid};
use tonic::{Code, Request, Status};
use uuid::Uuid;

use super::Api;
use crate::{
    effects,
    record::{Builds, Definitions},
    rules::{Reason, definition, managed},
    template,
};

/// A field that callers set, and how to copy it from one definition to another.
type Settable = (&'static str, fn(&mut BuildDefinition, &BuildDefinition));

const SETTABLE: [Settable; 6] = [
    ("labels", |to, from| to.labels.clone_from(&from.labels)),
    ("job_template", |to, from| to.job_template.clone_from(&from.job_template)),
    ("inputs", |to, from| to.inputs.clone_from(&from.inputs)),
    ("input_config_map", |to, from| to.input_config_map.clone_from(&from.input_config_map)),
    ("paused", |to, from| to.paused = from.paused),
    ("failed_job_retention", |to, from| to.failed_job_retention = from.failed_job_retention),
];

/// `onto`, with the fields that `paths` names taken from `given`. With no paths, those that `given` sets.
fn masked(mut onto: BuildDefinition, given: &BuildDefinition, paths: &[String]) -> Result<BuildDefinition, Status> {
    let names = SETTABLE.map(|(name, _)| name);
    if let Some(path) = paths.iter().find(|path| *path != "*" && !names.contains(&path.as_str())) {
        return Err(Fault::InvalidField
            .in_field("update_mask", format!("{} cannot be set; these can: {}", quote(path), names.join(", "))));
    }
    for (name, copy) in SETTABLE {
        let mut alone = BuildDefinition::default();
        copy(&mut alone, given);
        if paths.iter().any(|path| path == "*" || path == name)
            || (paths.is_empty() && alone != BuildDefinition::default())
        {
            copy(&mut onto, given);
        }
    }
    Ok(onto)
}

fn required(definition: Option<BuildDefinition>) -> Result<BuildDefinition, Status> {
    definition.ok_or_else(|| Fault::InvalidField.in_field("build_definition", "is required"))
}

fn lookup_of(definition: &BuildDefinition) -> Lookup {
    let BuildDefinition { cluster, namespace, name, uid, .. } = definition;
    Lookup { cluster: cluster.clone(), namespace: namespace.clone(), name: name.clone(), uid: uid.clone() }
}

/// The Job that the next build would have, but for its name.
fn sample_job(definition: &BuildDefinition) -> serde_json::Value {
    template::job(definition, &definition::begin(&mut definition.clone(), Uuid::nil().to_string(), Default::default()))
}

impl Api {
    pub(super) async fn create_definition(
        &self,
        request: Request<CreateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let CreateBuildDefinitionRequest { build_definition, request_id, validate_only } = request.into_inner();
        let given = required(build_definition)?;
        self.mandate.check(&given.cluster, &given.namespace)?;
        template::check(&given)?;
        // Derived from the request, so that a repeat finds what the first one made.
        let uid = derived_uid::<Definitions>(&[&given.namespace, &given.name, &request_id_or_new(&request_id)?]);
        let named = BuildDefinition {
            namespace: given.namespace.clone(),
            name: given.name.clone(),
            ..BuildDefinition::default()
        };
        let new = definition::submitted(
            masked(BuildDefinition { uid: uid.clone(), ..named.clone() }, &given, &[])?,
            edit.now(),
        );
        loop {
            match edit.find::<Definitions>(&lookup_of(&named)).await {
                Ok(existing) if existing.uid == uid => {}
                Ok(_) => {
                    return Err(Fault::AlreadyExists.status(format!(
                        "there is a definition {}/{}; update it instead",
                        named.namespace, named.name
                    )));
                }
                Err(status) if status.code() == Code::NotFound => {
                    effects::validate(&self.mandate, &sample_job(&new)).await?;
                    if edit.get::<Definitions>(&uid).await?.is_none() {
                        edit.put::<Definitions>(new.clone())?;
                    }
                }
                Err(status) => return Err(status),
            }
            if let Some(definition) = edit.commit::<Definitions>(&uid, validate_only).await? {
                return Ok(definition);
            }
        }
    }

    pub(super) async fn update_definition(
        &self,
        request: Request<UpdateBuildDefinitionRequest>,
    ) -> Result<BuildDefinition, Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let UpdateBuildDefinitionRequest { build_definition, update_mask, validate_only } = request.into_inner();
        let (given, paths) = (required(build_definition)?, update_mask.unwrap_or_default().paths);
        self.mandate.check(&given.cluster, &given.namespace)?;
        loop {
            let old = edit.find::<Definitions>(&lookup_of(&given)).await?;
            self.mandate.check("", &old.namespace)?;
            edit.check_etag::<Definitions>(&old, &given.etag)?;
            let mut new = masked(old.clone(), &given, &paths)?;
            template::check(&new)?;
            // Only then, so that pausing works while the API server is away.
            if sample_job(&new) != sample_job(&old) {
                effects::validate(&self.mandate, &sample_job(&new)).await?;
            }
            if new != old {
                new.edit_time = Some(edit.now());
            }
            if template::input_hash(&new, "") != template::input_hash(&old, "") {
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

    pub(super) async fn delete_definition(&self, request: Request<DeleteBuildDefinitionRequest>) -> Result<(), Status> {
        let mut edit = self.definitions.edit(&request).await?;
        let request = request.into_inner();
        self.mandate.check(&request.cluster, &request.namespace)?;
        loop {
            let definition = match edit.find::<Definitions>(&request.clone().into()).await {
                Err(status) if status.code() == Code::NotFound && request.allow_missing => return Ok(()),
                found => found?,
            };
            self.mandate.check("", &definition.namespace)?;
            edit.check_etag::<Definitions>(&definition, &request.etag)?;
            if let Some(current) = &definition.current_build
                && let Some(mut build) = edit.get::<Builds>(&current.uid).await?
            {
                if !Builds::is_ended(&build) {
                    build =
                        managed::cancel(build, Reason::DefinitionDeleted, "Its definition was deleted.", edit.now());
                }
                edit.put::<Builds>(Build { current: false, ..build })?;
            }
            edit.delete::<Definitions>(&definition);
            if edit.commit::<Definitions>(&definition.uid, false).await?.is_some() {
                return Ok(());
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
            assert_eq!(masked(old.clone(), &given, &paths).unwrap(), expected);
        }
        assert!(masked(old, &given, &["name".into()]).unwrap_err().message().contains(r#""name" cannot be set"#));
    }
}
