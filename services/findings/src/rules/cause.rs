//! Whose fault a record's trouble is, and which cause other records may share with it.

use muster_api::v1::{build::FailureClass, finding::Type};
use muster_causes::{CauseRule, Symptoms};
use muster_model::{
    kinds::{self, ApiService},
    signal::{Signal, Trouble},
};

use super::report::Topic;

/// The things that can be a shared cause. Their names are the `subject_kind` of findings.
#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub(crate) enum Subject {
    Node,
    Zone,
    Registry,
    Image,
    Webhook,
    Quota,
    Secret,
    ConfigMap,
    Rollout,
}

impl Subject {
    pub fn topic(self, namespace: &str, name: &str) -> Topic {
        Topic::new(Type::SharedCause, self.into(), namespace, name)
    }
}

/// The reasons that blame a pod's own Node, if their class is INFRASTRUCTURE.
#[derive(Clone, Copy, strum::EnumString)]
pub(crate) enum NodeFault {
    /// The Node was drained, stopped working or went.
    #[strum(
        serialize = "ContainerLost",
        serialize = "DeletionByPodGC",
        serialize = "DeletionByTaintManager",
        serialize = "EvictionByEvictionAPI",
        serialize = "NodeDeleted",
        serialize = "NodeLost",
        serialize = "NodeNotReady",
        serialize = "NodeShutdown",
        serialize = "ScaleDown",
        serialize = "Terminated"
    )]
    Left,
    /// The kubelet evicted or refused the pod.
    #[strum(
        serialize = "Evicted",
        serialize = "OutOfcpu",
        serialize = "OutOfmemory",
        serialize = "OutOfpods",
        serialize = "TerminationByKubelet",
        serialize = "UnexpectedAdmissionError"
    )]
    Rejected,
    /// The Node could not start the pod.
    #[strum(
        serialize = "ContainerCannotRun",
        serialize = "CreateContainerError",
        serialize = "FailedCreatePodSandBox",
        serialize = "NetworkNotReady",
        serialize = "RunContainerError",
        serialize = "StartError"
    )]
    CouldNotStart,
}

impl NodeFault {
    pub fn of(trouble: &Trouble) -> Option<Self> {
        if trouble.departure.is_empty() { trouble.reason.parse().ok() } else { Some(Self::Left) }
    }

    pub fn leaves_node_ready(self) -> bool {
        !matches!(self, Self::Left)
    }
}

/// The row of the table of causes that a trouble has, if it has one.
pub(crate) fn rule(trouble: &Trouble) -> Option<&'static CauseRule> {
    match trouble.class() {
        FailureClass::Unspecified => CauseRule::find(&trouble.reason, &Symptoms::of(&trouble.message)),
        class => CauseRule::stored(&trouble.reason, class),
    }
}

/// Whose fault a record's trouble is.
pub(crate) fn class(record: &Signal, trouble: &Trouble) -> FailureClass {
    let is_of_machines = kinds::named(&record.kind).is_some_and(|kind| kind.service == ApiService::Machines);
    match (trouble.class(), rule(trouble)) {
        (FailureClass::Unspecified, Some(rule)) => rule.class,
        (FailureClass::Unspecified, None) if is_of_machines => FailureClass::Infrastructure,
        (FailureClass::Unspecified, None) => FailureClass::Unknown,
        (stored, _) => stored,
    }
}

/// The cause that a trouble names, if others could have the same. Zones and rollouts are not named in any trouble.
///
/// Kubernetes gives these names only inside its messages. A trouble that a container's own exit caused names none,
/// because its message may quote anything.
pub(crate) fn shared(record: &Signal, trouble: &Trouble) -> Option<Topic> {
    let (text, class) = (trouble.message.as_str(), class(record, trouble));
    if !matches!(class, FailureClass::Infrastructure | FailureClass::Configuration) {
        return None;
    }
    let is_infrastructure = class == FailureClass::Infrastructure;
    let on_node =
        || Some(Subject::Node.topic("", &record.node)).filter(|_| is_infrastructure && !record.node.is_empty());
    if NodeFault::of(trouble).is_some() || text.contains("no space left on device") {
        return on_node();
    }
    if let Some(image) = between(text, "pull image \"", "\"").or_else(|| between(text, "pulling image \"", "\"")) {
        return Some(match is_infrastructure {
            true => Subject::Registry.topic("", registry_of(image)),
            false => Subject::Image.topic("", image),
        });
    }
    let missing = |kind: &str| between(text, &format!("{kind} \""), "\" not found");
    let named = [
        (Subject::Webhook, "", between(text, "webhook \"", "\"")),
        (Subject::Quota, &record.namespace, between(text, "exceeded quota: ", ",")),
        (Subject::Secret, &record.namespace, missing("secret")),
        (Subject::ConfigMap, &record.namespace, missing("configmap")),
    ];
    named.into_iter().find_map(|(subject, namespace, name)| Some(subject.topic(namespace, name?)))
}

/// The one word between the first `before` and the next `after`.
fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    let (word, _) = text.split_once(before)?.1.split_once(after)?;
    Some(word).filter(|word| (1..=256).contains(&word.len()) && !word.contains(char::is_whitespace))
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => "docker.io",
    }
}
