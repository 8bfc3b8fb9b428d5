//! `POST /muster.v1.SERVICE/METHOD`, as gRPC or as JSON.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, header::CONTENT_TYPE};
use muster_api::{error::Fault, limits::PUBLIC_MESSAGE_BYTES};
use serde_json::json;
use tonic::{Status, body::Body};

use super::{error::ApiError, json, methods::Method};
use crate::client::Client;

/// The headers of a gRPC call that are passed on. No cookie is among them, and none of the gateway's own headers.
const FORWARDED_HEADERS: [&str; 4] = ["content-type", "grpc-encoding", "grpc-timeout", "te"];

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub(super) async fn call(method: Method, client: Client, request: Request) -> Response {
    if is_grpc(request.headers()) {
        forward(&method, client, request).await.unwrap_or_else(Status::into_http).into_response()
    } else {
        call_with_json(&method, &client, request).await.map_err(ApiError).into_response()
    }
}

async fn forward(method: &Method, client: Client, request: Request) -> Result<http::Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let mut forwarded = http::Request::post(method.path()).version(http::Version::HTTP_2);
    for (name, value) in head.headers.iter().filter(|(name, _)| FORWARDED_HEADERS.contains(&name.as_str())) {
        forwarded = forwarded.header(name, value);
    }
    let forwarded = forwarded.body(Body::new(body)).map_err(|error| Fault::Internal.status(error.to_string()))?;
    client.send(method.service, forwarded).await
}

/// The body is read as JSON whatever its declared type, because `curl -d` declares a form. No body is an empty request.
async fn call_with_json(method: &Method, client: &Client, request: Request) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, PUBLIC_MESSAGE_BYTES).await.map_err(|_| {
        Fault::MessageTooLarge.status(format!("the request is over {PUBLIC_MESSAGE_BYTES} bytes; send less at a time"))
    })?;
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
    let request = if text.is_empty() { Ok(json!({})) } else { serde_json::from_slice(text) };
    let request =
        request.map_err(|error| Fault::MalformedRequest.status(format!("the request is not JSON: {error}")))?;
    json::call(method, client, request, &head.headers).await
}
