//! The gateway with no authentication. `security::gateway` has the tests of signing in.

mod api;
mod pages;
mod timeline;

use muster_sandbox::{Replica, Service, manifests};
use serde_json::{Value, json};

use crate::harness::{FOREVER, Lab, curl, until};

impl Lab {
    /// A running gateway with these variables.
    pub async fn gateway(&self, variables: &[(&str, &str)]) -> Replica {
        let mut gateway = self.backend.wiring.gateway(&self.replicas).unwrap();
        gateway.program.command.envs(variables.iter().copied());
        gateway.program.start().unwrap();
        gateway.ready().await.unwrap();
        gateway
    }
}

async fn get(gateway: &Replica, path: &str) -> Value {
    curl(&format!("{}{path}", gateway.grpc.url()), &[]).await.json()
}

async fn post(gateway: &Replica, method: &str, request: Value) -> Value {
    curl(&format!("{}/muster.v1.{method}", gateway.grpc.url()), &["--data", &request.to_string()]).await.json()
}

/// One text of each item of a list.
fn texts<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|item| item.pointer(pointer)?.as_str()).collect()
}
