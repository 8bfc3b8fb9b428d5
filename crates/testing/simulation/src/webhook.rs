//! The one route of the findings service, and the check of what it was told.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use futures::FutureExt;
use muster_api::v1::{Build, Notification, build, notification};
use muster_findings::Transport;
use muster_invariants::{Invariant, Violation};
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value;

use crate::{
    network::{Link, Peer, RequestKind},
    store::ModelStore,
};

/// The CloudEvents that have arrived.
#[derive(Default)]
pub(crate) struct Webhook(Mutex<Vec<Value>>);

impl Webhook {
    /// A call is an effect, so all that can go wrong with one goes wrong with it.
    pub(crate) fn transport(self: &Arc<Self>, link: Arc<Link>) -> Transport {
        let webhook = self.clone();
        Arc::new(move |request| {
            let (webhook, link) = (webhook.clone(), link.clone());
            let event = serde_json::from_slice(request.body()).unwrap_or_default();
            let arrive = move |_| webhook.0.lock().push(event);
            async move {
                let answer = link.send(Peer::Webhook, Some(RequestKind::Effect), arrive).await;
                answer.map(|()| http::Response::default()).map_err(|_| io::ErrorKind::ConnectionReset.into())
            }
            .boxed()
        })
    }

    /// What is amiss with the deliveries. It must come to nothing once faults have stopped.
    /// `was_restored` says that the database lost commits, and with them the memory of what had been told.
    pub(crate) fn check(&self, store: &ModelStore, was_restored: bool) -> Vec<Violation> {
        let (events, mut faults) = (self.0.lock(), Vec::new());
        let notifications: Vec<Notification> = records(store, "notification");
        for stored in &notifications {
            if stored.phase() != notification::Phase::Delivered || events.iter().all(|event| event["id"] != stored.uid)
            {
                faults.push(format!("{stored:?} has not arrived"));
            }
        }

        let mut ids_by_build = BTreeMap::<_, BTreeSet<_>>::new();
        for event in events.iter().filter(|event| event["data"]["kind"] == "build") {
            // A build that is stuck and later fails is two pieces of news, which began at different times.
            let news = (event["data"]["uid"].as_str(), event["type"].as_str(), event["data"]["start_time"].as_str());
            ids_by_build.entry(news).or_default().insert(event["id"].as_str());
        }
        let repeated = ids_by_build.iter().filter(|(_, ids)| ids.len() > 1 && !was_restored);
        faults.extend(repeated.map(|(news, ids)| format!("{news:?} was told under the ids {ids:?}")));

        // What ended before the service's first commit is old history.
        let start = store.records("findings_start").first().and_then(|start| start.update_time);
        let is_news = |build: &Build| build.phase() == build::Phase::Failed && build.end_time > start;
        let own_faults = records(store, "build").into_iter().filter(is_news).filter(|build| build.name == BROKEN_JOB);
        let untold = own_faults.filter(|build| events.iter().all(|event| event["data"]["uid"] != build.uid));
        faults.extend(untold.map(|build| format!("the failure of {} was not told", build.uid)));
        faults.into_iter().map(|fault| Invariant::ToldAtLeastOnce.broken(fault)).collect()
    }
}

/// The name of the Job that fails by its own fault, so that no finding stands for it.
pub(crate) const BROKEN_JOB: &str = "broken";

fn records<R: Message + Default>(store: &ModelStore, kind: &str) -> Vec<R> {
    store.records(kind).into_iter().filter_map(|entry| R::decode(entry.body).ok()).collect()
}
