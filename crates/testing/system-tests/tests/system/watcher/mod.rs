//! What the watcher may conclude when Kubernetes' answers are missing, partial or wrong.

mod etcd;
mod gaps;
mod scope;
mod spoiled;
mod upgrade;

use muster_api::store::{Feed, Observation};
use prost::Message;

use crate::harness::{Lab, until_ok};

/// Waits until the builds' freshness names a problem that has these words.
async fn problem(lab: &Lab, words: &str) -> muster_api::v1::Freshness {
    // The space keeps "Jobs" from matching "CronJobs", whose feed may fail first.
    let has_words = |problem: &String| format!(" {problem}").contains(&format!(" {words}"));
    let freshness = async || lab.builds("").await.map(|list| list.freshness.unwrap());
    until_ok(freshness, |freshness| freshness.problems.iter().any(has_words)).await
}

/// The reasons of the closed gaps in the Job feed, oldest first.
async fn job_gaps(lab: &Lab) -> Vec<String> {
    let select = "SELECT reason FROM coverage_gaps WHERE kind = 'Job' AND end_time IS NOT NULL ORDER BY start_time";
    sqlx::query_scalar(select).fetch_all(&mut lab.backend.sql().await).await.unwrap()
}

/// The kind and reason of every gap.
async fn all_gaps(lab: &Lab) -> Vec<String> {
    let select = "SELECT kind || ' ' || reason FROM coverage_gaps ORDER BY start_time";
    sqlx::query_scalar(select).fetch_all(&mut lab.backend.sql().await).await.unwrap()
}

/// The stored feed with this id.
async fn feed(lab: &Lab, id: &str) -> Feed {
    let select = sqlx::query_scalar("SELECT body FROM store.entries WHERE kind = 'feed' AND id = $1").bind(id);
    let body: Option<Vec<u8>> = select.fetch_optional(&mut lab.backend.sql().await).await.unwrap();
    Feed::decode(&body.unwrap_or_default()[..]).unwrap()
}

/// The stored observations of a kind's live objects, by name.
async fn live_observations(lab: &Lab, kind: &str) -> Vec<Observation> {
    let select = sqlx::query_scalar("SELECT body FROM store.entries WHERE kind = $1 AND ended_at IS NULL").bind(kind);
    let bodies: Vec<Vec<u8>> = select.fetch_all(&mut lab.backend.sql().await).await.unwrap();
    let mut observations: Vec<_> = bodies.iter().map(|body| Observation::decode(&body[..]).unwrap()).collect();
    observations.sort_by(|a, b| a.name.cmp(&b.name));
    observations
}
