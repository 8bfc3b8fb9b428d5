//! What the tests stand on: a store, a whole Muster, a proxy that breaks the API server's answers, and a relay
//! whose connections hang.

mod backend;
mod binary;
mod browser;
mod collector;
mod command;
mod curl;
pub mod debian;
mod jobs;
mod lab;
mod pgbouncer;
mod proxy;
mod relay;
mod shared_cluster;
mod store_client;
mod upstream;
mod wait;
mod webhook;

use std::fmt::Debug;

pub use backend::{Backend, store_at};
pub use binary::binary;
pub use browser::{Browser, node_script};
pub use collector::{Collector, ReceivedSpan};
pub use command::{Ran, run, start_dev};
pub use curl::{curl, curl_command};
pub use jobs::{assert_times_are_the_jobs, run_fleeting_job};
pub use lab::{FOREVER, Lab, time_at};
use muster_api::error::Fault;
pub use pgbouncer::PgBouncer;
pub use proxy::{Proxy, ProxyFault, write_kubeconfig};
pub use relay::Relay;
pub use shared_cluster::call_etcd;
pub use store_client::StoreClient;
use tonic::Status;
pub(crate) use upstream::on_both_crds;
pub use upstream::{Crds, upstream};
pub use wait::{PATIENCE, next, until, until_ok};
pub use webhook::Webhook;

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
