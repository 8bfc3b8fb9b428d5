//! The CRDs that the modelled cluster has.

use muster_sandbox::{
    machines::{self, METAL3},
    pipelines::TEKTON,
};
use serde_json::{Value, json};

/// Every API but that of Machines, which differs from one workload to the next.
const APIS: [(&str, &[&str]); 9] = [
    ("actions.github.com/v1alpha1", &["EphemeralRunner"]),
    ("argoproj.io/v1alpha1", &["Rollout", "Workflow"]),
    ("build.openshift.io/v1", &["Build"]),
    ("infrastructure.cluster.x-k8s.io/v1beta1", &["Metal3Machine"]),
    ("jobset.x-k8s.io/v1alpha2", &["JobSet"]),
    ("karpenter.sh/v1", &["NodeClaim"]),
    ("kueue.x-k8s.io/v1beta2", &["Workload"]),
    (METAL3, &["BareMetalHost"]),
    (TEKTON, &["PipelineRun", "TaskRun"]),
];

/// The `apiVersion` of a kind that comes from a CRD.
pub(crate) fn api_version_of(kind: &str) -> Option<&'static str> {
    APIS.iter().find(|(_, kinds)| kinds.contains(&kind)).map(|(api_version, _)| *api_version)
}

/// The answer to a request for the list of API groups, or for the kinds of one of them.
pub(super) fn answer(url: &str, machine_api: &'static str) -> Option<Value> {
    let mut apis = APIS.into_iter().chain([(machine_api, machines::kinds(machine_api))]);
    if url == "/apis" {
        let group = |(api, _): (&str, _)| {
            let (name, version) = api.split_once('/').unwrap_or_default();
            json!({"name": name, "versions": [{"groupVersion": api, "version": version}]})
        };
        return Some(
            json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": apis.map(group).collect::<Vec<_>>()}),
        );
    }
    let (api, kinds) = apis.find(|(api, _)| url.strip_prefix("/apis/") == Some(api))?;
    let resource = |kind: &&str| {
        let plural = format!("{}s", kind.to_lowercase());
        json!({"name": plural, "singularName": "", "kind": kind, "namespaced": *kind != "NodeClaim", "verbs": []})
    };
    let resources: Vec<_> = kinds.iter().map(resource).collect();
    Some(json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api, "resources": resources}))
}
