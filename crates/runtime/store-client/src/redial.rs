//! Leaving a replica of the store that cannot serve.
//!
//! A gRPC channel dials again only when its connection breaks. A replica that has lost Postgres keeps its connections
//! open, so its clients would stay with it although the Service has long since dropped it for a healthy one.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use http::{Request, Response};
use muster_api::error::Fault;
use muster_connect::grpc::{Connection, Destination};
use tonic::{Status, body::Body, transport::Endpoint};
use tower::ServiceExt;

/// The least time between two changes of connection.
const PAUSE: Duration = Duration::from_secs(1);

/// A connection that is replaced when the replica at its other end says that it cannot serve.
pub(crate) struct Redialling {
    destination: Destination,
    /// The connection, and when it was made.
    current: Mutex<(Connection, Instant)>,
}

fn tune(endpoint: Endpoint) -> Endpoint {
    endpoint
        .timeout(Duration::from_secs(40))
        .http2_keep_alive_interval(Duration::from_secs(3))
        .keep_alive_timeout(Duration::from_secs(5))
        // Watches share this connection. Stalled ones may fill their own small windows, but never the shared one.
        .initial_stream_window_size(256 << 10)
        .initial_connection_window_size(i32::MAX.unsigned_abs())
}

impl Redialling {
    pub(crate) fn new(destination: Destination) -> anyhow::Result<Arc<Self>> {
        let current = Mutex::new((destination.clone().connection(tune)?, Instant::now()));
        Ok(Arc::new(Self { destination, current }))
    }

    pub(crate) async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (connection, made) = self.lock().clone();
        let response = connection.oneshot(request).await.map_err(|error| Status::from_error(error.into()))?;
        let fault = Status::from_header_map(response.headers()).and_then(|status| Fault::of(&status));
        if matches!(fault, Some(Fault::StoreNotReady | Fault::StoreUnavailable)) {
            self.replace(made);
        }
        Ok(response.map(Body::new))
    }

    /// Replaces the connection that was made at a time, unless that has been done. Its open calls go on.
    fn replace(&self, made: Instant) {
        let mut current = self.lock();
        if current.1 == made
            && made.elapsed() >= PAUSE
            && let Ok(connection) = self.destination.clone().connection(tune)
        {
            *current = (connection, Instant::now());
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Connection, Instant)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
