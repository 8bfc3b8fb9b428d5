//! The API for programs: gRPC, every RPC as JSON, the `GET` routes, and the OpenAPI document.
//!
//! All of it comes from the proto descriptors and the table of kinds. A new RPC or kind needs no code here.

mod error;
mod get;
mod json;
mod methods;
mod openapi;
mod post;

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use http::HeaderMap;
use muster_api::error::Fault;
use tonic::service::Routes;

pub(crate) use self::{
    error::{ApiError, http_status},
    methods::Method,
    post::is_grpc,
};
use crate::app::App;

pub(crate) fn routes() -> Router<Arc<App>> {
    let mut router = Router::new().route("/openapi.json", get(openapi::serve)).route("/v1/{*rest}", any(not_found));
    for method in methods::all() {
        router = router.route(&method.path(), post(move |client, request| post::call(method, client, request)));
    }
    for route in get::all() {
        let path = route.path.clone();
        router = router.route(&path, get(move |client, request| get::answer(route, client, request)));
    }
    router
}

/// The answer to a call that no route takes.
pub(crate) async fn not_found(headers: HeaderMap) -> Response {
    if is_grpc(&headers) {
        return Fault::UnknownMethod.status("the gateway serves only the methods of muster.v1").into_http();
    }
    ApiError(Fault::NotFound.status("there is no such route; /openapi.json lists them")).into_response()
}

/// The routes of gRPC's health checks and reflection.
pub(crate) fn built_in(routes: Routes) -> Router<Arc<App>> {
    let services = ["health.v1.Health", "reflection.v1.ServerReflection", "reflection.v1alpha.ServerReflection"];
    let add = |router: Router<_>, name| router.route_service(&format!("/grpc.{name}/{{method}}"), routes.clone());
    services.into_iter().fold(Router::new(), add)
}
