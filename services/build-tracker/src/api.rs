//! The gRPC handlers.

use futures::TryStreamExt;
use muster_api::v1::{build_tracker_server::BuildTracker, *};
use muster_domain_service::{Changes, Page, Records, Reply};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response};

use crate::record::Builds;

pub(crate) struct Api {
    pub builds: Records<Builds>,
}

#[tonic::async_trait]
impl BuildTracker for Api {
    type WatchBuildsStream = Responses<WatchBuildsResponse>;

    async fn list_builds(&self, request: Request<ListBuildsRequest>) -> Reply<ListBuildsResponse> {
        let Page { records, next_page_token, freshness } = self.builds.list(request.into_inner()).await?;
        Ok(Response::new(ListBuildsResponse { builds: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_build(&self, request: Request<GetBuildRequest>) -> Reply<Build> {
        self.builds.get(request.into_inner()).await.map(Response::new)
    }

    async fn watch_builds(&self, request: Request<WatchBuildsRequest>) -> Reply<Self::WatchBuildsStream> {
        let respond = |Changes { records, removed_uids, resume_token }| WatchBuildsResponse {
            builds: records,
            removed_uids,
            resume_token,
        };
        Ok(Response::new(cut_off_if_slow(self.builds.watch(request.into_inner()).await?.map_ok(respond))))
    }

    async fn explain_build(&self, request: Request<ExplainBuildRequest>) -> Reply<ExplainBuildResponse> {
        let (build, explanation) = self.builds.explain(request.into_inner()).await?;
        Ok(Response::new(ExplainBuildResponse { build: Some(build), explanation: Some(explanation) }))
    }
}
