//! Asking the API server which versions of a CRD it serves.
//!
//! A list cannot show that a CRD is absent, because the API server checks rights first and may answer 403 instead of
//! 404. Discovery needs no rights.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::Client;
use muster_api::Time;
use muster_store_client::Clock;
use tokio::{sync::Mutex, time::timeout};

use crate::collection::Error;

/// Caches the latest list of API groups, so that the feeds of all absent CRDs share one request.
pub(crate) struct Discovery {
    client: Client,
    clock: Clock,
    fresh_for: Duration,
    /// The time just before the API server was asked, and its answer.
    groups: Mutex<Option<(Time, Vec<APIGroup>)>>,
}

impl Discovery {
    pub(crate) fn new(client: Client, clock: Clock, fresh_for: Duration) -> Self {
        Self { client, clock, fresh_for, groups: Mutex::default() }
    }

    /// The time just before the API server was asked, and the versions in which it serves a kind.
    pub(crate) async fn versions(&self, group: &str, plural: &str) -> Result<(Time, Vec<String>), Error> {
        let (time, served) = self.served(group).await?;
        Ok((
            time,
            served.into_iter().filter(|(_, resource)| resource.name == plural).map(|(version, _)| version).collect(),
        ))
    }

    /// The time just before the API server was asked, and each resource of a group with its version.
    pub(crate) async fn served(&self, group: &str) -> Result<(Time, Vec<(String, APIResource)>), Error> {
        let look_up = async {
            let (time, group) = self.group(group).await?;
            let mut served = Vec::new();
            // No lock is held here, so an aggregated API that does not answer holds up only its own feeds.
            for version in group.into_iter().flat_map(|group| group.versions) {
                let resources = self.client.list_api_group_resources(&version.group_version).await?.resources;
                served.extend(resources.into_iter().map(|resource| (version.version.clone(), resource)));
            }
            Ok((time, served))
        };
        timeout(Duration::from_secs(20), look_up).await.map_err(|_| Error::Failed("discovery timed out".to_owned()))?
    }

    async fn group(&self, name: &str) -> Result<(Time, Option<APIGroup>), Error> {
        let mut cached = self.groups.lock().await;
        let now = self.clock.now();
        let (time, groups) = match &mut *cached {
            Some(answer) if now.since(answer.0) < self.fresh_for => answer,
            stale => stale.insert((now, self.client.list_api_groups().await?.groups)),
        };
        Ok((*time, groups.iter().find(|group| group.name == name).cloned()))
    }
}
