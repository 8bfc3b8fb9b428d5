//! Asking the API server which versions of a CRD it serves.
//!
//! A list cannot tell: it is refused for lack of rights before it is found to have no CRD. Everyone may read discovery.

use std::{collections::HashMap, time::Duration};

use kube::Client;
use muster_api::Time;
use muster_store_client::Clock;
use tokio::{sync::Mutex, time::timeout};

use crate::source::Error;

/// Pairs of a version and the plural of a kind that it serves.
type Served = Vec<(String, String)>;

/// The latest answers, shared by all the feeds of a group.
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

    /// The versions in which a kind is served, and a time just before that was so.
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
