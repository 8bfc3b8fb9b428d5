//! `ListProblems`: the problems of live records, and the builds that recently failed or were lost.

use std::time::Duration;

use muster_api::{
    Time,
    store::{
        Filter,
        aggregate_request::{Grouping, grouping::By},
        filter::test::Operator,
    },
    v1::{Build, BuildSummary, ListProblemsRequest, ListProblemsResponse},
};
use muster_domain_service::{Caller, ListOptions, finish_problems};
use muster_model::{
    Kind,
    kinds::{Builds, failed_build_problems},
};
use tonic::Status;

use super::Api;
use crate::metrics::consecutive_failures;

const DEFAULT_PERIOD: Duration = Duration::from_secs(86_400);
const MOST_FAILED_BUILDS: usize = 1000;

impl Api {
    pub(super) async fn problems(
        &self,
        caller: &Caller,
        request: ListProblemsRequest,
    ) -> Result<ListProblemsResponse, Status> {
        let mut response = self.reader.list_problems(caller, &request).await?;
        if response.forbidden_kinds.iter().any(|kind| kind == Builds::NAME) {
            return Ok(response);
        }
        let now = response.freshness.as_ref().and_then(|freshness| freshness.read_time).unwrap_or_default();
        let since = request.ended_after.unwrap_or(now - DEFAULT_PERIOD);
        let ListProblemsRequest { cluster, namespace, .. } = request;

        let (ended, has_more) = self.ended_badly(&cluster, &namespace, since).await?;
        response.truncated |= has_more;

        let has_series = ended.iter().any(|build| !build.series.is_empty());
        let mut series = Vec::new();
        if has_series || has_more {
            let filter = format!("end_time > \"{since}\"");
            series = self.failing_series(ListOptions { cluster, namespace, filter, ..ListOptions::default() }).await?;
        }
        response.truncated |= series.len() > MOST_FAILED_BUILDS;
        response.problems.extend(failed_build_problems(&ended, &series));
        finish_problems(&mut response);
        Ok(response)
    }

    /// The newest builds that failed or were lost after a time, and whether there are more.
    async fn ended_badly(&self, cluster: &str, namespace: &str, since: Time) -> Result<(Vec<Build>, bool), Status> {
        // A LOST build has no end time.
        let in_phase_since = |phase, time_field| {
            Filter::all([Filter::equal("phase", phase), Filter::field(time_field, Operator::Greater, since)])
        };
        let in_bad_phase = Filter::any([in_phase_since("FAILED", "end_time"), in_phase_since("LOST", "observe_time")]);
        let wanted = Filter::all([Filter::ended_after(since), in_bad_phase, Builds::counted()]);

        // The index of phases finds the builds that were also created in the period. Finding the older ones means
        // reading every build that ended in the period, so that is done only if the list still has room.
        let is_recent = Filter::field("create_time", Operator::Greater, since);
        let mut builds = Vec::new();
        for age in [is_recent.clone(), is_recent.negated()] {
            let (filter, room) = (Filter::all([age, wanted.clone()]), MOST_FAILED_BUILDS - builds.len());
            let (found, has_more) = self.builds.newest(cluster, namespace, filter, room.max(1)).await?;
            let overflows = found.len() > room;
            builds.extend(found.into_iter().take(room));
            if has_more || overflows {
                return Ok((builds, true));
            }
        }
        Ok((builds, false))
    }

    /// The series that have failed since they last succeeded, among the builds that `options` would list.
    async fn failing_series(&self, mut options: ListOptions) -> Result<Vec<BuildSummary>, Status> {
        let by_series = ["namespace", "series"].map(|field| Grouping { by: Some(By::Field(field.to_owned())) });
        options.page_size = i32::MAX;
        let mut failing = Vec::new();
        loop {
            let page = self.builds.aggregate(options.clone(), by_series.to_vec(), vec![consecutive_failures()]).await?;
            for group in page.groups {
                let [namespace, key] = group.key.unwrap_or_default().parts.try_into().unwrap_or_default();
                let count = group.figures.first().and_then(|figure| figure.number()).unwrap_or(0);
                if count > 0 && !key.is_empty() {
                    let consecutive_failures = count.try_into().unwrap_or(i32::MAX);
                    failing.push(BuildSummary { namespace, key, consecutive_failures, ..BuildSummary::default() });
                }
            }
            if page.next_page_token.is_empty() || failing.len() > MOST_FAILED_BUILDS {
                return Ok(failing);
            }
            options.page_token = page.next_page_token;
        }
    }
}
