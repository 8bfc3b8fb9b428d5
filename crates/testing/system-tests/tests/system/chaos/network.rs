//! The ways from each service to the store, Postgres and the API server. Each side has its own, so one can be cut off.

use std::{net::SocketAddr, time::Duration};

use kube::config::Kubeconfig;
use muster_sandbox::{Replica, Service};
use serde_json::json;

use super::random::Random;
use crate::harness::{Lab, Relay, write_kubeconfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Store,
    Postgres,
    ApiServer,
}

pub struct Network {
    /// By link, then by side.
    relays: [[Relay; 2]; 3],
    pub stores: [SocketAddr; 2],
    /// A way to the stores that never fails by itself.
    pub operator: Relay,
}

impl Network {
    /// Routes the lab's replicas, as side 0, and `seconds`, as side 1. None may have been started.
    pub async fn install(lab: &mut Lab, second_side: &mut [Replica]) -> Self {
        let config = json!(Kubeconfig::read_from(&lab.cluster.kubeconfig).unwrap());
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let api_server = cluster["server"].as_str().unwrap().trim_start_matches("https://").parse().unwrap();
        let stores = [lab.backend.replica.grpc.address(), second_side[0].grpc.address()];
        let pair = async |servers: &[SocketAddr]| [Relay::start(servers).await, Relay::start(servers).await];
        let relays = [pair(&stores).await, pair(&[lab.backend.postgres.address()]).await, pair(&[api_server]).await];

        for side in 0..2 {
            let [store, postgres, api_server] = relays.each_ref().map(|pair| &pair[side].port);
            let mut cluster = cluster.clone();
            cluster["server"] = json!(format!("https://{api_server}"));
            let kubeconfig = write_kubeconfig(lab, &format!("side-{side}"), cluster, user.clone());
            let database = lab.backend.postgres.url_through(postgres);
            for service in Service::with_findings() {
                let replica = if side == 0 { lab.replica(service) } else { &mut second_side[service as usize] };
                let command = replica.program.command.env("KUBECONFIG", &kubeconfig);
                match service {
                    Service::StateStore => command.env("DATABASE_URL", &database),
                    _ => command.env("MUSTER_STORE", store.url()),
                };
            }
        }
        Self { relays, stores, operator: Relay::start(&stores).await }
    }

    /// Closes both sides' connections, and sends later ones to `servers`.
    pub fn point(&self, link: Link, servers: &[SocketAddr]) {
        self.relays[link as usize].iter().for_each(|relay| relay.point_at(servers));
    }

    /// Hangs one side's connections, or both sides', for a while. Returns whether there were any.
    pub async fn hang(&self, link: Link, random: &mut Random) -> bool {
        let relays = &self.relays[link as usize][random.pick(&[0..1, 1..2, 0..2])];
        let caught: usize = relays.iter().map(Relay::hang).sum();
        random.wait(Duration::from_secs(1)..Duration::from_secs(10)).await;
        let ending: fn(&Relay) = random.pick(&[Relay::release, Relay::cut, Relay::forget]);
        relays.iter().for_each(ending);
        caught > 0
    }

    /// Closes the connections that were left silent.
    pub fn close_forgotten(&self) {
        self.relays.iter().flatten().for_each(Relay::cut_forgotten);
    }
}
