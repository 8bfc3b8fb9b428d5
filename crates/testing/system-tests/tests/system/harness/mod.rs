//! What the tests stand on: a store, a whole Muster, a proxy that breaks the API server's answers, and a relay
//! whose connections hang.

mod backend;
mod collector;
mod desk;
mod jobs;
mod lab;
mod pgbouncer;
mod proxy;
mod relay;

use std::{fmt::Debug, time::Duration};

pub use backend::{Backend, store_at};
pub use collector::{Collector, Received};
pub use desk::Desk;
pub use jobs::{assert_times_are_the_jobs, run_fleeting_job};
pub use lab::{FOREVER, Lab, time_at};
use muster_api::error::Fault;
pub use pgbouncer::PgBouncer;
pub use proxy::{Mischief, Proxy, write_kubeconfig};
pub use relay::Relay;
use tokio::time::{Instant, sleep};
use tonic::Status;

/// The `muster` that is tested: the one that Cargo built, or the one that `MUSTER_TEST_BINARY` names.
pub fn binary() -> String {
    std::env::var("MUSTER_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_muster-under-test").to_owned())
}

/// Generous, because it is only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Looks until what it sees is as wanted, and returns that.
pub async fn until<T: Debug>(mut look: impl AsyncFnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look().await;
        if wanted(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; last saw {seen:#?}");
        sleep(Duration::from_millis(50)).await;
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

/// The fault of a call that must have failed.
#[track_caller]
pub fn fault<T: Debug>(result: Result<T, Status>) -> Fault {
    let status = result.unwrap_err();
    Fault::of(&status).unwrap_or_else(|| panic!("no reason in {status:?}"))
}

/// Asserts that a call failed with this fault and a message that has these words.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Status>, expected: Fault, words: &str) {
    let status = result.unwrap_err();
    assert_eq!((Fault::of(&status), status.code()), (Some(expected), expected.code()), "{status:?}");
    assert!(status.message().contains(words), "{:?} lacks {words:?}", status.message());
}
