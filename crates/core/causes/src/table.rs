//! The table of causes, for builds, workers and machines. `docs/causes.md` is made from it.

use muster_api::v1::build::FailureClass::{self, Configuration, Infrastructure, Unknown, Workload};

use crate::scheduling;

/// What is known about a failure, besides its reason.
#[derive(Clone, Copy, Default)]
pub struct Symptoms<'a> {
    /// The words in which Kubernetes or the container runtime reported it.
    pub text: &'a str,
    /// True if every Node that suits an unscheduled pod was out of order.
    pub were_nodes_unavailable: bool,
    /// True if Muster has not seen the Nodes.
    pub are_nodes_unknown: bool,
}

impl<'a> Symptoms<'a> {
    /// The symptoms of a failure of which only the words are known.
    pub fn of(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }

    /// Whether the text has any of `phrases`, which are in lower case.
    fn say(&self, phrases: &[&str]) -> bool {
        let text = self.text.to_lowercase();
        phrases.iter().any(|phrase| text.contains(phrase))
    }
}

/// One cause.
pub struct CauseRule {
    /// The reasons under which records show this cause.
    pub ids: &'static [&'static str],
    /// Whose fault it is.
    pub class: FailureClass,
    /// Whether running the same work again could help.
    pub retryable: bool,
    /// Tells this cause from the later rows that share an id.
    pub when: fn(&Symptoms<'_>) -> bool,
    /// What happened, for the manual.
    pub meaning: &'static str,
    /// What to do about it.
    pub advice: &'static str,
}

impl CauseRule {
    /// The first cause with this id that fits the symptoms.
    pub fn find(id: &str, symptoms: &Symptoms<'_>) -> Option<&'static Self> {
        CAUSES.iter().find(|cause| cause.ids.contains(&id) && (cause.when)(symptoms))
    }

    /// The cause of a record that has stored its id and its class.
    pub fn stored(id: &str, class: FailureClass) -> Option<&'static Self> {
        CAUSES.iter().find(|cause| cause.ids.contains(&id) && cause.class == class)
    }
}

const START_ERRORS: &[&str] = &["StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError"];
const BAD_COMMAND: &[&str] = &[
    "exec: ",
    "exec format error",
    "executable file not found",
    "no command specified",
    "chdir to cwd",
    "unable to find user",
    "no users found",
    "not a directory",
    "memory limit too low",
    "create mountpoint",
    "make mountpoint",
];
const FULL_OR_BROKEN_NODE: &[&str] = &[
    "no space left on device",
    "input/output error",
    "cannot allocate memory",
    "too many open files",
    "resource temporarily unavailable",
    "disk quota exceeded",
];
const RUNTIME_FAULT: &[&str] = &[
    "namespace path",
    "context deadline exceeded",
    "context canceled",
    "cgroup",
    "ttrpc",
    "connection refused",
    "connection reset",
    "broken pipe",
    "is reserved for",
    "already in use",
    "stopped process",
    "sandbox container",
    "nvidia-container-cli",
];
const REGISTRY_FAULT: &[&str] = &[
    "too many requests",
    "toomanyrequests",
    "rate limit",
    "qps exceeded",
    "internal server error",
    "bad gateway",
    "service unavailable",
    "gateway time",
    "i/o timeout",
    "handshake timeout",
    "context deadline exceeded",
    "connection reset",
    "unexpected eof",
    "server misbehaving",
];
const MISSING_VOLUME_SOURCE: &[&str] = &[
    "\" not found",
    "non-existent",
    "hostpath type check failed",
    "does not exist",
    "permissiondenied",
    "invalidargument",
];
const BAD_CLAIM: &[&str] = &["\" not found", "invalidargument", "is not supported", "invalid "];
const OVER_OWN_LIMIT: &[&str] = &["exceeds the total limit", "exceeded its local", "exceeds the limit"];
const NO_CAPACITY: &[&str] = &["insufficient ", "too many pods", "no nodes available", "exceed max volume count"];

