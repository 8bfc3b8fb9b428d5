//! What the watcher may conclude when Kubernetes' answers are missing, partial or wrong.

mod gaps;
mod scope;
mod spoiled;

use crate::harness::{Lab, until_ok};

/// Waits until the builds' freshness names a problem that has these words.
async fn problem(lab: &Lab, words: &str) -> muster_api::v1::Freshness {
    let freshness = async || lab.builds("").await.map(|list| list.freshness.unwrap());
    until_ok(freshness, |freshness| freshness.problems.iter().any(|problem| problem.contains(words))).await
}

/// The reasons of the closed gaps in the Job feed, oldest first.
async fn job_gaps(lab: &Lab) -> Vec<String> {
    let select = "SELECT reason FROM coverage_gaps WHERE kind = 'Job' AND end_time IS NOT NULL ORDER BY start_time";
    sqlx::query_scalar(select).fetch_all(&mut lab.backend.sql().await).await.unwrap()
}
