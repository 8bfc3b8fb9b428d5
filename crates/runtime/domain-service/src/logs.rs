//! Serving the logs that the watcher has captured. This is the only code that reads them.

use muster_api::{
    error::Fault,
    format::CONTAINER_LOG,
    store::{Filter, Query},
    v1::{ContainerLog, Explanation, ObjectReference, container_log::Stage},
};
use muster_auth::{Caller, Right};
use muster_logs::stored;
use muster_text::quote;
use tonic::Status;

use crate::records::Reader;

/// The most logs of one pod that are looked at, newest first.
const MOST_LOGS: i32 = 100;

/// Which log of a pod to get.
#[derive(Default)]
pub struct LogChoice {
    /// The cluster of the pod's record.
    pub cluster: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod.
    pub pod: ObjectReference,
    /// The container that the caller has named. Empty for none.
    pub container: String,
    /// The container to prefer if the caller has named none.
    pub likely_container: String,
    /// True for the latest run after which the container restarted.
    pub previous: bool,
    /// How many lines from the end to return.
    pub tail_lines: Option<u32>,
}

impl Reader {
    /// A captured log, if the caller may get the log of that pod from Kubernetes.
    pub async fn log(&self, caller: &Caller, choice: &LogChoice) -> Result<ContainerLog, Status> {
        // This cluster's RBAC says nothing about who may read logs in another.
        if choice.cluster != self.store.cluster() {
            let message = format!("logs of the cluster {} are served only by the Muster in it", quote(&choice.cluster));
            return Err(Fault::PermissionDenied.status(message));
        }
        caller.require(Right::new("get", "pods/log", &choice.namespace, &choice.pod.name)).await?;

        let filter =
            Filter::all([Filter::equal("name", &*choice.pod.uid), Filter::equal("namespace", &*choice.namespace)]);
        let query = Query { kind: CONTAINER_LOG.to_owned(), filter: Some(filter) };
        let entries = self.store.list(query, MOST_LOGS, None).await?.entries;
        let logs = entries.iter().map(stored::decode).collect::<Result<_, _>>();
        let logs = logs.map_err(|error| Fault::Internal.status(format!("a stored log cannot be read: {error}")))?;
        let mut log = choose(logs, choice).map_err(|why| Fault::NotFound.status(why))?;
        if let Some(count) = choice.tail_lines {
            let lines = log.text.split_inclusive('\n').rev().take(count.try_into().unwrap_or(usize::MAX));
            let start = log.text.len() - lines.map(str::len).sum::<usize>();
            log.truncated |= start > 0;
            log.text.drain(..start);
        }
        Ok(log)
    }

    /// Adds a log's failing lines to an explanation, or a note that says why the caller gets none.
    pub async fn add_failing_lines(
        &self,
        caller: &Caller,
        choice: &LogChoice,
        explanation: &mut Explanation,
    ) -> Result<(), Status> {
        match self.log(caller, choice).await {
            Ok(log) if log.failing_lines.is_empty() => {
                explanation.log_note = format!("the container {} wrote nothing", log.container);
            }
            Ok(log) => explanation.failing_lines = log.failing_lines,
            Err(status) if matches!(Fault::of(&status), Some(Fault::NotFound | Fault::PermissionDenied)) => {
                status.message().clone_into(&mut explanation.log_note);
            }
            Err(status) => return Err(status),
        }
        Ok(())
    }
}

/// Picks one of a pod's logs. The error says why there is none.
fn choose(mut logs: Vec<ContainerLog>, choice: &LogChoice) -> Result<ContainerLog, String> {
    let pod = &choice.pod.name;
    let has_log = |container: &str| logs.iter().any(|log| log.container == container);
    let container = match (choice.container.as_str(), logs.first()) {
        (_, None) => {
            return Err(format!(
                "no log of the pod {pod} is stored; either none of its containers has failed, capture is off, \
                 the failure is only seconds old, or the log has expired"
            ));
        }
        ("", Some(_)) if has_log(&choice.likely_container) => choice.likely_container.clone(),
        ("", Some(newest)) => newest.container.clone(),
        (named, _) if has_log(named) => named.to_owned(),
        (named, _) => {
            let names: std::collections::BTreeSet<_> = logs.iter().map(|log| log.container.as_str()).collect();
            let names = Vec::from_iter(names).join(", ");
            return Err(format!(
                "no log of the container {} is stored; the pod {pod} has logs of {names}",
                quote(named)
            ));
        }
    };
    logs.retain(|log| log.container == container);
    let latest_run = logs.iter().map(|log| log.run).max();
    let is_previous = |log: &ContainerLog| log.stage() == Stage::Restarted || Some(log.run) < latest_run;
    let runs = logs.iter().filter(|log| !choice.previous || is_previous(log));
    let run = runs.map(|log| log.run).max();
    let best = logs.into_iter().filter(|log| Some(log.run) == run).max_by_key(|log| (log.miss.is_empty(), log.stage));
    match best {
        Some(log) if log.miss.is_empty() => Ok(log),
        Some(log) => Err(format!("the log of the container {container} could not be captured: {}", log.miss)),
        None => Err(format!("the container {container} of the pod {pod} has no previous run")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_run_of_the_failed_container_is_chosen_and_a_miss_hides_no_log_of_that_run() {
        let log = |container: &str, run, stage: Stage, miss: &str| ContainerLog {
            container: container.into(),
            run,
            stage: stage.into(),
            text: format!("{container} {run} {stage:?}"),
            miss: miss.into(),
            ..ContainerLog::default()
        };
        let logs = vec![
            log("helper", 0, Stage::Ended, "its Node did not answer"),
            log("main", 1, Stage::Ended, "its pod had gone"),
            log("main", 1, Stage::Running, ""),
            log("main", 0, Stage::Restarted, ""),
        ];
        for (container, previous, expected) in [
            ("", false, "main 1 Running"),
            ("", true, "main 0 Restarted"),
            ("helper", false, "its Node did not answer"),
            ("helper", true, "has no previous run"),
            ("typo", false, "has logs of helper, main"),
        ] {
            let choice = LogChoice {
                container: container.into(),
                likely_container: "main".into(),
                previous,
                ..LogChoice::default()
            };
            let answer = choose(logs.clone(), &choice).map_or_else(|why| why, |log| log.text);
            assert!(answer.ends_with(expected), "{answer}");
        }
    }
}
