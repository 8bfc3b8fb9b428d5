//! The reasons that Muster itself gives. A record may also carry a reason that Kubernetes gave.

/// Why a worker is in its phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
pub(super) enum Reason {
    WaitingForPod,
    Starting,
    Ready,
    NotReady,
    NodeLost,
    CrashLoop,
    StopRequested,
    ScaledDown,
    PoolDeleted,
    PodDeleted,
    PodCompleted,
    PodFailed,
    PodNeverSeen,
    StartTimeout,
    HeartbeatTimeout,
    /// Given only in the answer to a heartbeat whose worker has no record.
    NoSuchWorker,
}

muster_model::compare_with_text!(Reason);

/// The reason of one of a pool's conditions.
#[derive(Clone, Copy, strum::Display)]
pub(super) enum PoolReason {
    AsExpected,

    // Of the condition Degraded.
    Paused,
    Halted,
    Stalled,
    NamespaceNotManaged,
    AutoscalerConflict,
    ReplicasContested,
    ReplacementsLimited,
    QuotaExceeded,
    ProgressDeadlineExceeded,
    RolloutAborted,
    InvalidSpec,

    // Of the condition SettingsValid.
    InvalidAnnotation,

    // Of the condition Updated.
    StatusUnknown,
    RollingOut,
    RolloutPaused,
    RolloutOnDelete,
}

/// A reason why a pool is degraded, and a sentence that explains the reason.
pub(crate) type Degradation = (String, String);
