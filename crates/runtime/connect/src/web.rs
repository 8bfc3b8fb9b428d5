//! Calling a web server outside Muster, such as an identity provider.

use std::{io, path::PathBuf, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::pki_types::CertificateDer;

use crate::grpc::{
    reload::Reloading,
    tls::{certificates, client_config},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A client that speaks only HTTPS, and follows no redirect.
#[derive(Clone)]
pub struct HttpsClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpsClient {
    /// A client that trusts the authorities in a file, or else the system's. The path comes with the name of its setting.
    pub fn new(authorities: Option<(&'static str, PathBuf)>) -> anyhow::Result<Self> {
        match authorities {
            Some(source) => Ok(Reloading::new([source], |[text]| Self::trusting(certificates(text)?))?.get()),
            None => Self::trusting(rustls_native_certs::load_native_certs().certs),
        }
    }

    fn trusting(authorities: Vec<CertificateDer<'static>>) -> anyhow::Result<Self> {
        let connector = HttpsConnectorBuilder::new().with_tls_config(client_config(authorities)?);
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector.https_only().enable_http1().build())))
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
