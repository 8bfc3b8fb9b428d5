//! A definition's template and inputs: checking them, hashing them, and making a Job of them. No I/O.

use muster_api::{
    duration,
    error::Fault,
    text::{hex, is_dns_name, quote},
    v1::{Build, BuildDefinition},
};
use muster_filter::is_label;
use muster_model::marks::{BUILD_LABEL, HELD_ANNOTATION};
use prost_types::{Struct, value::Kind};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tonic::Status;

/// With a dash, eight digits and the index of a pod, a Job's name must still fit in a host name.
const NAME_BYTES: usize = 48;
const CONTENT_BYTES: usize = 256 << 10;
const DEPTH: usize = 24;

/// Checks all that can be checked without the API server.
pub(crate) fn check(definition: &BuildDefinition) -> Result<(), Status> {
    let invalid =
        |field: &str, problem: String| Err(Fault::InvalidField.in_field(&format!("build_definition.{field}"), problem));
    let BuildDefinition { namespace, name, labels, inputs, input_config_map, failed_job_retention, .. } = definition;
    if !is_dns_name(namespace, 63) {
        return invalid("namespace", "give the name of a namespace".to_owned());
    }
    if !is_dns_name(name, NAME_BYTES) || name.contains('.') {
        return invalid("name", format!("give at most {NAME_BYTES} lower-case letters, digits and dashes"));
    }
    if let Some((key, value)) = labels.iter().find(|(key, value)| !is_label(key, value)) {
        return invalid("labels", format!("{}: {} is not a Kubernetes label", quote(key), quote(value)));
    }
    let is_variable = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if let Some((name, _)) = inputs.iter().find(|(name, value)| !is_variable(name) || value.contains('\0')) {
        return invalid(
            "inputs",
            format!(
                "{} cannot be an environment variable; use letters, digits and _, and no NUL in the value",
                quote(name)
            ),
        );
    }
    if !input_config_map.is_empty() && !is_dns_name(input_config_map, 253) {
        return invalid("input_config_map", "give the name of a ConfigMap in the same namespace".to_owned());
    }
    if failed_job_retention.is_some() && duration::from_proto(*failed_job_retention).is_none() {
        return invalid("failed_job_retention", "cannot be negative".to_owned());
    }

    let refuse = |problem| Fault::InvalidTemplate.in_field("build_definition.job_template", problem);
    let template = to_json(&definition.job_template.clone().unwrap_or_default(), 0).map_err(refuse)?;
    check_shape(&template).map_err(refuse)?;
    match json!([template, inputs, labels]).to_string().len() {
        ..=CONTENT_BYTES => Ok(()),
        size => Err(refuse(format!(
            "with the inputs and labels it takes {size} bytes, over the limit of {CONTENT_BYTES}; use a ConfigMap"
        ))),
    }
}

/// A whole Job, as `kubectl create job --dry-run=client -o json` prints it, will do as a template.
fn check_shape(template: &Value) -> Result<(), String> {
    let only = |object: &Value, path: &str, known: &[&str]| match object.as_object() {
        None if !object.is_null() => Err(format!("{} must be an object", path.trim_end_matches('.'))),
        fields => match fields.into_iter().flat_map(Map::keys).find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(format!(
                "{} is not allowed; give metadata.labels, metadata.annotations and spec",
                quote(&format!("{path}{key}"))
            )),
            None => Ok(()),
        },
    };
    only(template, "", &["apiVersion", "kind", "metadata", "spec", "status"])?;
    only(&template["metadata"], "metadata.", &["name", "namespace", "creationTimestamp", "labels", "annotations"])?;
    if let Some(key) = ["labels", "annotations"]
        .into_iter()
        .find(|key| !matches!(template["metadata"][key], Value::Null | Value::Object(_)))
    {
        return Err(format!("metadata.{key} must be an object"));
    }
    if !template["kind"].is_null() && template["kind"] != "Job" {
        return Err("kind must be Job".to_owned());
    }
    if template["spec"].is_object() { Ok(()) } else { Err("give the Job's spec as spec".to_owned()) }
}

