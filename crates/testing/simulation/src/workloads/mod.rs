//! What users and the cluster do. In the tracked namespace nothing depends on Muster, so it is the same in every run.

mod actor;
mod builds;
mod machines;
mod retries;
mod workers;

use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, future::join_all};
use strum::VariantArray;
use tokio::time::sleep;

use self::actor::Actor;
use crate::{process::Component, world::World};

/// Which domain a workload is about, and in which mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
#[allow(missing_docs, reason = "they say just that")]
pub enum Scenario {
    TrackedBuilds,
    ManagedBuilds,
    TrackedWorkers,
    ManagedWorkers,
    TrackedMachines,
    ManagedMachines,
    /// Evicted Jobs that are run again, and a failure that is told to a webhook.
    RetriesAndNotices,
    /// All the others at once.
    Everything,
}

/// About 40 seconds of churn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    /// What it is about.
    pub scenario: Scenario,
    /// Decides what exactly happens.
    pub seed: u64,
}

impl Workload {
    /// The themes take turns. The one that costs as much as all the others comes up once in 29 times.
    pub fn numbered(seed: u64) -> Self {
        let turn = usize::try_from(seed % 29).unwrap_or(0);
        Self { scenario: if turn == 28 { Scenario::Everything } else { Scenario::VARIANTS[turn % 7] }, seed }
    }

    /// The services that it needs.
    pub(crate) fn components(self) -> Vec<Component> {
        match self.scenario {
            Scenario::TrackedBuilds | Scenario::ManagedBuilds => vec![Component::Watcher, Component::Builds],
            Scenario::TrackedWorkers | Scenario::ManagedWorkers => vec![Component::Watcher, Component::Workers],
            Scenario::TrackedMachines | Scenario::ManagedMachines => vec![Component::Watcher, Component::Machines],
            Scenario::RetriesAndNotices => vec![Component::Watcher, Component::Builds, Component::Findings],
            Scenario::Everything => {
                vec![
                    Component::Watcher,
                    Component::Builds,
                    Component::Workers,
                    Component::Machines,
                    Component::Findings,
                ]
            }
        }
    }

    pub(crate) async fn play(self, world: &World) {
        let mut random = Rng::with_seed(self.seed);
        let mut actor = || Actor { world: world.clone(), random: random.fork() };
        actor().add_node("base", true);
        // Half-way between the controllers' turns, so that nothing races with those.
        sleep(Duration::from_millis(500)).await;
        let scenarios =
            Scenario::VARIANTS.iter().filter(|scenario| [**scenario, Scenario::Everything].contains(&self.scenario));
        let scripts = scenarios.filter_map(|scenario| match scenario {
            Scenario::TrackedBuilds => Some(builds::tracked(actor()).boxed_local()),
            Scenario::ManagedBuilds => Some(builds::managed(actor()).boxed_local()),
            Scenario::TrackedWorkers => Some(workers::tracked(actor()).boxed_local()),
            Scenario::ManagedWorkers => Some(workers::managed(actor()).boxed_local()),
            Scenario::TrackedMachines => Some(machines::tracked(actor()).boxed_local()),
            Scenario::ManagedMachines => Some(machines::managed(actor()).boxed_local()),
            Scenario::RetriesAndNotices => Some(retries::evict_and_retry(actor()).boxed_local()),
            Scenario::Everything => None,
        });
        join_all(scripts).await;
    }
}
