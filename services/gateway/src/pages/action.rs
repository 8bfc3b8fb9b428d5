//! Cancelling, retrying and stopping. A `GET` asks whether to, and only the `POST` of its form does it.

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use maud::html;
use muster_api::v1::{Build, CancelBuildRequest, Worker};
use muster_model::kinds::{KindInfo, Record};
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::{
    frame,
    page::{Drawn, Page},
    parts::words,
    record,
    visit::Visit,
};
use crate::{app::App, client::unreadable, params::Params};

#[derive(Clone, Copy)]
struct Action {
    kind: &'static KindInfo,
    verb: &'static str,
    /// What it will do.
    effect: &'static str,
}

const ACTIONS: [Action; 3] = [
    Action {
        kind: Build::INFO,
        verb: "cancel",
        effect: "The build ends as cancelled, and its Job is deleted. Its record stays.",
    },
    Action {
        kind: Build::INFO,
        verb: "retry",
        effect: "A new build starts. It is a copy of a tracked build, or has the present inputs of a managed build's definition.",
    },
    Action {
        kind: Worker::INFO,
        verb: "stop",
        effect: "The worker finishes the work in hand, and then its pod is replaced.",
    },
];

pub(super) fn routes() -> Router<Arc<App>> {
    ACTIONS.into_iter().fold(Router::new(), |router, action| {
        let ask = move |visit: Visit| frame::show(visit.clone(), action.ask(visit));
        router.route(
            &format!("/{}/{{uid}}/{}", action.kind.plural, action.verb),
            get(ask).post(move |visit| action.answer(visit)),
        )
    })
}

impl Action {
    async fn ask(self, visit: Visit) -> Drawn {
        let record = record::get(self.kind, &visit).await?;
        let question = format!("{} the {}?", words(self.verb), record.title());
        // With one id for each form, a double click starts one build.
        let once = Params::default().with("request_id", Uuid::new_v4());
        let body = html! {
            form.state method="post" action=(visit.link_below(&*record, self.verb, once)) {
                h1 { (question) }
                p { (self.effect) }
                p.pager {
                    button.primary { "Yes, " (self.verb) " it" }
                    a.button href=(visit.link_to(&*record)) autofocus { "No, go back" }
                }
            }
        };
        Ok(Page::still(question, body))
    }

    async fn answer(self, visit: Visit) -> Response {
        match self.perform(&visit).await {
            Ok(link) => Redirect::to(&link).into_response(),
            Err(status) => frame::show(visit, async { Err(status) }).await,
        }
    }

    /// Returns the link to the record that the service answers with.
    async fn perform(self, visit: &Visit) -> Result<String, Status> {
        let record = record::get(self.kind, visit).await?;
        // The three requests differ only in their last field, which for a worker is an etag.
        let request = CancelBuildRequest {
            cluster: visit.cluster().to_owned(),
            namespace: record.header().namespace.to_owned(),
            name: String::new(),
            uid: record.header().uid.to_owned(),
            request_id: if self.kind == Build::INFO { visit.params.get("request_id") } else { "" }.to_owned(),
        };
        let method = format!("{}{}", words(self.verb), self.kind.message);
        let answer = visit.client.call_encoded(self.kind.service, &method, request.encode_to_vec().into()).await?;
        Ok(visit.link_to(&*(self.kind.decode)(&answer).map_err(unreadable)?))
    }
}
