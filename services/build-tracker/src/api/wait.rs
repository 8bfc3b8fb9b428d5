//! `WaitBuild`. The handler reads the build again whenever a watch reports a change, and survives a store outage.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    Time,
    error::Fault,
    v1::{Build, WaitBuildRequest},
};
use muster_domain_service::{ListOptions, Lookup, WatchOptions};
use muster_model::{Kind, Proof, kinds::Builds};
use muster_store_client::Backoff;
use muster_text::is_dns_name;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::Api;

/// How long to wait for a build to appear while the feeds are too far behind to prove that it does not exist.
const APPEARANCE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to wait, after the end, for the pods' last states.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(20);

struct Wait {
    lookup: Lookup,
    source_uid: String,
    /// When the call first reached the store, by the store's clock and by this process's clock.
    began: Option<(Time, Instant)>,
    /// When the build was first seen to have ended with its details pending.
    ended: Option<Instant>,
}

/// What one look at the build shows.
enum Poll {
    Open,
    /// The build has been run again, so the wait needs a watch of the new build.
    Moved,
    Over(Box<Build>),
}

/// Whether a new watch may succeed: the store is unavailable, or the old watch fell too far behind.
fn is_transient(status: &Status) -> bool {
    let fault = Fault::of(status);
    status.code() == Code::OutOfRange
        || matches!(fault, Some(Fault::StoreUnavailable | Fault::StoreNotReady | Fault::ShuttingDown))
}

impl Api {
    pub(super) async fn wait(&self, request: WaitBuildRequest) -> Result<Build, Status> {
        let source_uid = request.source_uid.to_lowercase();
        if !source_uid.is_empty() && !is_dns_name(&source_uid, 128) {
            return Err(Fault::InvalidField.in_field("source_uid", "is not a Kubernetes UID"));
        }
        let mut wait = Wait { lookup: request.into(), source_uid, began: None, ended: None };
        let mut backoff = Backoff::reconnecting();
        loop {
            match self.wait_while_connected(&mut wait).await {
                Ok(Some(build)) => return Ok(build),
                Err(status) if !is_transient(&status) => return Err(status),
                Ok(None) | Err(_) => {}
            }
            backoff.wait().await;
        }
    }

    async fn wait_while_connected(&self, wait: &mut Wait) -> Result<Option<Build>, Status> {
        // This first read also validates the request, before the request's fields go into a filter.
        match self.poll(wait).await? {
            Poll::Over(build) => return Ok(Some(*build)),
            Poll::Moved => return Ok(None),
            Poll::Open => {}
        }
        let Lookup { cluster, namespace, name, uid } = wait.lookup.clone();
        let identifiers = [("uid", uid), ("source.uid", wait.source_uid.clone()), ("name", name)];
        let identifier = identifiers.iter().find(|(_, value)| !value.is_empty());
        let filter = identifier.map(|(field, value)| format!("{field} = '{value}'")).unwrap_or_default();
        let options = WatchOptions { cluster, namespace, filter, changes_only: true, ..WatchOptions::default() };
        let mut changes = pin!(self.builds.watch(options).await?);
        while changes.try_next().await?.is_some() {
            match self.poll(wait).await? {
                Poll::Over(build) => return Ok(Some(*build)),
                Poll::Moved => return Ok(None),
                Poll::Open => {}
            }
        }
        Ok(None)
    }

    async fn poll(&self, wait: &mut Wait) -> Result<Poll, Status> {
        let (began, since) = match wait.began {
            Some(began) => began,
            None => *wait.began.insert((self.builds.now().await?, Instant::now())),
        };
        let freshness = self.builds.freshness(&wait.lookup.cluster, &wait.lookup.namespace).await?;
        // A record's uid comes only from an existing record, so waiting cannot make such a build appear.
        let may_yet_appear = wait.lookup.uid.is_empty() && !Proof::through(freshness.confirmed_through).reaches(began);
        let build = match self.find(wait).await {
            Err(status) if status.code() == Code::NotFound && may_yet_appear => {
                if since.elapsed() < APPEARANCE_TIMEOUT {
                    return Ok(Poll::Open);
                }
                let why = format!("Muster cannot tell whether there is such a build. {}", freshness.problems.join(" "));
                return Err(Fault::KubernetesUnavailable.status(why));
            }
            found => found?,
        };
        // Keep waiting for this build, even if a later build takes its name.
        wait.lookup.uid.clone_from(&build.uid);
        if let Some(successor) = build.successor_uid() {
            // The copy's build is made a moment after the retry has started. The wait moves on only once it is there.
            let lookup = Lookup { name: String::new(), uid: successor.to_owned(), ..wait.lookup.clone() };
            match self.builds.get(lookup.clone()).await {
                Ok(_) => *wait = Wait { lookup, source_uid: String::new(), began: wait.began, ended: None },
                Err(status) if status.code() == Code::NotFound => {}
                Err(status) => return Err(status),
            }
            return Ok(Poll::Moved);
        }
        let is_over = Builds::is_ended(&build)
            && !build.is_retry_open()
            && (!build.details_pending || wait.ended.get_or_insert_with(Instant::now).elapsed() > DETAILS_TIMEOUT);
        Ok(if is_over { Poll::Over(Box::new(build)) } else { Poll::Open })
    }

    async fn find(&self, wait: &Wait) -> Result<Build, Status> {
        if wait.source_uid.is_empty() || !wait.lookup.uid.is_empty() {
            return self.builds.get(wait.lookup.clone()).await;
        }
        let Lookup { cluster, namespace, .. } = wait.lookup.clone();
        let filter = format!("source.uid = '{}'", wait.source_uid);
        let options = ListOptions { cluster, namespace, filter, page_size: 1, ..ListOptions::default() };
        let missing = || Fault::NotFound.status(format!("no build has the source {}", wait.source_uid));
        self.builds.list(options).await?.records.pop().ok_or_else(missing)
    }
}
