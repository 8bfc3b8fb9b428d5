//! Everything in one run, and how each of Muster's services is started in it.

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
use muster_domain_service::{Caller, ManagedScope, Service};
use muster_kube_watcher::Watcher;
use muster_observe::SourceInfo;
use parking_lot::Mutex;
use tokio::time::sleep;
use tonic::body::Body;
use tower::ServiceExt;

use crate::{
    cluster::ModelCluster,
    network::{Link, Network},
    process::{ApiChannel, Component, Replica},
    recorder::{MANAGED, Recorder},
    store::ModelStore,
    webhook::Webhook,
};

/// The defaults, but for pages that are small enough to make every list several, and for watch rounds that are a little
/// longer, since idle ones are most of what a run costs. The model has no logs.
pub(crate) struct Settings {
    watcher: Arc<muster_kube_watcher::Settings>,
    /// For when etcd is restored, which nothing but an audit is sure to find.
    auditing_watcher: Arc<muster_kube_watcher::Settings>,
    builds: muster_build_tracker::Settings,
    workers: muster_worker_registry::Settings,
    machines: muster_machine_health::Settings,
    findings: muster_findings::Settings,
}

impl Settings {
    pub(crate) fn get() -> anyhow::Result<&'static Self> {
        fn parse<T: clap::Args + clap::FromArgMatches>(flags: &[&str]) -> anyhow::Result<T> {
            let command = T::augment_args(clap::Command::new("muster")).mut_args(|arg| arg.env(None));
            let arguments = ["muster", "--manage-namespaces", MANAGED].iter().chain(flags);
            T::from_arg_matches(&command.try_get_matches_from(arguments)?).context("cannot read the settings")
        }
        static SETTINGS: OnceLock<Settings> = OnceLock::new();
        if let Some(settings) = SETTINGS.get() {
            return Ok(settings);
        }
        let settings = Self {
            watcher: Arc::new(parse(&["--list-page-size=2", "--capture-logs=false", "--watch-round=8s"])?),
            auditing_watcher: Arc::new(parse(&["--list-page-size=2", "--capture-logs=false", "--audit-interval=15s"])?),
            builds: parse(&["--retry-namespaces", MANAGED])?,
            workers: parse(&[])?,
            machines: parse(&[])?,
            findings: parse(&["--notify-delay=18s", "--webhook-url=http://127.0.0.1/modelled"])?,
        };
        Ok(SETTINGS.get_or_init(|| settings))
    }
}

/// Everything in one run.
#[derive(Clone)]
pub(crate) struct World {
    pub recorder: Arc<Recorder>,
    pub network: Arc<Mutex<Network>>,
    pub store: Arc<ModelStore>,
    pub cluster: Arc<ModelCluster>,
    pub webhook: Arc<Webhook>,
    /// What the watcher watches.
    pub kinds: Arc<[&'static SourceInfo]>,
    pub replicas: Arc<[Arc<Replica>]>,
}

impl World {
    pub(crate) fn replicas(&self, component: Component) -> Vec<Arc<Replica>> {
        self.replicas.iter().filter(|replica| replica.component == component).cloned().collect()
    }

    /// Runs a replica for ever, and starts it again whenever it ends.
    pub(crate) async fn run_replica(self, replica: Arc<Replica>, settings: &'static Settings, audits: bool) {
        // So that the first replica is the first leader.
        sleep(Duration::from_millis(100) * replica.number.try_into().unwrap_or(0)).await;
        loop {
            let name = format!("{}/{}", replica.component.name(), replica.number);
            let link = Link::new(name, self.recorder.clone(), self.network.clone());
            self.recorder.log(|| format!("{} starts", link.name));
            let (work, api_channel) = self.start(replica.component, &link, settings, audits);
            *replica.running.lock() = Some((link.clone(), api_channel));
            link.killed.run_until_cancelled(work).await;
            link.killed.cancel();
            *replica.running.lock() = None;
            let down_for = *link.down_for.lock();
            sleep(down_for).await;
        }
    }

    fn start(
        &self,
        component: Component,
        link: &Arc<Link>,
        settings: &Settings,
        audits: bool,
    ) -> (BoxFuture<'static, ()>, Option<ApiChannel>) {
        let (store, shutdown) = (self.store.client(link.clone()), link.shutdown.clone());
        let cluster = Cluster::over(self.cluster.client(link.clone()), &Default::default());
        let managed_scope = ManagedScope::over([MANAGED.to_owned()].into(), Some(cluster.clone()), store.clone());
        let (service, api_channel): (Service, _) = match component {
            Component::Watcher => {
                let settings = if audits { &settings.auditing_watcher } else { &settings.watcher };
                let watcher = Watcher::new(settings.clone(), store, cluster, self.kinds.to_vec());
                return (watcher.run(shutdown, drop).boxed(), None);
            }
            Component::Builds => {
                let (service, api) = muster_build_tracker::assemble(&settings.builds, managed_scope);
                (service, api_channel(BuildTrackerServer::new(api)))
            }
            Component::Workers => {
                let (service, api) = muster_worker_registry::assemble(&settings.workers, managed_scope);
                (service, api_channel(WorkerRegistryServer::new(api)))
            }
            Component::Machines => {
                let (service, api) = muster_machine_health::assemble(&settings.machines, managed_scope);
                (service, api_channel(MachineHealthServer::new(api)))
            }
            Component::Findings => {
                let scope = ManagedScope::over(Default::default(), None, store);
                let transport = self.webhook.transport(link.clone());
                #[allow(clippy::expect_used, reason = "the settings are constants")]
                let (service, _, monitor) =
                    muster_findings::assemble(&settings.findings, &scope, transport).expect("its route is valid");
                let work = futures::future::select(service.reconcile(shutdown).boxed(), monitor.run().boxed());
                return (work.map(drop).boxed(), None);
            }
        };
        (service.reconcile(shutdown).boxed(), Some(api_channel))
    }
}

fn api_channel<S>(server: S) -> ApiChannel
where
    S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    let admit = |mut request: http::Request<Body>| {
        request.extensions_mut().insert(Caller::anonymous("a workload".to_owned()));
        request
    };
    ApiChannel::new(server.map_request(admit).map_err(|never| match never {}))
}
