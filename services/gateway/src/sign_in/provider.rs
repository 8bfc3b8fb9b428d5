//! OpenID Connect's code flow, with PKCE.
//!
//! The gateway only fetches the ID token. The API server checks its signature, issuer, audience and expiry, whenever a
//! service asks whose token it is.

use anyhow::{Context, anyhow, ensure};
use muster_connect::web::WebClient;
use muster_text::{describe, quote};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet, ExtraTokenFields,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenUrl,
    basic::{BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType},
};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::settings::OidcSettings;

pub(crate) const CALLBACK_PATH: &str = "/sign-in/callback";

/// What OpenID Connect adds to OAuth's token response.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type OauthClient<HasUrls = EndpointSet> = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<IdToken, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    HasUrls,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    HasUrls,
>;

/// The part of a provider's discovery document that the flow needs.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: AuthUrl,
    token_endpoint: TokenUrl,
}

/// An identity provider.
pub(crate) struct Provider {
    issuer: String,
    scopes: Vec<Scope>,
    https: WebClient,
    registered: OauthClient<EndpointNotSet>,
    /// Filled at the first sign-in, so that the gateway starts while the provider is down.
    discovered: OnceCell<OauthClient>,
}

/// A sign-in that has begun.
pub(crate) struct Begun {
    /// The provider's page.
    pub url: String,
    /// The provider sends this back, which shows that the browser began the sign-in itself.
    pub state: String,
    /// Only whoever has this can exchange the provider's code for a token.
    pub verifier: String,
}

impl Provider {
    /// `None` if the settings name no issuer.
    pub fn new(settings: &OidcSettings, public_url: Option<&str>) -> anyhow::Result<Option<Self>> {
        let (Some(issuer), Some(id), Some(public_url)) = (&settings.oidc_issuer, &settings.oidc_client_id, public_url)
        else {
            return Ok(None);
        };
        ensure!(issuer.starts_with("https://"), "MUSTER_OIDC_ISSUER must begin with https://, as Kubernetes requires");
        let mut registered = OauthClient::<EndpointNotSet>::new(ClientId::new(id.clone()))
            .set_redirect_uri(RedirectUrl::new(format!("{public_url}{CALLBACK_PATH}"))?);
        if let Some(secret) = &settings.oidc_client_secret {
            registered = registered.set_client_secret(ClientSecret::new(secret.trim().to_owned()));
        }
        let more_scopes =
            settings.oidc_scopes.iter().map(|scope| scope.trim()).filter(|scope| !["", "openid"].contains(scope));
        Ok(Some(Self {
            issuer: issuer.trim().to_owned(),
            scopes: ["openid"].into_iter().chain(more_scopes).map(|scope| Scope::new(scope.to_owned())).collect(),
            https: WebClient::https_only(settings.oidc_ca.clone().map(|path| ("MUSTER_OIDC_CA", path)))?,
            registered,
            discovered: OnceCell::new(),
        }))
    }

    async fn client(&self) -> anyhow::Result<&OauthClient> {
        let discovered = self.discovered.get_or_try_init(|| self.discover()).await;
        discovered.with_context(|| format!("the identity provider {} cannot be used", self.issuer))
    }

    async fn discover(&self) -> anyhow::Result<OauthClient> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let response = self.https.clone().send(http::Request::get(url).body(Vec::new())?).await?;
        ensure!(response.status().is_success(), "it has no discovery document ({})", response.status());
        let found: Discovery =
            serde_json::from_slice(response.body()).context("its discovery document is malformed")?;
        ensure!(
            found.issuer == self.issuer,
            "it calls itself {}; give that in MUSTER_OIDC_ISSUER",
            quote(&found.issuer)
        );
        Ok(self.registered.clone().set_auth_uri(found.authorization_endpoint).set_token_uri(found.token_endpoint))
    }

    pub(crate) async fn begin(&self) -> anyhow::Result<Begun> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = self.client().await?.authorize_url(CsrfToken::new_random);
        let (url, state) = request.add_scopes(self.scopes.clone()).set_pkce_challenge(challenge).url();
        Ok(Begun { url: url.into(), state: state.into_secret(), verifier: verifier.into_secret() })
    }

    /// Exchanges the provider's code for an ID token.
    pub(crate) async fn finish(&self, code: &str, verifier: &str) -> anyhow::Result<String> {
        let request = self.client().await?.exchange_code(AuthorizationCode::new(code.to_owned()));
        let https = self.https.clone();
        let send = move |request| https.clone().send(request);
        let response = request.set_pkce_verifier(PkceCodeVerifier::new(verifier.to_owned())).request_async(&send).await;
        let response = response.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => anyhow!("the identity provider refused: {}", refusal.error()),
            RequestTokenError::Request(error) => anyhow!("the identity provider does not answer: {}", describe(&error)),
            // The other errors can quote the response, which may hold a token.
            _ => anyhow!("the identity provider's answer is malformed"),
        })?;
        response.extra_fields().id_token.clone().context("the identity provider sent no ID token")
    }
}
