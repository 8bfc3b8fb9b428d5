//! The gRPC handlers.

use futures::TryStreamExt;
use muster_api::v1::{worker_registry_server::WorkerRegistry, *};
use muster_domain_service::{Changes, Page, Records, Reply};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response};

use crate::record::Workers;

pub(crate) struct Api {
    pub workers: Records<Workers>,
}

#[tonic::async_trait]
impl WorkerRegistry for Api {
    type WatchWorkersStream = Responses<WatchWorkersResponse>;

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        let Page { records, next_page_token, freshness } = self.workers.list(request.into_inner()).await?;
        Ok(Response::new(ListWorkersResponse { workers: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_worker(&self, request: Request<GetWorkerRequest>) -> Reply<Worker> {
        self.workers.get(request.into_inner()).await.map(Response::new)
    }

    async fn watch_workers(&self, request: Request<WatchWorkersRequest>) -> Reply<Self::WatchWorkersStream> {
        let respond = |Changes { records, removed_uids, resume_token, freshness }| WatchWorkersResponse {
            workers: records,
            removed_uids,
            resume_token,
            freshness,
        };
        Ok(Response::new(cut_off_if_slow(self.workers.watch(request.into_inner()).await?.map_ok(respond))))
    }

    async fn explain_worker(&self, request: Request<ExplainWorkerRequest>) -> Reply<ExplainWorkerResponse> {
        let (worker, explanation) = self.workers.explain(request.into_inner()).await?;
        Ok(Response::new(ExplainWorkerResponse { worker: Some(worker), explanation: Some(explanation) }))
    }
}
