//! What a set and a policy must be like when they are submitted.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    duration,
    error::Fault,
    v1::{HostImage, MachineHealthPolicy, MachineSet, machine_set::DeleteOrder},
};
use muster_domain_service::{check_labels, check_name};
use muster_filter::{Selector, is_label};
use muster_text::quote;
use tonic::Status;

use crate::rules::policy::MaxUnhealthy;

const MOST_REPLICAS: i32 = 500;
const MOST_LABELS: usize = 16;
const MOST_CONDITIONS: usize = 32;
const SELECTOR_BYTES: usize = 1024;
const URL_BYTES: usize = 1024;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

fn require(holds: bool, field: &str, problem: impl FnOnce() -> String) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Fault::InvalidField.in_field(field, problem())) }
}

fn named(field: &str, name: &str, limit: usize) -> Result<(), Status> {
    require(!name.is_empty(), field, || "is required".to_owned())?;
    check_name(field, name, limit)
}

fn labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Status> {
    require(labels.len() <= MOST_LABELS, field, || format!("give at most {MOST_LABELS}"))?;
    check_labels(field, labels)
}

fn selector(field: &str, text: &str) -> Result<(), Status> {
    require(text.len() <= SELECTOR_BYTES, field, || format!("is over the limit of {SELECTOR_BYTES} characters"))?;
    text.parse::<Selector>().map(drop).map_err(|problem| Fault::InvalidField.in_field(field, problem))
}

fn timeout(field: &str, given: Option<prost_types::Duration>) -> Result<(), Status> {
    let is_valid = given.is_none() || duration::from_proto(given).is_some_and(|timeout| timeout <= LONGEST_TIMEOUT);
    require(is_valid, field, || "give a duration from 0s to a year, such as 300s".to_owned())
}

fn one_of(field: &str, value: &str, allowed: &[&str]) -> Result<(), Status> {
    require(allowed.contains(&value), field, || {
        let allowed: Vec<_> = allowed.iter().copied().filter(|value| !value.is_empty()).collect();
        format!("{} is not one of {}", quote(value), allowed.join(", "))
    })
}

/// The errors do not repeat a URL, since it may hold a password.
fn url(field: &str, text: &str, schemes: &[&str]) -> Result<(), Status> {
    require(text.len() <= URL_BYTES, field, || format!("is over the limit of {URL_BYTES} characters"))?;
    let url =
        text.parse::<http::Uri>().ok().filter(|url| url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme)));
    let authority = url.as_ref().and_then(http::Uri::authority).filter(|authority| !authority.host().is_empty());
    require(authority.is_some(), field, || {
        format!("give a URL that begins with {}://, with no spaces", schemes.join(":// or "))
    })?;
    require(authority.is_none_or(|authority| !authority.as_str().contains('@')), field, || {
        "cannot hold a user name or password, since everyone who can read the set would see it".to_owned()
    })
}

fn image(HostImage { url: address, checksum, checksum_type, format }: &HostImage) -> Result<(), Status> {
    let field = |name| format!("machine_set.template.image.{name}");
    url(&field("url"), address, &["http", "https", "oci"])?;
    one_of(&field("format"), format, &["", "raw", "qcow2", "vdi", "vmdk", "live-iso"])?;
    one_of(&field("checksum_type"), checksum_type, &["", "md5", "sha256", "sha512", "auto"])?;
    if address.starts_with("oci://") {
        return require(checksum.is_empty(), &field("checksum"), || {
            "the bare-metal operator refuses a checksum with an oci:// image; put a digest in the URL instead"
                .to_owned()
        });
    }
    if checksum.contains("://") {
        return url(&field("checksum"), checksum, &["http", "https"]);
    }
    let lengths: &[usize] = match checksum_type.as_str() {
        "md5" => &[32],
        "sha256" => &[64],
        "sha512" => &[128],
        _ => &[32, 64, 128],
    };
    let is_digest = lengths.contains(&checksum.len()) && checksum.chars().all(|c| c.is_ascii_hexdigit());
    let is_optional = format == "live-iso";
    require(is_digest || (checksum.is_empty() && is_optional), &field("checksum"), || {
        let lengths: Vec<_> = lengths.iter().map(ToString::to_string).collect();
        format!("give {} hexadecimal digits, or the URL of a checksum", lengths.join(" or "))
    })
}

