//! Responses of JSON. An error keeps its reason, and gets the HTTP status that goes with their gRPC code.

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, WWW_AUTHENTICATE},
};
use muster_api::error::{Fault, code_name};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// A response of JSON, which ends in a line feed for the sake of a terminal.
pub(super) fn respond(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value}\n")).into_response()
}

/// An error for a program that speaks HTTP.
pub(crate) struct ApiError(pub Status);

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

/// The mapping of `google.rpc.Code`, except that a request that is too large has a status of its own.
pub(crate) fn http_status(status: &Status) -> StatusCode {
    match status.code() {
        _ if Fault::of(status) == Some(Fault::MessageTooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl ApiError {
    pub(super) fn to_value(&self) -> Value {
        let Self(status) = self;
        let mut error = json!({
            "code": http_status(status).as_u16(),
            "status": code_name(status.code()),
            "reason": status.get_details_error_info().map(|info| info.reason).unwrap_or_default(),
            "message": status.message(),
        });
        if let Some(violation) = status.get_details_bad_request().and_then(|mut it| it.field_violations.pop()) {
            error["field"] = violation.field.into();
        }
        json!({"error": error})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (http_status(&self.0), respond(&self.to_value())).into_response();
        if self.0.code() == Code::Unauthenticated {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
