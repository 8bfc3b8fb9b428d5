//! `WaitBuild`. It looks again whenever a watch says that something changed, and outlasts the store's absence.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use muster_api::{
    Time,
    error::Fault,
    v1::{Build, WaitBuildRequest},
};
use muster_domain_service::{Listing, Lookup, Watching};
use muster_model::Kind;
use muster_store_client::Backoff;
use muster_text::is_dns_name;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::Api;
use crate::record::Builds;

/// How long to wait for a build to appear while Muster cannot tell whether it will.
const APPEARANCE: Duration = Duration::from_secs(120);
/// How long to wait, after the end, for the pods' last states.
const DETAILS: Duration = Duration::from_secs(20);

struct Wait {
    lookup: Lookup,
    source_uid: String,
    /// When the call first reached the store, by its clock and by ours.
    began: Option<(Time, Instant)>,
    ended: Option<Instant>,
}

impl Api {
    pub(super) async fn wait(&self, request: WaitBuildRequest) -> Result<Build, Status> {
        let source_uid = request.source_uid.to_lowercase();
        if !source_uid.is_empty() && !is_dns_name(&source_uid, 128) {
            return Err(Fault::InvalidField.in_field("source_uid", "is not a Kubernetes UID"));
        }
        let (mut wait, mut backoff) =
            (Wait { lookup: request.into(), source_uid, began: None, ended: None }, Backoff::reconnecting());
        loop {
            match self.wait_while_connected(&mut wait).await {
                Err(status) if status.code() == Code::OutOfRange => {}
                Err(status)
                    if matches!(
                        Fault::of(&status),
                        Some(Fault::StoreUnavailable | Fault::StoreNotReady | Fault::ShuttingDown)
                    ) => {}
                Ok(None) => {}
                Ok(Some(build)) => return Ok(build),
                Err(status) => return Err(status),
            }
            backoff.wait().await;
        }
    }

    async fn wait_while_connected(&self, wait: &mut Wait) -> Result<Option<Build>, Status> {
        // Looking first also checks the request, before any of it goes into a filter.
        if let Some(build) = self.look(wait).await? {
            return Ok(Some(build));
        }
        let Lookup { cluster, namespace, name, uid } = wait.lookup.clone();
        let picks = [("uid", uid), ("source.uid", wait.source_uid.clone()), ("name", name)];
        let filter =
            picks.iter().find(|(_, value)| !value.is_empty()).map(|(field, value)| format!("{field} = '{value}'"));
        let watching = Watching {
            cluster,
            namespace,
            filter: filter.unwrap_or_default(),
            changes_only: true,
            ..Watching::default()
        };
        let mut changes = pin!(self.builds.watch(watching).await?);
        while changes.try_next().await?.is_some() {
            if let Some(build) = self.look(wait).await? {
                return Ok(Some(build));
            }
        }
        Ok(None)
    }

    /// The build, if the wait is over.
    async fn look(&self, wait: &mut Wait) -> Result<Option<Build>, Status> {
        let (began, since) = match wait.began {
            Some(began) => began,
            None => *wait.began.insert((self.builds.now().await?, Instant::now())),
        };
        let freshness = self.builds.freshness(&wait.lookup.cluster, &wait.lookup.namespace).await?;
        let build = match self.find(wait).await {
            // Muster's own uid can only have come from a record, so there is no waiting for one.
            Err(status)
                if status.code() == Code::NotFound
                    && wait.lookup.uid.is_empty()
                    && freshness.confirmed_through < Some(began) =>
            {
                let blind =
                    format!("Muster cannot tell whether there is such a build. {}", freshness.problems.join(" "));
                return if since.elapsed() < APPEARANCE {
                    Ok(None)
                } else {
                    Err(Fault::KubernetesUnavailable.status(blind))
                };
            }
            found => found?,
        };
        // From here on it is this build, whatever later takes its name.
        wait.lookup.uid.clone_from(&build.uid);
        let is_over = Builds::is_ended(&build)
            && (!build.details_pending || wait.ended.get_or_insert_with(Instant::now).elapsed() > DETAILS);
        Ok(is_over.then_some(build))
    }

    async fn find(&self, wait: &Wait) -> Result<Build, Status> {
        if wait.source_uid.is_empty() || !wait.lookup.uid.is_empty() {
            return self.builds.get(wait.lookup.clone()).await;
        }
        let Lookup { cluster, namespace, .. } = wait.lookup.clone();
        let listing = Listing {
            cluster,
            namespace,
            filter: format!("source.uid = '{}'", wait.source_uid),
            page_size: 1,
            ..Listing::default()
        };
        let missing = || Fault::NotFound.status(format!("no build has the source {}", wait.source_uid));
        self.builds.list(listing).await?.records.pop().ok_or_else(missing)
    }
}
