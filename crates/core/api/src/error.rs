//! Errors as AIP-193 has them: a status code, a sentence, and a stable reason in `google.rpc.ErrorInfo`.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::DOMAIN;

/// Why a call failed. Programs match on the SCREAMING_SNAKE_CASE names, so those never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Fault {
    /// A field of the request is wrong.
    InvalidField,
    /// The filter cannot be read.
    InvalidFilter,
    /// A page or resume token is malformed, or belongs to another request.
    InvalidToken,
    /// A Job template is malformed, or the API server refuses it.
    InvalidTemplate,
    /// The request is over the size limit.
    MessageTooLarge,
    /// The request is not the message that the method takes.
    MalformedRequest,
    /// The server has no such method.
    UnknownMethod,
    /// The call has no token, or one that Kubernetes does not accept.
    Unauthenticated,
    /// The caller lacks a right.
    PermissionDenied,
    /// Kubernetes cannot be asked who the caller is, or what they may do.
    AuthUnavailable,
    /// The caller is making too many calls.
    RateLimited,
    /// There is no such record.
    NotFound,
    /// The store has no cluster of that name.
    UnknownCluster,
    /// A record of that name exists.
    AlreadyExists,
    /// The record has changed since its etag was read.
    StaleEtag,
    /// Muster may not write there.
    NotManaged,
    /// The record is not in a state that allows this.
    WrongState,
    /// Kubernetes cannot be reached.
    KubernetesUnavailable,
    /// The change log no longer reaches back to the position.
    PositionExpired,
    /// The database failed over or was restored since the position or revision was read.
    StoreRestored,
    /// A watching client stopped reading.
    SlowReader,
    /// The server is at its limit of open calls or queued work.
    Overloaded,
    /// The call's deadline passed.
    DeadlineExceeded,
    /// The server is shutting down.
    ShuttingDown,
    /// The gateway cannot reach the service that has the method.
    ServiceUnavailable,
    /// The store cannot be reached, or its database has failed.
    StoreUnavailable,
    /// The store answers, but is starting, migrating or waiting for its database.
    StoreNotReady,
    /// The lease has run out, and nobody else has taken it yet.
    LeaseExpired,
    /// The lease has passed to another holder or incarnation.
    LeaseLost,
    /// The cluster's name is bound to another cluster.
    ClusterMismatch,
    /// A fault in Muster.
    Internal,
}

impl Fault {
    /// The gRPC code that goes with this fault.
    pub fn code(self) -> Code {
        match self {
            Self::InvalidField
            | Self::InvalidFilter
            | Self::InvalidToken
            | Self::InvalidTemplate
            | Self::MalformedRequest => Code::InvalidArgument,
            Self::MessageTooLarge | Self::SlowReader | Self::Overloaded | Self::RateLimited => Code::ResourceExhausted,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::PermissionDenied => Code::PermissionDenied,
            Self::UnknownMethod => Code::Unimplemented,
            Self::NotFound | Self::UnknownCluster => Code::NotFound,
            Self::PositionExpired | Self::StoreRestored => Code::OutOfRange,
            Self::DeadlineExceeded => Code::DeadlineExceeded,
            Self::ShuttingDown
            | Self::ServiceUnavailable
            | Self::StoreUnavailable
            | Self::StoreNotReady
            | Self::AuthUnavailable
            | Self::KubernetesUnavailable
            | Self::LeaseExpired => Code::Unavailable,
            Self::AlreadyExists => Code::AlreadyExists,
            Self::StaleEtag => Code::Aborted,
            Self::NotManaged | Self::WrongState | Self::LeaseLost | Self::ClusterMismatch => Code::FailedPrecondition,
            Self::Internal => Code::Internal,
        }
    }

    /// A status with this fault and a message that names the cause and the fix.
    pub fn status(self, message: impl Into<String>) -> Status {
        Status::with_error_details(self.code(), message, self.details())
    }

    /// A status that blames one field of the request.
    pub fn in_field(self, field: &str, problem: impl Into<String>) -> Status {
        let problem = problem.into();
        let mut details = self.details();
        details.add_bad_request_violation(field, &problem);
        Status::with_error_details(self.code(), format!("{field}: {problem}"), details)
    }

    /// The fault in a status, if Muster made it.
    pub fn of(status: &Status) -> Option<Self> {
        status.get_details_error_info().filter(|info| info.domain == DOMAIN)?.reason.parse().ok()
    }

    fn details(self) -> ErrorDetails {
        ErrorDetails::with_error_info(<&str>::from(self), DOMAIN, HashMap::new())
    }
}

/// The names of gRPC's status codes, indexed by number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The name of a gRPC status code, such as `NOT_FOUND`.
pub fn code_name(code: Code) -> &'static str {
    CODES.get(code as usize).copied().unwrap_or("UNKNOWN")
}

/// Refuses a request that lacks a message.
pub fn required<T>(field: &str, given: Option<T>) -> Result<T, Status> {
    given.ok_or_else(|| Fault::InvalidField.in_field(field, "is required"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_error_carries_its_reason_and_field() {
        let status = Fault::InvalidToken.in_field("page_token", "is malformed");
        assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "page_token: is malformed"));
        assert_eq!(status.get_details_error_info().unwrap().reason, "INVALID_TOKEN");
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, "page_token");
        assert_eq!(Fault::of(&status), Some(Fault::InvalidToken));
        assert_eq!(Fault::of(&Status::unavailable("no route")), None);
    }
}
