//! Waiting for a condition.

use std::{fmt::Debug, fs::File, time::Duration};

use tokio::time::{Instant, sleep};
use tonic::Status;

/// Generous, because it is only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Looks until what it sees is as wanted, and returns that.
pub async fn until<T: Debug>(mut look: impl AsyncFnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look().await;
        if wanted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting; last saw {seen:#?}");
        // A look costs a debug build some 20 ms. So a long wait looks less often, and leaves the cores to other tests.
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_millis(500))).await;
    }
}

/// Calls until the call succeeds with a value that is as wanted, and returns that.
pub async fn until_ok<T: Debug, E: Debug>(look: impl AsyncFnMut() -> Result<T, E>, wanted: impl Fn(&T) -> bool) -> T {
    until(look, |seen| seen.as_ref().is_ok_and(&wanted)).await.unwrap()
}

/// The next message of a stream.
pub async fn next<T>(stream: &mut tonic::Streaming<T>) -> Result<T, Status> {
    let message = tokio::time::timeout(PATIENCE, stream.message()).await.expect("the stream is silent");
    message.map(|message| message.expect("the stream ended with no error"))
}

/// Waits until no other test holds the lock of this name. Dropping the file releases it.
pub async fn lock(name: &str) -> File {
    let file = File::create(format!("{}/{name}.lock", env!("CARGO_TARGET_TMPDIR"))).unwrap();
    tokio::task::spawn_blocking(|| file.lock().map(|()| file)).await.unwrap().unwrap()
}
