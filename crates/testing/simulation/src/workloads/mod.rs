//! What users and the cluster do. In the tracked namespace nothing depends on Muster, so it is the same in every run.

mod actor;
mod autoscaling;
mod builds;
mod machines;
mod pipelines;
mod retries;
mod rollouts;
mod workers;

use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, future::join_all};
use muster_observe::{SOURCES, SourceInfo};
use muster_sandbox::machines::{CLUSTER_API_1, CLUSTER_API_2, OPENSHIFT};
use strum::VariantArray;
use tokio::time::sleep;

use self::actor::Actor;
use crate::{process::Component, world::World};

const AUTOSCALERS: &str = "horizontalpodautoscalers";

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
    /// The runs of every pipeline engine, CI runners, a Job that Kueue holds, and a CronJob.
    Pipelines,
    /// Every kind of pool gets new templates, some of which cannot work.
    Rollouts,
    /// Karpenter and the cluster autoscaler add Nodes and take them away.
    Autoscaling,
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

impl Scenario {
    /// The services that it needs besides the watcher, and the plurals of the sources that few other scenarios have objects of.
    fn needs(self) -> (&'static [Component], &'static [&'static str]) {
        use Component::{Builds, Findings, Machines, Workers};
        match self {
            Self::TrackedBuilds | Self::ManagedBuilds => (&[Builds], &[]),
            Self::TrackedWorkers => (&[Workers], &[]),
            Self::ManagedWorkers => (&[Workers], &[AUTOSCALERS]),
            Self::TrackedMachines => (&[Machines], &["certificatesigningrequests", "infrastructuremachines"]),
            Self::ManagedMachines => (&[Machines], &[]),
            Self::RetriesAndNotices => (&[Builds, Findings], &[]),
            Self::Pipelines => (
                &[Builds],
                &[
                    "builds",
                    "cronjobs",
                    "ephemeralrunners",
                    "jobsets",
                    "pipelineruns",
                    "taskruns",
                    "workflows",
                    "workloads",
                ],
            ),
            Self::Rollouts => (&[Workers], &["daemonsets", "rollouts"]),
            Self::Autoscaling => (&[Machines], &["nodeclaims"]),
            Self::Everything => (&[Builds, Workers, Machines, Findings], &[]),
        }
    }
}

impl Workload {
    /// The scenarios take turns. The last, which costs as much as all the others, has a turn only in every fourth round.
    pub fn numbered(seed: u64) -> Self {
        let single_count = Scenario::VARIANTS.len() - 1;
        let turn = usize::try_from(seed).unwrap_or(0) % (4 * single_count + 1);
        let index = if turn == 4 * single_count { single_count } else { turn % single_count };
        Self { scenario: Scenario::VARIANTS[index], seed }
    }

    /// The scenarios that it plays.
    fn scenarios(self) -> impl Iterator<Item = Scenario> {
        let all = Scenario::VARIANTS.iter().copied();
        all.filter(move |scenario| [*scenario, Scenario::Everything].contains(&self.scenario))
    }

    /// The services that it needs.
    pub(crate) fn components(self) -> Vec<Component> {
        [&[Component::Watcher], self.scenario.needs().0].concat()
    }

    /// What the watcher watches. An idle feed costs as much as a busy one, so those that would stay empty are left out.
    pub fn sources(self) -> Vec<&'static SourceInfo> {
        let followed: Vec<_> = self.components().into_iter().flat_map(Component::follows).collect();
        let is_watched = |source: &&SourceInfo| {
            let is_common = !source.optional && source.plural != AUTOSCALERS && followed.contains(&source.kind);
            is_common || self.scenarios().any(|scenario| scenario.needs().1.contains(&source.plural))
        };
        SOURCES.iter().filter(is_watched).collect()
    }

    /// The `apiVersion` of its Machines.
    pub(crate) fn machine_api(self) -> &'static str {
        Rng::with_seed(self.seed).choice([OPENSHIFT, CLUSTER_API_1, CLUSTER_API_2]).unwrap_or(OPENSHIFT)
    }

    pub(crate) async fn play(self, world: &World) {
        let mut random = Rng::with_seed(self.seed);
        let mut actor = || Actor { world: world.clone(), random: random.fork() };
        actor().add_node("base", true);
        // Half-way between the controllers' turns, so that nothing races with those.
        sleep(Duration::from_millis(500)).await;
        let scripts = self.scenarios().filter_map(|scenario| match scenario {
            Scenario::TrackedBuilds => Some(builds::tracked(actor()).boxed_local()),
            Scenario::ManagedBuilds => Some(builds::managed(actor()).boxed_local()),
            Scenario::TrackedWorkers => Some(workers::tracked(actor()).boxed_local()),
            Scenario::ManagedWorkers => Some(workers::managed(actor()).boxed_local()),
            Scenario::TrackedMachines => Some(machines::tracked(actor()).boxed_local()),
            Scenario::ManagedMachines => Some(machines::managed(actor()).boxed_local()),
            Scenario::RetriesAndNotices => Some(retries::evict_and_retry(actor()).boxed_local()),
            Scenario::Pipelines => Some(pipelines::run_all(actor()).boxed_local()),
            Scenario::Rollouts => Some(rollouts::roll_all(actor()).boxed_local()),
            Scenario::Autoscaling => Some(autoscaling::add_and_take_nodes(actor()).boxed_local()),
            Scenario::Everything => None,
        });
        join_all(scripts).await;
    }
}
