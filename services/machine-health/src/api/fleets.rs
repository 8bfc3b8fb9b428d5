//! `GetFleetStatus` and `ListFleetStatuses`.

use muster_api::{
    error::Fault,
    v1::{FleetStatus, Freshness, GetFleetStatusRequest, ListFleetStatusesRequest, ListFleetStatusesResponse},
};
use muster_domain_service::{ListOptions, Lookup, Page, check_name};
use tonic::Status;

use super::Api;
use crate::rules::fleet;

fn withhold_if_stale(status: &mut FleetStatus, freshness: &Freshness) {
    if freshness.stale {
        fleet::withhold(status, freshness.confirmed_through);
    }
}

impl Api {
    pub(super) async fn fleet(&self, request: GetFleetStatusRequest) -> Result<FleetStatus, Status> {
        let GetFleetStatusRequest { cluster, namespace, fleet: name, uid } = request;
        if !uid.is_empty() {
            let mut status = self.fleets.get(Lookup { cluster: cluster.clone(), namespace, name, uid }).await?;
            let freshness = self.fleets.freshness(&cluster, &status.namespace).await?;
            withhold_if_stale(&mut status, &freshness);
            return Ok(FleetStatus { freshness: Some(freshness), ..status });
        }
        check_name("fleet", &name, 253)?;
        if name.is_empty() && !namespace.is_empty() {
            return Err(
                Fault::InvalidField.in_field("fleet", "is needed with namespace; leave both out for this cluster")
            );
        }
        let options = ListOptions {
            cluster: cluster.clone(),
            namespace,
            filter: format!("name = {name:?}"),
            ..ListOptions::default()
        };
        let Page { mut records, freshness, .. } = self.fleets.list(options).await?;
        let mut status = match records.pop() {
            Some(last) if !records.is_empty() => {
                let namespaces: Vec<_> = records.iter().chain([&last]).map(|fleet| fleet.namespace.as_str()).collect();
                let problem = format!("is needed, because there is a {name} in each of {}", namespaces.join(", "));
                return Err(Fault::InvalidField.in_field("namespace", problem));
            }
            Some(mut status) => {
                withhold_if_stale(&mut status, &freshness);
                status
            }
            None if name.is_empty() || freshness.confirmed_through.is_none() => {
                let cluster = if cluster.is_empty() { self.fleets.store().cluster().to_owned() } else { cluster };
                fleet::pending(FleetStatus { cluster, name, ..FleetStatus::default() })
            }
            None => {
                let problem = format!(
                    "no Machine or MachineSet belongs to a Cluster API cluster {name}; ListFleetStatuses has the fleets"
                );
                return Err(Fault::NotFound.status(problem));
            }
        };
        status.freshness = Some(freshness);
        Ok(status)
    }

    pub(super) async fn list_fleets(
        &self,
        request: ListFleetStatusesRequest,
    ) -> Result<ListFleetStatusesResponse, Status> {
        let Page { mut records, next_page_token, freshness } = self.fleets.list(request).await?;
        records.iter_mut().for_each(|status| withhold_if_stale(status, &freshness));
        Ok(ListFleetStatusesResponse { fleet_statuses: records, next_page_token, freshness: Some(freshness) })
    }
}
