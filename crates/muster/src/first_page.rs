//! Asking a domain service for one record, to learn whether it has any and how fresh they are.

use muster_api::v1::{
    Freshness, ListBuildsRequest, ListMachinesRequest, ListWorkersRequest, build_tracker_client::BuildTrackerClient,
    machine_health_client::MachineHealthClient, worker_registry_client::WorkerRegistryClient,
};
use muster_connect::grpc::Connection;
use tonic::Status;

#[derive(Clone, Copy)]
pub enum Records {
    Workers,
    Builds,
    Machines,
}

/// Whether the service has records in `namespace`, and their freshness.
pub async fn first_page(
    records: Records,
    connection: Connection,
    namespace: &str,
) -> Result<(bool, Freshness), Status> {
    let namespace = namespace.to_owned();
    let (count, freshness) = match records {
        Records::Workers => {
            let request = ListWorkersRequest { namespace, page_size: 1, ..Default::default() };
            let page = WorkerRegistryClient::new(connection).list_workers(request).await?.into_inner();
            (page.workers.len(), page.freshness)
        }
        Records::Builds => {
            let request = ListBuildsRequest { namespace, page_size: 1, ..Default::default() };
            let page = BuildTrackerClient::new(connection).list_builds(request).await?.into_inner();
            (page.builds.len(), page.freshness)
        }
        Records::Machines => {
            let request = ListMachinesRequest { namespace, page_size: 1, ..Default::default() };
            let page = MachineHealthClient::new(connection).list_machines(request).await?.into_inner();
            (page.machines.len(), page.freshness)
        }
    };
    Ok((count > 0, freshness.unwrap_or(Freshness { stale: true, ..Default::default() })))
}
