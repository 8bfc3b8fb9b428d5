//! `ExplainBuild`: the explanation that every record has, plus the attempts, the failing lines and the other builds
//! that the Node failed.

use std::time::Duration;

use muster_api::v1::{
    Build, ExplainBuildRequest, ExplainBuildResponse,
    build::{FailureClass, Phase},
};
use muster_causes::{CauseRule, Departure, Symptoms};
use muster_domain_service::{Caller, ListOptions, Right, advise};
use muster_model::{Kind, kinds::Builds};
use muster_text::path;
use tonic::Status;

use super::{Api, logs::failing_log};
use crate::rules::{deciding_attempt, evidence};

/// Failures on one Node count as one incident if they are at most this far apart.
const SAME_INCIDENT: Duration = Duration::from_secs(600);

impl Api {
    pub(super) async fn explain(
        &self,
        caller: &Caller,
        request: ExplainBuildRequest,
    ) -> Result<ExplainBuildResponse, Status> {
        let (build, mut explanation) = self.builds.explain(request).await?;
        let cause = match build.phase() {
            Phase::Failed => {
                let (name, class) = (path(&build.namespace, &build.name), build.failure_class().as_str_name());
                explanation.summary = format!("The build {name} is FAILED ({class}). {}", build.message);
                CauseRule::stored(&build.failure_reason, build.failure_class())
            }
            _ => build.obstacle.as_ref().and_then(|it| CauseRule::find(&it.reason, &Symptoms::of(&it.message))),
        };
        advise(&mut explanation, cause);
        let departure = deciding_attempt::of(&build).and_then(|it| it.node_departure.parse::<Departure>().ok());
        let is_of_infrastructure = build.failure_class() == FailureClass::Infrastructure;
        if let Some(advice) = departure.filter(|_| is_of_infrastructure).and_then(Departure::advice) {
            advice.clone_into(&mut explanation.advice);
        }
        if let Some(choice) = failing_log(&build) {
            self.reader.add_failing_lines(caller, &choice, &mut explanation).await?;
        }
        let others = self.others_failed_on_node(caller, &build).await?;
        if let Some(others @ 1..) = others {
            let plural = if others == 1 { "" } else { "s" };
            explanation.summary +=
                &format!(" The Node {} took {others} other build{plural} with it.", build.failure_node);
        }
        explanation.summary.extend(build.retry.iter().map(|retry| format!(" {}", retry.message)));
        self.reader.add_findings(caller, Builds::header(&build), &build.series, &mut explanation).await?;
        explanation.actions = self.actions(caller, &build).await?;
        let evidence = evidence::of(&build);
        Ok(ExplainBuildResponse {
            build: Some(self.logs_url.added_to(build)),
            explanation: Some(explanation),
            evidence,
            other_builds_failed_on_node: others.unwrap_or(0),
        })
    }

    /// Counts the other builds that failed in the same incident, among those that the caller may get.
    /// `None` unless `build` is an infrastructure failure on a Node.
    async fn others_failed_on_node(&self, caller: &Caller, build: &Build) -> Result<Option<i32>, Status> {
        let Build { cluster, uid, failure_node, end_time, .. } = build;
        let blames_node =
            build.failure_class() == FailureClass::Infrastructure && muster_text::is_dns_name(failure_node, 253);
        let Some(end) = end_time.filter(|_| blames_node) else { return Ok(None) };
        let (from, to) = (end - SAME_INCIDENT, end + SAME_INCIDENT);
        let filter = format!(
            "failure_class = INFRASTRUCTURE failure_node = '{failure_node}' uid != '{uid}' end_time >= '{from}' end_time <= '{to}' \
             create_time <= '{to}' NOT in_run = true"
        );
        let options = ListOptions { cluster: cluster.clone(), filter, page_size: i32::MAX, ..ListOptions::default() };
        let mut count = 0;
        for other in self.builds.list(options).await?.records {
            count += i32::from(caller.may(Right::new("get", "builds.muster.dev", &other.namespace, "")).await?);
        }
        Ok(Some(count))
    }
}
