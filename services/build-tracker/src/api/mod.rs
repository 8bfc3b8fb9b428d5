//! The gRPC handlers.

mod check;
mod control;
mod definitions;
mod explain;
mod logs;
mod problems;
mod retry;
mod summarize;
mod wait;

use futures::TryStreamExt;
use muster_api::v1::{build_tracker_server::BuildTracker, *};
use muster_domain_service::{Caller, Changes, ManagedScope, Page, Reader, Records, Reply, Right};
use muster_model::kinds::{Builds, Definitions, Schedules};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response};

use crate::logs_url::LogsUrl;

pub(crate) struct Api {
    pub reader: Reader,
    pub builds: Records<Builds>,
    pub definitions: Records<Definitions>,
    pub schedules: Records<Schedules>,
    pub managed_scope: ManagedScope,
    pub retry_namespaces: Vec<String>,
    pub logs_url: LogsUrl,
}

/// What a caller must be allowed to do themselves before Muster does it for them.
fn on_jobs(verb: &str, namespace: &str) -> Right {
    Right::new(verb, "jobs.batch", namespace, "")
}

impl Api {
    fn reply(&self, build: Build) -> Reply<Build> {
        Ok(Response::new(self.logs_url.added_to(build)))
    }
}

#[tonic::async_trait]
impl BuildTracker for Api {
    type WatchBuildsStream = Responses<WatchBuildsResponse>;

    async fn list_builds(&self, request: Request<ListBuildsRequest>) -> Reply<ListBuildsResponse> {
        let Page { records, next_page_token, freshness } = self.builds.list(request.into_inner()).await?;
        let builds = records.into_iter().map(|build| self.logs_url.added_to(build)).collect();
        Ok(Response::new(ListBuildsResponse { builds, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_build(&self, request: Request<GetBuildRequest>) -> Reply<Build> {
        self.reply(self.builds.get(request.into_inner()).await?)
    }

    async fn watch_builds(&self, request: Request<WatchBuildsRequest>) -> Reply<Self::WatchBuildsStream> {
        let logs_url = self.logs_url.clone();
        let respond = move |Changes { records, removed_uids, resume_token, freshness }| {
            let builds = records.into_iter().map(|build| logs_url.added_to(build)).collect();
            WatchBuildsResponse { builds, removed_uids, resume_token, freshness }
        };
        Ok(Response::new(cut_off_if_slow(self.builds.watch(request.into_inner()).await?.map_ok(respond))))
    }

    async fn explain_build(&self, request: Request<ExplainBuildRequest>) -> Reply<ExplainBuildResponse> {
        self.explain(&Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_build_log(&self, request: Request<GetBuildLogRequest>) -> Reply<ContainerLog> {
        self.log(&Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn wait_build(&self, request: Request<WaitBuildRequest>) -> Reply<Build> {
        self.reply(self.wait(request.into_inner()).await?)
    }

    async fn summarize_builds(&self, request: Request<SummarizeBuildsRequest>) -> Reply<SummarizeBuildsResponse> {
        self.summarize(request.into_inner()).await.map(Response::new)
    }

    async fn cancel_build(&self, request: Request<CancelBuildRequest>) -> Reply<Build> {
        self.reply(self.cancel(request).await?)
    }

    async fn retry_build(&self, request: Request<RetryBuildRequest>) -> Reply<Build> {
        self.reply(self.retry(request).await?)
    }

    async fn list_timeline(&self, request: Request<ListTimelineRequest>) -> Reply<ListTimelineResponse> {
        self.reader.list_timeline(request).await.map(Response::new)
    }

    async fn get_access(&self, request: Request<GetAccessRequest>) -> Reply<Access> {
        self.reader.access(request).await.map(Response::new)
    }

    async fn list_problems(&self, request: Request<ListProblemsRequest>) -> Reply<ListProblemsResponse> {
        self.problems(&Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn list_schedules(&self, request: Request<ListSchedulesRequest>) -> Reply<ListSchedulesResponse> {
        let Page { records, next_page_token, freshness } = self.schedules.list(request.into_inner()).await?;
        Ok(Response::new(ListSchedulesResponse { schedules: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_schedule(&self, request: Request<GetScheduleRequest>) -> Reply<Schedule> {
        self.schedules.get(request.into_inner()).await.map(Response::new)
    }

    async fn create_build_definition(&self, request: Request<CreateBuildDefinitionRequest>) -> Reply<BuildDefinition> {
        self.create_definition(request).await.map(Response::new)
    }

    async fn get_build_definition(&self, request: Request<GetBuildDefinitionRequest>) -> Reply<BuildDefinition> {
        self.definitions.get(request.into_inner()).await.map(Response::new)
    }

    async fn list_build_definitions(
        &self,
        request: Request<ListBuildDefinitionsRequest>,
    ) -> Reply<ListBuildDefinitionsResponse> {
        let Page { records, next_page_token, freshness } = self.definitions.list(request.into_inner()).await?;
        Ok(Response::new(ListBuildDefinitionsResponse {
            build_definitions: records,
            next_page_token,
            freshness: Some(freshness),
        }))
    }

    async fn update_build_definition(&self, request: Request<UpdateBuildDefinitionRequest>) -> Reply<BuildDefinition> {
        self.update_definition(request).await.map(Response::new)
    }

    async fn delete_build_definition(&self, request: Request<DeleteBuildDefinitionRequest>) -> Reply<BuildDefinition> {
        self.delete_definition(request).await.map(Response::new)
    }
}
