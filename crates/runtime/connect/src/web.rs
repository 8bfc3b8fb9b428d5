//! Calling a web server outside Muster, such as an identity provider or a webhook.

use std::{io, path::PathBuf, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, header::RETRY_AFTER};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, builderstates::WantsSchemes};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::grpc::{
    reload::Reloading,
    tls::{certificates, client_config},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A client that follows no redirect.
#[derive(Clone)]
pub struct WebClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl WebClient {
    /// A client that trusts the authorities in a file, or else the system's. The path comes with the name of its setting.
    pub fn new(authorities: Option<(&'static str, PathBuf)>) -> anyhow::Result<Self> {
        Ok(Self::over(tls(authorities)?.https_or_http().enable_http1().build()))
    }

    /// The same, but it refuses plain HTTP.
    pub fn https_only(authorities: Option<(&'static str, PathBuf)>) -> anyhow::Result<Self> {
        Ok(Self::over(tls(authorities)?.https_only().enable_http1().build()))
    }

    fn over(connector: HttpsConnector<HttpConnector>) -> Self {
        Self(Client::builder(TokioExecutor::new()).build(connector))
    }

    /// Sends a request, and reads the whole response.
    pub async fn send(self, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        let exchange = async {
            let (head, body) = self.0.request(request.map(Full::from)).await.map_err(io::Error::other)?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(io::Error::other)?;
            Ok(Response::from_parts(head, body.to_bytes().into()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }
}

/// How long a response's `Retry-After` asks the client to wait. It may be a number of seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(Timestamp::now()).try_into().ok(),
    }
}

fn tls(authorities: Option<(&'static str, PathBuf)>) -> anyhow::Result<HttpsConnectorBuilder<WantsSchemes>> {
    let authorities = match authorities {
        Some(source) => Reloading::new([source], |[text]| certificates(text))?.get(),
        None => rustls_native_certs::load_native_certs().certs,
    };
    Ok(HttpsConnectorBuilder::new().with_tls_config(client_config(authorities)?))
}
