//! Accepting connections within a limit, and closing those that stay silent.
//!
//! Each connection takes an open file. With none left, a process can neither answer its probes nor reach the store.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use anyhow::Context as _;
use futures::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, Sleep, sleep},
};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// How long a new connection may send nothing.
const FIRST_SILENCE: Duration = Duration::from_secs(10);
/// How long any may. The gRPC server pings every 20 s, so a client that is there is never silent for this long.
const LATER_SILENCE: Duration = Duration::from_secs(60);

const MOST_ADMIN_CONNECTIONS: usize = 64;
const MOST_GRPC_CONNECTIONS: u64 = 50_000;
/// Open files that the gRPC port leaves for the admin port, Postgres, Kubernetes, certificates and the runtime.
const RESERVED_FILES: u64 = 256;

/// Raises the soft limit of open files as far as is useful and allowed.
pub(crate) fn raise_file_limit() -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(MOST_GRPC_CONNECTIONS + RESERVED_FILES).max(soft), hard)
}

/// Which open connection is closed to make room for a new one. It is always the oldest of its sort.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expendable {
    Any,
    /// One that has never sent anything. If there is none, the new one is closed instead.
    Silent,
}

/// The connections that may be closed to make room, by order of arrival. Sending on the channel closes one.
type Candidates = Arc<Mutex<BTreeMap<u64, oneshot::Sender<()>>>>;

fn lock(candidates: &Candidates) -> MutexGuard<'_, BTreeMap<u64, oneshot::Sender<()>>> {
    candidates.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A bound port.
pub(crate) struct Listener {
    socket: TcpListener,
    places: Arc<Semaphore>,
    expendable: Expendable,
    candidates: Candidates,
    accepted: u64,
    /// When it last logged that it is full.
    warned: Option<Instant>,
}

impl Listener {
    /// The port for probes and metrics. Its requests are short, and a probe must always get in.
    pub(crate) async fn admin(address: SocketAddr) -> anyhow::Result<Self> {
        Self::bind(address, "MUSTER_ADMIN_LISTEN", MOST_ADMIN_CONNECTIONS, Expendable::Any).await
    }

    /// The port for gRPC.
    pub(crate) async fn grpc(address: SocketAddr) -> anyhow::Result<Self> {
        let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let limit = files.saturating_sub(RESERVED_FILES).max(files / 4).min(MOST_GRPC_CONNECTIONS);
        Self::bind(address, "MUSTER_LISTEN", limit.try_into()?, Expendable::Silent).await
    }

    async fn bind(address: SocketAddr, setting: &str, limit: usize, expendable: Expendable) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address}; free it or change {setting}"))?;
        let places = Arc::new(Semaphore::new(limit));
        Ok(Self { socket, places, expendable, candidates: Candidates::default(), accepted: 0, warned: None })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// The next connection that there is room for.
    pub(crate) async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            // Unlike the socket's own, this accept waits a second after an error instead of spinning.
            let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
            let Some(place) = self.find_place().await else {
                self.warn_full();
                continue;
            };
            stream.set_nodelay(true).ok();
            self.accepted += 1;
            let (close, closed) = oneshot::channel();
            lock(&self.candidates).insert(self.accepted, close);
            let connection = Connection {
                stream,
                number: self.accepted,
                candidates: self.candidates.clone(),
                expendable: self.expendable,
                closed: Some(closed),
                silence: Box::pin(sleep(FIRST_SILENCE)),
                _place: place,
            };
            return (connection, peer);
        }
    }

    async fn find_place(&self) -> Option<OwnedSemaphorePermit> {
        loop {
            if let Ok(place) = self.places.clone().try_acquire_owned() {
                return Some(place);
            }
            let (_, close) = lock(&self.candidates).pop_first()?;
            close.send(()).ok();
            // A connection closes when it is next read. One that is busy writing is passed over.
            let freed = tokio::time::timeout(Duration::from_millis(100), self.places.clone().acquire_owned());
            if let Ok(place) = freed.await {
                return place.ok();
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

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.next().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.address()
    }
}

/// An accepted connection. Reading it fails once it has been silent for too long, or must make room.
pub(crate) struct Connection {
    stream: TcpStream,
    number: u64,
    candidates: Candidates,
    expendable: Expendable,
    /// `None` once it can no longer be told to make room.
    closed: Option<oneshot::Receiver<()>>,
    silence: Pin<Box<Sleep>>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    fn note_activity(&mut self) {
        self.silence.as_mut().reset(Instant::now() + LATER_SILENCE);
        if self.expendable == Expendable::Silent && self.closed.take().is_some() {
            lock(&self.candidates).remove(&self.number);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.candidates).remove(&self.number);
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
        if self.closed.take_if(|closed| closed.poll_unpin(context).is_ready()).is_none() {
            ready!(self.silence.poll_unpin(context));
        }
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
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
