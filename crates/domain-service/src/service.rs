//! Starting a domain service.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::ensure;
use muster_api::duration;
use muster_model::{Domain, Kind, Role};
use muster_reconcile::{Performer, lead};
use muster_server::{AdminSettings, Auth, AuthSettings, Grpc, GrpcService, GrpcSettings, Process};
use muster_store_client::{Election, LeaseSettings, Store};

use crate::{Records, freshness::Gauge};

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
    auth: AuthSettings,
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
    store: Store,
    gauge: Gauge,
}

impl Service {
    /// Starts reconciling `domain` whenever this replica holds the lease `name`.
    pub async fn start<D: Domain, const PORT: u16, const ADMIN_PORT: u16>(
        name: &'static str,
        settings: &Settings<PORT, ADMIN_PORT>,
        domain: D,
        performer: Performer<D::Effect>,
    ) -> anyhow::Result<Self> {
        ensure!(
            settings.auth.auth == Auth::None,
            "this version cannot authenticate callers; set MUSTER_AUTH=none to serve anyone who can reach MUSTER_LISTEN"
        );
        let mut process = Process::start(&settings.admin).await?;
        let grpc = Grpc::bind(&settings.grpc).await?;
        let store = Store::new(&settings.store);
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
        let election = Election::new(store.clone(), name, follows, &settings.lease, move |state| readiness.set(state));
        process.spawn("reconciler", async move {
            while !shutdown.is_cancelled() {
                election.serve_one_term(&shutdown, |term| lead(term, domain.clone(), performer.clone())).await;
            }
            Ok(())
        });
        Ok(Self { process, grpc, store, gauge })
    }

    /// The read API for one of the domain's kinds.
    pub fn records<K: Kind>(&self) -> Records<K> {
        Records::new(self.store.clone(), self.gauge.clone())
    }

    /// Serves the API until the process is told to stop.
    pub async fn serve(mut self, api: impl GrpcService) -> anyhow::Result<()> {
        self.grpc.serve(api, &mut self.process)?;
        self.process.finish().await
    }
}

/// The performer of a domain that never writes to the cluster.
pub fn no_effects() -> Performer<Infallible> {
    Arc::new(|effect| match effect {})
}
