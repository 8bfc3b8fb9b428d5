//! Muster's own services as tasks, each started again whenever it ends.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use muster_api::v1::{
    build_tracker_server::BuildTrackerServer, machine_health_server::MachineHealthServer,
    worker_registry_server::WorkerRegistryServer,
};
use muster_connect::kubernetes::Cluster;
use muster_domain_service::{Caller, Mandate, Service};
use muster_kube_watcher::Watcher;
use muster_model::Domain;
use muster_observe::{KINDS, WatchedKind};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tonic::{Status, body::Body};
use tower::{ServiceExt, util::BoxCloneSyncService};

use crate::{line::Line, run::World, stage::MANAGED};

/// How long a caller waits for an answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// A way in to a service's API.
pub(crate) type Door = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// One of Muster's services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "they are named for their services")]
pub enum Part {
    Watcher,
    Builds,
    Workers,
    Machines,
}

impl Part {
    /// The Kubernetes kinds that it follows.
    pub(crate) fn follows(self) -> Vec<&'static str> {
        fn of(domain: &impl Domain) -> Vec<&'static str> {
            domain.follows().iter().map(|follow| follow.kind).collect()
        }
        match self {
            Self::Watcher => Vec::new(),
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
        }
    }
}

/// The kinds that some parts follow between them, but for two of which the model never has an object.
pub(crate) fn watched_by(parts: &[Part]) -> Vec<&'static WatchedKind> {
    let followed: Vec<_> = parts.iter().flat_map(|part| part.follows()).collect();
    let is_modelled = |kind| !["Event", "HorizontalPodAutoscaler"].contains(&kind);
    KINDS.iter().filter(|kind| followed.contains(&kind.kind) && is_modelled(kind.kind)).collect()
}

/// The defaults, but for pages that are small enough to make every list several, and for watch rounds that are a little
/// longer, since idle ones are most of what a run costs.
pub(crate) struct Settings {
    watcher: Arc<muster_kube_watcher::Settings>,
    /// For when etcd is restored, which nothing but an audit is sure to find.
    auditing_watcher: Arc<muster_kube_watcher::Settings>,
    builds: muster_build_tracker::Settings,
    workers: muster_worker_registry::Settings,
    machines: muster_machine_health::Settings,
}

impl Settings {
    pub(crate) fn get() -> anyhow::Result<&'static Self> {
        fn parse<T: clap::Args + clap::FromArgMatches>(flags: &[&str]) -> anyhow::Result<T> {
            let command = T::augment_args(clap::Command::new("muster")).mut_args(|arg| arg.env(None));
            let line = ["muster", "--manage-namespaces", MANAGED].iter().chain(flags);
            T::from_arg_matches(&command.try_get_matches_from(line)?).context("cannot read the settings")
        }
        static SETTINGS: OnceLock<Settings> = OnceLock::new();
        if let Some(settings) = SETTINGS.get() {
            return Ok(settings);
        }
        let settings = Self {
            watcher: Arc::new(parse(&["--list-page-size=2", "--watch-round=8s"])?),
            auditing_watcher: Arc::new(parse(&["--list-page-size=2", "--audit-interval=15s"])?),
            builds: parse(&[])?,
            workers: parse(&[])?,
            machines: parse(&[])?,
        };
        Ok(SETTINGS.get_or_init(|| settings))
    }
}

/// One place in a Deployment.
pub(crate) struct Replica {
    pub part: Part,
    pub number: usize,
    /// The process that fills it now.
    running: Mutex<Option<(Arc<Line>, Option<Door>)>>,
}

impl Replica {
    pub(crate) fn new(part: Part, number: usize) -> Arc<Self> {
        Arc::new(Self { part, number, running: Mutex::default() })
    }

    pub(crate) fn line(&self) -> Option<Arc<Line>> {
        self.running.lock().as_ref().map(|(line, _)| line.clone())
    }

    pub(crate) async fn run(self: Arc<Self>, world: World, settings: &'static Settings, audits: bool) {
        // So that the first replica is the first leader.
        sleep(Duration::from_millis(100) * self.number.try_into().unwrap_or(0)).await;
        loop {
            let name = format!("{}/{}", self.part.name(), self.number);
            let line = Line::new(name, world.stage.clone(), world.network.clone());
            world.stage.tell(|| format!("{} starts", line.name));
            let (work, door) = self.start(&world, &line, settings, audits);
            *self.running.lock() = Some((line.clone(), door));
            line.killed.run_until_cancelled(work).await;
            line.killed.cancel();
            *self.running.lock() = None;
            let down_for = *line.down_for.lock();
            sleep(down_for).await;
        }
    }

    fn start(
        &self,
        world: &World,
        line: &Arc<Line>,
        settings: &Settings,
        audits: bool,
    ) -> (BoxFuture<'static, ()>, Option<Door>) {
        let (store, shutdown) = (world.store.client(line.clone()), line.shutdown.clone());
        let cluster = Cluster::over(world.cluster.client(line.clone()), &Default::default());
        let mandate = Mandate::over([MANAGED.to_owned()].into(), Some(cluster.clone()), store.clone());
        let (service, door): (Service, _) = match self.part {
            Part::Watcher => {
                let settings = if audits { &settings.auditing_watcher } else { &settings.watcher };
                let watcher = Watcher::new(settings.clone(), store, cluster, world.kinds.to_vec());
                return (watcher.run(shutdown, drop).boxed(), None);
            }
            Part::Builds => {
                let (service, api) = muster_build_tracker::assemble(&settings.builds, mandate);
                (service, door(BuildTrackerServer::new(api)))
            }
            Part::Workers => {
                let (service, api) = muster_worker_registry::assemble(&settings.workers, mandate);
                (service, door(WorkerRegistryServer::new(api)))
            }
            Part::Machines => {
                let (service, api) = muster_machine_health::assemble(&settings.machines, mandate);
                (service, door(MachineHealthServer::new(api)))
            }
        };
        (service.reconcile(shutdown).boxed(), Some(door))
    }
}

fn door<S>(server: S) -> Door
where
    S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    let admit = |mut request: http::Request<Body>| {
        request.extensions_mut().insert(Caller::anonymous("a workload".to_owned()));
        request
    };
    Door::new(server.map_request(admit).map_err(|never| match never {}))
}

/// A client's way to whichever replicas are running, each in its turn.
pub(crate) fn balanced(replicas: Vec<Arc<Replica>>) -> Door {
    let turn = Arc::new(Mutex::new(0));
    Door::new(tower::service_fn(move |request| {
        let running: Vec<_> = replicas.iter().filter_map(|replica| replica.running.lock().clone()).collect();
        *turn.lock() += 1;
        let chosen = running.get(*turn.lock() % running.len().max(1)).and_then(|(_, door)| door.clone());
        async move {
            let door = chosen.ok_or_else(|| Status::unavailable("no replica is running"))?;
            timeout(PATIENCE, door.oneshot(request)).await.map_err(|_| Status::unavailable("no answer"))?
        }
    }))
}
