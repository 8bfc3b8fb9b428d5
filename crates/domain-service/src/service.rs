//! Starting a domain service.

use std::{sync::Arc, time::Duration};

use muster_api::{duration, store::InterruptLeaseRequest};
use muster_auth::{Clientele, Gate};
use muster_kube_access::ManageSettings;
use muster_model::{Domain, Kind, Role};
use muster_reconcile::{Performer, lead};
use muster_server::{AdminSettings, Grpc, GrpcService, GrpcSettings, Process};
use muster_store_client::{Election, LeaseSettings, Store};

use crate::{Records, Tally, census::Census, freshness::Gauge};

/// The settings that every domain service has.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings<const PORT: u16, const ADMIN_PORT: u16> {
    /// How old Muster's view of the cluster may be before answers are called stale
    #[arg(long, env = "MUSTER_STALE_AFTER", default_value = "30s", value_parser = parse_stale_after)]
    stale_after: Duration,
    #[command(flatten)]
    pub(crate) store: muster_store_client::Settings,
    #[command(flatten)]
    lease: LeaseSettings,
    #[command(flatten)]
    grpc: GrpcSettings<PORT>,
    #[command(flatten)]
    auth: muster_auth::Settings,
    #[command(flatten)]
    pub(crate) manage: ManageSettings,
    #[command(flatten)]
    pub(crate) kubernetes: muster_kube_access::Settings,
    #[command(flatten)]
    admin: AdminSettings<ADMIN_PORT>,
}

fn parse_stale_after(text: &str) -> Result<Duration, String> {
    duration::parse_between(text, Duration::from_secs(1), Duration::from_secs(3600))
}

/// A domain service whose reconciler is running, and whose API is not served yet.
pub struct Service {
    process: Process,
    grpc: Grpc,
    census: Census,
}

impl Service {
    /// Starts reconciling `domain` whenever this replica holds the lease `name`.
    pub async fn start<D: Domain, const PORT: u16, const ADMIN_PORT: u16>(
        name: &'static str,
        settings: &Settings<PORT, ADMIN_PORT>,
        domain: D,
        performer: Performer<D::Effect>,
    ) -> anyhow::Result<Self> {
        let mut process = Process::start(name, &settings.admin).await?;
        let (store, clientele) =
            (Store::new(&settings.store)?, Clientele::Public { cluster: settings.store.cluster.clone() });
        let gate =
            Arc::new(Gate::new(&settings.auth, &settings.kubernetes, clientele, settings.grpc.max_open_calls).await?);
        let grpc = Grpc::bind(&settings.grpc, gate.clone()).await?;
        if domain.listens_to().is_some() {
            process.spawn_until_shutdown("outage reporter", report_outages(gate, store.clone(), name));
        }
        let of_role =
            |role| domain.follows().iter().filter(|follow| follow.role == role).map(|follow| follow.kind).collect();
        let gauge = Gauge {
            lease: name,
            kinds: of_role(Role::Evidence),
            details: of_role(Role::Detail),
            stale_after: settings.stale_after,
        };

        let (readiness, shutdown, domain) = (process.readiness(), process.shutdown(), Arc::new(domain));
        let follows = gauge.kinds.iter().chain(&*gauge.details).map(ToString::to_string).collect();
        let election = Election::new(store.clone(), name, follows, &settings.lease, move |state| readiness.hear(state));
        let census = Census { store, gauge, holder: election.holder().to_owned(), surveys: Vec::new() };
        process.spawn("reconciler", async move {
            while !shutdown.is_cancelled() {
                election.serve_one_term(&shutdown, |term| lead(name, term, domain.clone(), performer.clone())).await;
            }
            Ok(())
        });
        Ok(Self { process, grpc, census })
    }

    /// The read API for one of the domain's kinds, which is then also counted in the metrics.
    pub fn records<K: Kind>(&mut self) -> Records<K> {
        self.census.count::<K>();
        Records::new(self.census.store.clone(), self.census.gauge.clone())
    }

    /// Adds a gauge of the domain's own.
    pub fn tally<K: Kind>(&mut self, tally: Tally) {
        self.census.tally::<K>(tally);
    }

    /// Serves the API until the process is told to stop.
    pub async fn serve(mut self, api: impl GrpcService) -> anyhow::Result<()> {
        self.census.publish();
        self.grpc.serve(api, &mut self.process)?;
        self.process.finish().await
    }
}

/// The kinds of entry that a domain writes.
pub fn kinds_of(domain: &impl Domain) -> Vec<&'static str> {
    domain.follows().iter().filter(|follow| follow.role == Role::Record).map(|follow| follow.kind).collect()
}

/// A beat that was refused because Kubernetes could not be asked about its sender must not count as silence.
async fn report_outages(gate: Arc<Gate>, store: Store, lease: &'static str) -> anyhow::Result<()> {
    loop {
        gate.failed().await;
        let request = InterruptLeaseRequest { cluster: store.cluster().to_owned(), lease: lease.to_owned() };
        // If the store is away too, the lease is broken anyway.
        store.call(|mut rpc, _| async move { rpc.interrupt_lease(request).await }).await.ok();
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