/// `stored` is the set as it was, if this is an update.
pub(super) fn set(set: &MachineSet, stored: Option<&MachineSet>) -> Result<(), Status> {
    named("machine_set.namespace", &set.namespace, 63)?;
    named("machine_set.name", &set.name, 57)?;
    labels("machine_set.labels", &set.labels)?;
    require((0..=MOST_REPLICAS).contains(&set.replicas), "machine_set.replicas", || {
        format!("give a count from 0 to {MOST_REPLICAS}")
    })?;
    require(DeleteOrder::try_from(set.delete_order).is_ok(), "machine_set.delete_order", || {
        "give NEWEST or OLDEST".to_owned()
    })?;
    timeout("machine_set.drain_timeout", set.drain_timeout)?;
    require(set.drain_timeout.is_none_or(|timeout| timeout.seconds > 0), "machine_set.drain_timeout", || {
        "give at least 1s, or leave it out to wait for ever".to_owned()
    })?;
    let template = set.template.clone().unwrap_or_default();
    selector("machine_set.template.selector", &template.selector)?;
    check_name("machine_set.template.user_data_secret", &template.user_data_secret, 253)?;
    // A set whose image an older Muster accepted can still be paused or scaled down.
    let stored_image = stored.and_then(|stored| stored.template.as_ref()?.image.as_ref());
    if stored_image.is_some() && stored_image == template.image.as_ref() {
        return Ok(());
    }
    image(&template.image.unwrap_or_default())
}

