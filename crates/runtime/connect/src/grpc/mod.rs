//! Both ends of a gRPC connection. Certificates and tokens are reloaded when their files change, so renewing them needs
//! no restart.

mod accept;
mod dial;
mod reload;
mod tls;

pub use accept::Acceptor;
pub use dial::{Connection, Destination, parse_url};