const INVALID_PIPELINES: &[&str] = &[
    "CELEvaluationFailed",
    "CouldntGetPipeline",
    "CouldntGetPipelineResult",
    "CouldntGetTask",
    "InvalidMatrixParameterTypes",
    "InvalidParamValue",
    "InvalidPipelineResourceBindings",
    "InvalidPipelineResultReference",
    "InvalidTaskResultReference",
    "InvalidTaskRunSpecs",
    "InvalidWorkspaceBindings",
    "ObjectParameterMissKeys",
    "ParamArrayIndexingInvalid",
    "ParameterMissing",
    "ParameterTypeMismatch",
    "PipelineInvalidGraph",
    "PipelineValidationFailed",
    "RequiredWorkspaceMarkedOptional",
    "ResourceVerificationFailed",
    "TaskRunResolutionFailed",
    "TaskRunValidationFailed",
    "TaskValidationFailed",
];
const INVALID_BUILD_CONFIGS: &[&str] = &[
    "CannotCreateBuildPodSpec",
    "CannotRetrieveServiceAccount",
    "InvalidContextDirectory",
    "InvalidImageReference",
    "InvalidOutputReference",
    "ManageDockerfileFailed",
    "MissingPushSecret",
    "UnresolvableEnvironmentVariable",
];
const TRANSFER_FAILURES: &[&str] = &[
    "ExecutorFailed",
    "FetchImageContentFailed",
    "FetchSourceFailed",
    "PullBuilderImageFailed",
    "PushImageToRegistryFailed",
];

fn always(_: &Symptoms<'_>) -> bool {
    true
}

/// Whether the runtime, and not the program itself, wrote that the command cannot be run.
fn is_exec_failure(symptoms: &Symptoms<'_>) -> bool {
    let last_line = Symptoms::of(symptoms.text.trim().lines().next_back().unwrap_or_default());
    let is_from_runtime = last_line.text.starts_with("exec ") || last_line.say(&["exec user process caused"]);
    is_from_runtime && last_line.say(&["exec format error", "no such file or directory", "permission denied"])
}

fn is_failed_provisioning(symptoms: &Symptoms<'_>) -> bool {
    symptoms.say(&["failed to provision volume"]) && !symptoms.say(BAD_CLAIM)
}

macro_rules! causes {
    ($($ids:expr, $class:ident, retry: $retryable:literal, $when:expr, $meaning:literal, $advice:literal;)*) => {
        &[$(CauseRule { ids: $ids, class: $class, retryable: $retryable, when: $when, meaning: $meaning, advice: $advice }),*]
    };
}

