//! Both ends of a gRPC connection. Certificates and tokens are reloaded when their files change, so renewing them needs
//! no restart.

mod accept;
mod connection;
mod dial;
pub(crate) mod reload;
pub(crate) mod tls;

pub use accept::Acceptor;
pub use connection::Connection;
pub use dial::{CLIENT_ADDRESS_HEADER, Destination, GATEWAY_TOKEN_HEADER, parse_public_url, parse_url};
