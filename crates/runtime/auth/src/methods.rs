//! The right that each public method needs, taken from its name and its request.

use std::collections::HashMap;

use bytes::Bytes;
use muster_api::{DOMAIN, error::Fault};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value, prost::Message};
use tonic::Status;

use crate::{identity::Pod, right::Right};

/// These requests are about several kinds. Their handlers check the rights to each kind, and leave out the others.
const OF_SEVERAL_KINDS: [&str; 3] = ["GetAccessRequest", "ListProblemsRequest", "ListTimelineRequest"];

/// The record that a get names by its uid alone.
pub struct RecordAddress {
    /// The record's resource in RBAC rules, such as `builds`.
    pub resource: String,
    /// The cluster. Empty for this one.
    pub cluster: String,
    /// The uid, as the caller gave it.
    pub uid: String,
}

pub(crate) struct Method {
    verb: String,
    resource: String,
    request: MessageDescriptor,
    /// True if a call has many requests. Rights are checked against the first.
    pub is_client_streaming: bool,
}

/// The methods of the public API, by path.
pub(crate) fn all() -> anyhow::Result<HashMap<String, Method>> {
    let pool = DescriptorPool::decode(muster_api::DESCRIPTORS)?;
    let mut methods = HashMap::new();
    for service in pool.services().filter(|service| service.package_name() == "muster.v1") {
        for method in service.methods() {
            let (verb, resource) = verb_and_resource(method.name());
            methods.insert(
                format!("/{}/{}", service.full_name(), method.name()),
                Method { verb, resource, request: method.input(), is_client_streaming: method.is_client_streaming() },
            );
        }
    }
    Ok(methods)
}

fn verb_and_resource(method: &str) -> (String, String) {
    let (verb, noun) =
        method.split_at(method.char_indices().skip(1).find(|(_, c)| c.is_uppercase()).map_or(0, |(at, _)| at));
    // Getting a log needs the right to get its record. The handler then checks the right to the pod's log.
    let (verb, noun) = (verb.to_lowercase(), noun.trim_end_matches("Log").to_lowercase());
    let resource = match verb.as_str() {
        "list" | "watch" | "summarize" => noun,
        "heartbeat" => "workers".to_owned(),
        _ if noun.ends_with('s') => format!("{noun}es"),
        _ => noun.strip_suffix('y').map_or_else(|| format!("{noun}s"), |stem| format!("{stem}ies")),
    };
    let verb = match verb.as_str() {
        "explain" | "wait" => "get",
        "summarize" => "list",
        other => other,
    };
    (verb.to_owned(), format!("{resource}.{DOMAIN}"))
}

impl Method {
    /// The rights that a request needs, its own first. `cluster` is the name of this one.
    pub(crate) fn rights(&self, request: &[u8], cluster: &str, pod: Option<&Pod>) -> Result<Vec<Right>, Status> {
        let mut request = self.decode(request)?;
        // Create, Update and a stream of heartbeats wrap the message that names the namespace, in their first field.
        if self.request.get_field_by_name("cluster").is_none()
            && let Some(record) = request.get_field_by_number(1).and_then(|field| field.as_message().cloned())
        {
            request = record;
        }
        let text = |name| text_field(&request, name);
        let namespace = match (text("namespace"), self.verb.as_str(), pod) {
            (given, "register" | "heartbeat", Some(pod)) if given.is_empty() => pod.namespace.clone(),
            (given, ..) => given,
        };
        // Namespaces of one name in two clusters need not belong to the same people.
        let other = Some(text("cluster")).filter(|name| !name.is_empty() && name != cluster);
        let has_own = !OF_SEVERAL_KINDS.contains(&self.request.name());
        let own = has_own.then(|| Right::new(&self.verb, &self.resource, &namespace, ""));
        Ok(own.into_iter().chain(other.as_deref().map(Right::on_cluster)).collect())
    }

    /// The record that a request is about, if the request is a get that has a uid and no namespace.
    pub(crate) fn address(&self, request: &[u8]) -> Option<RecordAddress> {
        let request = Some(request).filter(|_| self.verb == "get").and_then(|request| self.decode(request).ok())?;
        let [cluster, namespace, uid] = ["cluster", "namespace", "uid"].map(|name| text_field(&request, name));
        let resource = self.resource.split('.').next()?.to_owned();
        (namespace.is_empty() && !uid.is_empty()).then_some(RecordAddress { resource, cluster, uid })
    }

