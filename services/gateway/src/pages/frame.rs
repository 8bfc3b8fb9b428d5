//! What surrounds a page: the header, the warning that it is stale, and the pages that stand in for an error.

use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use maud::{Markup, html};
use muster_api::{
    error::Fault,
    v1::{Access, Freshness, GetAccessRequest},
};
use muster_model::kinds;
use muster_text::as_sentence;
use tonic::{Code, Status};

use super::{
    assets, document,
    page::{Drawn, Page},
    parts, sign_in,
    visit::Visit,
};
use crate::{api::http_status, app::Entrance, merge::ALL_CLUSTERS};

/// The kinds in the header. The others are under "More".
const MAIN_KINDS: [&str; 5] = ["findings", "builds", "pools", "rollouts", "machines"];

pub(super) async fn show(visit: Visit, drawing: impl Future<Output = Drawn>) -> Response {
    let cluster = if visit.is_of_all_clusters() { "" } else { visit.cluster() }.to_owned();
    // An update leaves the header as it is. So it is spared this call, which can cost a review for each namespace.
    let asking = async {
        if visit.is_refresh {
            None
        } else {
            visit.client.access(GetAccessRequest { cluster, namespace: String::new() }).await.ok()
        }
    };
    let (access, drawn) = tokio::join!(asking, drawing);
    let (code, page) = match drawn {
        Ok(page) => (StatusCode::OK, page),
        Err(status) if status.code() == Code::Unauthenticated => return ask_to_sign_in(&visit, &status),
        Err(status) => {
            let may_be_refusal = matches!(status.code(), Code::PermissionDenied | Code::Unavailable);
            let is_too_wide = may_be_refusal && visit.namespace().is_empty() && visit.in_path.0.is_empty();
            let limited = access.as_ref().filter(|access| is_too_wide && !access.all_namespaces);
            match limited.map(|access| &access.namespaces[..]) {
                Some([only]) => return Redirect::to(&visit.changed("namespace", only)).into_response(),
                Some(several) => (StatusCode::OK, choice_of_namespace(&visit, several)),
                None => (http_status(&status), error_page(&visit, &status)),
            }
        }
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        (header(&visit, &access.unwrap_or_default()))
        p #connection role="status" {}
        main #main data-live[page.is_live] {
            div #freshness { @if let Some(freshness) = &page.freshness { (doubt(freshness)) } }
            (page.body)
        }
    };
    (code, document::with_body(&page.title, &body)).into_response()
}

fn ask_to_sign_in(visit: &Visit, status: &Status) -> Response {
    let had_token = visit.client.headers.contains_key(http::header::AUTHORIZATION);
    match sign_in::link(&visit.app, had_token, &visit.params.link(&visit.path)).filter(|_| !visit.is_refresh) {
        Some(link) => Redirect::to(&link).into_response(),
        None => document::refusal(status),
    }
}

fn header(visit: &Visit, access: &Access) -> Markup {
    let section = visit.path.split('/').nth(1).unwrap_or_default();
    let item = |name: &str, text: &str| {
        html! { a href=(visit.scope().link(&format!("/{name}"))) aria-current=[(name == section).then_some("page")] { (text) } }
    };
    let services = visit.client.services();
    let plurals = kinds::all().rev().filter(|kind| services.contains(&kind.service)).map(|kind| kind.plural);
    let (mut main, more): (Vec<_>, Vec<_>) = plurals.partition(|plural| MAIN_KINDS.contains(plural));
    main.sort_by_key(|plural| MAIN_KINDS.iter().position(|known| known == plural));
    html! {
        header.top {
            a.brand href=(visit.scope().link("/")) { img src=(assets::link("icon.svg")) alt="" width="22" height="22"; "Muster" }
            nav aria-label="Pages" {
                (item("", "Overview")) (item("timeline", "Timeline"))
                @for plural in main {
                    (item(plural, &parts::words(plural)))
                    @if plural == "builds" { (item("series", "Series")) }
                }
            }
            details.menu {
                summary { "More" }
                div {
                    @for plural in more { (item(plural, &parts::words(plural))) }
                    a href="/openapi.json" { "OpenAPI document" }
                    @if !access.user.is_empty() { p.faint { "Signed in as " (access.user) } }
                    @if matches!(visit.app.entrance, Entrance::Tokens(_)) {
                        form method="post" action="/sign-out" { button { "Sign out" } }
                    }
                }
            }
            form.search role="search" action="/search" {
                (parts::hidden(&visit.scope()))
                input #search type="search" name="q" value=(visit.params.get("q")) placeholder="Find a pod, Job or Node"
                    aria-label="Find a record by name" aria-keyshortcuts="/";
            }
            (scope_form(visit, access))
        }
    }
}

