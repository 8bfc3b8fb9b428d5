//! Every way of reading machines agrees with Get while Muster's view is stale, and again afterwards.

use std::collections::BTreeMap;

use muster_api::v1::{machine::Health, *};
use muster_sandbox::{Service, http_get};
use tokio::time::timeout;
use tonic::Streaming;

use crate::harness::{Lab, PATIENCE, until, until_ok};

/// A client that keeps the health of the machines that its watch matches.
struct Follower {
    filter: &'static str,
    responses: Streaming<WatchMachinesResponse>,
    resume_token: String,
    health: BTreeMap<String, Health>,
}

impl Follower {
    async fn start(lab: &Lab, filter: &'static str) -> Self {
        let responses = open(lab, filter, "").await;
        Self { filter, responses, resume_token: String::new(), health: BTreeMap::new() }
    }

    async fn resume(&mut self, lab: &Lab) {
        self.responses = open(lab, self.filter, &self.resume_token).await;
    }

    /// Reads until it has what a list with its filter has.
    async fn catch_up(&mut self, lab: &Lab) {
        let read = async {
            loop {
                let response = self.responses.message().await.unwrap().unwrap();
                self.health.retain(|uid, _| !response.removed_uids.contains(uid));
                self.health.extend(health_by_uid(&response.machines));
                self.resume_token = response.resume_token;
                let listed = health_by_uid(&lab.machines(self.filter).await.unwrap().machines);
                if !self.resume_token.is_empty() && self.health == listed {
                    return;
                }
            }
        };
        let in_time = timeout(PATIENCE, read).await.is_ok();
        assert!(in_time, "the watch of {:?} is left with {:?}", self.filter, self.health);
    }
}

async fn open(lab: &Lab, filter: &str, resume_token: &str) -> Streaming<WatchMachinesResponse> {
    let request =
        WatchMachinesRequest { filter: filter.into(), resume_token: resume_token.into(), ..Default::default() };
    lab.health().watch_machines(request).await.unwrap().into_inner()
}

fn health_by_uid(machines: &[Machine]) -> BTreeMap<String, Health> {
    machines.iter().map(|machine| (machine.uid.clone(), machine.health())).collect()
}

/// Stops the kube-watcher under a cluster of `total` machines, of which some are HEALTHY, and starts it again.
pub(super) async fn check_reads_agree(lab: &mut Lab, total: usize) {
    let healthy = until_ok(async || lab.machines("health = HEALTHY").await, |list| !list.machines.is_empty()).await;
    let mut followers = Vec::new();
    for filter in ["", "health = HEALTHY", "health = UNKNOWN", "NOT health = UNHEALTHY"] {
        let mut follower = Follower::start(lab, filter).await;
        follower.catch_up(lab).await;
        followers.push(follower);
    }

    lab.kill(Service::KubeWatcher);
    let request = GetMachineRequest { uid: healthy.machines[0].uid.clone(), ..Default::default() };
    until_ok(async || lab.health().get_machine(request.clone()).await, |got| got.get_ref().health() == Health::Unknown)
        .await;
    lab.machines_where("health = UNKNOWN", total).await;
    for (filter, expected) in [("health = HEALTHY", 0), ("health != UNKNOWN", 0), ("health != HEALTHY", total)] {
        assert_eq!(lab.machines(filter).await.unwrap().machines.len(), expected, "{filter}");
    }
    let gauge = async || {
        let (_, metrics) = http_get(lab.replica(Service::MachineHealth).admin.address(), "/metrics").await.unwrap();
        metrics.lines().filter(|line| line.starts_with("muster_machines{")).map(str::to_owned).collect::<Vec<_>>()
    };
    let counts_all =
        |line: &String| line.contains("UNKNOWN") && line.trim_end_matches(".0").ends_with(&format!(" {total}"));
    until(gauge, |lines| lines.len() == 1 && lines.iter().all(counts_all)).await;
    for follower in &mut followers {
        follower.catch_up(lab).await;
    }
    assert_eq!(followers.iter().map(|follower| follower.health.len()).collect::<Vec<_>>(), [total, 0, total, total]);

    // These clients are away while the view becomes fresh again.
    lab.restart(Service::KubeWatcher);
    until_ok(async || lab.machines("health = HEALTHY").await, |list| !list.machines.is_empty()).await;
    for follower in &mut followers {
        follower.resume(lab).await;
    }
    for follower in &mut followers {
        follower.catch_up(lab).await;
    }
}
