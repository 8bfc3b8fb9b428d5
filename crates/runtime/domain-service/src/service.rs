//! Starting a domain service.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use muster_api::{
    store::{Filter, InterruptLeaseRequest},
    v1::Selection,
};
use muster_auth::{AllowedCallers, Gate};
use muster_model::{Domain, EffectError, Judged, Kind, Role, signal::SIGNAL};
use muster_reconcile::{MarkStorage, Performer, lead};
use muster_server::{Grpc, GrpcService, Process};
use muster_store_client::{Election, Store, Term};
use muster_telemetry::metrics::GaugeSpec;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    effects_lease::EffectsLease,
    freshness::Gauge,
    managed_scope::ManagedScope,
    metrics::{GroupedGauge, RecordMetrics},
    records::Reader,
    settings::Settings,
};

type Lead = Box<dyn Fn(Term) -> BoxFuture<'static, Status> + Send + Sync>;

/// A domain's reconciler, read API and metrics, with no process around them.
pub struct Service {
    metrics: RecordMetrics,
    election: Election,
    lead: Lead,
    takes_heartbeats: bool,
    beside: Option<BoxFuture<'static, ()>>,
}

impl Service {
    /// The service that reconciles `domain` under the lease `name`, and carries out its effects with `perform`.
    pub fn new<D: Domain, F, const PORT: u16, const ADMIN_PORT: u16>(
        name: &'static str,
        settings: &Settings<PORT, ADMIN_PORT>,
        managed_scope: &ManagedScope,
        domain: D,
        perform: fn(ManagedScope, D::Effect) -> F,
    ) -> Self
    where
        F: Future<Output = Result<(), EffectError>> + Send + 'static,
    {
        let scope = managed_scope.clone();
        let performer = move |effect| perform(scope.clone(), effect).map_ok(|()| Vec::new()).boxed();
        let reader = reader_of(name, settings, managed_scope, &domain);
        Self::with_performer(reader, settings, managed_scope, domain, Arc::new(performer))
    }

    /// The read API of a domain whose records follow from other services' records. They may be twice as old as those
    /// before they count as stale.
    pub fn reader_of_second_hand<const PORT: u16, const ADMIN_PORT: u16>(
        name: &'static str,
        settings: &Settings<PORT, ADMIN_PORT>,
        managed_scope: &ManagedScope,
        domain: &impl Domain,
    ) -> Reader {
        let mut reader = reader_of(name, settings, managed_scope, domain);
        reader.gauge.stale_after *= 2;
        reader
    }

    /// The service that `reader` reads, for effects that need more than the managed scope, or that return writes.
    pub fn with_performer<D: Domain, const PORT: u16, const ADMIN_PORT: u16>(
        reader: Reader,
        settings: &Settings<PORT, ADMIN_PORT>,
        managed_scope: &ManagedScope,
        domain: D,
        performer: Performer<D::Effect>,
    ) -> Self {
        let (gauge, name) = (&reader.gauge, reader.gauge.lease);
        let follows = gauge.kinds.iter().chain(&*gauge.details).map(ToString::to_string).collect();
        let election = Election::new(managed_scope.store.clone(), name, follows, &settings.lease);
        let holder = election.holder().to_owned();
        let metrics = RecordMetrics::new(reader, holder);

        let keeper = EffectsLease::new(managed_scope, name, settings.effects_lease.clone());
        let keeper = keeper.map(|lease| Arc::new(lease) as Arc<dyn MarkStorage>);
        let takes_heartbeats = domain.listens_to().is_some();
        let domain = Arc::new(domain);
        let lead = Box::new(move |term| lead(name, term, domain.clone(), performer.clone(), keeper.clone()).boxed());
        Self { metrics, election, lead, takes_heartbeats, beside: None }
    }

    /// Makes the service's answers name its label selectors. Call this before [`Self::reader`].
    pub fn report_selectors(&mut self, selection: Selection) {
        self.metrics.reader.gauge.selection = selection;
    }

    /// Runs `work` for as long as the service is served.
    pub fn run_beside(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.beside = Some(work.boxed());
    }

    /// This replica's name as a holder of the lease.
    pub fn holder(&self) -> &str {
        self.election.holder()
    }

