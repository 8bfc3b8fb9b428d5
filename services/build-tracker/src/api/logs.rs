//! `GetBuildLog`, and which of a build's logs explains it.

use muster_api::{
    error::Fault,
    v1::{Attempt, Build, ContainerLog, GetBuildLogRequest, attempt::Phase, build},
};
use muster_domain_service::{Caller, LogChoice};
use tonic::Status;

use super::Api;
use crate::rules::deciding_attempt;

impl Api {
    pub(super) async fn log(&self, caller: &Caller, request: GetBuildLogRequest) -> Result<ContainerLog, Status> {
        let build = self.builds.get(request.clone()).await?;
        let attempt = match usize::try_from(request.attempt).unwrap_or(usize::MAX).checked_sub(1) {
            None => deciding_attempt::of(&build).or(build.attempts.last()),
            Some(index) => Some(build.attempts.get(index).ok_or_else(|| {
                Fault::InvalidField.in_field("attempt", format!("the build has {} attempts", build.attempts.len()))
            })?),
        };
        let attempt =
            attempt.ok_or_else(|| Fault::NotFound.status("there is no log, because no pod of the build was seen"))?;
        let GetBuildLogRequest { container, previous, tail_lines, .. } = request;
        self.reader.log(caller, &LogChoice { container, previous, tail_lines, ..log_of(&build, attempt) }).await
    }
}

/// The log that an explanation quotes. `None` if the build has succeeded, or no container of it has run and stopped.
pub(super) fn failing_log(build: &Build) -> Option<LogChoice> {
    let has_stopped = |attempt: &&Attempt| attempt.exit_code.is_some() || attempt.phase() != Phase::Running;
    let attempt = deciding_attempt::of(build).filter(|attempt| attempt.start_time.is_some()).filter(has_stopped)?;
    (build.phase() != build::Phase::Succeeded).then(|| log_of(build, attempt))
}

fn log_of(build: &Build, attempt: &Attempt) -> LogChoice {
    let first_main = attempt.containers.iter().find(|run| !run.init).map(|run| &run.name);
    let failed = Some(&attempt.container).filter(|name| !name.is_empty());
    LogChoice {
        cluster: build.cluster.clone(),
        namespace: build.namespace.clone(),
        pod: attempt.pod.clone().unwrap_or_default(),
        likely_container: failed.or(first_main).cloned().unwrap_or_default(),
        ..LogChoice::default()
    }
}
