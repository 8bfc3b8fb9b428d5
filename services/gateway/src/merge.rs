//! Answers that come from several services and clusters.
//!
//! A part that fails does not spoil the rest. The merged answer then names the kinds that were forbidden, or is stale and
//! says which service did not answer.

use futures::future::join_all;
use muster_api::{error::Fault, limits::PAGE_RECORDS, v1::*};
use muster_model::kinds::{self, ApiService, fold_into_findings};
use muster_text::as_sentence;
use prost::Message;
use tonic::{Code, Status};

use crate::client::Client;

/// In place of a cluster's name: every cluster that the caller may read.
pub const ALL_CLUSTERS: &str = "*";
const DEFAULT_PAGE: usize = 50;

/// The answers of those that answered, each with its cluster.
struct Gathered<A> {
    answers: Vec<(String, A)>,
    forbidden_kinds: Vec<String>,
    /// Why each of the others did not answer, as sentences.
    failures: Vec<String>,
}

impl Client {
    /// Where the caller may look, by the rights on any service's kinds.
    pub async fn access(&self, request: GetAccessRequest) -> Result<Access, Status> {
        let mut merged: Result<Access, Status> = Err(Fault::Internal.status("there is no service to ask"));
        // Findings need the right to builds and workers, so they open no further namespace.
        let services = self.services().into_iter().filter(|service| *service != ApiService::Findings);
        for (index, service) in services.rev().enumerate() {
            merged = match (merged, self.call::<Access>(service, "GetAccess", request.clone()).await) {
                // Someone may read every machine and only some builds. The namespaces of those are what they need to pick from.
                (Ok(known), Ok(more)) if more.all_namespaces => Ok(known),
                (Err(_), Ok(access)) if access.all_namespaces => return Ok(access),
                (Ok(known), Ok(more)) => Ok(Access { namespaces: union(known.namespaces, more.namespaces), ..known }),
                (Ok(access), Err(_)) | (Err(_), Ok(access)) => Ok(access),
                (Err(earlier), Err(status)) => Err(if index == 0 { status } else { earlier }),
            };
        }
        merged
    }

    /// The clusters that a name stands for. An empty name is the services' own cluster.
    pub async fn clusters(&self, name: &str) -> Result<Vec<String>, Status> {
        if name == ALL_CLUSTERS {
            Ok(self.access(GetAccessRequest::default()).await?.clusters)
        } else {
            Ok(vec![name.to_owned()])
        }
    }

    /// The problems of all services. Findings stand in for their members.
    pub async fn problems(&self, request: ListProblemsRequest) -> Result<ListProblemsResponse, Status> {
        let mut merged = self.each_problem(request).await?;
        fold_into_findings(&mut merged.problems);
        Ok(merged)
    }

    /// The problems of all services, in no set order.
    pub(crate) async fn each_problem(&self, request: ListProblemsRequest) -> Result<ListProblemsResponse, Status> {
        let in_cluster = |cluster| ListProblemsRequest { cluster, ..request.clone() };
        let Gathered::<ListProblemsResponse> { answers, forbidden_kinds, failures } =
            self.gather(&self.services(), "ListProblems", &request.cluster, in_cluster).await?;
        let freshness = least_fresh(answers.iter().map(|(_, answer)| &answer.freshness), failures);
        let mut merged = ListProblemsResponse { forbidden_kinds, freshness, ..ListProblemsResponse::default() };
        for (cluster, answer) in answers {
            let with_cluster = |problem| Problem { cluster: cluster.clone(), ..problem };
            merged.problems.extend(answer.problems.into_iter().map(with_cluster));
            merged.truncated |= answer.truncated;
            merged.forbidden_kinds = union(merged.forbidden_kinds, answer.forbidden_kinds);
        }
        Ok(merged)
    }

    /// One page of the timeline of all services.
    pub async fn timeline(&self, request: ListTimelineRequest) -> Result<ListTimelineResponse, Status> {
        self.timeline_of(&self.services(), request).await
    }

    /// One page of the timeline of some services.
    pub(crate) async fn timeline_of(
        &self,
        services: &[ApiService],
        request: ListTimelineRequest,
    ) -> Result<ListTimelineResponse, Status> {
        let in_cluster = |cluster| ListTimelineRequest { cluster, ..request.clone() };
        let gathered = self.gather(services, "ListTimeline", &request.cluster, in_cluster).await?;
        let size = usize::try_from(request.page_size).ok().filter(|size| *size > 0).unwrap_or(DEFAULT_PAGE);
        Ok(merge_timelines(gathered, size.min(PAGE_RECORDS)))
    }

    /// Calls a method of each service, for each cluster that `cluster` stands for. Fails only if every call does.
    async fn gather<Q: Message, A: Message + Default>(
        &self,
        services: &[ApiService],
        method: &str,
        cluster: &str,
        request: impl Fn(String) -> Q,
    ) -> Result<Gathered<A>, Status> {
        let mut asked = Vec::new();
        for cluster in self.clusters(cluster).await? {
            asked.extend(services.iter().map(|service| (*service, cluster.clone())));
        }
        let calls: Vec<_> =
            asked.iter().map(|(service, cluster)| self.call(*service, method, request(cluster.clone()))).collect();
        let results = join_all(calls).await;

        let mut gathered = Gathered { answers: Vec::new(), forbidden_kinds: Vec::new(), failures: Vec::new() };
        let mut errors = Vec::new();
        for ((service, cluster), result) in asked.into_iter().zip(results) {
            match result {
                Ok(answer) => gathered.answers.push((cluster, answer)),
                Err(status) if status.code() == Code::PermissionDenied => {
                    let names = kinds::of_service(service.name()).map(|kind| kind.name.to_owned());
                    gathered.forbidden_kinds = union(gathered.forbidden_kinds, names.collect());
                    errors.push(status);
                }
                Err(status) => {
                    gathered.failures.push(as_sentence(status.message()));
                    errors.push(status);
                }
            }
        }
        most_telling(errors).filter(|_| gathered.answers.is_empty()).map_or(Ok(gathered), Err)
    }
}

