//! Muster's own services as tasks, each started again whenever it ends.

use std::{sync::Arc, time::Duration};

use muster_model::Domain;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::network::Link;

/// How long a caller waits for an answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A way in to a service's API.
pub(crate) type ApiChannel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// One of Muster's services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "they are named for their services")]
pub enum Component {
    Watcher,
    Builds,
    Workers,
    Machines,
    Findings,
}

impl Component {
    /// The Kubernetes kinds that it follows.
    pub(crate) fn follows(self) -> Vec<&'static str> {
        fn of(domain: &impl Domain) -> Vec<&'static str> {
            domain.follows().iter().map(|follow| follow.kind).collect()
        }
        match self {
            Self::Watcher | Self::Findings => Vec::new(),
            Self::Builds => of(&muster_build_tracker::rules()),
            Self::Workers => of(&muster_worker_registry::rules()),
            Self::Machines => of(&muster_machine_health::rules()),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Watcher => muster_kube_watcher::LEASE,
            Self::Builds => muster_build_tracker::NAME,
            Self::Workers => muster_worker_registry::NAME,
            Self::Machines => muster_machine_health::NAME,
            Self::Findings => muster_findings::NAME,
        }
    }
}

/// One place in a Deployment.
pub(crate) struct Replica {
    pub component: Component,
    pub number: usize,
    /// The process that fills it now.
    pub running: Mutex<Option<(Arc<Link>, Option<ApiChannel>)>>,
}

impl Replica {
    pub(crate) fn new(component: Component, number: usize) -> Arc<Self> {
        Arc::new(Self { component, number, running: Mutex::default() })
    }

    pub(crate) fn link(&self) -> Option<Arc<Link>> {
        self.running.lock().as_ref().map(|(link, _)| link.clone())
    }
}

/// A client's way to whichever replicas are running, each in its turn.
pub(crate) fn round_robin(replicas: Vec<Arc<Replica>>) -> ApiChannel {
    let turn = Arc::new(Mutex::new(0));
    ApiChannel::new(tower::service_fn(move |request| {
        let running: Vec<_> = replicas.iter().filter_map(|replica| replica.running.lock().clone()).collect();
        *turn.lock() += 1;
        let chosen = running.get(*turn.lock() % running.len().max(1)).and_then(|(_, api_channel)| api_channel.clone());
        async move {
            let api_channel = chosen.ok_or_else(|| Status::unavailable("no replica is running"))?;
            timeout(CALL_TIMEOUT, api_channel.oneshot(request)).await.map_err(|_| Status::unavailable("no answer"))?
        }
    }))
}
