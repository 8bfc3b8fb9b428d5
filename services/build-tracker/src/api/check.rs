//! The checks of a definition that need no API server.

use muster_api::{duration, error::Fault, v1::BuildDefinition};
use muster_domain_service::check_labels;
use muster_text::{is_dns_name, quote};
use serde_json::{Map, Value, json};
use tonic::Status;

use crate::template::to_json;

/// A pod's host name is this name, a dash, eight digits and the pod's index, and must fit in 63 bytes.
const MAX_NAME_BYTES: usize = 48;
const MAX_CONTENT_BYTES: usize = 256 << 10;

pub(super) fn definition(definition: &BuildDefinition) -> Result<(), Status> {
    let invalid =
        |field: &str, why: String| Err(Fault::InvalidField.in_field(&format!("build_definition.{field}"), why));
    let BuildDefinition { namespace, name, labels, inputs, input_config_map, failed_job_retention, .. } = definition;
    if !is_dns_name(namespace, 63) {
        return invalid("namespace", "give the name of a namespace".to_owned());
    }
    if !is_dns_name(name, MAX_NAME_BYTES) || name.contains('.') {
        return invalid("name", format!("give at most {MAX_NAME_BYTES} lower-case letters, digits and dashes"));
    }
    check_labels("build_definition.labels", labels)?;
    let is_variable = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if let Some((name, _)) = inputs.iter().find(|(name, value)| !is_variable(name) || value.contains('\0')) {
        let advice = "use letters, digits and _, and no NUL in the value";
        return invalid("inputs", format!("{} cannot be an environment variable; {advice}", quote(name)));
    }
    if !input_config_map.is_empty() && !is_dns_name(input_config_map, 253) {
        return invalid("input_config_map", "give the name of a ConfigMap in the same namespace".to_owned());
    }
    if failed_job_retention.is_some() && duration::from_proto(*failed_job_retention).is_none() {
        return invalid("failed_job_retention", "cannot be negative".to_owned());
    }

    let refuse = |why| Fault::InvalidTemplate.in_field("build_definition.job_template", why);
    let template = to_json(&definition.job_template.clone().unwrap_or_default(), 0).map_err(refuse)?;
    check_shape(&template).map_err(refuse)?;
    match json!([template, inputs, labels]).to_string().len() {
        ..=MAX_CONTENT_BYTES => Ok(()),
        size => Err(refuse(format!(
            "with the inputs and labels it takes {size} bytes, over the limit of {MAX_CONTENT_BYTES}; use a ConfigMap"
        ))),
    }
}

/// Allows the fields that `kubectl create job --dry-run=client -o json` prints, so that its output is a valid template.
fn check_shape(template: &Value) -> Result<(), String> {
    check_keys(template, "", &["apiVersion", "kind", "metadata", "spec", "status"])?;
    check_keys(
        &template["metadata"],
        "metadata.",
        &["name", "namespace", "creationTimestamp", "labels", "annotations"],
    )?;
    for key in ["labels", "annotations"] {
        if !matches!(template["metadata"][key], Value::Null | Value::Object(_)) {
            return Err(format!("metadata.{key} must be an object"));
        }
    }
    if !template["kind"].is_null() && template["kind"] != "Job" {
        return Err("kind must be Job".to_owned());
    }
    if template["spec"].is_object() { Ok(()) } else { Err("give the Job's spec as spec".to_owned()) }
}

/// Checks that `object` is absent or has only `allowed` keys. `path` is its place in the template, with a final dot.
fn check_keys(object: &Value, path: &str, allowed: &[&str]) -> Result<(), String> {
    if !object.is_null() && !object.is_object() {
        return Err(format!("{} must be an object", path.trim_end_matches('.')));
    }
    let mut keys = object.as_object().into_iter().flat_map(Map::keys);
    let Some(key) = keys.find(|key| !allowed.contains(&key.as_str())) else { return Ok(()) };
    Err(format!(
        "{} is not allowed; give metadata.labels, metadata.annotations and spec",
        quote(&format!("{path}{key}"))
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::tests::{definition, template};

    #[test]
    fn what_cannot_be_a_job_is_refused_by_name() {
        let good = || definition(template());
        assert!(super::definition(&good()).is_ok());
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
            (BuildDefinition { inputs: pair("BIG", "x".repeat(MAX_CONTENT_BYTES)), ..good() }, "over the limit"),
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
            let status = super::definition(&definition).unwrap_err();
            assert!(status.message().contains(words), "{words}: {status}");
        }
    }
}