/// Picks the namespace and the cluster. From a record's page it leads to the list of that kind.
fn scope_form(visit: &Visit, access: &Access) -> Markup {
    let (action, kept) = match visit.in_path.0.is_empty() {
        true => (visit.path.as_str(), visit.params.clone()),
        false => (visit.path.split('/').nth(1).unwrap_or_default(), Default::default()),
    };
    let kept = kept.with("namespace", "").with("cluster", "").with("page_token", "");
    let is_unlisted = !visit.namespace().is_empty() && !access.namespaces.iter().any(|name| name == visit.namespace());
    html! {
        form.scope action={ "/" (action.trim_start_matches('/')) } data-submit-on-change {
            (parts::hidden(&kept))
            @if let [own, others @ ..] = &access.clusters[..] {
                @if !others.is_empty() {
                    select name="cluster" aria-label="Cluster" {
                        option value="" { (own) }
                        @for name in others { option selected[name == visit.cluster()] { (name) } }
                        option value=(ALL_CLUSTERS) selected[visit.is_of_all_clusters()] { "All clusters" }
                    }
                }
            }
            select name="namespace" aria-label="Namespace" {
                option value="" { @if access.all_namespaces { "All namespaces" } @else { "Pick a namespace" } }
                @if is_unlisted { option selected { (visit.namespace()) } }
                @for name in &access.namespaces { option selected[name == visit.namespace()] { (name) } }
            }
            noscript { button { "Go" } }
        }
    }
}

/// Says why a page may not reflect the cluster, if it may not.
fn doubt(freshness: &Freshness) -> Markup {
    html! {
        @if freshness.stale || !freshness.problems.is_empty() {
            div.notice.waiting {
                strong {
                    @match freshness.confirmed_through {
                        _ if !freshness.stale && !freshness.conditions.is_empty() => { "Muster itself needs attention." }
                        _ if !freshness.stale => { "Muster cannot see everything." }
                        Some(time) => { "This page may be out of date. It is confirmed only through " (parts::time(Some(time))) "." }
                        None => { "This page is incomplete, because Muster has not listed the cluster yet." }
                    }
                }
                ul { @for problem in freshness.problems.iter().take(5) { li { (problem) } } }
            }
        }
    }
}

fn choice_of_namespace(visit: &Visit, namespaces: &[String]) -> Page {
    let body = html! {
        h1 { "Pick a namespace" }
        p { "You may read the records of these namespaces, but not of the whole cluster at once." }
        ul.choices { @for name in namespaces { li { a.button href=(visit.changed("namespace", name)) { (name) } } } }
    };
    Page::still("Pick a namespace", body)
}

fn error_page(visit: &Visit, status: &Status) -> Page {
    let is_about_record = !visit.in_path.get("uid").is_empty() && Fault::of(status) == Some(Fault::NotFound);
    let may_pass = matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted);
    let (heading, advice) = match status.code() {
        _ if may_pass && visit.is_write => {
            ("Muster did not answer", "The request may have taken effect. Look at the record before you try again.")
        }
        Code::NotFound if is_about_record => (
            "There is no such record",
            "An ended record is pruned once its retention has passed. A record that you may not read looks the same.",
        ),
        Code::NotFound | Code::Unimplemented => ("Nothing is here", ""),
        Code::PermissionDenied => {
            ("You do not have the right to this", "Kubernetes' RBAC decides what you may see and do.")
        }
        Code::Unavailable | Code::DeadlineExceeded => {
            ("Muster cannot be reached", "This says nothing of the cluster itself. The page tries again by itself.")
        }
        Code::ResourceExhausted => ("Muster is busy", "The page tries again by itself."),
        Code::InvalidArgument => ("This address has a mistake", ""),
        Code::FailedPrecondition | Code::Aborted => ("That cannot be done now", ""),
        _ => ("Muster has a fault", ""),
    };
    let body = html! {
        div #error .state {
            h1 { (heading) }
            @if !is_about_record { p { (as_sentence(status.message())) } }
            @if !advice.is_empty() { p.faint { (advice) } }
            p { a.button href="/" { "Go to the overview" } }
        }
    };
    Page { is_live: may_pass && !visit.is_write, ..Page::still(heading, body) }
}
