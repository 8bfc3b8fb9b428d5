//! Hashes a definition's template and inputs, and turns them into a Job's manifest.

use muster_api::v1::{Build, BuildDefinition};
use muster_model::marks::BUILD_LABEL;
use muster_text::hex;
use prost_types::{Struct, value::Kind};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

const MAX_DEPTH: usize = 24;

/// Converts a protobuf object to JSON. `depth` is how deep the object is nested, so callers pass 0.
pub(crate) fn to_json(object: &Struct, depth: usize) -> Result<Value, String> {
    fn convert(value: &prost_types::Value, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        Ok(match &value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::BoolValue(flag)) => json!(flag),
            Some(Kind::StringValue(text)) => json!(text),
            // Protobuf has only doubles, and Kubernetes refuses 3.0 for an integer.
            Some(Kind::NumberValue(number)) => {
                number.to_string().parse().map_err(|_| format!("{number} is not a JSON number"))?
            }
            Some(Kind::StructValue(object)) => to_json(object, depth)?,
            Some(Kind::ListValue(list)) => {
                list.values.iter().map(|value| convert(value, depth + 1)).collect::<Result<_, _>>()?
            }
        })
    }
    object.fields.iter().map(|(key, value)| Ok((key, convert(value, depth + 1)?))).collect()
}

/// A definition's template as JSON. The handlers store only templates that convert, so this cannot fail.
fn template_of(definition: &BuildDefinition) -> Value {
    definition.job_template.as_ref().and_then(|template| to_json(template, 0).ok()).unwrap_or_default()
}

/// Identifies a set of inputs. Builds store this hash, so changing the formula would rebuild every definition.
pub(crate) fn input_hash(definition: &BuildDefinition, config_map_hash: &str) -> String {
    let mut inputs =
        json!([template_of(definition)["spec"], definition.inputs, definition.input_config_map, config_map_hash]);
    inputs.sort_all_objects();
    hex(&Sha256::digest(inputs.to_string())[..16])
}

/// The manifest of a build's Job. The Job is suspended.
pub(crate) fn job(definition: &BuildDefinition, build: &Build) -> Value {
    let template = template_of(definition);
    let object = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let annotations = object(&template["metadata"]["annotations"]);
    let mut labels = object(&template["metadata"]["labels"]);
    labels.extend(build.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
    labels.insert(BUILD_LABEL.to_owned(), json!(build.uid));

    let mut spec = object(&template["spec"]);
    spec.insert("suspend".to_owned(), json!(true));
    // Kubernetes must not remove the Job before its outcome is stored.
    spec.remove("ttlSecondsAfterFinished");
    let mut spec = Value::Object(spec);
    avoid_node(&mut spec, &["template", "spec"], &build.avoided_node);
    for list in ["initContainers", "containers"] {
        let containers = spec.pointer_mut(&format!("/template/spec/{list}")).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten().filter_map(Value::as_object_mut) {
            add_inputs(container, definition);
        }
    }
    let metadata =
        json!({"namespace": build.namespace, "name": build.name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

/// Makes the pods whose spec is at `path` prefer any other Node. To require that would strand a pod that fits only there.
pub(crate) fn avoid_node(object: &mut Value, path: &[&str], node: &str) {
    if node.is_empty() {
        return;
    }
    let preferences = ["affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
    let mut place = object;
    for key in path.iter().chain(&preferences) {
        // Leave a malformed spec for the API server to report.
        if !place.is_object() && !place.is_null() {
            return;
        }
        place = &mut place[*key];
    }
    let elsewhere = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]}]});
    let mut terms = place.as_array().cloned().unwrap_or_default();
    terms.push(json!({"weight": 100, "preference": elsewhere}));
    *place = terms.into();
}

/// Adds the inputs to a container's environment, replacing variables of the same name.
/// The inputs go first, so that the container's own variables can refer to them.
fn add_inputs(container: &mut Map<String, Value>, definition: &BuildDefinition) {
    let own = match container.get("env") {
        Some(Value::Array(own)) => own.clone(),
        None | Some(Value::Null) => Vec::new(),
        // Leave a malformed `env` for the API server to report.
        Some(_) => return,
    };
    // Kubernetes would expand $(NAME) in a value, and turn $$ into $.
    let inputs = definition.inputs.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    let is_input =
        |variable: &Value| variable["name"].as_str().is_some_and(|name| definition.inputs.contains_key(name));
    container.insert("env".to_owned(), inputs.chain(own.into_iter().filter(|variable| !is_input(variable))).collect());
}

#[cfg(test)]
pub(crate) mod tests {
    use muster_testkit::to_struct;

    use super::*;

    pub(crate) fn definition(template: Value) -> BuildDefinition {
        let inputs = [("REF".to_owned(), "main $(HOME)".to_owned())].into();
        BuildDefinition {
            namespace: "ci".into(),
            name: "app".into(),
            job_template: to_struct(&template),
            inputs,
            ..Default::default()
        }
    }

    pub(crate) fn template() -> Value {
        let container =
            json!({"name": "main", "env": [{"name": "REF", "value": "old"}, {"name": "TAG", "value": "$(REF)"}]});
        let spec =
            json!({"backoffLimit": 2, "ttlSecondsAfterFinished": 0, "template": {"spec": {"containers": [container]}}});
        json!({"kind": "Job", "metadata": {"name": "ignored", "annotations": {"note": "kept"}}, "spec": spec, "status": {}})
    }

    #[test]
    fn job_is_suspended_has_no_ttl_and_gets_its_inputs_as_they_are() {
        let build = Build { namespace: "ci".into(), name: "app-1".into(), uid: "1".into(), ..Default::default() };
        let job = job(&definition(template()), &build);
        let marks = (json!({"muster.dev/build": "1"}), json!({"note": "kept"}));
        assert_eq!(
            job["metadata"],
            json!({"namespace": "ci", "name": "app-1", "labels": marks.0, "annotations": marks.1})
        );
        let container = json!({"name": "main", "env": [{"name": "REF", "value": "main $$(HOME)"}, {"name": "TAG", "value": "$(REF)"}]});
        assert_eq!(
            job["spec"],
            json!({"backoffLimit": 2, "suspend": true, "template": {"spec": {"containers": [container]}}})
        );
    }

    #[test]
    fn hash_is_stable_and_follows_the_spec_the_inputs_and_the_config_map_only() {
        let base = definition(json!({"spec": {"b": 1, "a": [true]}}));
        // printf '[{"a":[true],"b":1},{"REF":"main $(HOME)"},"",""]' | sha256sum
        assert_eq!(input_hash(&base, ""), "496bb5165e01ca2db14e384df855765a");
        let relabelled = definition(json!({"metadata": {"labels": {"a": "b"}}, "spec": {"a": [true], "b": 1}}));
        assert_eq!(input_hash(&BuildDefinition { paused: true, ..relabelled }, ""), input_hash(&base, ""));
        let others = [
            (definition(template()), ""),
            (BuildDefinition { inputs: [].into(), ..base.clone() }, ""),
            (base.clone(), "abc"),
        ];
        assert!(others.iter().all(|(other, map)| input_hash(other, map) != input_hash(&base, "")));
    }
}
