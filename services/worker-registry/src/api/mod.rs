//! The gRPC handlers. Each parses, authorizes, loads, calls a rule and stores. None has lifecycle of its own.

mod beats;
mod context;
mod heartbeats;
mod presence;
mod queues;
mod requests;

use std::time::Duration;

use futures::TryStreamExt;
use muster_api::{
    store::{Filter, filter::test::Operator},
    v1::{worker_registry_server::WorkerRegistry, *},
};
use muster_causes::{CauseRule, Symptoms};
use muster_domain_service::{Caller, Changes, LogChoice, Page, Reply, Right, advise};
use muster_model::{
    Kind,
    kinds::{Workers, came_just_before},
};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response, Status, Streaming};

pub(crate) use self::{context::Api, heartbeats::Heartbeats, queues::PoolQueues};

impl Api {
    async fn with_heartbeat(&self, mut worker: Worker) -> Reply<Worker> {
        self.add_heartbeats(std::slice::from_mut(&mut worker)).await?;
        Ok(Response::new(worker))
    }

    /// The rollout that came just before a worker's trouble, if one did and the caller may get it.
    async fn rollout_before(
        &self,
        caller: &Caller,
        worker: &Worker,
        is_in_trouble: bool,
    ) -> Result<Option<Rollout>, Status> {
        if !is_in_trouble || !caller.may(Right::new("get", "rollouts.muster.dev", &worker.namespace, "")).await? {
            return Ok(None);
        }
        // A pod's creation time is rounded down to seconds, and may be a little before the start of its rollout.
        let created = worker.create_time.unwrap_or_default() + Duration::from_secs(1);
        let of_pool = [Filter::equal("name", &*worker.pool), Filter::equal("pool_uid", &*worker.pool_uid)];
        let filter = Filter::all(of_pool.into_iter().chain([Filter::field("create_time", Operator::Less, created)]));
        let (mut rollouts, _) = self.rollouts.newest(&worker.cluster, &worker.namespace, filter, 1).await?;
        Ok(rollouts.pop().filter(|rollout| came_just_before(rollout, worker.observe_time.max(Some(created)))))
    }
}

/// The log of the container of a worker that restarted last.
fn log_of(worker: &Worker) -> LogChoice {
    LogChoice {
        cluster: worker.cluster.clone(),
        namespace: worker.namespace.clone(),
        pod: worker.pod.clone().unwrap_or_default(),
        likely_container: worker.restarts.last().map(|restart| restart.container.clone()).unwrap_or_default(),
        ..LogChoice::default()
    }
}