pub(super) fn policy(policy: &MachineHealthPolicy) -> Result<(), Status> {
    let field = |name: &str| format!("machine_health_policy.{name}");
    check_name(&field("namespace"), &policy.namespace, 63)?;
    named(&field("name"), &policy.name, 253)?;
    labels(&field("labels"), &policy.labels)?;
    selector(&field("selector"), &policy.selector)?;
    timeout(&field("startup_timeout"), policy.startup_timeout)?;
    timeout(&field("provision_timeout"), policy.provision_timeout)?;
    policy
        .max_unhealthy
        .parse::<MaxUnhealthy>()
        .map_err(|problem| Fault::InvalidField.in_field(&field("max_unhealthy"), problem))?;
    require(!policy.remediate || !policy.namespace.is_empty(), &field("remediate"), || {
        "needs a namespace, since it wipes the hosts there".to_owned()
    })?;
    require(policy.node_conditions.len() <= MOST_CONDITIONS, &field("node_conditions"), || {
        format!("give at most {MOST_CONDITIONS}")
    })?;
    for (index, condition) in policy.node_conditions.iter().enumerate() {
        let field = |name: &str| field(&format!("node_conditions[{index}].{name}"));
        require(is_label(&condition.r#type, ""), &field("type"), || {
            "give the type of a condition, such as Ready".to_owned()
        })?;
        require(
            condition.r#type == "Ready" || !condition.r#type.eq_ignore_ascii_case("ready"),
            &field("type"),
            || "is spelled Ready".to_owned(),
        )?;
        one_of(
            &field("status"),
            &condition.status,
            if condition.r#type == "Ready" { &["False", "Unknown"] } else { &["True", "False", "Unknown"] },
        )?;
        require(condition.timeout.is_some(), &field("timeout"), || {
            "is required; with 0s a machine is UNHEALTHY at once".to_owned()
        })?;
        timeout(&field("timeout"), condition.timeout)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use muster_api::v1::{HostTemplate, machine_health_policy::NodeCondition};

    use super::*;

    fn refused_field(result: Result<(), Status>) -> String {
        let message = result.err().map(|status| status.message().to_owned()).unwrap_or_default();
        assert!(!message.contains("hunter2"), "{message}");
        message.split(':').next().unwrap().split_once('.').map(|(_, field)| field.to_owned()).unwrap_or_default()
    }

    #[test]
    fn an_invalid_image_or_selector_is_refused_by_its_field() {
        let sum = "a".repeat(64);
        for (selector, url, checksum, checksum_type, format, field) in [
            ("rack in (a,b)", "https://images/a.qcow2", sum.as_str(), "sha256", "qcow2", ""),
            ("", "http://images/a.img", "http://images/a.sha256", "", "", ""),
            ("", "oci://registry/os@sha256:abc", "", "", "", ""),
            ("", "oci://registry/os:1", &sum, "", "", "template.image.checksum"),
            ("", "oci://registry/os:1", "http://images/a.sha256", "", "", "template.image.checksum"),
            ("", "http://images/a.iso", "", "", "live-iso", ""),
            ("rack in a", "http://images/a.img", &sum, "", "", "template.selector"),
            ("", "", &sum, "", "", "template.image.url"),
            ("", "images/a.img", &sum, "", "", "template.image.url"),
            ("", "ftp://images/a.img", &sum, "", "", "template.image.url"),
            ("", "http://images/a b.img", &sum, "", "", "template.image.url"),
            ("", "http://me:hunter2@images/a.img", &sum, "", "", "template.image.url"),
            ("", "http://images/a.img", "", "", "", "template.image.checksum"),
            ("", "http://images/a.img", &sum, "md5", "", "template.image.checksum"),
            ("", "http://images/a.img", &sum, "crc", "", "template.image.checksum_type"),
            ("", "http://images/a.img", &sum, "", "zip", "template.image.format"),
        ] {
            let image = HostImage {
                url: url.into(),
                checksum: checksum.into(),
                checksum_type: checksum_type.into(),
                format: format.into(),
            };
            let template = Some(HostTemplate { selector: selector.into(), image: Some(image), ..Default::default() });
            let given = MachineSet { namespace: "a".into(), name: "b".into(), template, ..Default::default() };
            assert_eq!(refused_field(set(&given, None)), field, "{url}");
            if field.starts_with("template.image") {
                assert_eq!(refused_field(set(&given, Some(&given))), "", "{url} was stored already");
            }
        }
    }

    #[test]
    fn an_invalid_percentage_or_condition_is_refused_by_its_field() {
        let base = MachineHealthPolicy { name: "p".into(), ..Default::default() };
        for (max_unhealthy, is_valid) in [
            ("", true),
            ("0", true),
            (" 40 % ", true),
            ("100%", true),
            ("101%", false),
            ("-1", false),
            ("2.5%", false),
            ("%", false),
            ("half", false),
        ] {
            let given = MachineHealthPolicy { max_unhealthy: max_unhealthy.into(), ..base.clone() };
            assert_eq!(refused_field(policy(&given)), if is_valid { "" } else { "max_unhealthy" }, "{max_unhealthy}");
        }
        for (name, status, seconds, field) in [
            ("DiskPressure", "True", Some(0), ""),
            ("", "True", Some(1), "node_conditions[0].type"),
            ("ready", "False", Some(1), "node_conditions[0].type"),
            ("Ready", "True", Some(1), "node_conditions[0].status"),
            ("Ready", "false", Some(1), "node_conditions[0].status"),
            ("Ready", "False", None, "node_conditions[0].timeout"),
            ("Ready", "False", Some(-1), "node_conditions[0].timeout"),
        ] {
            let timeout = seconds.map(|seconds| prost_types::Duration { seconds, nanos: 0 });
            let node_conditions = vec![NodeCondition { r#type: name.into(), status: status.into(), timeout }];
            assert_eq!(refused_field(policy(&MachineHealthPolicy { node_conditions, ..base.clone() })), field);
        }
        assert_eq!(refused_field(policy(&MachineHealthPolicy { remediate: true, ..base })), "remediate");
    }
}
