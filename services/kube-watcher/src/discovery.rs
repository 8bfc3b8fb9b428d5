//! Asking the API server which versions of a CRD it serves.
//!
//! A list cannot show that a CRD is absent, because the API server checks rights first and may answer 403 instead of
//! 404. Discovery needs no rights.

use std::{collections::HashMap, time::Duration};

use kube::Client;
use muster_api::Time;
use muster_store_client::Clock;
use tokio::{sync::Mutex, time::timeout};

use crate::collection::Error;

/// Pairs of a version and the plural of a kind that it serves.
type Served = Vec<(String, String)>;

/// Caches the latest answer for each API group, so that the feeds of a group share one request.
pub(crate) struct Discovery {
    client: Client,
    clock: Clock,
    fresh_for: Duration,
    answers: Mutex<HashMap<String, (Time, Served)>>,
}

impl Discovery {
    pub(crate) fn new(client: Client, clock: Clock, fresh_for: Duration) -> Self {
        Self { client, clock, fresh_for, answers: Mutex::default() }
    }

    /// The time just before the API server was asked, and the versions in which it serves a kind.
    pub(crate) async fn versions(&self, group: &str, plural: &str) -> Result<(Time, Vec<String>), Error> {
        let look_up = async {
            let mut answers = self.answers.lock().await;
            let now = self.clock.now();
            let (time, served) = match answers.get(group).filter(|(time, _)| now.since(*time) < self.fresh_for) {
                Some(answer) => answer.clone(),
                None => (now, self.ask(group).await?),
            };
            answers.insert(group.to_owned(), (time, served.clone()));
            Ok((time, served.into_iter().filter(|(_, name)| name == plural).map(|(version, _)| version).collect()))
        };
        timeout(Duration::from_secs(20), look_up).await.map_err(|_| Error::Failed("discovery timed out".to_owned()))?
    }

    async fn ask(&self, group: &str) -> Result<Served, Error> {
        let groups = self.client.list_api_groups().await?.groups;
        let mut served = Vec::new();
        for version in groups.into_iter().filter(|found| found.name == group).flat_map(|found| found.versions) {
            let resources = self.client.list_api_group_resources(&version.group_version).await?.resources;
            served.extend(resources.into_iter().map(|resource| (version.version.clone(), resource.name)));
        }
        Ok(served)
    }
}
