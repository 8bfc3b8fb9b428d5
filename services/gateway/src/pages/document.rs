//! The HTML document that every page is in.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use muster_text::as_sentence;
use tonic::Status;

use super::assets;
use crate::api::http_status;

pub(super) fn with_body(title: &str, body: &Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · Muster" }
                link rel="icon" href=(assets::link("icon.svg"));
                link rel="stylesheet" href=(assets::link("muster.css"));
                script type="module" src=(assets::link("muster.js")) {}
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

/// A page with no header, for someone who is not signed in.
pub(super) fn bare(title: &str, body: &Markup) -> Html<String> {
    with_body(
        title,
        &html! { main.narrow { img src=(assets::link("icon.svg")) alt="" width="40" height="40"; (body) } },
    )
}

/// The page for someone who cannot sign in here.
pub(super) fn refusal(status: &Status) -> Response {
    let body = html! { h1 { "Not signed in" } p { (as_sentence(status.message())) } };
    (http_status(status), bare("Not signed in", &body)).into_response()
}
