//! The gRPC handlers.

mod check;
mod fleets;
mod policies;
mod sets;

use futures::TryStreamExt;
use muster_api::{
    error::Fault,
    store::Filter,
    v1::{machine_health_server::MachineHealth, *},
};
use muster_causes::{CauseRule, Symptoms};
use muster_domain_service::{
    Caller, Changes, Edit, ManagedScope, Page, Reader, Records, Reply, Right, WatchEvent, advise,
};
use muster_model::kinds::AnyRecord;
use muster_model::kinds::{Fleets, Hosts, Machines, Policies, Sets};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response, Status};

pub(crate) struct Api {
    pub reader: Reader,
    pub machines: Records<Machines>,
    pub hosts: Records<Hosts>,
    pub sets: Records<Sets>,
    pub policies: Records<Policies>,
    pub fleets: Records<Fleets>,
    pub managed_scope: ManagedScope,
}

#[tonic::async_trait]
impl MachineHealth for Api {
    type WatchMachinesStream = Responses<WatchMachinesResponse>;

    async fn list_machines(&self, request: Request<ListMachinesRequest>) -> Reply<ListMachinesResponse> {
        let Page { records, next_page_token, freshness } =
            self.machines.with_current_verdicts().list(request.into_inner()).await?;
        Ok(Response::new(ListMachinesResponse { machines: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_machine(&self, request: Request<GetMachineRequest>) -> Reply<Machine> {
        self.machines.with_current_verdicts().get(request.into_inner()).await.map(Response::new)
    }

    async fn watch_machines(&self, request: Request<WatchMachinesRequest>) -> Reply<Self::WatchMachinesStream> {
        let respond = |WatchEvent { changes, staleness_changed }| {
            let Changes { records, removed_uids, resume_token, freshness } = changes;
            WatchMachinesResponse { machines: records, removed_uids, resume_token, freshness, staleness_changed }
        };
        let events = self.machines.with_current_verdicts().watch(request.into_inner().into()).await?;
        Ok(Response::new(cut_off_if_slow(events.map_ok(respond))))
    }

    async fn explain_machine(&self, request: Request<ExplainMachineRequest>) -> Reply<ExplainMachineResponse> {
        let (machine, mut explanation) = self.machines.with_current_verdicts().explain(request.into_inner()).await?;
        let cause = CauseRule::find(&machine.reason, &Symptoms::of(&machine.message));
        advise(&mut explanation, cause.filter(|_| !machine.live_problems().is_empty()));
        Ok(Response::new(ExplainMachineResponse { machine: Some(machine), explanation: Some(explanation) }))
    }

    async fn delete_machine(&self, request: Request<DeleteMachineRequest>) -> Reply<Machine> {
        self.remove_machine(request).await.map(Response::new)
    }

    async fn list_hosts(&self, request: Request<ListHostsRequest>) -> Reply<ListHostsResponse> {
        let Page { records, next_page_token, freshness } = self.hosts.list(request.into_inner()).await?;
        Ok(Response::new(ListHostsResponse { hosts: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_host(&self, request: Request<GetHostRequest>) -> Reply<Host> {
        self.hosts.get(request.into_inner()).await.map(Response::new)
    }

    async fn get_fleet_status(&self, request: Request<GetFleetStatusRequest>) -> Reply<FleetStatus> {
        self.fleet(request.into_inner()).await.map(Response::new)
    }

    async fn list_fleet_statuses(
        &self,
        request: Request<ListFleetStatusesRequest>,
    ) -> Reply<ListFleetStatusesResponse> {
        self.list_fleets(request.into_inner()).await.map(Response::new)
    }

    async fn list_timeline(&self, request: Request<ListTimelineRequest>) -> Reply<ListTimelineResponse> {
        self.reader.list_timeline(request).await.map(Response::new)
    }

    async fn get_access(&self, request: Request<GetAccessRequest>) -> Reply<Access> {
        self.reader.access(request).await.map(Response::new)
    }

    async fn list_problems(&self, request: Request<ListProblemsRequest>) -> Reply<ListProblemsResponse> {
        self.reader.list_problems(&Caller::of(&request)?, request.get_ref()).await.map(Response::new)
    }

    async fn create_machine_set(&self, request: Request<CreateMachineSetRequest>) -> Reply<MachineSet> {
        self.create_set(request).await.map(Response::new)
    }

    async fn get_machine_set(&self, request: Request<GetMachineSetRequest>) -> Reply<MachineSet> {
        self.sets.get(request.into_inner()).await.map(Response::new)
    }

    async fn list_machine_sets(&self, request: Request<ListMachineSetsRequest>) -> Reply<ListMachineSetsResponse> {
        let Page { records, next_page_token, freshness } = self.sets.list(request.into_inner()).await?;
        Ok(Response::new(ListMachineSetsResponse {
            machine_sets: records,
            next_page_token,
            freshness: Some(freshness),
        }))
    }

    async fn update_machine_set(&self, request: Request<UpdateMachineSetRequest>) -> Reply<MachineSet> {
        self.update_set(request).await.map(Response::new)
    }

    async fn delete_machine_set(&self, request: Request<DeleteMachineSetRequest>) -> Reply<MachineSet> {
        self.delete_set(request).await.map(Response::new)
    }

    async fn create_machine_health_policy(
        &self,
        request: Request<CreateMachineHealthPolicyRequest>,
    ) -> Reply<MachineHealthPolicy> {
        self.create_policy(request).await.map(Response::new)
    }

    async fn get_machine_health_policy(
        &self,
        request: Request<GetMachineHealthPolicyRequest>,
    ) -> Reply<MachineHealthPolicy> {
        self.policies.get(request.into_inner()).await.map(Response::new)
    }

    async fn list_machine_health_policies(
        &self,
        request: Request<ListMachineHealthPoliciesRequest>,
    ) -> Reply<ListMachineHealthPoliciesResponse> {
        let Page { records, next_page_token, freshness } = self.policies.list(request.into_inner()).await?;
        Ok(Response::new(ListMachineHealthPoliciesResponse {
            machine_health_policies: records,
            next_page_token,
            freshness: Some(freshness),
        }))
    }

    async fn update_machine_health_policy(
        &self,
        request: Request<UpdateMachineHealthPolicyRequest>,
    ) -> Reply<MachineHealthPolicy> {
        self.update_policy(request).await.map(Response::new)
    }

    async fn delete_machine_health_policy(
        &self,
        request: Request<DeleteMachineHealthPolicyRequest>,
    ) -> Reply<MachineHealthPolicy> {
        self.delete_policy(request).await.map(Response::new)
    }
}

/// Refuses a caller who could not themselves do to the hosts of a namespace what Muster would do for them.
async fn check_hosts(edit: &Edit, namespace: &str) -> Result<(), Status> {
    edit.caller().require(Right::new("update", "baremetalhosts.metal3.io", namespace, "")).await
}

/// The records that have not ended, and have this value in a field.
fn live_with(field: &str, value: &str) -> Filter {
    let ended = Filter::any(["DELETED", "LOST"].map(|phase| Filter::equal("phase", phase)));
    Filter::all([Filter::equal(field, value), Filter::equal("managed", true), ended.negated()])
}

/// Refuses to change what Muster only tracks, or what has ended.
fn check_changeable(what: &str, managed: bool, is_ended: bool) -> Result<(), Status> {
    match (managed, is_ended) {
        (false, _) => Err(Fault::NotManaged.status(format!("Muster only tracks this {what}; change it with kubectl"))),
        (_, true) => Err(Fault::WrongState.status(format!("the {what} has ended"))),
        _ => Ok(()),
    }
}
