//! The reasons that Kubernetes gives, as far as rules tell them apart.

/// A reason in a pod, a Job or a Deployment, spelled as Kubernetes spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[allow(missing_docs, reason = "Kubernetes documents them")]
pub enum KubeReason {
    // Why a pod or a container waits.
    ContainerCreating,
    CrashLoopBackOff,
    ErrImagePull,
    FailedCreate,
    ImagePullBackOff,
    PodInitializing,
    Unschedulable,

    // Why a container ended.
    ContainerCannotRun,
    ContainerStatusUnknown,
    OOMKilled,
    StartError,
    Unknown,

    // Why a pod was disrupted.
    DeletionByPodGC,
    TerminationByKubelet,

    // Why a Job failed.
    BackoffLimitExceeded,
    DeadlineExceeded,
}

muster_model::compare_with_text!(KubeReason);

impl KubeReason {
    /// The reason with this spelling, if rules know it.
    pub fn of(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}
