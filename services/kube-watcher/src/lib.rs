//! The kube-watcher: follows Kubernetes and commits observations. It decides nothing and never writes to the cluster.
//!
//! It runs one *feed* for each source, API group and namespace. `feed` lists and watches, `live_objects` holds the
//! observations that new versions are folded into, and `outbox` commits the results. Beside the feeds, `logs` captures
//! the logs of containers that fail.
//!
//! It may depend on the core and runtime crates, and on no other service.

mod audit;
mod collection;
mod confirmations;
mod discovery;
mod etcd;
mod feed;
mod gap;
mod live_objects;
mod logs;
mod outbox;
mod provider_kinds;
mod resume;
mod settings;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use muster_api::{error::Fault, format::CONTAINER_LOG};
use muster_connect::kubernetes::Cluster;
use muster_model::feed::{FEED, GAP};
use muster_observe::{SOURCES, SourceInfo};
use muster_server::Process;
use muster_store_client::{Election, Store, Term};
pub use settings::Settings;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    discovery::Discovery,
    etcd::SharedReads,
    feed::{Context, FeedReader},
    provider_kinds::ProviderKinds,
};

/// The name of the watcher's lease.
pub const LEASE: &str = "kube-watcher";

/// How often to look for new providers of Cluster API, in rounds of the watch.
const ROUNDS_BETWEEN_SEARCHES: u32 = 6;

/// The kinds of entry that the watcher writes.
pub fn kinds() -> Vec<&'static str> {
    let observations: BTreeSet<_> = SOURCES.iter().map(|source| source.stored_kind).collect();
    observations.into_iter().chain([FEED, GAP, CONTAINER_LOG]).collect()
}

/// Runs the kube-watcher until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    settings.check()?;
    let cluster = Cluster::connect(&settings.kubernetes).await?;
    let mut process = Process::start(LEASE, &settings.admin).await?;
    let (store, readiness) = (Store::new(&settings.store)?, process.readiness());
    let mut watcher = Watcher::new(Arc::new(settings), store, cluster, SOURCES.iter().collect());
    let on_contact = readiness.clone();
    watcher.election = watcher.election.monitored(move |state| on_contact.set_from_store(state));
    process.spawn("watcher", watcher.run(process.shutdown(), move |reason| readiness.set(Err(reason))).map(Ok));
    process.finish().await
}

/// One replica of the watcher. It has no process of its own, so the simulation can run it too.
pub struct Watcher {
    settings: Arc<Settings>,
    store: Store,
    cluster: Cluster,
    sources: Vec<&'static SourceInfo>,
    provider_kinds: ProviderKinds,
    election: Election,
}

impl Watcher {
    /// A watcher of these sources.
    pub fn new(settings: Arc<Settings>, store: Store, cluster: Cluster, sources: Vec<&'static SourceInfo>) -> Self {
        let election = Election::new(store.clone(), LEASE, Vec::new(), &settings.lease);
        Self { settings, store, cluster, sources, provider_kinds: ProviderKinds::default(), election }
    }

    /// Watches whenever this replica holds the lease. `on_unbound` is called with the error while the cluster's name cannot
    /// be bound to this cluster.
    pub async fn run(self, shutdown: CancellationToken, on_unbound: impl Fn(String)) {
        // Bind first: a watcher of the wrong cluster must not keep the lease from the right one.
        while let Some(bound) = shutdown.run_until_cancelled(bind(&self.store, &self.cluster)).await {
            match bound {
                Ok(identity) => self.election.serve_one_term(&shutdown, |term| self.watch(term, identity)).await,
                Err(reason) => {
                    on_unbound(reason);
                    shutdown.run_until_cancelled(tokio::time::sleep(Duration::from_millis(500))).await;
                }
            }
        }
    }

    /// Runs every feed until one of them fails in a way that ends the term.
    async fn watch(&self, term: Term, identity: String) -> Status {
        let (cluster, settings) = (self.cluster.clone(), self.settings.clone());
        // The name may have been given to another cluster while this replica stood by.
        if let Err(status) = term.store().bind(identity.clone()).await {
            return status;
        }
        let clock = term.clock().clone();
        let discovery = Discovery::new(cluster.client.clone(), clock.clone(), settings.watch_round() / 2);
        let mut with_suffix = self.sources.clone();
        with_suffix.retain(|source| source.kind_suffix.is_some() && !settings.feed_namespaces(source).is_empty());
        let provided = self.provider_kinds.find(&with_suffix, &discovery).await;
        let feeds = match resume::feeds(&term, &settings, &[&self.sources[..], &provided].concat()).await {
            Ok(feeds) => feeds,
            Err(status) => return status,
        };
        let budget = outbox::Budget::new(settings.buffer_bytes());
        let reads = SharedReads::new(clock.clone(), settings.watch_round());
        let fold_signature = settings.fold_signature();
        let mut tasks = JoinSet::new();
        let (confirmations, confirming) = confirmations::open(term.clone(), settings.watch_round());
        tasks.spawn(confirming);
        let logs = settings.capture_scope().map(|scope| {
            let (queue, capturing) = logs::open(term.clone(), cluster.client.clone(), scope);
            tasks.spawn(capturing);
            queue
        });
        let context = Arc::new(Context { cluster, identity, settings, clock, discovery, reads, fold_signature, logs });

        for stored in feeds {
            let (outbox, delivery) = outbox::open(term.clone(), stored.revision, budget.clone(), confirmations.clone());
            tasks.spawn(FeedReader::new(context.clone(), stored.feed, stored.objects, outbox).run());
            tasks.spawn(delivery);
        }
        // Feeds are fixed for a term. So a new provider ends the term, and the next term has a feed for it.
        let new_provider = async {
            loop {
                tokio::time::sleep(context.settings.watch_round() * ROUNDS_BETWEEN_SEARCHES).await;
                if self.provider_kinds.find(&with_suffix, &context.discovery).await.len() > provided.len() {
                    return Fault::KubernetesUnavailable.status("the cluster has a new kind of infrastructure machine");
                }
            }
        };
        tokio::select! {
            biased;
            ended = tasks.join_next() => ended.and_then(Result::ok).unwrap_or_else(|| Fault::Internal.status("a feed stopped")),
            status = new_provider, if !with_suffix.is_empty() => status,
        }
    }
}

/// Binds the cluster's name to its identity in the store, and returns the identity.
async fn bind(store: &Store, cluster: &Cluster) -> Result<String, String> {
    let identity = cluster.identity().await?;
    store.bind(identity.clone()).await.map_err(|status| status.message().to_owned())?;
    Ok(identity)
}
