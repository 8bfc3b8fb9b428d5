//! Moving away from a replica of the store that cannot serve.
//!
//! A gRPC channel reconnects only when its connection breaks. A replica that has lost Postgres keeps its connections
//! open, so its clients would stay with it even after the Service has dropped it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response};
use muster_api::error::Fault;
use muster_connect::grpc::{Connection, Destination};
use parking_lot::Mutex;
use tonic::{Status, body::Body, transport::Endpoint};
use tower::ServiceExt;

/// The least time between two reconnections.
const MIN_CONNECTION_AGE: Duration = Duration::from_secs(1);

/// A connection that is replaced when the replica at its other end reports that it cannot serve.
pub(crate) struct ReconnectingChannel {
    destination: Destination,
    /// The connection, and when it was made.
    current: Mutex<(Connection, Instant)>,
}

fn configure(endpoint: Endpoint) -> Endpoint {
    endpoint
        .timeout(Duration::from_secs(40))
        .http2_keep_alive_interval(Duration::from_secs(3))
        .keep_alive_timeout(Duration::from_secs(5))
        // All watches share this connection. A stalled watch may fill its own small window, but must never fill the
        // connection's.
        .initial_stream_window_size(256 << 10)
        .initial_connection_window_size(i32::MAX.unsigned_abs())
}

impl ReconnectingChannel {
    pub(crate) fn new(destination: Destination) -> anyhow::Result<Arc<Self>> {
        let current = Mutex::new((destination.clone().connection(configure)?, Instant::now()));
        Ok(Arc::new(Self { destination, current }))
    }

    pub(crate) async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (connection, made) = self.current.lock().clone();
        let response = connection.oneshot(request).await.map_err(|error| Status::from_error(error.into()))?;
        let fault = Status::from_header_map(response.headers()).and_then(|status| Fault::of(&status));
        if matches!(fault, Some(Fault::StoreNotReady | Fault::StoreUnavailable)) {
            self.replace(made);
        }
        Ok(response.map(Body::new))
    }

    /// Replaces the connection that was made at `made`, unless another call has already replaced it. Calls that are
    /// open on the old connection go on.
    fn replace(&self, made: Instant) {
        let mut current = self.current.lock();
        if current.1 == made
            && made.elapsed() >= MIN_CONNECTION_AGE
            && let Ok(connection) = self.destination.clone().connection(configure)
        {
            *current = (connection, Instant::now());
        }
    }
}
