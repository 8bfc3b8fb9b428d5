//! Both ends of a gRPC connection. Certificates and tokens are read from files again as those change, so that renewing
//! them needs no restart.

mod accept;
mod dial;
mod reload;

pub use accept::Acceptor;
pub use dial::{Connection, Destination, parse_url};

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

const HTTP2: &[u8] = b"h2";

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the one provider that kube and sqlx use too"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
