//! The permissions that RBAC is asked about.

use std::fmt;

use muster_text::clip;

/// A permission that RBAC can grant. An empty namespace means all namespaces, and an empty name all objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of a SubjectAccessReview")]
pub struct Right {
    pub verb: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

impl Right {
    /// A right in the notation of `kubectl auth can-i`, where `resource` looks like `deployments.apps/scale`.
    pub fn new(verb: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let [verb, group, resource, subresource, namespace, name] =
            [verb, group, resource, subresource, namespace, name].map(|text| clip(text.to_owned(), 256));
        Self { verb, group, resource, subresource, namespace, name }
    }

    /// The right to read the records of another cluster in the database.
    pub fn on_cluster(name: &str) -> Self {
        Self::new("get", &format!("clusters.{}", muster_api::DOMAIN), "", name)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |before: &str, text: &str| {
            if text.is_empty() { String::new() } else { format!("{before}{}", text.escape_debug()) }
        };
        let Self { verb, group, resource, subresource, namespace, name } = self;
        write!(f, "{verb} {resource}{}{}{}", part(".", group), part("/", subresource), part(" named ", name))?;
        if namespace.is_empty() { f.write_str(" across the cluster") } else { f.write_str(&part(" in ", namespace)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_is_displayed_in_kubectls_notation() {
        assert_eq!(
            Right::new("update", "deployments.apps/scale", "ci", "a\n").to_string(),
            r"update deployments.apps/scale named a\n in ci"
        );
        assert_eq!(
            Right::new("list", "builds.muster.dev", "", "").to_string(),
            "list builds.muster.dev across the cluster"
        );
    }
}