/// Every cause. Of the rows that share an id, the first that fits wins.
pub static CAUSES: &[CauseRule] = causes! {
    // A container ran.
    &["NonZeroExit"], Configuration, retry: false, is_exec_failure,
        "The runtime could not execute the command.",
        "Check that the image is built for the Node's processor, and has the command and its interpreter.";
    &["NonZeroExit", "PodFailed"], Workload, retry: false, always,
        "A container exited with an error.",
        "Read the container's log, and fix the error that it shows.";
    &["OOMKilled"], Workload, retry: false, always,
        "A container used too much memory.",
        "Raise the container's memory limit, or make it use less.";
    &["DeadlineExceeded"], Workload, retry: false, always,
        "It was still running when time ran out.",
        "See in the log where it was when time ran out. Raise activeDeadlineSeconds if it only needs longer.";
    &["LivenessProbeFailed", "StartupProbeFailed"], Workload, retry: false, always,
        "The kubelet killed a container that failed its probe.",
        "Find out why the container did not answer. If it is only slow, raise the probe's timeout or failureThreshold.";
    &["CrashLoop", "CrashLoopBackOff"], Workload, retry: false, always,
        "A container keeps restarting.",
        "Read the log of the container's previous run, and fix what ends it.";
    &["PostStartHookError"], Workload, retry: false, always,
        "A container's postStart hook failed.",
        "Fix the hook, or let it wait until the container is up.";
    &["NotReady"], Workload, retry: false, always,
        "A pod that was ready is not ready now.",
        "Find out why the pod fails its readiness probe.";
    &["HeartbeatTimeout"], Workload, retry: true, always,
        "A worker that had registered went silent.",
        "Check whether the worker hangs, or cannot reach the worker-registry.";
    &["ContainerFailed"], Workload, retry: false, always,
        "One container has failed, and another keeps the pod open.",
        "Read the failed container's log. Then delete the pod, since it will not end by itself.";
    &["SidecarRunning"], Configuration, retry: false, always,
        "The work is done, and a sidecar keeps the pod open.",
        "Make the sidecar an init container with restartPolicy: Always, so that Kubernetes stops it.";

    // A container could not start.
    START_ERRORS, Infrastructure, retry: true,
        |it| it.say(FULL_OR_BROKEN_NODE) || (it.say(RUNTIME_FAULT) && !it.say(BAD_COMMAND)),
        "The Node or its container runtime failed to start the container.",
        "Run it again. If it keeps failing on one Node, check that Node's disk and container runtime.";
    START_ERRORS, Configuration, retry: false, |it| it.say(BAD_COMMAND),
        "The container's command, user or mounts do not fit its image.",
        "Fix the container's command, user or mounts.";
    START_ERRORS, Unknown, retry: true, always,
        "The runtime could not start the container, for a reason that Muster does not know.",
        "Run it again on another Node, to learn whether the Node or the container is at fault.";
    &["CreateContainerConfigError"], Infrastructure, retry: true, |it| it.say(&["failed to sync"]),
        "The kubelet could not read a Secret or ConfigMap in time.",
        "Run it again. If it keeps failing, check the Node's connection to the API server.";
    &["CreateContainerConfigError"], Configuration, retry: false, always,
        "A Secret, a ConfigMap or a key is missing, or the security context does not fit.",
        "Create what is missing, or correct the pod's reference to it.";
    &["ImagePullBackOff"], Infrastructure, retry: true, |it| it.say(REGISTRY_FAULT) || it.say(FULL_OR_BROKEN_NODE),
        "The registry was overloaded, limited the rate or did not answer, or the Node had no room.",
        "Try again later. Against a rate limit, log in to the registry or use a mirror.";
    &["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"], Configuration, retry: false, always,
        "The image does not exist or may not be pulled, or no registry is at its address.",
        "Check the image's name and tag, the pod's imagePullSecrets, and that the Node can reach the registry.";
    &["FailedMount"], Configuration, retry: false, |it| it.say(MISSING_VOLUME_SOURCE),
        "A volume names a Secret, ConfigMap, key or path that does not exist.",
        "Create what the volume names, or correct the name.";
    &["FailedMount"], Unknown, retry: true, |it| it.say(&["unable to attach or mount volumes", "\" not registered"]),
        "A volume was not mounted in time, and no error was reported.",
        "Check that the pod's volumes exist, and that their driver runs on the Node.";
    &["FailedMount", "FailedMapVolume", "FailedAttachVolume"], Infrastructure, retry: true, always,
        "The storage system failed to attach or mount a volume.",
        "Check the storage driver, and whether another Node still holds the volume.";
    &["ProvisioningFailed"], Infrastructure, retry: true, is_failed_provisioning,
        "The storage system failed to make a volume for a claim.",
        "Check the storage provisioner and its quota.";
    &["ProvisioningFailed", "FailedBinding"], Configuration, retry: false, always,
        "A claim asks for storage that the cluster does not offer.",
        "Correct the claim's storage class, or create a volume that fits it.";
    &["FailedCreatePodSandBox"], Configuration, retry: false,
        |it| it.say(&["no runtime for", "runtimehandler", "network-attachment-definition", "memory limit too low"]),
        "The pod asks for a runtime or a network that does not exist, or for too little memory.",
        "Correct the pod's runtimeClassName, networks or memory limit.";
    &["FailedCreatePodSandBox", "NetworkNotReady"], Infrastructure, retry: true, always,
        "The Node could not set up the pod's network or sandbox.",
        "Check the Node's network plugin, and whether its subnet has free addresses.";
    &["NeverStarted", "SlowStart"], Unknown, retry: true, always,
        "The pod does not start, and no error was reported.",
        "Look at the kubelet's log on the pod's Node. A large image may only need more time.";

    // A pod could not be made or placed.
    &["Unschedulable"], Infrastructure, retry: true,
        |it| it.were_nodes_unavailable || it.say(NO_CAPACITY) || scheduling::blames_outage(it.text) || is_failed_provisioning(it),
        "No suitable Node had room or was in order, or the pod's volume could not be made.",
        "Add capacity, repair or uncordon the Nodes, or lower the pod's requests.";
    &["Unschedulable"], Unknown, retry: true, |it| it.are_nodes_unknown && scheduling::may_blame_outage(it.text),
        "The Nodes may have been out of order, and Muster has not seen them.",
        "Check the Nodes' conditions and taints.";
    &["Unschedulable", "SchedulingGated"], Configuration, retry: false, always,
        "No Node or volume matches what the pod asks for, or a scheduling gate holds it.",
        "Correct the pod's node selector, affinity, tolerations, claims or gates.";
    &["FailedCreate"], Infrastructure, retry: true, |it| it.say(&["failed calling webhook", "etcdserver"]),
        "An admission webhook or the API server failed.",
        "Repair the webhook or the API server. The controller keeps trying.";
    &["FailedCreate", "TemplateRejected"], Configuration, retry: false, always,
        "The API server or a policy refuses the pod or the Job.",
        "Change the template as the refusal asks.";
    &["QuotaExceeded"], Configuration, retry: false, always,
        "The pod does not fit the namespace's quota.",
        "Raise the quota, or lower the pod's requests.";
    &["ServiceAccountMissing"], Configuration, retry: false, always,
        "The pod's service account does not exist.",
        "Create the service account, or correct its name.";

    // Kubernetes ended a pod.
    &["Evicted", "TerminationByKubelet"], Workload, retry: false, |it| it.say(OVER_OWN_LIMIT),
        "The pod passed its own storage limit.",
        "Raise the pod's storage limit, or make it write less.";
    &["Evicted", "TerminationByKubelet"], Infrastructure, retry: true, always,
        "The pod was evicted, as when its Node runs short of memory or disk, or shuts down.",
        "Run it again. Requests that cover what the pod uses make it the last to be evicted.";
    &["EvictionByEvictionAPI", "ScaleDown"], Infrastructure, retry: true, always,
        "Its Node was drained.",
        "Run it again. A PodDisruptionBudget protects a pod from drains.";
    &["PreemptionByScheduler", "Preempting"], Infrastructure, retry: true, always,
        "A pod of higher priority took its place.",
        "Run it again, or give it a higher priority.";
    &["OutOfcpu", "OutOfmemory", "OutOfpods", "UnexpectedAdmissionError"], Infrastructure, retry: true, always,
        "The kubelet refused the pod.",
        "Run it again. If one Node keeps refusing pods, check its resources and device plugins.";
    &["NodeNotReady", "NodeNotReadyTimeout", "NodeLost", "DeletionByTaintManager"], Infrastructure, retry: true, always,
        "The Node stopped working.",
        "Check the Node's kubelet, container runtime and network. Work that was on it can run again elsewhere.";
    &["NodeDeleted", "DeletionByPodGC", "ContainerLost", "Terminated", "NodeShutdown"], Infrastructure, retry: true, always,
        "The Node went, shut down or restarted.",
        "Work that was on the Node can run again. Keep work that must not be interrupted off spot instances.";
    &["PodDeleted"], Unknown, retry: true, always,
        "Someone deleted the pod.",
        "The API server's audit log says who deleted the pod.";
    &["NoEvidence", "NodeUnknown"], Unknown, retry: true, always,
        "Muster did not see the pod or the Node that would tell.",
        "Let Muster watch pods and Nodes, or include them in the dump.";

    // A pipeline engine gave the reason.
    INVALID_PIPELINES, Configuration, retry: false, always,
        "Tekton could not find or accept the pipeline, a task or a parameter.",
        "Correct the pipeline or the run as the message asks.";
    INVALID_BUILD_CONFIGS, Configuration, retry: false, always,
        "OpenShift could not use the build's configuration.",
        "Correct the BuildConfig as the message asks.";
    &["InvalidSpec"], Configuration, retry: false, always,
        "Argo refuses the spec of a Workflow or a Rollout.",
        "Correct the spec as the message asks.";
    &["DockerBuildFailed", "PostCommitHookFailed", "SidecarFailed"], Workload, retry: false, always,
        "The build's own commands failed.",
        "Read the log, and fix the error that it shows.";
    &["TaskRunResultLargerThanAllowedLimit"], Workload, retry: false, always,
        "A task wrote results that are too large.",
        "Pass large results through a workspace.";
    &["InitContainerFailed", "InitContainerOOM", "TaskRunStopSidecarFailed"], Infrastructure, retry: true, always,
        "One of Tekton's own containers failed.",
        "Run it again. If it keeps failing, check Tekton's installation and the Node.";
    TRANSFER_FAILURES, Unknown, retry: true, always,
        "Sources, artifacts or images could not be fetched or stored.",
        "Read the log, to learn whether the address or the credentials are wrong, or the server is down.";
    &["RolloutAborted"], Workload, retry: false, always,
        "Argo Rollouts aborted an update, and went back to the stable pods.",
        "Look at the analysis that failed. Then fix the template, or retry the update.";

    // Machines.
    &["NodeCondition", "NodeConditionTimeout"], Infrastructure, retry: true, always,
        "A Node is ready, but reports another fault.",
        "Cordon and drain the Node, and repair what its condition names.";
    &["NodeStartupTimeout"], Infrastructure, retry: true, always,
        "A machine was provisioned, but its Node did not join.",
        "Look at the machine's console, and for certificate requests that wait for approval.";
    &["ProvisioningTimeout", "HostError"], Infrastructure, retry: true, always,
        "A machine could not be provisioned.",
        "Look at the status of the machine's host or infrastructure object.";
    &["DeletionStuck"], Infrastructure, retry: false, always,
        "A Machine has been deleting for over 30 minutes.",
        "Look for a pod that cannot be evicted, a volume that does not detach, or a lifecycle hook.";
};

#[cfg(test)]
mod tests;