/// The error that stands for several. A caller must sign in whatever else is wrong. A refusal comes last, because the
/// service that did not answer may be the one that the caller has the right to.
fn most_telling(errors: Vec<Status>) -> Option<Status> {
    errors.into_iter().max_by_key(|status| match status.code() {
        Code::Unauthenticated => 3,
        Code::InvalidArgument | Code::NotFound => 2,
        Code::PermissionDenied => 0,
        _ => 1,
    })
}

fn merge_timelines(gathered: Gathered<ListTimelineResponse>, size: usize) -> ListTimelineResponse {
    let Gathered { answers, forbidden_kinds, failures } = gathered;
    let freshness = least_fresh(answers.iter().map(|(_, answer)| &answer.freshness), failures);
    let mut merged = ListTimelineResponse { forbidden_kinds, freshness, ..ListTimelineResponse::default() };
    for (_, answer) in answers {
        merged.entries.extend(answer.entries);
        // A page token is a position. Before the latest of them, one service's entries are still missing.
        merged.next_page_token = merged.next_page_token.max(answer.next_page_token);
        merged.forbidden_kinds = union(merged.forbidden_kinds, answer.forbidden_kinds);
        for gap in answer.coverage_gaps {
            if !merged.coverage_gaps.contains(&gap) {
                merged.coverage_gaps.push(gap);
            }
        }
    }
    merged.coverage_gaps.sort_by_key(|gap| gap.start_time);
    merged.entries.retain(|entry| entry.position >= merged.next_page_token);
    merged.entries.sort_unstable_by(|one, other| other.position.cmp(&one.position));
    if merged.entries.len() > size {
        merged.entries.truncate(size);
        merged.next_page_token = merged.entries.last().map(|entry| entry.position.clone()).unwrap_or_default();
    }
    merged
}

/// The freshness of several answers together. `failures` say which other answers are missing.
pub fn least_fresh<'a>(
    parts: impl IntoIterator<Item = &'a Option<Freshness>>,
    failures: Vec<String>,
) -> Option<Freshness> {
    let mut parts = parts.into_iter().flatten().cloned();
    let mut all = parts.next()?;
    for part in parts {
        all.confirmed_through = all.confirmed_through.min(part.confirmed_through);
        all.read_time = all.read_time.max(part.read_time);
        all.stale |= part.stale;
        all.problems.extend(part.problems);
        let is_new = |condition: &Condition| !all.conditions.contains(condition);
        let new_conditions: Vec<_> = part.conditions.into_iter().filter(is_new).collect();
        all.conditions.extend(new_conditions);
    }
    all.stale |= !failures.is_empty();
    let mut seen = std::collections::BTreeSet::new();
    all.problems = failures.into_iter().chain(all.problems).filter(|problem| seen.insert(problem.clone())).collect();
    // Each service has selectors of its own.
    all.selection = None;
    Some(all)
}

fn union(mut names: Vec<String>, more: Vec<String>) -> Vec<String> {
    names.extend(more);
    names.sort();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(pages: &[(&str, &str)], size: usize) -> (String, String) {
        let page = |(positions, token): &(&str, &str)| {
            let entry = |position: char| TimelineEntry { position: position.into(), ..TimelineEntry::default() };
            let entries = positions.chars().map(entry).collect();
            (String::new(), ListTimelineResponse { entries, next_page_token: (*token).into(), ..Default::default() })
        };
        let answers = pages.iter().map(page).collect();
        let merged = merge_timelines(Gathered { answers, forbidden_kinds: Vec::new(), failures: Vec::new() }, size);
        (merged.entries.iter().map(|entry| entry.position.as_str()).collect(), merged.next_page_token)
    }

    #[test]
    fn a_merged_page_ends_where_any_services_page_does() {
        assert_eq!(merged(&[("94", ""), ("81", "")], 9), ("9841".into(), String::new()));
        assert_eq!(merged(&[("94", ""), ("81", "")], 3), ("984".into(), "4".into()));
        assert_eq!(merged(&[("97", "7"), ("861", "1")], 9), ("987".into(), "7".into()));
    }

    #[test]
    fn the_error_of_several_services_does_not_depend_on_which_is_down() {
        for [one, other] in [[Code::Unauthenticated, Code::Unavailable], [Code::Unavailable, Code::PermissionDenied]] {
            for codes in [[one, other], [other, one]] {
                assert_eq!(most_telling(codes.map(|code| Status::new(code, "")).into()).unwrap().code(), one);
            }
        }
    }

    #[test]
    fn a_service_that_does_not_answer_makes_the_whole_stale() {
        let fresh = Some(Freshness::default());
        let whole = least_fresh([&fresh, &fresh], vec!["It is down.".into(), "It is down.".into()]).unwrap();
        assert_eq!((whole.stale, whole.problems), (true, vec!["It is down.".to_owned()]));
        assert!(!least_fresh([&fresh], Vec::new()).unwrap().stale);
    }
}
