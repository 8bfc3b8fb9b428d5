//! The gRPC handlers.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    store::{Filter, filter::test::Operator},
    v1::{findings_server, problem::Severity, *},
};
use muster_domain_service::{Caller, Changes, Page, Reader, Records, Reply, finish_problems, rights_to_members};
use muster_model::{
    Kind,
    kinds::{Findings, Notifications},
};
use muster_server::{Responses, cut_off_if_slow};
use tonic::{Request, Response, Status};

use crate::{routes::Routes, rules::report::SHARE_SUFFIX};

const DEFAULT_PERIOD: Duration = Duration::from_secs(86_400);
const MOST_ENDED: usize = 100;

pub(crate) struct Api {
    pub reader: Reader,
    pub findings: Records<Findings>,
    pub notifications: Records<Notifications>,
    pub routes: Arc<Routes>,
}

/// The caller of a request about the findings in `namespace`, if the caller may see their members.
async fn viewer<T>(request: &Request<T>, namespace: &str) -> Result<Caller, Status> {
    let caller = Caller::of(request)?;
    for right in rights_to_members(namespace) {
        caller.require(right).await?;
    }
    Ok(caller)
}

impl Api {
    /// The shared causes and the failed deliveries that ended lately. The members of the former may still be problems.
    async fn ended_problems(
        &self,
        request: &ListProblemsRequest,
        response: &mut ListProblemsResponse,
    ) -> Result<(), Status> {
        let ListProblemsRequest { cluster, namespace, ended_after } = request;
        let now = response.freshness.as_ref().and_then(|freshness| freshness.read_time).unwrap_or_default();
        let since = ended_after.unwrap_or(now - DEFAULT_PERIOD);
        let ended =
            |test| Filter::all([Filter::ended_after(since), Filter::field("end_time", Operator::Greater, since), test]);
        let may_list = |kind: &str| response.forbidden_kinds.iter().all(|forbidden| forbidden != kind);

        let mut problems = Vec::new();
        if may_list(Findings::NAME) {
            let (resolved, _) = self
                .findings
                .newest(cluster, namespace, ended(Filter::equal("type", "SHARED_CAUSE")), MOST_ENDED)
                .await?;
            problems.extend(resolved.iter().filter_map(Findings::problem));
        }
        if may_list(Notifications::NAME) {
            let (mut failed, _) = self
                .notifications
                .newest(cluster, namespace, ended(Filter::equal("phase", "FAILED")), MOST_ENDED)
                .await?;
            // The newest of each route stands for the others.
            let mut routes = std::collections::BTreeSet::new();
            failed.retain(|notification| notification.attempt_count > 0 && routes.insert(notification.route.clone()));
            problems.extend(failed.iter().filter_map(Notifications::problem));
        }
        response.problems.extend(problems);
        Ok(())
    }
}

#[tonic::async_trait]
impl findings_server::Findings for Api {
    type WatchFindingsStream = Responses<WatchFindingsResponse>;

    async fn list_findings(&self, request: Request<ListFindingsRequest>) -> Reply<ListFindingsResponse> {
        viewer(&request, &request.get_ref().namespace).await?;
        let Page { records, next_page_token, freshness } = self.findings.list(request.into_inner()).await?;
        Ok(Response::new(ListFindingsResponse { findings: records, next_page_token, freshness: Some(freshness) }))
    }

    async fn get_finding(&self, request: Request<GetFindingRequest>) -> Reply<Finding> {
        let finding = self.findings.get(request.get_ref().clone()).await?;
        viewer(&request, &finding.namespace).await?;
        Ok(Response::new(finding))
    }

    async fn watch_findings(&self, request: Request<WatchFindingsRequest>) -> Reply<Self::WatchFindingsStream> {
        let namespace = request.get_ref().namespace.clone();
        let caller = viewer(&request, &namespace).await?;
        let respond = move |Changes { records, removed_uids, resume_token, freshness }| {
            let (caller, rights) = (caller.clone(), rights_to_members(&namespace));
            async move {
                // The gate checks only the call's own right again.
                futures::future::try_join_all(rights.map(|right| caller.require(right))).await?;
                Ok(WatchFindingsResponse { findings: records, removed_uids, resume_token, freshness })
            }
        };
        Ok(Response::new(cut_off_if_slow(self.findings.watch(request.into_inner()).await?.and_then(respond))))
    }

    async fn explain_finding(&self, request: Request<ExplainFindingRequest>) -> Reply<ExplainFindingResponse> {
        let (finding, mut explanation) = self.findings.explain(request.get_ref().clone()).await?;
        viewer(&request, &finding.namespace).await?;
        explanation.summary = format!("{} {}", explanation.summary, finding.resolution).trim_end().to_owned();
        explanation.advice.clone_from(&finding.advice);
        Ok(Response::new(ExplainFindingResponse { finding: Some(finding), explanation: Some(explanation) }))
    }

    async fn list_notifications(&self, request: Request<ListNotificationsRequest>) -> Reply<ListNotificationsResponse> {
        let Page { records, next_page_token, freshness } = self.notifications.list(request.into_inner()).await?;
        Ok(Response::new(ListNotificationsResponse {
            notifications: records,
            next_page_token,
            freshness: Some(freshness),
        }))
    }

    async fn get_notification(&self, request: Request<GetNotificationRequest>) -> Reply<Notification> {
        self.notifications.get(request.into_inner()).await.map(Response::new)
    }

    async fn list_problems(&self, request: Request<ListProblemsRequest>) -> Reply<ListProblemsResponse> {
        let caller = viewer(&request, &request.get_ref().namespace).await?;
        let request = request.into_inner();
        let mut response = self.reader.list_problems(&caller, &request).await?;
        self.ended_problems(&request, &mut response).await?;
        let is_own_cluster = request.cluster.is_empty() || request.cluster == self.reader.store().cluster();
        if let Some(cause) = self.routes.fault().filter(|_| request.namespace.is_empty() && is_own_cluster) {
            let (state, severity) = ("keeps its last good routes".to_owned(), Severity::Warning.into());
            response.problems.push(Problem { severity, state, cause, ..Problem::default() });
        }
        finish_problems(&mut response);
        Ok(Response::new(response))
    }

    async fn list_timeline(&self, request: Request<ListTimelineRequest>) -> Reply<ListTimelineResponse> {
        viewer(&request, &request.get_ref().namespace).await?;
        let ListTimelineRequest { namespace, uid, .. } = request.get_ref().clone();
        let mut timeline = self.reader.list_timeline(request).await?;
        if uid.is_empty() {
            timeline
                .entries
                .retain(|entry| entry.kind == Findings::NAME && !(namespace.is_empty() && is_of_share(entry)));
        }
        Ok(Response::new(timeline))
    }

    async fn get_access(&self, request: Request<GetAccessRequest>) -> Reply<Access> {
        self.reader.access(request).await.map(Response::new)
    }
}

/// Whether an entry is of a share, which across namespaces would repeat its whole.
fn is_of_share(entry: &TimelineEntry) -> bool {
    entry.transition.as_ref().is_some_and(|transition| transition.reason.ends_with(SHARE_SUFFIX))
}
