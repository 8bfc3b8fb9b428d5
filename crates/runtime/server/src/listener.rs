//! Accepting connections up to a limit, and closing idle ones.
//!
//! Each connection uses a file descriptor. A process that runs out of them can neither answer its probes nor reach the
//! store.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::Context as _;
use futures::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// How long a new connection may send nothing.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be idle after its first bytes. The gRPC server pings every 20 s and a watch sends a token
/// every 5 s, so a live client never reaches this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_ADMIN_CONNECTIONS: usize = 64;
const MAX_GRPC_CONNECTIONS: u64 = 50_000;
/// Open files that the gRPC port leaves for the admin port, Postgres, Kubernetes, certificates and the runtime.
const RESERVED_FILES: u64 = 256;

/// Raises the soft limit of open files as far as is useful and allowed.
pub(crate) fn raise_file_limit() -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(MAX_GRPC_CONNECTIONS + RESERVED_FILES).max(soft), hard)
}

/// Which connections may be closed when the listener is full. The oldest of them is closed first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evictable {
    Any,
    /// Only those that have never sent anything. If there is none, the new connection is closed instead.
    Silent,
}

/// The connections that may be closed to make room, by order of arrival. Sending on the channel closes one.
type Candidates = Arc<Mutex<BTreeMap<u64, oneshot::Sender<()>>>>;

/// A bound port.
pub(crate) struct Listener {
    socket: TcpListener,
    permits: Arc<Semaphore>,
    evictable: Evictable,
    candidates: Candidates,
    accepted: u64,
    /// When the warning about being full was last logged.
    warned: Option<Instant>,
}

impl Listener {
    /// The port for probes and metrics. Its requests are short, and a probe must always get in.
    pub(crate) async fn admin(address: SocketAddr) -> anyhow::Result<Self> {
        Self::bind(address, "MUSTER_ADMIN_LISTEN", MAX_ADMIN_CONNECTIONS, Evictable::Any).await
    }

    /// The port for gRPC.
    pub(crate) async fn grpc(address: SocketAddr) -> anyhow::Result<Self> {
        let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let limit = files.saturating_sub(RESERVED_FILES).max(files / 4).min(MAX_GRPC_CONNECTIONS);
        Self::bind(address, "MUSTER_LISTEN", limit.try_into()?, Evictable::Silent).await
    }

    async fn bind(address: SocketAddr, setting: &str, limit: usize, evictable: Evictable) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address}; free it or change {setting}"))?;
        let permits = Arc::new(Semaphore::new(limit));
        Ok(Self { socket, permits, evictable, candidates: Candidates::default(), accepted: 0, warned: None })
    }

    /// Finds room for a new connection, by closing an old one if necessary.
    async fn make_room(&self) -> Option<OwnedSemaphorePermit> {
        loop {
            if let Ok(permit) = self.permits.clone().try_acquire_owned() {
                return Some(permit);
            }
            let (_, evict) = self.candidates.lock().pop_first()?;
            evict.send(()).ok();
            // A connection closes when it is next read. If it is busy writing instead, try the next candidate.
            let freed = tokio::time::timeout(Duration::from_millis(100), self.permits.clone().acquire_owned());
            if let Ok(permit) = freed.await {
                return permit.ok();
            }
        }
    }

    fn warn_full(&mut self) {
        if self.warned.is_none_or(|time| time.elapsed() > Duration::from_secs(60)) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "too many connections are open, so new ones are closed; add replicas, or allow more open files"
            );
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    /// Waits for a connection that there is room for. Others are closed at once.
    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            // Unlike `TcpListener::accept`, axum's accept waits a second after an error instead of spinning.
            let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
            let Some(permit) = self.make_room().await else {
                self.warn_full();
                continue;
            };
            stream.set_nodelay(true).ok();
            self.accepted += 1;
            let (evict, eviction) = oneshot::channel();
            self.candidates.lock().insert(self.accepted, evict);
            let connection = Connection {
                stream,
                number: self.accepted,
                candidates: self.candidates.clone(),
                evictable: self.evictable,
                eviction: Some(eviction),
                idle_timer: Box::pin(sleep(FIRST_BYTE_TIMEOUT)),
                has_spoken: false,
                _permit: permit,
            };
            return (connection, peer);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// An accepted connection. Reads fail once it has been idle for too long, or has been evicted.
pub(crate) struct Connection {
    stream: TcpStream,
    number: u64,
    candidates: Candidates,
    evictable: Evictable,
    /// Signals eviction. `None` once the connection can no longer be evicted.
    eviction: Option<oneshot::Receiver<()>>,
    idle_timer: Pin<Box<Sleep>>,
    /// Whether the client has sent anything.
    has_spoken: bool,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    /// A client that reads server-sent events over HTTP/1.1 sends nothing more, so what it is sent counts as activity.
    fn note_write(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if self.has_spoken && written.is_ready() {
            self.note_activity();
        }
        written
    }

    fn note_activity(&mut self) {
        self.has_spoken = true;
        self.idle_timer.as_mut().reset(Instant::now() + IDLE_TIMEOUT);
        if self.evictable == Evictable::Silent && self.eviction.take().is_some() {
            self.candidates.lock().remove(&self.number);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.candidates.lock().remove(&self.number);
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_read(context, buffer) {
            self.note_activity();
            return Poll::Ready(result);
        }
        let is_evicted = self.eviction.take_if(|eviction| eviction.poll_unpin(context).is_ready()).is_some();
        if !is_evicted {
            ready!(self.idle_timer.poll_unpin(context));
        }
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}
