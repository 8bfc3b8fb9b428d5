//! `muster get --watch`.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use muster_api::{
    Time,
    v1::{Freshness, WatchBuildsRequest},
};
use muster_model::kinds::AnyRecord;
use prost::Message;
use tonic::Code;

use super::query::{Query, note_limit};
use crate::{
    freshness,
    json::descriptor,
    session::CallError,
    terminal::{Tone, remark},
};

const POLL: Duration = Duration::from_secs(1);

/// The response of any Watch method.
#[derive(Message)]
struct WatchResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    records: Vec<Vec<u8>>,
    #[prost(string, tag = "3")]
    resume_token: String,
    #[prost(message, optional, tag = "4")]
    freshness: Option<Freshness>,
}

/// Prints the records, and then each change, until an error that will not pass.
pub(super) async fn run(query: Query<'_>) -> anyhow::Result<()> {
    Watch { query, listed: None, token: String::new(), warning: String::new() }.run().await
}

struct Watch<'a> {
    query: Query<'a>,
    /// The version last printed of each record of the latest list, by uid. `None` before the first.
    listed: Option<HashMap<String, (Option<Time>, String)>>,
    token: String,
    warning: String,
}

impl Watch<'_> {
    async fn run(mut self) -> anyhow::Result<()> {
        let can_watch = descriptor(&format!("Watch{}Request", self.query.kind.message_plural())).is_ok();
        loop {
            let step = if can_watch { self.follow().await } else { self.list().await };
            if let Err(error) = step {
                match error.downcast_ref::<CallError>() {
                    Some(error) if error.0.code() == Code::OutOfRange => {
                        self.warn("Some changes may have been missed, so the records are listed again.".to_owned());
                        self.token.clear();
                    }
                    Some(error) if error.is_transient() && self.listed.is_some() => {
                        self.warn(format!("Trying again: {error}"))
                    }
                    _ => return Err(error),
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn warn(&mut self, warning: String) {
        if warning != self.warning {
            remark(Tone::Warning, &warning);
        }
        self.warning = warning;
    }

    async fn list(&mut self) -> anyhow::Result<()> {
        let page = self.query.list().await?;
        self.warn(freshness::doubt(&page.freshness).unwrap_or_default());
        note_limit(self.listed.is_none() && page.has_more, self.query.limit);
        let listed = self.listed.get_or_insert_default();
        let uids: HashSet<_> = page.records.iter().map(|record| record.header().uid).collect();
        listed.retain(|uid, _| uids.contains(uid.as_str()));
        uids.into_iter().for_each(|uid| _ = listed.entry(uid.to_owned()).or_default());
        self.print_news(page.records.into_iter().rev().collect())
    }

    /// The watch begins before the list, so that nothing falls between them. What both have is printed once.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let Query { session, kind, namespace, .. } = self.query;
        let request = WatchBuildsRequest {
            cluster: session.cluster.clone(),
            namespace: namespace.to_owned(),
            filter: self.query.filter.clone(),
            resume_token: self.token.clone(),
            changes_only: true,
        };
        let mut stream = session.stream(kind.service, &format!("Watch{}", kind.message_plural()), request).await?;
        loop {
            let changes: WatchResponse = session.next(kind.service, &mut stream).await?;
            if self.token.is_empty() {
                self.list().await?;
            }
            if changes.freshness.is_some() {
                self.warn(freshness::doubt(&changes.freshness).unwrap_or_default());
            }
            let records = changes.records.iter().map(|record| (kind.decode)(record));
            self.print_news(records.collect::<Result<_, _>>()?)?;
            self.token = changes.resume_token;
        }
    }

    fn print_news(&mut self, mut records: Vec<Box<dyn AnyRecord>>) -> anyhow::Result<()> {
        records.retain(|record| {
            let header = record.header();
            let Some(printed) = self.listed.as_mut().and_then(|listed| listed.get_mut(header.uid)) else { return true };
            let is_new = header.etag != printed.1 && header.update_time >= printed.0;
            if is_new {
                *printed = (header.update_time, header.etag.to_owned());
            }
            is_new
        });
        self.query.printer.print(&records)
    }
}