    /// The same request, in a namespace.
    pub(crate) fn in_namespace(&self, request: &[u8], namespace: String) -> Result<Bytes, Status> {
        let mut request = self.decode(request)?;
        let set = request.try_set_field_by_name("namespace", Value::String(namespace));
        set.map_err(|error| Fault::Internal.status(error.to_string()))?;
        Ok(request.encode_to_vec().into())
    }

    fn decode(&self, request: &[u8]) -> Result<DynamicMessage, Status> {
        DynamicMessage::decode(self.request.clone(), request).map_err(|error| {
            Fault::MalformedRequest.status(format!("the request is not a {}: {error}", self.request.name()))
        })
    }
}

fn text_field(message: &DynamicMessage, name: &str) -> String {
    message.get_field_by_name(name).and_then(|field| field.as_str().map(str::to_owned)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use muster_api::v1::*;

    use super::*;

    fn rights(path: &str, request: &[u8]) -> Vec<String> {
        let pod = Pod { namespace: "own".into(), name: "p".into(), uid: "u".into() };
        all().unwrap()[path].rights(request, "here", Some(&pod)).unwrap().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_methods_name_says_its_verb_and_resource() {
        for (method, expected) in [
            ("ListBuilds", "list builds"),
            ("SummarizeBuilds", "list builds"),
            ("WaitBuild", "get builds"),
            ("ExplainWorker", "get workers"),
            ("GetBuildLog", "get builds"),
            ("RetryBuild", "retry builds"),
            ("GetFleetStatus", "get fleetstatuses"),
            ("ListFleetStatuses", "list fleetstatuses"),
            ("DeleteMachineHealthPolicy", "delete machinehealthpolicies"),
        ] {
            let (verb, resource) = verb_and_resource(method);
            assert_eq!(format!("{verb} {resource}"), format!("{expected}.muster.dev"));
        }
    }

    #[test]
    fn the_namespace_is_the_one_that_the_handler_will_read() {
        let update = |namespace: &str| {
            let worker_pool = Some(WorkerPool { namespace: namespace.into(), ..Default::default() });
            UpdateWorkerPoolRequest { worker_pool, ..Default::default() }.encode_to_vec()
        };
        // Of a field that is sent twice, the last counts.
        let twice = [update("mine"), update("theirs"), update("")].concat();
        assert_eq!(UpdateWorkerPoolRequest::decode(&twice[..]).unwrap().worker_pool.unwrap().namespace, "theirs");
        assert_eq!(
            rights("/muster.v1.WorkerRegistry/UpdateWorkerPool", &twice),
            ["update workerpools.muster.dev in theirs"]
        );
        assert_eq!(rights("/muster.v1.WorkerRegistry/StopWorker", &[]), ["stop workers.muster.dev across the cluster"]);
        assert_eq!(rights("/muster.v1.WorkerRegistry/HeartbeatWorker", &[]), ["heartbeat workers.muster.dev in own"]);
        let heartbeat = Some(HeartbeatWorkerRequest { namespace: "ci".into(), ..Default::default() });
        let first = HeartbeatWorkersRequest { heartbeat }.encode_to_vec();
        assert_eq!(
            rights("/muster.v1.WorkerRegistry/HeartbeatWorkers", &first),
            ["heartbeat workers.muster.dev in ci"]
        );
    }

    #[test]
    fn problems_have_no_right_of_their_own() {
        let path = "/muster.v1.MachineHealth/ListProblems";
        let elsewhere = ListProblemsRequest { cluster: "there".into(), ..Default::default() }.encode_to_vec();
        assert!(rights(path, &[]).is_empty());
        assert_eq!(rights(path, &elsewhere), ["get clusters.muster.dev named there across the cluster"]);
    }

    #[test]
    fn another_cluster_needs_a_right_of_its_own() {
        let list = |cluster: &str| {
            let request = ListBuildsRequest { cluster: cluster.into(), namespace: "ci".into(), ..Default::default() };
            rights("/muster.v1.BuildTracker/ListBuilds", &request.encode_to_vec())
        };
        assert_eq!(list("here"), ["list builds.muster.dev in ci"]);
        assert_eq!(list("there")[1], "get clusters.muster.dev named there across the cluster");
    }
}