    /// The read API of the domain's records.
    pub fn reader(&self) -> &Reader {
        &self.metrics.reader
    }

    /// Adds a gauge of the domain's own.
    pub fn add_gauge<K: Kind>(&mut self, tally: GroupedGauge) {
        self.metrics.add_gauge::<K>(tally);
    }

    /// Adds a gauge that counts the records which match a filter by their verdict, as Get would show it.
    pub fn add_verdict_gauge<K: Judged>(&mut self, spec: GaugeSpec, filter: Filter) {
        self.metrics.add_verdict_gauge::<K>(spec, filter);
    }

    /// Reconciles whenever this replica holds the lease.
    pub async fn reconcile(self, shutdown: CancellationToken) {
        lead_whenever_elected(self.election, self.lead, shutdown).await;
    }

    /// Reconciles and serves the API as a process, until the process is told to stop.
    pub async fn serve<const PORT: u16, const ADMIN_PORT: u16>(
        self,
        settings: &Settings<PORT, ADMIN_PORT>,
        api: impl GrpcService,
    ) -> anyhow::Result<()> {
        let (name, store) = (self.metrics.reader.gauge.lease, self.metrics.reader.store.clone());
        let mut process = Process::start(name, &settings.admin).await?;
        let reader = self.metrics.reader.clone();
        let clientele = AllowedCallers::Public {
            cluster: settings.store.cluster.clone(),
            find_namespace: Box::new(move |address| reader.clone().namespace_of(address).boxed()),
        };
        let gate =
            Arc::new(Gate::new(&settings.auth, &settings.kubernetes, clientele, settings.grpc.max_open_calls).await?);
        let grpc = Grpc::bind(&settings.grpc, gate.clone()).await?;
        if self.takes_heartbeats {
            process.spawn_until_shutdown("outage reporter", report_outages(gate, store, name));
        }
        if let Some(work) = self.beside {
            process.spawn_until_shutdown("background work", work.map(Ok));
        }
        let readiness = process.readiness();
        let election = self.election.monitored(move |state| readiness.set_from_store(state));
        process.spawn("reconciler", lead_whenever_elected(election, self.lead, process.shutdown()).map(Ok));
        self.metrics.publish();
        grpc.serve(api, &mut process)?;
        process.finish().await
    }
}

fn reader_of<const PORT: u16, const ADMIN_PORT: u16>(
    name: &'static str,
    settings: &Settings<PORT, ADMIN_PORT>,
    managed_scope: &ManagedScope,
    domain: &impl Domain,
) -> Reader {
    let of_role =
        |role| domain.follows().iter().filter(|follow| follow.role == role).map(|follow| follow.kind).collect();
    let gauge = Gauge {
        lease: name,
        kinds: of_role(Role::Evidence),
        details: of_role(Role::Detail),
        stale_after: settings.stale_after,
        selection: Selection::default(),
    };
    let public_url = settings.public_url.as_deref().unwrap_or_default().into();
    Reader { store: managed_scope.store.clone(), gauge, public_url }
}

async fn lead_whenever_elected(election: Election, lead: Lead, shutdown: CancellationToken) {
    while !shutdown.is_cancelled() {
        election.serve_one_term(&shutdown, &lead).await;
    }
}

/// The kinds of entry that a domain writes: its own, and the signals of its records.
pub fn kinds_of(domain: &impl Domain) -> Vec<&'static str> {
    let own = domain.follows().into_iter().filter(|follow| follow.role == Role::Record);
    own.map(|follow| follow.kind).chain([SIGNAL]).collect()
}

/// Tells the store whenever a caller is refused because Kubernetes could not authenticate it.
///
/// The refused call may have been a heartbeat, so the store must not count that period as silence.
async fn report_outages(gate: Arc<Gate>, store: Store, lease: &'static str) -> anyhow::Result<()> {
    loop {
        gate.dropped_call().await;
        let request = InterruptLeaseRequest { cluster: store.cluster().to_owned(), lease: lease.to_owned() };
        // If this fails too, the lease cannot be renewed either, which has the same effect.
        store.call(|mut rpc, _| async move { rpc.interrupt_lease(request).await }).await.ok();
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
