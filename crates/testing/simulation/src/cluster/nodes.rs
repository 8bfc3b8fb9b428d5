//! The scheduler, the kubelets and the bare-metal operator. They take the steps that the sandbox's take.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use muster_observe::drop_nulls;
use muster_sandbox::{
    kubelet::{self, Action},
    manifests::SCRIPT_PREFIX,
    metal,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    etcd::{Etcd, Path, holds_since, merge_condition, text},
    harm,
};

/// The label of the Nodes that take pods. Muster neither makes nor drains them, so where a pod runs is not up to it.
pub(crate) const STATIC_LABEL: &str = "static";

/// Objects as the steps take them, so that each version is parsed once.
struct Parsed<T>(HashMap<String, (Arc<Value>, Option<T>)>);

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: DeserializeOwned> Parsed<T> {
    fn of(&mut self, json: &Arc<Value>) -> Option<&T> {
        let (version, parsed) = self.0.entry(text(&json["metadata"]["uid"]).to_owned()).or_default();
        if !Arc::ptr_eq(version, json) {
            (*version, *parsed) = (json.clone(), T::deserialize(&**json).ok());
        }
        parsed.as_ref()
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    pods: Parsed<Pod>,
    hosts: Parsed<DynamicObject>,
}

impl Nodes {
    /// Returns true if something waits for a time.
    pub(super) fn step(&mut self, etcd: &mut Etcd) -> bool {
        [self.run_pods(etcd), self.run_hosts(etcd)].contains(&true)
    }

    fn run_pods(&mut self, etcd: &mut Etcd) -> bool {
        let (nodes, mut is_waiting) = (etcd.all("Node"), false);
        let names = |wanted: fn(&Value) -> bool| {
            let ready = nodes.iter().filter(|node| holds_since(node, "Ready").is_some() && wanted(node));
            ready.map(|node| text(&node["metadata"]["name"]).to_owned()).collect::<Vec<_>>()
        };
        let (ready, open) = (names(|_| true), names(|node| node["metadata"]["labels"][STATIC_LABEL].is_string()));
        for pod in etcd.all("Pod") {
            let (path, node) = (Path::of(&pod), &pod["spec"]["nodeName"]);
            if node.is_string() && nodes.iter().all(|found| found["metadata"]["name"] != *node) {
                harm::collect_orphan(etcd, &path);
                continue;
            }
            let is_timed = pod["metadata"]["annotations"][format!("{SCRIPT_PREFIX}run-for")].is_string();
            is_waiting |= is_timed && pod["status"]["phase"] == "Running";
            let candidates = if node.is_string() { &ready } else { &open };
            let (Some(pod), now) = (self.pods.of(&pod), etcd.now().into()) else { continue };
            let action = kubelet::step(pod, candidates, now);
            for event in action.iter().flat_map(|action| kubelet::events(pod, action, now)) {
                etcd.record_event(event);
            }
            match action {
                Some(Action::Bind(node)) => {
                    let scheduled =
                        json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": etcd.stamp()});
                    etcd.update(&path, |pod| {
                        pod["spec"]["nodeName"] = json!(node);
                        merge_condition(pod, scheduled);
                    });
                }
                Some(Action::Report(status)) => {
                    let reported = etcd.update(&path, |pod| report(pod, status));
                    let has_failed = |pod: &Value| {
                        pod["status"]["phase"] == "Failed" && pod["metadata"]["deletionTimestamp"].is_null()
                    };
                    reported.filter(|pod| has_failed(pod)).inspect(|pod| harm::note_scripted_failure(etcd, pod));
                }
                Some(Action::Remove) => etcd.remove(&path),
                None => {}
            }
        }
        is_waiting
    }

    fn run_hosts(&mut self, etcd: &mut Etcd) -> bool {
        let mut is_waiting = false;
        for json in etcd.all("BareMetalHost") {
            is_waiting |= text(&json["status"]["provisioning"]["state"]).ends_with("provisioning");
            let Some(host) = self.hosts.of(&json) else { continue };
            let Some(status) = metal::step(host, etcd.now().into()) else { continue };
            let node = metal::booted_node(host, &status);
            etcd.update(&Path::of(&json), |host| json_patch::merge(&mut host["status"], &status));
            if let Some(mut node) = node {
                node["status"]["conditions"][0]["lastTransitionTime"] = json!(etcd.stamp());
                let path = Path::of(&node);
                if etcd.create(node).is_none() {
                    etcd.set_condition(&path, "Ready", true);
                }
            }
        }
        is_waiting
    }
}

fn report(pod: &mut Value, mut status: Value) {
    drop_nulls(&mut status);
    let conditions = status.as_object_mut().and_then(|status| status.remove("conditions"));
    json_patch::merge(&mut pod["status"], &status);
    conditions
        .iter()
        .filter_map(Value::as_array)
        .flatten()
        .for_each(|condition| merge_condition(pod, condition.clone()));
}
