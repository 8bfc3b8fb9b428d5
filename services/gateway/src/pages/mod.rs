//! The pages. Each is drawn on the server from the public API, and its URL holds all its filters.
//!
//! A page is a function from a [`Visit`] to a [`Page`](page::Page). `frame` puts the header around it, or turns its error into a page.
//! The script in the browser keeps a page live by fetching the same URL again.

mod action;
mod assets;
mod build;
mod charts;
mod document;
mod finding;
mod frame;
mod list;
mod log;
mod machine;
mod overview;
mod page;
mod parts;
mod pool;
mod record;
mod search;
mod series;
mod sign_in;
mod timeline;
mod visit;
mod worker;

use std::sync::Arc;

use axum::{
    Router,
    routing::{MethodRouter, get},
};
use muster_api::error::Fault;
use muster_model::{
    Kind,
    kinds::{self, Builds, Findings, Fleets, KindInfo, Machines, Pools, Rollouts, Schedules, Workers},
};

use self::{page::Drawn, visit::Visit};
use crate::{api::Method, app::App};

pub(crate) fn routes() -> Router<Arc<App>> {
    let mut router = Router::new()
        .route("/", page(overview::draw))
        .route("/timeline", page(timeline::draw))
        .route("/search", page(search::draw))
        .route("/series", page(series::draw_all))
        .route("/series/{namespace}/{name}", page(series::draw_one));
    for kind in kinds::all() {
        let path = format!("/{}", kind.plural);
        router = router
            .route(&path, page(move |visit| list::draw(kind, visit)))
            .route(&format!("{path}/{{uid}}"), page(move |visit| draw_record(kind, visit)));
        if Method::find(kind.service, &format!("Get{}Log", kind.message)).is_some() {
            router = router.route(&format!("{path}/{{uid}}/log"), page(move |visit| log::draw(kind, visit)));
        }
    }
    router.merge(action::routes()).merge(assets::routes()).merge(sign_in::routes())
}

/// The page for an address that leads nowhere.
pub(crate) fn not_found() -> MethodRouter<Arc<App>> {
    page(async |_| Err(Fault::NotFound.status("there is no page at this address")))
}

fn page<F>(draw: impl Fn(Visit) -> F + Clone + Send + Sync + 'static) -> MethodRouter<Arc<App>>
where
    F: Future<Output = Drawn> + Send + 'static,
{
    get(move |visit: Visit| frame::show(visit.clone(), draw(visit)))
}

/// A kind that has no page of its own gets the plain one, which is drawn from the table of kinds.
async fn draw_record(kind: &'static KindInfo, visit: Visit) -> Drawn {
    match kind.name {
        Findings::NAME => finding::draw(visit).await,
        Builds::NAME => build::draw(visit).await,
        Schedules::NAME => series::draw_schedule(visit).await,
        Pools::NAME => pool::draw(visit).await,
        Rollouts::NAME => pool::draw_rollout(visit).await,
        Workers::NAME => worker::draw(visit).await,
        Machines::NAME => machine::draw(visit).await,
        Fleets::NAME => machine::draw_fleet(visit).await,
        _ => record::draw(kind, visit).await,
    }
}
