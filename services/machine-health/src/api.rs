//! The gRPC handlers.

use futures::TryStreamExt;
use muster_api::v1::{machine_health_server::MachineHealth, *};
use muster_domain_service::{Changes, Page, Records, Reply};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response};

use crate::record::Machines;

pub(crate) struct Api {
    pub machines: Records<Machines>,
}

#[tonic::async_trait]
impl MachineHealth for Api {
    type WatchMachinesStream = Responses<WatchMachinesResponse>;

    async fn list_machines(&self, request: Request<ListMachinesRequest>) -> Reply<ListMachinesResponse> {
        let Page { mut records, next_page_token, freshness } = self.machines.list(request.into_inner()).await?;
        withhold_if_stale(&mut records, Some(&freshness));
        Ok(Response::new(ListMachinesResponse { machines: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_machine(&self, request: Request<GetMachineRequest>) -> Reply<Machine> {
        let mut machine = self.machines.get(request.into_inner()).await?;
        let freshness = self.machines.freshness(&machine.cluster, &machine.namespace).await?;
        withhold_if_stale([&mut machine], Some(&freshness));
        Ok(Response::new(machine))
    }

    async fn watch_machines(&self, request: Request<WatchMachinesRequest>) -> Reply<Self::WatchMachinesStream> {
        let respond = |Changes { records, removed_uids, resume_token, freshness }| WatchMachinesResponse {
            machines: records,
            removed_uids,
            resume_token,
            freshness,
        };
        Ok(Response::new(cut_off_if_slow(self.machines.watch(request.into_inner()).await?.map_ok(respond))))
    }

    async fn explain_machine(&self, request: Request<ExplainMachineRequest>) -> Reply<ExplainMachineResponse> {
        let (mut machine, explanation) = self.machines.explain(request.into_inner()).await?;
        withhold_if_stale([&mut machine], explanation.freshness.as_ref());
        Ok(Response::new(ExplainMachineResponse { machine: Some(machine), explanation: Some(explanation) }))
    }
}

/// A verdict on what Muster can no longer see would be a guess.
fn withhold_if_stale<'a>(machines: impl IntoIterator<Item = &'a mut Machine>, freshness: Option<&Freshness>) {
    if freshness.is_some_and(|freshness| freshness.stale) {
        machines.into_iter().for_each(|machine| machine.set_health(machine::Health::Unknown));
    }
}