#[tonic::async_trait]
impl WorkerRegistry for Api {
    type WatchWorkersStream = Responses<WatchWorkersResponse>;
    type HeartbeatWorkersStream = Responses<HeartbeatWorkersResponse>;
    type WatchRolloutsStream = Responses<WatchRolloutsResponse>;

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        let Page { mut records, next_page_token, freshness } = self.workers.list(request.into_inner()).await?;
        self.add_heartbeats(&mut records).await?;
        Ok(Response::new(ListWorkersResponse { workers: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_worker(&self, request: Request<GetWorkerRequest>) -> Reply<Worker> {
        self.with_heartbeat(self.workers.get(request.into_inner()).await?).await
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
        let caller = Caller::of(&request)?;
        let (worker, mut explanation) = self.workers.explain(request.into_inner()).await?;
        let is_in_trouble =
            matches!(worker.phase(), worker::Phase::Starting | worker::Phase::Unready | worker::Phase::Failed);
        let cause = CauseRule::find(&worker.reason, &Symptoms::of(&worker.message));
        advise(&mut explanation, cause.filter(|_| is_in_trouble));
        if worker.restart_count > 0
            || !worker.restarts.is_empty()
            || (worker.phase() == worker::Phase::Failed && worker.pod.is_some())
        {
            self.reader.add_failing_lines(&caller, &log_of(&worker), &mut explanation).await?;
        }
        if let Some(rollout) = self.rollout_before(&caller, &worker, is_in_trouble).await? {
            explanation.summary += &format!(" That followed a rollout: {}", rollout.summary);
        }
        self.reader.add_findings(&caller, Workers::header(&worker), "", &mut explanation).await?;
        explanation.actions = self.actions(&caller, &worker).await?;
        let worker = Some(self.with_heartbeat(worker).await?.into_inner());
        Ok(Response::new(ExplainWorkerResponse { worker, explanation: Some(explanation) }))
    }

    async fn get_worker_log(&self, request: Request<GetWorkerLogRequest>) -> Reply<ContainerLog> {
        let worker = self.workers.get(request.get_ref().clone()).await?;
        let (caller, GetWorkerLogRequest { container, previous, tail_lines, .. }) =
            (Caller::of(&request)?, request.into_inner());
        let choice = LogChoice { container, previous, tail_lines, ..log_of(&worker) };
        self.reader.log(&caller, &choice).await.map(Response::new)
    }

    async fn create_worker(&self, request: Request<CreateWorkerRequest>) -> Reply<Worker> {
        self.with_heartbeat(self.create(request).await?).await
    }

    async fn register_worker(&self, request: Request<RegisterWorkerRequest>) -> Reply<RegisterWorkerResponse> {
        self.register(request).await.map(Response::new)
    }

    async fn heartbeat_worker(&self, request: Request<HeartbeatWorkerRequest>) -> Reply<HeartbeatWorkerResponse> {
        self.heartbeats.take(&Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn heartbeat_workers(
        &self,
        request: Request<Streaming<HeartbeatWorkersRequest>>,
    ) -> Reply<Self::HeartbeatWorkersStream> {
        Ok(Response::new(self.heartbeats.clone().take_stream(Caller::of(&request)?, request.into_inner())))
    }

    async fn stop_worker(&self, request: Request<StopWorkerRequest>) -> Reply<Worker> {
        self.with_heartbeat(self.stop(request).await?).await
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

    async fn get_worker_pool(&self, request: Request<GetWorkerPoolRequest>) -> Reply<WorkerPool> {
        self.pools.get(request.into_inner()).await.map(Response::new)
    }

    async fn list_worker_pools(&self, request: Request<ListWorkerPoolsRequest>) -> Reply<ListWorkerPoolsResponse> {
        let Page { records, next_page_token, freshness } = self.pools.list(request.into_inner()).await?;
        Ok(Response::new(ListWorkerPoolsResponse {
            worker_pools: records,
            next_page_token,
            freshness: Some(freshness),
        }))
    }

    async fn update_worker_pool(&self, request: Request<UpdateWorkerPoolRequest>) -> Reply<WorkerPool> {
        self.update_pool(request).await.map(Response::new)
    }

    async fn list_rollouts(&self, request: Request<ListRolloutsRequest>) -> Reply<ListRolloutsResponse> {
        let Page { records, next_page_token, freshness } = self.rollouts.list(request.into_inner()).await?;
        Ok(Response::new(ListRolloutsResponse { rollouts: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_rollout(&self, request: Request<GetRolloutRequest>) -> Reply<Rollout> {
        self.rollouts.get(request.into_inner()).await.map(Response::new)
    }

    async fn watch_rollouts(&self, request: Request<WatchRolloutsRequest>) -> Reply<Self::WatchRolloutsStream> {
        let respond = |Changes { records, removed_uids, resume_token, freshness }| WatchRolloutsResponse {
            rollouts: records,
            removed_uids,
            resume_token,
            freshness,
        };
        Ok(Response::new(cut_off_if_slow(self.rollouts.watch(request.into_inner()).await?.map_ok(respond))))
    }

    async fn explain_rollout(&self, request: Request<ExplainRolloutRequest>) -> Reply<ExplainRolloutResponse> {
        let (rollout, mut explanation) = self.rollouts.explain(request.into_inner()).await?;
        let (reason, words) = rollout.obstacle.as_ref().map_or((&rollout.reason, ""), |it| (&it.reason, &it.message));
        advise(&mut explanation, CauseRule::find(reason, &Symptoms::of(words)));
        Ok(Response::new(ExplainRolloutResponse { rollout: Some(rollout), explanation: Some(explanation) }))
    }
}
