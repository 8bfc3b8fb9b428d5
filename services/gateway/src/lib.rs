//! The gateway: the pages, JSON over HTTP and gRPC, on one port.
//!
//! It decides nothing and holds no credential for the store. Each request becomes calls to the domain services with the
//! visitor's own token, so those services remain the only place where rights are checked.
//!
//! `api` serves programs, `pages` serves people, `sign_in` gets a browser its token, and `guard` comes before them all.
//! It may depend on the shared crates, and on no other service.

mod api;
mod app;
mod client;
mod guard;
mod merge;
mod pages;
mod params;
mod settings;
mod sign_in;
mod transport;
mod visitor;

use std::sync::Arc;

use axum::Router;
use muster_auth::Auth;
use muster_model::kinds::ApiService;
use muster_server::{Port, Process, Protocols, health_and_reflection};
use tower::ServiceExt;

use self::{
    app::{App, Entrance},
    guard::Guard,
    sign_in::{OneTimeCode, Provider},
    transport::Direct,
};
pub use self::{
    client::Client,
    merge::{ALL_CLUSTERS, least_fresh},
    params::parse_moment,
    settings::Settings,
    sign_in::{Cookies, can_hold},
    transport::Transport,
};

/// The service's name.
pub const NAME: &str = "gateway";

/// Runs the gateway until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let entrance = match settings.auth {
        Auth::None => Entrance::Open,
        Auth::Kubernetes => {
            Entrance::Tokens(Provider::new(&settings.oidc, settings.public_url.as_deref())?.map(Box::new))
        }
    };
    let is_https = settings.public_url.as_ref().map_or(settings.port.has_tls(), |url| url.starts_with("https:"));
    let app = App {
        transport: Arc::new(Direct::new(&settings.services)?),
        entrance,
        cookies: Cookies::new("muster", is_https),
        trace_url: settings.trace_url.clone(),
    };
    let guard = Guard::new(&settings);

    let mut process = Process::start(NAME, &settings.admin).await?;
    let port = Port::bind(&settings.port, settings.auth == Auth::Kubernetes).await?;
    let built_in = health_and_reflection(&ApiService::PUBLIC.map(ApiService::grpc_name), &mut process);
    let router = router(app, guard, api::built_in(built_in));
    let service = ServiceExt::<http::Request<tonic::body::Body>>::map_response(router, |response| {
        response.map(tonic::body::Body::new)
    });
    port.serve(service, Protocols::Http1And2, &mut process)?;
    // The gateway is of use even while no service answers, because it then says so.
    process.readiness().set(Ok(()));
    process.finish().await
}

/// The gateway as `muster ui` runs it, on a loopback `port`. `transport` adds the user's token to every call.
///
/// Also returns the path that lets one browser in, once, and then takes it to `first_page`.
pub fn for_one_browser(
    transport: Arc<dyn Transport>,
    port: u16,
    trace_url: Option<String>,
    first_page: &str,
) -> (Router, String) {
    let code = OneTimeCode::new();
    let entrance_path = code.path(first_page);
    // Browsers share cookies among the ports of a host, so the name keeps two of these gateways apart.
    let cookies = Cookies::new(&format!("muster-{port}"), false);
    let app = App { transport, entrance: Entrance::Code(code), cookies, trace_url };
    (router(app, Guard::for_loopback(), Router::new()), entrance_path)
}

fn router(app: App, guard: Guard, more: Router<Arc<App>>) -> Router {
    let routes = more.merge(api::routes()).merge(pages::routes()).fallback(pages::not_found().fallback(api::not_found));
    guard.around(routes.with_state(Arc::new(app)))
}
