//! Builders for Kubernetes objects. Times are given as `13:19:19`, all on one day.

use muster_api::Time;
use prost_types::{ListValue, Struct, value::Kind};
use serde_json::{Value, json};

/// A time of day.
pub fn at(time: &str) -> Option<Time> {
    Some(stamp(time).parse().unwrap())
}

/// A time of day, as Kubernetes writes it.
pub fn stamp(time: &str) -> String {
    format!("2026-03-01T{time}Z")
}

/// A JSON object as a `google.protobuf.Struct`.
pub fn to_struct(object: &Value) -> Option<Struct> {
    fn convert(value: &Value) -> prost_types::Value {
        let kind = match value {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(*flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
            Value::String(text) => Kind::StringValue(text.clone()),
            Value::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(convert).collect() }),
            Value::Object(_) => Kind::StructValue(to_struct(value).unwrap()),
        };
        kind.into()
    }
    Some(Struct { fields: object.as_object()?.iter().map(|(key, value)| (key.clone(), convert(value))).collect() })
}

/// A Kubernetes object as JSON.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

fn object(kind: &str, name: &str) -> Object {
    let metadata = json!({"name": name, "namespace": "default", "uid": format!("{kind}-{name}")});
    Object(json!({"kind": kind, "metadata": metadata})).created("13:00:00")
}

/// An object of a CRD, with no spec.
pub fn custom(api_version: &str, kind: &str, name: &str) -> Object {
    object(kind, name).set("apiVersion", api_version)
}

/// A Job with no status.
pub fn job(name: &str) -> Object {
    object("Job", name)
}

/// A pod with one container, `main`, and no status.
pub fn pod(name: &str) -> Object {
    object("Pod", name).set("spec/containers", json!([{"name": "main", "resources": {"limits": {"memory": "64Mi"}}}]))
}

/// A Node with no status.
pub fn node(name: &str) -> Object {
    object("Node", name).set("metadata/namespace", "")
}

/// A Warning Event about an object.
pub fn event(about: &Object, time: &str, reason: &str, message: &str) -> Object {
    let involved = json!({"kind": about.kind(), "name": about.0["metadata"]["name"], "uid": about.uid()});
    let event = object("Event", time).set("involvedObject", involved).set("type", "Warning");
    event
        .set("reason", reason)
        .set("message", message)
        .set("firstTimestamp", stamp(time))
        .set("lastTimestamp", stamp(time))
}

/// The Event in which the controller of `owner` says that it could not create a pod.
pub fn refusal(owner: &Object, time: &str, message: &str) -> Object {
    event(owner, time, "FailedCreate", &format!("Error creating: {message}"))
}

/// A ConfigMap whose content was written at a time.
pub fn config_map(name: &str, content: &str, time: &str) -> Object {
    object("ConfigMap", name)
        .set("data/Dockerfile", content)
        .set("metadata/managedFields", json!([{"time": stamp(time)}]))
}

/// A Deployment.
pub fn deployment(name: &str) -> Object {
    object("Deployment", name)
}

/// A ReplicaSet.
pub fn replica_set(name: &str) -> Object {
    object("ReplicaSet", name)
}

/// A StatefulSet.
pub fn stateful_set(name: &str) -> Object {
    object("StatefulSet", name)
}

impl Object {
    /// Its kind.
    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap()
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap()
    }

    /// Sets the field at a path such as `status/phase`.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('/').fold(&mut self.0, |parent, key| &mut parent[key]) = value.into();
        self
    }

    /// Sets its creation time.
    pub fn created(self, time: &str) -> Self {
        self.set("metadata/creationTimestamp", stamp(time))
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets its controlling owner.
    pub fn owned_by(self, owner: &Self) -> Self {
        let (api_version, name) = (owner.0["apiVersion"].as_str().unwrap_or_default(), &owner.0["metadata"]["name"]);
        self.set(
            "metadata/ownerReferences",
            json!([{"apiVersion": api_version, "kind": owner.kind(), "name": name, "uid": owner.uid(), "controller": true}]),
        )
    }

    /// Marks it as being deleted since a time, with 30 seconds of grace.
    pub fn deleting(self, time: &str) -> Self {
        let deadline = at(time).unwrap() + std::time::Duration::from_secs(30);
        self.set("metadata/deletionTimestamp", deadline.to_string()).set("metadata/deletionGracePeriodSeconds", 30)
    }

    /// Sets a condition, given as `Type=Status`.
    pub fn condition(mut self, condition: &str, time: &str, reason: &str, message: &str) -> Self {
        let (name, status) = condition.split_once('=').unwrap();
        let mut conditions = self.0["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|other| other["type"] != name);
        conditions.push(json!({"type": name, "status": status, "lastTransitionTime": stamp(time), "reason": reason, "message": message}));
        self.0["status"]["conditions"] = conditions.into();
        self
    }

    /// A Job that the controller has started.
    pub fn started(self, time: &str) -> Self {
        self.set("status/startTime", stamp(time))
    }

    /// A Job that has completed.
    pub fn completed(self, time: &str) -> Self {
        self.condition("SuccessCriteriaMet=True", time, "CompletionsReached", "")
            .condition("Complete=True", time, "CompletionsReached", "")
            .set("status/completionTime", stamp(time))
    }

    /// A Job that has failed.
    pub fn failed(self, time: &str, reason: &str) -> Self {
        self.condition("FailureTarget=True", time, reason, "").condition("Failed=True", time, reason, "It went wrong")
    }

    /// A pod that is bound to a Node.
    pub fn scheduled(self, node: &str, time: &str) -> Self {
        self.set("spec/nodeName", node).condition("PodScheduled=True", time, "", "")
    }

    /// A pod whose container is waiting.
    pub fn waiting(self, reason: &str, message: &str) -> Self {
        self.main("state", json!({"waiting": {"reason": reason, "message": message}}))
    }

    /// A pod whose container is running and ready.
    pub fn running(self, time: &str) -> Self {
        let state = json!({"running": {"startedAt": stamp(time)}});
        self.set("status/phase", "Running").condition("Ready=True", time, "", "").main("state", state)
    }

    /// A pod whose container has ended for good.
    pub fn exited(self, time: &str, code: i32, reason: &str, message: &str) -> Self {
        let run = self.run(time, code, reason, message);
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.set("status/phase", phase).condition("Ready=False", time, "", "").main("state", run)
    }

    /// A pod whose container has ended and will be restarted.
    pub fn crashed(self, time: &str, code: i32, reason: &str) -> Self {
        let run = self.run(time, code, reason, "");
        let restarts = self.0["status"]["containerStatuses"][0]["restartCount"].as_i64().unwrap_or(0) + 1;
        let pod = self.main("lastState", run).main("restartCount", restarts.into());
        pod.condition("Ready=False", time, "", "").waiting("CrashLoopBackOff", "back-off restarting")
    }

    fn run(&self, end: &str, code: i32, reason: &str, message: &str) -> Value {
        let start = &self.0["status"]["containerStatuses"][0]["state"]["running"]["startedAt"];
        json!({"terminated": {"exitCode": code, "reason": reason, "message": message, "startedAt": start, "finishedAt": stamp(end)}})
    }

    fn main(mut self, key: &str, value: Value) -> Self {
        let statuses = &mut self.0["status"]["containerStatuses"];
        if statuses.is_null() {
            *statuses = json!([{"name": "main"}]);
        }
        statuses[0][key] = value;
        self
    }
}
