//! `RetryBuild`. It only changes records. The reconcile loop then creates the Job, or copies the tracked object.

use std::time::Duration;

use muster_api::{
    error::Fault,
    v1::{Build, RetryBuildRequest, retry::Phase},
};
use muster_domain_service::{Edit, Lookup, Right, request_id_or_new};
use muster_model::{
    Kind, derived_uid,
    kinds::{Builds, Definitions},
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};

use super::Api;
use crate::rules::{copy::Copyable, details, requests, retry};

/// How long a call waits for the build of a copy. The server ends every call after 30 s.
const COPY_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);

/// What a caller must be allowed to do themselves before Muster runs a build again for them.
pub(super) fn right_to_copy(build: &Build) -> Right {
    let (plural, group) = Copyable::of(build).unwrap_or(Copyable::Job).resource();
    Right::new("create", &format!("{plural}.{group}"), &build.namespace, "")
}

impl Api {
    pub(super) async fn retry(&self, request: Request<RetryBuildRequest>) -> Result<Build, Status> {
        let request_id = request_id_or_new(&request.get_ref().request_id)?;
        let mut edit = self.builds.edit(&request).await?;
        let lookup: Lookup = request.into_inner().into();
        self.managed_scope.check_cluster(&lookup.cluster)?;
        loop {
            let old = edit.find::<Builds>(&lookup).await?;
            let uid = match old.managed {
                true => self.put_new_build(&mut edit, &old, &request_id).await?,
                false => self.put_request_to_copy(&mut edit, old).await?,
            };
            match edit.commit::<Builds>(&uid, false).await? {
                Some(build) if build.managed => return Ok(build),
                Some(original) => return self.build_of_copy(original).await,
                None => {}
            }
        }
    }

    /// Returns the uid of the definition's new build.
    async fn put_new_build(&self, edit: &mut Edit, old: &Build, request_id: &str) -> Result<String, Status> {
        self.managed_scope.check_namespace(&old.namespace)?;
        edit.caller().require(right_to_copy(old)).await?;
        // The uid is derived from the request, so that a repeated request finds the build that the first one made.
        let uid = derived_uid::<Builds>(&["retry", &old.uid, request_id]);
        if edit.get::<Builds>(&uid).await?.is_some() {
            return Ok(uid);
        }
        let definition = edit.get::<Definitions>(&old.definition_uid).await?;
        let current = match definition.as_ref().and_then(|definition| definition.current_build.as_ref()) {
            Some(current) => edit.get::<Builds>(&current.uid).await?,
            None => None,
        };
        let retried = requests::retry_build(definition, current, old, uid.clone(), edit.now());
        let (definition, builds) = retried.map_err(|why| Fault::WrongState.status(why))?;
        edit.put::<Definitions>(definition)?;
        builds.into_iter().try_for_each(|build| edit.put::<Builds>(build))?;
        Ok(uid)
    }

    /// Returns the uid of `old`. A build has at most one copy, so a repeated request changes nothing.
    async fn put_request_to_copy(&self, edit: &mut Edit, old: Build) -> Result<String, Status> {
        let (uid, is_new) = (old.uid.clone(), !matches!(old.retry_phase(), Phase::Starting | Phase::Started));
        if is_new {
            self.check_can_copy(&old).await?;
        }
        edit.caller().require(right_to_copy(&old)).await?;
        if is_new {
            edit.put::<Builds>(Build { retry: Some(retry::starting(Some(edit.now()))), ..old })?;
        }
        Ok(uid)
    }

    /// Refuses a tracked build that cannot be run again.
    pub(super) async fn check_can_copy(&self, build: &Build) -> Result<(), Status> {
        let refusal =
            |fault: Fault, why: &str| Err(fault.status(format!("the build cannot be run again, because {why}")));
        if let Some(why) = retry::why_not_copied(build, self.retry_namespaces.contains(&build.namespace)) {
            return refusal(Fault::NotManaged, &why);
        }
        if build.phase().is_open() || build.details_pending {
            return refusal(Fault::WrongState, "it has not ended");
        }
        let observations = self.reader.store().get(Vec::from_iter(Builds::subject(build))).await?.entries;
        let exists = details::are_settled(build) && !build.inferred && observations.iter().any(|object| !object.ended);
        let kind = build.source.as_ref().map_or("", |source| &source.kind);
        if exists { Ok(()) } else { refusal(Fault::WrongState, &format!("its {kind} has gone")) }
    }

    /// Waits until the copy of `original` has a build.
    async fn build_of_copy(&self, mut original: Build) -> Result<Build, Status> {
        let by_uid = |uid: &str| Lookup { uid: uid.to_owned(), ..Lookup::default() };
        let began = Instant::now();
        loop {
            let retry = original.retry.clone().unwrap_or_default();
            match retry.phase() {
                Phase::Refused => return Err(Fault::WrongState.status(retry.message)),
                Phase::Started => match self.builds.get(by_uid(&retry.build_uid)).await {
                    Err(status) if status.code() == Code::NotFound => {}
                    found => return found,
                },
                _ => {}
            }
            if began.elapsed() > COPY_TIMEOUT {
                let words = format!("the retry is stored, and its build has not appeared yet. {}", retry.message);
                return Err(Fault::DeadlineExceeded.status(words));
            }
            sleep(POLL).await;
            original = self.builds.get(by_uid(&original.uid)).await?;
        }
    }
}
