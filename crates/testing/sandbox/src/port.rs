//! Loopback ports that stay ours while their program restarts.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    time::Duration,
};

use anyhow::Context;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A TCP port. Holding the UDP port of the same number is what keeps other sandboxes off it.
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    /// Any free port.
    pub fn any() -> anyhow::Result<Self> {
        Self::preferring(None)
    }

    /// The preferred port if it is free, or else any.
    pub fn preferring(preferred: Option<u16>) -> anyhow::Result<Self> {
        // Below the range that the kernel hands to outgoing connections.
        let others = (0..1000).map(|_| rand::random_range(15_000..32_000));
        preferred.into_iter().chain(others).find_map(Self::reserve).context("no loopback port is free")
    }

    fn reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { address, _reservation: reservation })
    }

    /// The address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address as an `http://` URL.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// The status and body of a plain HTTP GET; `None` if nothing answers.
pub async fn http_get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let exchange = async {
        let (mut stream, mut response) = (TcpStream::connect(address).await.ok()?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await.ok()?;
        stream.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    };
    tokio::time::timeout(Duration::from_secs(5), exchange).await.ok()?
}
