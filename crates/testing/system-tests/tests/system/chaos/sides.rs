//! Two replicas of each of the seven services, as two sides. The lab has side 0, but for its gateway.

use muster_sandbox::{Replica, Service};

use crate::harness::Lab;

/// Short retentions, so that pruning happens too, and memory levels off early.
const SETTINGS: [(&str, &str); 6] = [
    ("MUSTER_MANAGE_NAMESPACES", "default"),
    ("MUSTER_LEASE_DURATION", "3s"),
    ("MUSTER_WATCH_ROUND", "2s"),
    ("MUSTER_EVIDENCE_RETENTION", "30s"),
    ("MUSTER_LOG_RETENTION", "10m"),
    ("MUSTER_NOTIFY_DELAY", "1s"),
];

/// The replicas that the lab does not have.
pub struct Sides {
    /// Side 1, in the order of `Service::with_findings`.
    pub second: Vec<Replica>,
    /// Each is in front of the services of its own side.
    pub gateways: [Replica; 2],
}

impl Sides {
    /// Makes the settings of both sides. None has been started.
    pub fn prepare(lab: &mut Lab, webhook_url: &str) -> Self {
        let store = lab.backend.wiring.replica(Service::StateStore, None).unwrap();
        let others = Service::with_findings().skip(1).map(|service| lab.another(service));
        let mut second: Vec<_> = [store].into_iter().chain(others).collect();
        for (service, second) in Service::with_findings().zip(&mut second) {
            for replica in [lab.replica(service), second] {
                replica.program.command.envs(SETTINGS).env("MUSTER_WEBHOOK_URL", webhook_url);
            }
        }
        let mut gateways = [&lab.replicas, &second].map(|side| lab.backend.wiring.gateway(side).unwrap());
        gateways[0].program.command.env("MUSTER_FINDINGS_URL", lab.url(Service::Findings));
        Self { second, gateways }
    }

    pub fn urls(&self, lab: &Lab, service: Service) -> [String; 2] {
        [lab.url(service), self.second[service as usize].grpc.url()]
    }

    /// Starts both sides, and waits until they have caught up with the cluster.
    pub async fn start(&mut self, lab: &mut Lab) {
        self.second.iter_mut().chain(&mut self.gateways).for_each(|replica| replica.program.start().unwrap());
        lab.start_all().await;
        lab.start_findings().await;
    }
}
