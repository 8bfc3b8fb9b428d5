//! `ExplainBuild`: the shared explanation, with the evidence and what else the Node took.

use std::time::Duration;

use muster_api::{
    store::aggregate_request::Measure,
    v1::{
        Build, ExplainBuildRequest, ExplainBuildResponse,
        build::{FailureClass, Phase},
    },
};
use muster_domain_service::Listing;
use tonic::Status;

use super::Api;
use crate::rules::failure;

/// Builds that a Node takes with it do not all fail in the same second.
const SAME_INCIDENT: Duration = Duration::from_secs(600);

impl Api {
    pub(super) async fn explain(&self, request: ExplainBuildRequest) -> Result<ExplainBuildResponse, Status> {
        let (build, mut explanation) = self.builds.explain(request).await?;
        let mut evidence = Vec::new();
        if build.phase() == Phase::Failed {
            evidence.push(format!(
                "It is classed as {}. {}",
                build.failure_class().as_str_name(),
                failure::judge(&build).because
            ));
        }
        let others = self.others_failed_on_node(&build).await?;
        if let Some(others) = others {
            let toll = format!(
                "The Node {} took {others} other build{} with it.",
                build.failure_node,
                if others == 1 { "" } else { "s" }
            );
            explanation.summary = format!("{} {toll}", explanation.summary);
            evidence.push(toll);
        }
        evidence.extend(build.attempts.iter().map(failure::account));
        Ok(ExplainBuildResponse {
            build: Some(self.logs_url.added_to(build)),
            explanation: Some(explanation),
            evidence,
            other_builds_failed_on_node: others.unwrap_or(0),
        })
    }

    /// `None` unless the infrastructure failed the build on some Node.
    async fn others_failed_on_node(&self, build: &Build) -> Result<Option<i32>, Status> {
        let Build { cluster, uid, failure_node, end_time, .. } = build;
        let blames_node =
            build.failure_class() == FailureClass::Infrastructure && muster_api::text::is_dns_name(failure_node, 253);
        let Some(end) = end_time.filter(|_| blames_node) else { return Ok(None) };
        let (from, to) = (end - SAME_INCIDENT, end + SAME_INCIDENT);
        let filter = format!(
            "failure_class = INFRASTRUCTURE failure_node = '{failure_node}' uid != '{uid}' end_time >= '{from}' end_time <= '{to}'"
        );
        let listing = Listing { cluster: cluster.clone(), filter, ..Listing::default() };
        let groups = self.builds.aggregate(listing, Vec::new(), vec![Measure::default()]).await?.groups;
        let count = groups.first().and_then(|group| group.figures.first()?.number()).unwrap_or(0);
        Ok(Some(count.try_into().unwrap_or(i32::MAX)))
    }
}
