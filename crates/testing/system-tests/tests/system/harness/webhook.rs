//! A webhook on loopback that keeps what it is sent.

use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Redirect};
use http::{HeaderMap, Uri};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use super::wait::until;

/// One request.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

/// The path `/moved` redirects to `/elsewhere`. The first request to `/slow` is never answered.
pub struct Webhook {
    pub url: String,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    _server: JoinSet<()>,
}

impl Webhook {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, deliveries) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let kept = deliveries.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: String| {
            let is_first = !kept.lock().unwrap().iter().any(|earlier: &Delivery| earlier.path == uri.path());
            let body = serde_json::from_str(&body).unwrap_or_default();
            kept.lock().unwrap().push(Delivery { path: uri.path().to_owned(), headers, body });
            match uri.path() {
                "/moved" => Redirect::temporary("/elsewhere").into_response(),
                "/slow" if is_first => std::future::pending().await,
                _ => ().into_response(),
            }
        };
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await.unwrap() });
        Self { url, deliveries, _server: server }
    }

    /// What has been sent to a path so far.
    pub fn sent_to(&self, path: &str) -> Vec<Delivery> {
        self.deliveries.lock().unwrap().iter().filter(|delivery| delivery.path == path).cloned().collect()
    }

    /// Waits until a path has been sent a body that has all these words, and returns that request.
    pub async fn told(&self, path: &str, words: &[&str]) -> Delivery {
        let is_it = |delivery: &Delivery| words.iter().all(|words| delivery.body.to_string().contains(words));
        let sent = until(async || self.sent_to(path), |sent| sent.iter().any(is_it)).await;
        sent.into_iter().find(is_it).unwrap()
    }
}
