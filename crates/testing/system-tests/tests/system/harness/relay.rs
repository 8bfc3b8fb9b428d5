//! A TCP balancer whose connections can hang.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use muster_sandbox::Port;
use rand::seq::SliceRandom;
use tokio::{
    io,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    Hung,
    /// The server's end is closed, and the client is never told.
    Forgotten,
}

struct Shared {
    servers: Vec<SocketAddr>,
    /// Governs the connections that have been neither cut nor forgotten. Dropping it closes them.
    flow: watch::Sender<Flow>,
    forgotten: Vec<watch::Sender<Flow>>,
}

pub struct Relay {
    pub port: Port,
    shared: Arc<Mutex<Shared>>,
    _listener: JoinSet<()>,
}

impl Relay {
    /// Passes each connection to any of `servers` that accepts it.
    pub async fn start(servers: &[SocketAddr]) -> Self {
        let port = Port::any().unwrap();
        let shared = Shared { servers: servers.to_vec(), flow: watch::Sender::new(Flow::Open), forgotten: Vec::new() };
        let (shared, mut listener) = (Arc::new(Mutex::new(shared)), JoinSet::new());
        listener.spawn(listen(TcpListener::bind(port.address()).await.unwrap(), shared.clone()));
        Self { port, shared, _listener: listener }
    }

    /// Sends later connections to `servers`, and leaves the open ones as they are.
    pub fn route_to(&self, servers: &[SocketAddr]) {
        self.shared.lock().unwrap().servers = servers.to_vec();
    }

    /// Closes the open connections, and sends later ones to `servers`. With none, those are closed too.
    pub fn point_at(&self, servers: &[SocketAddr]) {
        self.route_to(servers);
        self.cut();
    }

    /// Stops all traffic, that of later connections included. Returns how many are open.
    pub fn hang(&self) -> usize {
        let shared = self.shared.lock().unwrap();
        shared.flow.send_replace(Flow::Hung);
        shared.flow.receiver_count()
    }

    /// Ends a hang by delivering, late, all that was sent.
    pub fn release(&self) {
        self.shared.lock().unwrap().flow.send_replace(Flow::Open);
    }

    /// Ends a hang by closing the connections.
    pub fn cut(&self) {
        self.shared.lock().unwrap().flow = watch::Sender::new(Flow::Open);
    }

    /// Leaves the open connections silent for good, as a lost host does. Later ones work.
    pub fn forget(&self) {
        let mut shared = self.shared.lock().unwrap();
        let old = std::mem::replace(&mut shared.flow, watch::Sender::new(Flow::Open));
        old.send_replace(Flow::Forgotten);
        shared.forgotten.push(old);
    }

    /// Closes the connections that were forgotten.
    pub fn cut_forgotten(&self) {
        self.shared.lock().unwrap().forgotten.clear();
    }
}

async fn listen(listener: TcpListener, shared: Arc<Mutex<Shared>>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        let shared = shared.lock().unwrap();
        let mut servers = shared.servers.clone();
        servers.shuffle(&mut rand::rng());
        connections.spawn(serve(client, servers, shared.flow.subscribe()));
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(mut client: TcpStream, servers: Vec<SocketAddr>, mut flow: watch::Receiver<Flow>) {
    let mut traffic = Box::pin(async {
        let mut server = TcpStream::connect(&servers[..]).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        io::copy_bidirectional(&mut client, &mut server).await
    });
    loop {
        let now = *flow.borrow_and_update();
        if now == Flow::Forgotten {
            break;
        }
        tokio::select! {
            biased;
            changed = flow.changed() => if changed.is_err() { return },
            _ = &mut traffic, if now == Flow::Open => return,
        }
    }
    drop(traffic);
    let mut sink = io::sink();
    tokio::select! { _ = flow.changed() => (), _ = io::copy(&mut client, &mut sink) => () }
}
