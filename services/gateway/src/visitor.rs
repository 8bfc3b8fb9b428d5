//! Who a request comes from, as the headers that its calls will carry.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::{HeaderName, HeaderValue, header::AUTHORIZATION, request::Parts};
use muster_api::error::Fault;
use muster_connect::grpc::CLIENT_ADDRESS_HEADER;
use muster_telemetry::trace;
use tonic::Status;

use crate::{
    api::ApiError,
    app::{App, Entrance},
    client::Client,
    guard::ClientAddress,
};

impl Client {
    /// The client for a request. It has the request's own token, and none of the request's other headers but its trace.
    pub(crate) fn of(request: &Parts, app: &App) -> Result<Self, Status> {
        let mut client = Self::new(app.transport.clone());
        if let Some(ClientAddress(address)) = request.extensions.get() {
            client.set(CLIENT_ADDRESS_HEADER, &address.to_string());
        }
        client.headers.extend(
            request.headers.get(trace::HEADER).map(|value| (HeaderName::from_static(trace::HEADER), value.clone())),
        );

        let in_cookie = app.cookies.session(&request.headers);
        match (&app.entrance, request.headers.get(AUTHORIZATION), in_cookie) {
            (Entrance::Code(code), _, secret) if code.has_admitted(secret.as_deref()) => {}
            (Entrance::Code(_), ..) => {
                let message =
                    "this browser did not open the link that `muster ui` printed; run `muster ui` again for a new one";
                return Err(Fault::Unauthenticated.status(message));
            }
            (_, Some(header), _) => client.set("authorization", header.to_str().unwrap_or_default()),
            (Entrance::Tokens(_), None, Some(token)) => client.set_token(&token),
            _ => {}
        }
        Ok(client)
    }

    pub(crate) fn set_token(&mut self, token: &str) {
        self.set("authorization", &format!("Bearer {token}"));
    }

    /// Sets a header, or removes it if the value cannot be sent. No header's value is ever logged.
    pub(crate) fn set(&mut self, name: &'static str, value: &str) {
        self.headers.remove(name);
        if let Ok(mut value) = HeaderValue::from_str(value) {
            value.set_sensitive(true);
            self.headers.insert(name, value);
        }
    }
}

impl FromRequestParts<Arc<App>> for Client {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, ApiError> {
        Ok(Self::of(request, app)?)
    }
}