fn to_json(object: &Struct, depth: usize) -> Result<Value, String> {
    fn convert(value: &prost_types::Value, depth: usize) -> Result<Value, String> {
        if depth > DEPTH {
            return Err(format!("it is nested more than {DEPTH} deep"));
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

/// The template of a definition that has passed [`check`].
fn template_of(definition: &BuildDefinition) -> Value {
    definition.job_template.as_ref().and_then(|template| to_json(template, 0).ok()).unwrap_or_default()
}

/// What tells one set of inputs from another. It is stored, so changing how it is made would rebuild everything.
pub(crate) fn input_hash(definition: &BuildDefinition, config_map_hash: &str) -> String {
    let mut inputs =
        json!([template_of(definition)["spec"], definition.inputs, definition.input_config_map, config_map_hash]);
    inputs.sort_all_objects();
    hex(&Sha256::digest(inputs.to_string())[..16])
}

/// The Job of a build, suspended and held.
pub(crate) fn job(definition: &BuildDefinition, build: &Build) -> Value {
    let template = template_of(definition);
    let object = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let (mut labels, mut annotations) =
        (object(&template["metadata"]["labels"]), object(&template["metadata"]["annotations"]));
    labels.extend(build.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
    labels.insert(BUILD_LABEL.to_owned(), json!(build.uid));
    annotations.insert(HELD_ANNOTATION.to_owned(), json!("true"));

    let mut spec = object(&template["spec"]);
    spec.insert("suspend".to_owned(), json!(true));
    // Kubernetes must not remove the Job before its outcome is stored.
    spec.remove("ttlSecondsAfterFinished");
    let mut spec = Value::Object(spec);
    for list in ["initContainers", "containers"] {
        let containers = spec.pointer_mut(&format!("/template/spec/{list}")).and_then(Value::as_array_mut);
        containers
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|container| give_inputs(container, definition));
    }
    let metadata =
        json!({"namespace": build.namespace, "name": build.name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

/// Inputs go first, so that the container's own variables can refer to them, and replace any of the same name.
fn give_inputs(container: &mut Map<String, Value>, definition: &BuildDefinition) {
    let own = match container.get("env") {
        Some(Value::Array(own)) => own.clone(),
        None | Some(Value::Null) => Vec::new(),
        // The API server will say what is wrong with it.
        Some(_) => return,
    };
    // Kubernetes would expand $(NAME) in a value, and turn $$ into $.
    let inputs = definition.inputs.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    let is_input =
        |variable: &Value| variable["name"].as_str().is_some_and(|name| definition.inputs.contains_key(name));
    container.insert("env".to_owned(), inputs.chain(own.into_iter().filter(|variable| !is_input(variable))).collect());
}

#[cfg(test)]
mod tests {
    use muster_testkit::to_struct;

    use super::*;

    fn definition(template: Value) -> BuildDefinition {
        let inputs = [("REF".to_owned(), "main $(HOME)".to_owned())].into();
        BuildDefinition {
            namespace: "ci".into(),
            name: "app".into(),
            job_template: to_struct(&template),
            inputs,
            ..Default::default()
        }
    }

    fn template() -> Value {
        let container =
            json!({"name": "main", "env": [{"name": "REF", "value": "old"}, {"name": "TAG", "value": "$(REF)"}]});
        let spec =
            json!({"backoffLimit": 2, "ttlSecondsAfterFinished": 0, "template": {"spec": {"containers": [container]}}});
        json!({"kind": "Job", "metadata": {"name": "ignored", "annotations": {"note": "kept"}}, "spec": spec, "status": {}})
    }

    #[test]
    fn job_is_held_has_no_ttl_and_gets_its_inputs_as_they_are() {
        let build = Build { namespace: "ci".into(), name: "app-1".into(), uid: "1".into(), ..Default::default() };
        let job = job(&definition(template()), &build);
        let marks = (json!({"muster.dev/build": "1"}), json!({"muster.dev/held": "true", "note": "kept"}));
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

    #[test]
    fn what_cannot_be_a_job_is_refused_by_name() {
        let good = || definition(template());
        assert!(check(&good()).is_ok());
        let mut not_a_number = good();
        not_a_number.job_template.as_mut().unwrap().fields.insert("status".into(), f64::NAN.into());
        let pair = |key: &str, value: String| [(key.to_owned(), value)].into();
        for (definition, words) in [
            (BuildDefinition { namespace: String::new(), ..good() }, "build_definition.namespace"),
            (BuildDefinition { name: "a".repeat(49), ..good() }, "at most 48"),
            (BuildDefinition { labels: pair("a", "b c".into()), ..good() }, "is not a Kubernetes label"),
            (
                BuildDefinition { inputs: pair("git-ref", "x".into()), ..good() },
                r#""git-ref" cannot be an environment variable"#,
            ),
            (BuildDefinition { inputs: pair("BIG", "x".repeat(CONTENT_BYTES)), ..good() }, "over the limit"),
            (BuildDefinition { job_template: None, ..good() }, "give the Job's spec"),
            (definition(json!({"template": {}})), r#""template" is not allowed"#),
            (
                definition(json!({"metadata": {"finalizers": []}, "spec": {}})),
                r#""metadata.finalizers" is not allowed"#,
            ),
            (definition(json!({"metadata": {"labels": "a"}, "spec": {}})), "metadata.labels must be an object"),
            (definition(json!({"metadata": 1, "spec": {}})), "metadata must be an object"),
            (definition(json!({"kind": "Pod", "spec": {}})), "kind must be Job"),
            (definition((0..30).fold(json!(1), |inner, _| json!({"spec": inner}))), "nested more than 24"),
            (not_a_number, "NaN is not a JSON number"),
        ] {
            let refusal = check(&definition).unwrap_err();
            assert!(refusal.message().contains(words), "{words}: {refusal}");
        }
    }
}
