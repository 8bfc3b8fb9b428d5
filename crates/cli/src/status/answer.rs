//! Asking each domain service for its problems and its totals.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use muster_api::{Time, error::Fault, v1::*};
use muster_gateway::Transport;
use muster_model::kinds::{AnyRecord, ApiService, Record, ready_count};

use crate::{
    kind::{LIVE, OPEN},
    session::{CallError, Session},
    summary::summarize,
    terminal::{Tone, brief},
};

/// What one service said.
#[derive(Default)]
pub(crate) struct Answer {
    pub listed: ListProblemsResponse,
    /// The rows of totals, each with its heading.
    pub totals: Vec<(&'static str, String)>,
    /// The latest period in which Muster may have missed builds.
    pub gap: Option<CoverageGap>,
}

/// Builds count if they ended within `period` before `now`.
pub(super) async fn ask_all(
    session: &Session,
    namespace: &str,
    now: Time,
    period: Duration,
) -> Vec<(ApiService, Result<Answer, CallError>)> {
    let since = now - period;
    let ask = async |service| {
        let request = ListProblemsRequest {
            cluster: session.cluster.clone(),
            namespace: namespace.to_owned(),
            ended_after: Some(since),
        };
        let totals = async {
            match service {
                ApiService::Builds => builds(session, namespace, since, period).await,
                ApiService::Workers => workers(session, namespace).await,
                ApiService::Findings => Ok(Answer::default()),
                _ => machines(session, namespace).await,
            }
        };
        let answer = tokio::try_join!(session.call(service, "ListProblems", request), totals);
        (service, answer.map(|(listed, totals)| Answer { listed, ..totals }))
    };
    let findings = session.has(ApiService::Findings).then_some(ApiService::Findings);
    let services = [ApiService::Builds, ApiService::Workers, ApiService::Machines].into_iter().chain(findings);
    let mut answers = join_all(services.map(ask)).await;
    // Findings only group the other problems, so a caller with no right to them misses nothing.
    let is_denied =
        |answer: &Result<_, CallError>| answer.as_ref().is_err_and(|it| it.fault() == Some(Fault::PermissionDenied));
    answers.retain(|(service, answer)| *service != ApiService::Findings || !is_denied(answer));
    answers
}

async fn builds(session: &Session, namespace: &str, since: Time, period: Duration) -> Result<Answer, CallError> {
    let request = SummarizeBuildsRequest {
        namespace: namespace.to_owned(),
        filter: format!("end_time > \"{since}\" OR (phase = LOST AND observe_time > \"{since}\")"),
        group_by: "namespace".to_owned(),
        ..Default::default()
    };
    let (summary, open) = tokio::try_join!(summarize(session, request), every::<Build>(session, namespace, OPEN))?;
    let ended = summary.groups.iter().flat_map(|group| &group.phase_counts).map(|(phase, count)| (&**phase, *count));
    let open = if open.is_empty() { String::new() } else { format!("{}; ", phases(&open)) };
    let period = if period.as_secs() == 86_400 { "24h".to_owned() } else { brief(period) };
    let totals = vec![("Builds", format!("{open}{} in {period}", tally(ended)))];
    let gaps = summary.coverage_gaps.into_iter().filter(|gap| gap.end_time > Some(since));
    Ok(Answer { totals, gap: gaps.max_by_key(|gap| gap.end_time), ..Answer::default() })
}

async fn workers(session: &Session, namespace: &str) -> Result<Answer, CallError> {
    let pools = every::<WorkerPool>(session, namespace, "phase = ACTIVE").await?;
    let ready: i64 = pools.iter().map(|pool| i64::from(ready_count(pool))).sum();
    let desired: i64 = pools.iter().map(|pool| i64::from(pool.desired)).sum();
    let plural = if pools.len() == 1 { "" } else { "s" };
    let counts = format!("{ready} of {desired} ready, in {} pool{plural}", pools.len());
    Ok(Answer { totals: vec![("Workers", counts)], ..Answer::default() })
}

async fn machines(session: &Session, namespace: &str) -> Result<Answer, CallError> {
    let (machines, hosts, fleets) = tokio::try_join!(
        every::<Machine>(session, namespace, LIVE),
        every::<Host>(session, namespace, LIVE),
        every::<FleetStatus>(session, namespace, ""),
    )?;
    let mut totals = vec![("Machines", health(&machines))];
    totals.extend((!hosts.is_empty()).then(|| ("Hosts", phases(&hosts))));
    totals.extend((!fleets.is_empty()).then(|| ("Fleets", phases(&fleets))));
    Ok(Answer { totals, ..Answer::default() })
}

async fn every<R: Record>(session: &Session, namespace: &str, filter: &str) -> Result<Vec<R>, CallError> {
    Ok(session.list(namespace, filter, usize::MAX).await?.records)
}

/// As in `2 failed, 5 succeeded`.
fn tally<'a>(counts: impl IntoIterator<Item = (&'a str, i32)>) -> String {
    let mut sums = BTreeMap::<_, i64>::new();
    counts
        .into_iter()
        .for_each(|(state, count)| *sums.entry((Tone::of(state) != Tone::Bad, state)).or_default() += i64::from(count));
    let parts: Vec<_> = sums.iter().map(|((_, state), sum)| format!("{sum} {}", state.to_lowercase())).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

pub(crate) fn phases(records: &[impl AnyRecord]) -> String {
    tally(records.iter().map(|record| (record.header().phase, 1)))
}

pub(crate) fn health(machines: &[Machine]) -> String {
    tally(machines.iter().map(|machine| (machine.health().as_str_name(), 1)))
}
