//! Calling an RPC with JSON. The responses of a stream become server-sent events.

use std::convert::Infallible;

use axum::response::{
    IntoResponse, Response,
    sse::{Event, Sse},
};
use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use muster_api::error::Fault;
use muster_text::clip;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::Value;
use tonic::Status;

use super::{
    error::{ApiError, respond},
    methods::Method,
};
use crate::client::{Client, unreadable};

/// Reads a request from JSON. A field that the message lacks is an error, so that a typo cannot widen a request.
pub(super) fn parse(descriptor: MessageDescriptor, request: Value) -> Result<DynamicMessage, Status> {
    DynamicMessage::deserialize(descriptor.clone(), request).map_err(|error| {
        let fields: Vec<_> = descriptor.fields().map(|field| field.name().to_owned()).collect();
        let (name, error, fields) = (descriptor.name(), clip(error.to_string(), 256), fields.join(", "));
        Fault::MalformedRequest.status(format!("the request is not a {name}: {error}; its fields are {fields}"))
    })
}

pub(super) fn to_value(descriptor: MessageDescriptor, encoded: &[u8]) -> Result<Value, Status> {
    muster_api::json::to_value(descriptor, encoded).map_err(unreadable)
}

/// Calls `method`. A watch goes on after the event that the header `Last-Event-ID` names.
pub(super) async fn call(
    method: &Method,
    client: &Client,
    request: Value,
    headers: &HeaderMap,
) -> Result<Response, Status> {
    let (mut request, output) = (parse(method.descriptor.input(), request)?, method.descriptor.output());
    if !method.descriptor.is_server_streaming() {
        let answer = client.call_encoded(method.service, method.name(), request.encode_to_vec().into()).await?;
        return Ok(respond(&to_value(output, &answer)?));
    }

    if let Some(last_seen) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let token = prost_reflect::Value::String(String::from_utf8_lossy(last_seen.as_bytes()).into_owned());
        request.try_set_field_by_name("resume_token", token).map_err(unreadable)?;
    }
    let responses = client.stream(method.service, method.name(), request.encode_to_vec().into()).await?;
    let events = responses.map(move |response| Ok::<_, Infallible>(to_event(&output, response)));
    // This header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
}

/// An event whose ID is the response's resume token. An error is the last event, and is named `failure`.
fn to_event(descriptor: &MessageDescriptor, response: Result<Bytes, Status>) -> Event {
    match response.and_then(|encoded| to_value(descriptor.clone(), &encoded)) {
        Ok(value) => {
            let event = Event::default().data(value.to_string());
            match value["resumeToken"].as_str().filter(|token| !token.contains(char::is_control)) {
                Some(token) => event.id(token),
                None => event,
            }
        }
        Err(status) => Event::default().event("failure").data(ApiError(status).to_value().to_string()),
    }
}
