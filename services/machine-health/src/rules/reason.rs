//! The reasons and condition types that the rules tell apart.

/// Muster's own reasons for a machine's state. A tracked Machine's error keeps its controller's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantNames)]
pub(crate) enum Reason {
    // Starting.
    FindingHost,
    InsufficientResources,
    ClaimingHost,
    Provisioning,
    HostError,
    ProvisioningTimeout,
    AwaitingNode,
    NodeStartupTimeout,
    // The Node.
    NodeReady,
    NodeNotReady,
    NodeNotReadyTimeout,
    NodeCondition,
    NodeConditionTimeout,
    NodeDeleted,
    NodeShutDown,
    NodeNotSeen,
    AmbiguousNode,
    HealthCheckFailed,
    MachineFailed,
    // The host.
    HostDeleted,
    HostReplaced,
    HostTaken,
    HostReleased,
    HostDeprovisioned,
    HostStateUnknown,
    // Being deleted.
    MachineDeleted,
    DeletionStuck,
    ScaledDown,
    Remediated,
    SetDeleted,
    Draining,
    Deprovisioning,
    DeletingNode,
    ReleasingHost,
    OutOfScope,
    // Why Muster does not act.
    Paused,
    NotManaged,
    HostOnHold,
    UnlinkedNode,
}

muster_model::compare_with_text!(Reason);

impl Reason {
    /// Whether a stored reason is one of `reasons`.
    pub(super) fn is_among(text: &str, reasons: &[Self]) -> bool {
        reasons.iter().any(|reason| *text == *reason)
    }
}

/// The reason of an active policy.
#[derive(Clone, Copy, strum::Display, strum::IntoStaticStr)]
pub(super) enum PolicyReason {
    RemediationAllowed,
    TooManyUnhealthy,
}

muster_model::compare_with_text!(PolicyReason);

/// The type of a condition of a Node or a set.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub(crate) enum ConditionType {
    Ready,
    ReplacementLoop,
}

muster_model::compare_with_text!(ConditionType);
