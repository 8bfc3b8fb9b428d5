//! The secret part of a route. No error here quotes what it was given, and nothing here can be printed.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

const ALERTS_PATH: &str = "/api/v2/alerts";

/// What a destination takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// A CloudEvent, with the headers of Standard Webhooks
    Json,
    /// The message of a Slack incoming webhook
    Slack,
    /// Alerts for Alertmanager's API
    Alertmanager,
}

#[derive(Clone)]
pub(crate) struct Destination {
    pub url: Uri,
    pub format: Format,
    pub authorization: Option<HeaderValue>,
    pub signing_key: Option<Vec<u8>>,
    /// True if a notice about a failed build is to have the failing lines of its log.
    pub wants_failing_lines: bool,
}

impl Destination {
    /// The error finishes a sentence that begins with the name of the setting.
    pub fn new(url: &str, format: Option<Format>) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not an http:// or https:// URL";
        let url: Uri = url.trim().parse().map_err(|_| MALFORMED)?;
        let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(MALFORMED)?;
        let authority = url.authority().ok_or(MALFORMED)?.as_str();
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        // The parser lets an empty host pass, and takes a port that is no number for the default one.
        let (name, port) = (url.host().unwrap_or_default(), url.port());
        if name.is_empty() || host != port.map_or(name.to_owned(), |port| format!("{name}:{}", port.as_str())) {
            return Err("has no host, or a bad port; write HOST or HOST:PORT, and percent-encode any password");
        }
        let path = url.path().trim_end_matches('/');
        let format = format.unwrap_or(match url.host() {
            Some("hooks.slack.com") => Format::Slack,
            _ if path.ends_with(ALERTS_PATH) => Format::Alertmanager,
            _ => Format::Json,
        });
        let path = match format {
            Format::Alertmanager => format!("{}{ALERTS_PATH}", path.trim_end_matches(ALERTS_PATH)),
            _ => url.path().to_owned(),
        };
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("{scheme}://{host}{path}{query}").parse().map_err(|_| MALFORMED)?;

        let mut destination = Self { url, format, authorization: None, signing_key: None, wants_failing_lines: false };
        if let Some(user) = user {
            destination.authorize("Basic", &BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>()))?;
        }
        Ok(destination)
    }

    pub fn authorize(&mut self, scheme: &str, credentials: &str) -> Result<(), &'static str> {
        let header = HeaderValue::from_str(&format!("{scheme} {}", credentials.trim()));
        self.authorization.insert(header.map_err(|_| "has characters that a header cannot hold")?).set_sensitive(true);
        Ok(())
    }

    pub fn sign_with(&mut self, secret: &str) -> Result<(), &'static str> {
        if self.format != Format::Json {
            return Err("signs only the format json; leave it out");
        }
        let key = BASE64_STANDARD.decode(secret.trim().trim_start_matches("whsec_")).ok().filter(|key| key.len() >= 16);
        self.signing_key =
            Some(key.ok_or("is not whsec_ and 16 or more bytes in base64, as from `openssl rand -base64 32`")?);
        Ok(())
    }
}
