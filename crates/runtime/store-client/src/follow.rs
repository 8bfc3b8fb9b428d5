//! A watch of a reconciler's working set that resumes after a broken connection.

use std::time::Duration;

use async_stream::try_stream;
use futures::{StreamExt, stream::BoxStream};
use muster_api::{
    error::Fault,
    store::{
        WatchRequest, WatchResponse,
        watch_request::{Scope, WorkingSet},
    },
};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::{
    backoff::Backoff,
    client::{Store, is_transient, to_store_error},
};

/// The store sends something every five seconds, so this much silence means a dead connection.
pub const WATCH_SILENCE_LIMIT: Duration = Duration::from_secs(45);

impl Store {
    /// Streams a snapshot of these kinds, and then every change. An error is the stream's last item, and means that the
    /// reader must discard its state and start again.
    pub fn follow(&self, kinds: Vec<String>) -> BoxStream<'static, Result<WatchResponse, Status>> {
        let store = self.clone();
        let scope = Some(Scope::WorkingSet(WorkingSet { kinds }));
        let stream = try_stream! {
            let mut after = None;
            let mut in_snapshot = false;
            let mut backoff = Backoff::reconnecting();
            loop {
                let broken = match store.watch(WatchRequest { scope: scope.clone(), after, ..WatchRequest::default() }).await {
                    Err(status) => status,
                    Ok(mut responses) => loop {
                        match next(&mut responses).await {
                            Err(status) => break status,
                            Ok(response) => {
                                after = response.position;
                                in_snapshot = !response.synced;
                                backoff = Backoff::reconnecting();
                                yield response;
                            }
                        }
                    },
                };
                // A position inside a snapshot cannot be resumed from.
                if in_snapshot || !is_transient(&broken) {
                    Err(broken)?;
                }
                backoff.wait().await;
            }
        };
        stream.boxed()
    }
}

async fn next(responses: &mut Streaming<WatchResponse>) -> Result<WatchResponse, Status> {
    match timeout(WATCH_SILENCE_LIMIT, responses.message()).await {
        Ok(Ok(Some(response))) => Ok(response),
        Ok(Err(status)) => Err(to_store_error(status)),
        Ok(Ok(None)) | Err(_) => Err(Fault::StoreUnavailable.status("the store's watch went silent")),
    }
}
