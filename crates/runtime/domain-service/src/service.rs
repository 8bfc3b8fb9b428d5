//! Starting a domain service.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use muster_api::{
    store::{Filter, InterruptLeaseRequest},
    v1::Selection,
};
use muster_auth::{AllowedCallers, Gate};
use muster_connect::kubernetes::ManageSettings;
use muster_model::{Domain, EffectError, Kind, Role};
use muster_reconcile::{MarkStorage, Performer, lead};
use muster_server::{AdminSettings, Grpc, GrpcService, GrpcSettings, Process};
use muster_store_client::{Election, LeaseSettings, Store, Term};
use muster_telemetry::metrics::GaugeSpec;
use muster_text::parse_duration_between;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    Judged, Mandate, Records, Tally,
    census::Census,
    effects_lease::{EffectsLease, LeaseName},
    freshness::Gauge,
};

/// The settings that every domain service has.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings<const PORT: u16, const ADMIN_PORT: u16> {
    /// How old Muster's view of the cluster may be before answers are called stale
    #[arg(long, env = "MUSTER_STALE_AFTER", default_value = "30s", value_parser = parse_stale_after)]
    stale_after: Duration,
    /// The Kubernetes Lease in which Muster marks its writes, as NAMESPACE/NAME. It is used only if something is managed
    /// [default: muster-effects-CLUSTER, in the pod's or the kubeconfig's namespace]
    #[arg(long, env = "MUSTER_EFFECTS_LEASE")]
    effects_lease: Option<LeaseName>,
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
    pub(crate) kubernetes: muster_connect::kubernetes::Settings,
    #[command(flatten)]
    admin: AdminSettings<ADMIN_PORT>,
}

fn parse_stale_after(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(3600))
}

type Lead = Box<dyn Fn(Term) -> BoxFuture<'static, Status> + Send + Sync>;

/// A domain service, apart from its process.
pub struct Service {
    census: Census,
    election: Election,
    lead: Lead,
    listens: bool,
}

impl Service {
    /// The service that reconciles `domain` under the lease `name`, and carries out its effects with `perform`.
    pub fn new<D: Domain, F, const PORT: u16, const ADMIN_PORT: u16>(
        name: &'static str,
        settings: &Settings<PORT, ADMIN_PORT>,
        mandate: &Mandate,
        domain: D,
        perform: fn(Mandate, D::Effect) -> F,
    ) -> Self
    where
        F: Future<Output = Result<(), EffectError>> + Send + 'static,
    {
        let of_role =
            |role| domain.follows().iter().filter(|follow| follow.role == role).map(|follow| follow.kind).collect();
        let gauge = Gauge {
            lease: name,
            kinds: of_role(Role::Evidence),
            details: of_role(Role::Detail),
            stale_after: settings.stale_after,
            selection: Selection::default(),
        };
        let follows = gauge.kinds.iter().chain(&*gauge.details).map(ToString::to_string).collect();
        let election = Election::new(mandate.store.clone(), name, follows, &settings.lease);
        let holder = election.holder().to_owned();
        let census = Census { store: mandate.store.clone(), gauge, holder, surveys: Vec::new() };

        let keeper = EffectsLease::new(mandate, name, settings.effects_lease.clone());
        let keeper = keeper.map(|lease| Arc::new(lease) as Arc<dyn MarkStorage>);
        let (listens, domain, mandate) = (domain.listens_to().is_some(), Arc::new(domain), mandate.clone());
        let performer: Performer<D::Effect> = Arc::new(move |effect| perform(mandate.clone(), effect).boxed());
        let lead = Box::new(move |term| lead(name, term, domain.clone(), performer.clone(), keeper.clone()).boxed());
        Self { census, election, lead, listens }
    }

    /// Has the service's answers say which label selectors it has. Call it before [`Self::records`].
    pub fn report_selectors(&mut self, selection: Selection) {
        self.census.gauge.selection = selection;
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

    /// Adds a gauge that counts the records which match a filter by their verdict, as Get would show it.
    pub fn tally_verdicts<K: Judged>(&mut self, dial: GaugeSpec, filter: Filter) {
        self.census.tally_verdicts::<K>(dial, filter);
    }

    /// Reconciles whenever this replica holds the lease.
    pub async fn reconcile(self, shutdown: CancellationToken) {
        take_turns(self.election, self.lead, shutdown).await;
    }

    /// Reconciles and serves the API as a process, until that is told to stop.
    pub async fn serve<const PORT: u16, const ADMIN_PORT: u16>(
        self,
        settings: &Settings<PORT, ADMIN_PORT>,
        api: impl GrpcService,
    ) -> anyhow::Result<()> {
        let (name, store) = (self.census.gauge.lease, self.census.store.clone());
        let mut process = Process::start(name, &settings.admin).await?;
        let clientele = AllowedCallers::Public { cluster: settings.store.cluster.clone() };
        let gate =
            Arc::new(Gate::new(&settings.auth, &settings.kubernetes, clientele, settings.grpc.max_open_calls).await?);
        let grpc = Grpc::bind(&settings.grpc, gate.clone()).await?;
        if self.listens {
            process.spawn_until_shutdown("outage reporter", report_outages(gate, store, name));
        }
        let readiness = process.readiness();
        let election = self.election.monitored(move |state| readiness.set_from_store(state));
        process.spawn("reconciler", take_turns(election, self.lead, process.shutdown()).map(Ok));
        self.census.publish();
        grpc.serve(api, &mut process)?;
        process.finish().await
    }
}

async fn take_turns(election: Election, lead: Lead, shutdown: CancellationToken) {
    while !shutdown.is_cancelled() {
        election.serve_one_term(&shutdown, &lead).await;
    }
}

/// The kinds of entry that a domain writes.
pub fn kinds_of(domain: &impl Domain) -> Vec<&'static str> {
    domain.follows().iter().filter(|follow| follow.role == Role::Record).map(|follow| follow.kind).collect()
}

/// A beat that was refused because Kubernetes could not be asked about its sender must not count as silence.
async fn report_outages(gate: Arc<Gate>, store: Store, lease: &'static str) -> anyhow::Result<()> {
    loop {
        gate.dropped_call().await;
        let request = InterruptLeaseRequest { cluster: store.cluster().to_owned(), lease: lease.to_owned() };
        // If the store is away too, the lease is broken anyway.
        store.call(|mut rpc, _| async move { rpc.interrupt_lease(request).await }).await.ok();
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
