//! `ListProblems`: the live records of a service that need attention.
//!
//! The store finds them by their `problem` field. [`Kind::problem`](muster_model::Kind::problem) then describes each.

use muster_api::{
    limits::PAGE_BYTES,
    store::Filter,
    v1::{ListProblemsRequest, ListProblemsResponse, Problem, problem::Severity},
};
use muster_auth::Caller;
use muster_model::{
    PROBLEM_FIELD,
    kinds::{self, KindInfo},
};
use muster_store_client::Store;
use prost::Message;
use tonic::Status;

use crate::{
    records::Reader,
    request::in_namespace,
    stored::{newest, unreadable},
    verdicts::Staleness,
};

const MOST_RECORDS_OF_A_KIND: usize = 500;
/// Every severity, the worst first.
pub(crate) const SEVERITIES: [Severity; 2] = [Severity::Error, Severity::Warning];

impl Reader {
    /// The problems of the kinds that the caller may list. The call is refused if the caller may list none.
    pub async fn list_problems(
        &self,
        caller: &Caller,
        ListProblemsRequest { cluster, namespace, .. }: &ListProblemsRequest,
    ) -> Result<ListProblemsResponse, Status> {
        let (allowed, forbidden_kinds) = self.allowed_kinds(caller, &["list"], namespace).await?;
        let mut response = ListProblemsResponse { forbidden_kinds, ..ListProblemsResponse::default() };
        let (store, lease) = (self.store_of(cluster)?, self.lease(cluster).await?);
        let staleness = Staleness::of(&self.gauge, &lease, namespace);
        for kind in allowed {
            let (problems, has_more) = read(&store, kind, namespace, &staleness, MOST_RECORDS_OF_A_KIND).await?;
            response.problems.extend(problems);
            response.truncated |= has_more;
        }
        response.freshness = Some(self.gauge.read(&lease, namespace));
        finish_problems(&mut response);
        Ok(response)
    }
}

/// The problems of at most `limit` live records of a kind, and whether more records have some.
pub(crate) async fn read(
    store: &Store,
    kind: &KindInfo,
    namespace: &str,
    staleness: &Staleness,
    limit: usize,
) -> Result<(Vec<Problem>, bool), Status> {
    let mut problems = Vec::new();
    let mut room = limit;
    // Errors are read first, so that a flood of warnings cannot hide one.
    for severity in SEVERITIES {
        let of_severity = Filter::equal(PROBLEM_FIELD, severity.as_str_name());
        let filter = in_namespace(namespace, of_severity, (kind.listed_across_namespaces)())?;
        let found = newest(store, kind.name, filter, room.max(1)).await?;
        for entry in found.entries.iter().take(room) {
            let mut record = (kind.decode)(&entry.body).map_err(|error| unreadable(entry, &error))?;
            if staleness.covers(record.header().namespace) {
                record.withhold();
            }
            problems.extend(record.live_problems());
        }
        if found.next.is_some() || found.entries.len() > room {
            return Ok((problems, true));
        }
        room -= found.entries.len();
    }
    Ok((problems, false))
}

/// Sorts the problems of a response, and drops the least urgent ones if the response would be too large.
pub fn finish_problems(response: &mut ListProblemsResponse) {
    kinds::arrange_problems(&mut response.problems);
    let mut bytes = 0;
    let first_too_many = response.problems.iter().position(|problem| {
        bytes += problem.encoded_len();
        bytes > PAGE_BYTES
    });
    if let Some(length) = first_too_many {
        response.problems.truncate(length);
        response.truncated = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_is_too_large_loses_its_warnings_first() {
        let large = |severity: Severity| Problem {
            severity: severity.into(),
            cause: "x".repeat(PAGE_BYTES * 2 / 3),
            ..Problem::default()
        };
        let problems = vec![large(Severity::Warning), large(Severity::Error)];
        let mut response = ListProblemsResponse { problems, ..ListProblemsResponse::default() };
        finish_problems(&mut response);
        assert_eq!(response.problems.iter().map(Problem::severity).collect::<Vec<_>>(), [Severity::Error]);
        assert!(response.truncated);
    }
}
