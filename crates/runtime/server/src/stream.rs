//! Streaming to clients that may stop reading.

use std::{pin::pin, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use muster_api::error::Fault;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tracing::Instrument;

/// How long a client may leave a message unread.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The body of a streaming call.
pub type Responses<T> = BoxStream<'static, Result<T, Status>>;

/// Forwards `source` one message at a time. If the client stops reading, `source` is dropped to free its memory, and
/// the client gets a `SlowReader` error when it reads again.
pub fn cut_off_if_slow<T: Send + 'static>(
    source: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Responses<T> {
    let (sender, receiver) = mpsc::channel(1);
    let pump = async move {
        let slow = tokio::select! {
            slow = forward(source, &sender) => slow,
            () = sender.closed() => false,
        };
        if slow {
            let reason = format!("nothing was read for {READ_TIMEOUT:?}; watch again from your last resume token");
            sender.send(Err(Fault::SlowReader.status(reason))).await.ok();
        }
    };
    tokio::spawn(pump.in_current_span());
    ReceiverStream::new(receiver).boxed()
}

/// Returns true if the client left a message unread for too long.
async fn forward<T>(source: impl Stream<Item = T>, sender: &mpsc::Sender<T>) -> bool {
    let mut source = pin!(source);
    while let Some(item) = source.next().await {
        if sender.send_timeout(item, READ_TIMEOUT).await.is_err() {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_stalls_is_cut_off_with_nothing_skipped() {
        let mut responses = cut_off_if_slow(futures::stream::iter(0..).map(Ok));
        assert_eq!(responses.next().await.unwrap().unwrap(), 0);
        tokio::time::sleep(READ_TIMEOUT * 2).await;
        assert_eq!(responses.next().await.unwrap().unwrap(), 1);
        assert_eq!(Fault::of(&responses.next().await.unwrap().unwrap_err()), Some(Fault::SlowReader));
        assert!(responses.next().await.is_none());
    }
}
