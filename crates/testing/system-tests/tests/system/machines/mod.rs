//! Machines, hosts and fleets against a real API server, with the sandbox's minimal CRDs and with the real ones.

mod captured;
mod hosts;
mod providers;
mod sets;
mod stale;
mod tracked;

use muster_api::v1::*;
use muster_sandbox::{
    Service, demo,
    machines::{self, CLUSTER_API_1, METAL3, OPENSHIFT},
    metal,
};
use serde_json::Value;
use tonic::{Response, Status};

use crate::harness::{Crds, Lab, Proxy, on_both_crds, until_ok, upstream};

impl Lab {
    async fn install(&self, crds: Crds, api_version: &str) {
        if crds == Crds::Minimal {
            return machines::install(&self.cluster.client, api_version).await.unwrap();
        }
        let folder = match api_version {
            OPENSHIFT => "openshift",
            METAL3 => "metal3",
            CLUSTER_API_1 => "cluster-api-v1beta1",
            _ => "cluster-api-v1beta2",
        };
        self.install_real_crds(folder).await;
        machines::served(&self.cluster.client, api_version).await.unwrap();
    }

    /// A cluster with the simulated operator, in which machine-health manages `default` through a proxy.
    async fn on_metal(crds: Crds) -> (Self, Proxy) {
        let mut lab = Self::prepare().await;
        lab.install(crds, METAL3).await;
        lab.simulators.spawn(metal::run(lab.cluster.client.clone()));
        let proxy = Proxy::start(&lab).await;
        lab.set(Service::MachineHealth, "KUBECONFIG", &proxy.kubeconfig);
        lab.set(Service::MachineHealth, "MUSTER_MANAGE_NAMESPACES", "default");
        lab.start_all().await;
        (lab, proxy)
    }

    /// Creates a host, and waits until it is seen to be available.
    async fn add_host(&self, name: &str, script: &[(&str, &str)]) -> Value {
        let host = self.create(&machines::host(name, script)).await;
        self.host_where(&format!("name = {name} AND state = available AND NOT end_time:*")).await;
        host
    }

    async fn host_where(&self, filter: &str) -> Host {
        let request = ListHostsRequest { filter: filter.into(), ..Default::default() };
        until_ok(
            async || self.health().list_hosts(request.clone()).await.map(|list| list.into_inner().hosts),
            |hosts| hosts.len() == 1,
        )
        .await
        .remove(0)
    }

    /// Waits until exactly `count` machines match, and returns them.
    async fn machines_where(&self, filter: &str, count: usize) -> Vec<Machine> {
        let all = async || Ok::<_, Status>((self.machines(filter).await?.machines, self.machines("").await?.machines));
        until_ok(all, |(matching, _all)| matching.len() == count).await.0
    }

    pub async fn machine_where(&self, filter: &str) -> Machine {
        self.machines_where(filter, 1).await.remove(0)
    }

    async fn create_set(&self, name: &str, replicas: i32) -> MachineSet {
        self.health().create_machine_set(demo::machine_set(name, replicas)).await.unwrap().into_inner()
    }

    async fn scale_set(&self, name: &str, replicas: i32, validate_only: bool) -> Result<MachineSet, Status> {
        let machine_set =
            Some(MachineSet { namespace: "default".into(), name: name.into(), replicas, ..Default::default() });
        let update_mask = Some(prost_types::FieldMask { paths: vec!["replicas".into()] });
        self.health()
            .update_machine_set(UpdateMachineSetRequest { machine_set, update_mask, validate_only })
            .await
            .map(Response::into_inner)
    }

    async fn delete_machine(&self, machine: &Machine) -> Machine {
        let request = DeleteMachineRequest { uid: machine.uid.clone(), shrink_set: true, ..Default::default() };
        self.health().delete_machine(request).await.unwrap().into_inner()
    }

    async fn fleet(&self, name: &str, wanted: impl Fn(&FleetStatus) -> bool) -> FleetStatus {
        let request = GetFleetStatusRequest { fleet: name.into(), ..Default::default() };
        until_ok(async || self.health().get_fleet_status(request.clone()).await.map(Response::into_inner), wanted).await
    }

    /// The spec of an object as it is now.
    async fn spec(&self, object: &Value) -> Value {
        self.get(object).await.unwrap()["spec"].take()
    }
}

fn names(references: &[ObjectReference]) -> Vec<&str> {
    references.iter().map(|reference| reference.name.as_str()).collect()
}
