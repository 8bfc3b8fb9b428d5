//! What users and the cluster do. In the tracked namespace nothing depends on Muster, so it is the same in every run.

mod builds;
mod machines;
mod workers;

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use futures::{FutureExt, future::join_all};
use muster_sandbox::manifests;
use prost::Message;
use serde_json::{Value, json};
use strum::VariantArray;
use tokio::time::sleep;
use tonic::{Code, Response, Status};

use crate::{
    Part,
    cluster::{Etcd, Path, STATIC_LABEL},
    process::{Door, balanced},
    run::World,
};

/// Which domain a workload is about, and in which mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[allow(missing_docs, reason = "they say just that")]
pub enum Theme {
    TrackedBuilds,
    ManagedBuilds,
    TrackedWorkers,
    ManagedWorkers,
    TrackedMachines,
    ManagedMachines,
    /// All the others at once.
    Everything,
}

/// About 40 seconds of churn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// What it is about.
    pub theme: Theme,
    /// Decides what exactly happens.
    pub seed: u64,
}

impl Workload {
    /// The themes take turns. The one that costs as much as all the others comes up once in 25 times.
    pub fn numbered(seed: u64) -> Self {
        let turn = usize::try_from(seed % 25).unwrap_or(0);
        Self { theme: if turn == 24 { Theme::Everything } else { Theme::VARIANTS[turn % 6] }, seed }
    }

    /// The services that it needs.
    pub(crate) fn parts(self) -> Vec<Part> {
        match self.theme {
            Theme::TrackedBuilds | Theme::ManagedBuilds => vec![Part::Watcher, Part::Builds],
            Theme::TrackedWorkers | Theme::ManagedWorkers => vec![Part::Watcher, Part::Workers],
            Theme::TrackedMachines | Theme::ManagedMachines => vec![Part::Watcher, Part::Machines],
            Theme::Everything => vec![Part::Watcher, Part::Builds, Part::Workers, Part::Machines],
        }
    }

    pub(crate) async fn play(self, world: &World) {
        let mut random = Rng::with_seed(self.seed);
        let mut actor = || Actor { world: world.clone(), random: random.fork() };
        actor().add_node("base", true);
        // Half-way between the controllers' turns, so that nothing races with those.
        sleep(Duration::from_millis(500)).await;
        let themes = Theme::VARIANTS.iter().filter(|theme| [**theme, Theme::Everything].contains(&self.theme));
        let scripts = themes.filter_map(|theme| match theme {
            Theme::TrackedBuilds => Some(builds::tracked(actor()).boxed_local()),
            Theme::ManagedBuilds => Some(builds::managed(actor()).boxed_local()),
            Theme::TrackedWorkers => Some(workers::tracked(actor()).boxed_local()),
            Theme::ManagedWorkers => Some(workers::managed(actor()).boxed_local()),
            Theme::TrackedMachines => Some(machines::tracked(actor()).boxed_local()),
            Theme::ManagedMachines => Some(machines::managed(actor()).boxed_local()),
            Theme::Everything => None,
        });
        join_all(scripts).await;
    }
}

/// Someone who does things to the cluster and calls Muster.
struct Actor {
    world: World,
    random: Rng,
}

impl Actor {
    fn fork(&mut self) -> Self {
        Self { world: self.world.clone(), random: self.random.fork() }
    }

    /// Waits for up to so many whole seconds.
    async fn dawdle(&mut self, most: u64) {
        sleep(Duration::from_secs(self.random.u64(1..=most))).await;
    }

    fn etcd<T>(&self, work: impl FnOnce(&mut Etcd) -> T) -> T {
        self.world.cluster.with(work)
    }

    fn create(&self, namespace: &str, mut manifest: Value) -> Option<Arc<Value>> {
        manifest["metadata"]["namespace"] = json!(namespace);
        self.etcd(|etcd| etcd.create(manifest))
    }

    fn add_node(&self, name: &str, takes_pods: bool) {
        let mut node = manifests::node(name, None);
        node["metadata"]["labels"] = if takes_pods { json!({STATIC_LABEL: "true"}) } else { json!({}) };
        self.etcd(|etcd| {
            node["status"]["conditions"][0]["lastTransitionTime"] = json!(etcd.stamp());
            etcd.create(node)
        });
    }

    /// One of the objects of a kind in a namespace. It takes the same from the generator whether or not there is one.
    fn pick(&mut self, kind: &'static str, namespace: &str) -> Option<Path> {
        let mut paths: Vec<_> = self.etcd(|etcd| etcd.all(kind)).iter().map(|json| Path::of(json)).collect();
        paths.retain(|path| path.namespace == namespace);
        self.random.fork().choice(paths)
    }

    /// The records of a kind, oldest first.
    fn records<R: Message + Default>(&self, kind: &str) -> Vec<R> {
        self.world.store.records(kind).into_iter().filter_map(|entry| R::decode(entry.body).ok()).collect()
    }

    fn door(&self, part: Part) -> Door {
        balanced(self.world.replicas(part))
    }

    fn request_id(&mut self) -> String {
        self.random.u64(..).to_string()
    }
}

/// Calls as a careful client does: again while it may help, and not for ever.
async fn insist<T>(mut call: impl AsyncFnMut() -> Result<Response<T>, Status>) {
    for _ in 0..20 {
        match call().await {
            Err(status) if status.code() != Code::FailedPrecondition => {
                // It would leave the workload with nothing to check.
                assert_ne!(status.code(), Code::InvalidArgument, "the workload is refused: {}", status.message());
                sleep(Duration::from_secs(1)).await;
            }
            _ => return,
        }
    }
}

fn mask(paths: &[&str]) -> Option<prost_types::FieldMask> {
    Some(prost_types::FieldMask { paths: paths.iter().map(ToString::to_string).collect() })
}

fn seconds(count: u64) -> Option<prost_types::Duration> {
    Some(muster_api::duration::to_proto(Duration::from_secs(count)))
}
