//! The pages of signing in and out.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use http::{StatusCode, Uri, request::Parts};
use maud::html;
use muster_api::v1::GetAccessRequest;
use muster_text::{as_sentence, quote};
use tonic::Code;

use super::document;
use crate::{
    app::{App, Entrance},
    client::Client,
    params::Params,
    sign_in::{CALLBACK_PATH, CODE_PATH, are_equal, can_hold},
};

const FORM_PATH: &str = "/sign-in";
const PROVIDER_PATH: &str = "/sign-in/provider";
const FORM_BYTES: usize = 64 << 10;
/// A longer address would not fit in the cookie that remembers it.
const LONGEST_NEXT: usize = 1200;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(FORM_PATH, get(show_form).post(take_pasted_token))
        .route(PROVIDER_PATH, get(go_to_provider))
        .route(CALLBACK_PATH, get(return_from_provider))
        .route(CODE_PATH, get(redeem_code))
        .route("/sign-out", post(sign_out))
}

/// Where to send a browser whose token is missing or has expired. `None` if signing in would not help.
///
/// A browser that was signed in goes straight to the provider, which usually sends it straight back.
pub(super) fn link(app: &App, had_token: bool, next: &str) -> Option<String> {
    let Entrance::Tokens(provider) = &app.entrance else { return None };
    let path = if had_token && provider.is_some() { PROVIDER_PATH } else { FORM_PATH };
    Some(Params::default().with("next", next).link(path))
}

/// The page to show after signing in. It is always one of the gateway's own, so that a link cannot lead a visitor away.
fn next_page(params: &Params) -> &str {
    let next = params.get("next");
    let is_own = next.starts_with('/') && !next.starts_with("//") && !next.contains('\\');
    if is_own && next.len() <= LONGEST_NEXT && next.chars().all(|c| c.is_ascii_graphic()) { next } else { "/" }
}

async fn show_form(State(app): State<Arc<App>>, uri: Uri) -> Response {
    form(&app, next_page(&Params::of(&uri)), None)
}

fn form(app: &App, next: &str, problem: Option<&str>) -> Response {
    let Entrance::Tokens(provider) = &app.entrance else { return Redirect::to(next).into_response() };
    let body = html! {
        h1 { "Sign in to Muster" }
        @if let Some(problem) = problem {
            p.notice.bad role="alert" { (as_sentence(problem)) }
        }
        @if provider.is_some() {
            p { a.button.primary href=(Params::default().with("next", next).link(PROVIDER_PATH)) { "Sign in with your organization" } }
        }
        form.stacked method="post" action=(FORM_PATH) {
            input type="hidden" name="next" value=(next);
            label for="token" { @if provider.is_some() { "Or paste a Kubernetes token" } @else { "Kubernetes token" } }
            input #token type="password" name="token" required autocomplete="off" autofocus[provider.is_none()];
            button.primary[provider.is_none()] { "Sign in with the token" }
        }
        p.faint {
            code { "kubectl create token ACCOUNT --audience muster.dev" } " makes a token that only Muster accepts. "
            code { "muster ui" } " needs none: it opens these pages through your kubeconfig."
        }
    };
    let status = if problem.is_some() { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
    (status, document::bare("Sign in", &body)).into_response()
}

async fn take_pasted_token(State(app): State<Arc<App>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let fields = Params::parse(&axum::body::to_bytes(body, FORM_BYTES).await.unwrap_or_default());
    let token = fields.get("token").trim_start_matches("Bearer ").trim();
    admit(&app, &head, token, next_page(&fields), "").await
}

/// Stores a token in the browser, if Kubernetes accepts the token. `advice` is added to a refusal.
async fn admit(app: &App, request: &Parts, token: &str, next: &str, advice: &str) -> Response {
    let (Entrance::Tokens(_), Ok(mut client)) = (&app.entrance, Client::of(request, app)) else {
        return Redirect::to(next).into_response();
    };
    if !can_hold(token) {
        return form(app, next, Some("that is not a token; paste it whole, with no quotes or spaces"));
    }
    client.set_token(token);
    match client.access(GetAccessRequest::default()).await {
        // Someone who lacks rights is signed in all the same. The next page says what to ask for.
        Err(status) if status.code() != Code::PermissionDenied => {
            let advice = if status.code() == Code::Unauthenticated { advice } else { "" };
            form(app, next, Some(&format!("{}{advice}", status.message())))
        }
        _ => (AppendHeaders(app.cookies.set_session(token)), Redirect::to(next)).into_response(),
    }
}

async fn go_to_provider(State(app): State<Arc<App>>, uri: Uri) -> Response {
    let params = Params::of(&uri);
    let next = next_page(&params);
    let Entrance::Tokens(Some(provider)) = &app.entrance else { return form(&app, next, None) };
    match provider.begin().await {
        Ok(begun) => {
            let pending =
                Params::default().with("state", begun.state).with("verifier", begun.verifier).with("next", next);
            let cookie = app.cookies.set_pending(pending.link("").trim_start_matches('?'));
            (AppendHeaders([cookie]), Redirect::to(&begun.url)).into_response()
        }
        Err(error) => form(&app, next, Some(&format!("{error:#}"))),
    }
}

async fn return_from_provider(State(app): State<Arc<App>>, request: Parts) -> Response {
    let Entrance::Tokens(Some(provider)) = &app.entrance else { return form(&app, "/", None) };
    let answer = Params::of(&request.uri);
    let pending = Params::parse(app.cookies.pending(&request.headers).unwrap_or_default().as_bytes());
    let next = next_page(&pending);
    if pending.get("state").is_empty() || !are_equal(pending.get("state"), answer.get("state")) {
        return form(&app, next, Some("this sign-in did not begin in this browser, or took too long; try again"));
    }
    let token = match answer.get("error") {
        "" => provider.finish(answer.get("code"), pending.get("verifier")).await.map_err(|error| format!("{error:#}")),
        error => Err(format!("the identity provider refused: {}", quote(error))),
    };
    let response = match token {
        Ok(token) => admit(&app, &request, &token, next, ". The API server must trust this issuer and client ID").await,
        Err(problem) => form(&app, next, Some(&problem)),
    };
    (AppendHeaders([app.cookies.set_pending("")]), response).into_response()
}

/// A code that is wrong or used sets no cookie. The next page then says so, unless the browser is in already.
async fn redeem_code(State(app): State<Arc<App>>, uri: Uri) -> Response {
    let params = Params::of(&uri);
    let secret = match &app.entrance {
        Entrance::Code(code) => code.redeem(params.get("code")),
        _ => None,
    };
    let cookies = secret.map(|secret| app.cookies.set_session(secret)).unwrap_or_default();
    (AppendHeaders(cookies), Redirect::to(next_page(&params))).into_response()
}

async fn sign_out(State(app): State<Arc<App>>) -> Response {
    (AppendHeaders(app.cookies.set_session("")), Redirect::to(FORM_PATH)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_the_gateways_own_pages() {
        let after = |next: &str| next_page(&Params::default().with("next", next)).to_owned();
        assert_eq!(after("/builds?phase=FAILED"), "/builds?phase=FAILED");
        for elsewhere in ["https://a.example", "//a.example", "/\\a.example", "/\t/a.example", "javascript:0", "/é"] {
            assert_eq!(after(elsewhere), "/", "{elsewhere:?}");
        }
    }
}
