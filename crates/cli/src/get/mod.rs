//! `muster get`: records as a table, JSON or YAML, once or as they change.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::ensure;
use muster_api::{
    Time,
    v1::{Freshness, WatchBuildsRequest},
};
use muster_model::kinds::{AnyRecord, KindInfo};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::{
    columns::RecordTable,
    freshness,
    json::{descriptor, json_text, to_value, yaml_text},
    kind::record_value,
    now,
    reach::Target,
    select::{Matching, Pick, Scope, in_namespace, newest, parse_kind, plurals},
    session::{CallError, Page, Session},
    table::Table,
    terminal::{Terminal, Tone, escape, print, remark},
};

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Wide,
    Json,
    Yaml,
    Name,
}

/// The arguments of `muster get`.
#[derive(clap::Args)]
pub struct Get {
    #[arg(help = format!("One of {}", plurals()))]
    kind: String,
    /// Only the newest record of this name
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    matching: Matching,
    /// The format
    #[arg(short, long)]
    output: Option<Output>,
    /// Then print each change, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The most records to list, newest first; 0 for all
    #[arg(long, default_value_t = 500)]
    limit: usize,
    /// Leave out the table's headings
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    target: Target,
}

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

impl Get {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let (kind, name) = self.kind.split_once('/').map_or((&*self.kind, None), |(kind, name)| (kind, Some(name)));
        ensure!(name.is_none() || self.name.is_none(), "give one name, as KIND NAME or KIND/NAME");
        let kind = parse_kind(kind)?;
        let pick =
            name.or(self.name.as_deref()).map(|name| Pick::new(Some(kind), name, None, &self.scope)).transpose()?;
        let session = Session::open(&self.target).await?;
        let (namespace, named) = match &pick {
            Some(pick) => pick.query(kind, &session)?,
            None => (self.scope.of(kind, &session), String::new()),
        };
        let table = RecordTable {
            shows_namespaces: namespace.is_empty(),
            is_wide: self.output == Some(Output::Wide),
            needs_headings: !self.no_headers,
            table: Table::default(),
        };
        let query = Query {
            session: &session,
            kind,
            namespace,
            filter: self.matching.and(&named),
            limit: if self.limit == 0 { usize::MAX } else { self.limit },
            printer: Printer { output: self.output, table },
        };
        if self.watch {
            Watch { query, listed: None, token: String::new(), warning: String::new() }.run().await
        } else {
            query.print_once(pick.as_ref()).await
        }
    }
}

/// Which records to get, and how to print them.
struct Query<'a> {
    session: &'a Session,
    kind: &'static KindInfo,
    namespace: &'a str,
    filter: String,
    limit: usize,
    printer: Printer,
}

impl Query<'_> {
    async fn list(&self) -> Result<Page<Box<dyn AnyRecord>>, CallError> {
        self.session.list_any(self.kind, self.namespace, &self.filter, self.limit).await
    }

    async fn print_once(mut self, pick: Option<&Pick>) -> anyhow::Result<()> {
        let Page { mut records, has_more, freshness } = self.list().await?;
        freshness::warn(&freshness);
        if let Some(pick) = pick {
            ensure!(!records.is_empty(), pick.missing(self.kind.singular, self.namespace));
            records = Vec::from_iter(newest(records)?);
        }
        match self.printer.output {
            Some(output @ (Output::Json | Output::Yaml)) => {
                let mut items = records.iter().map(|record| record_value(&**record)).collect::<Result<Vec<_>, _>>()?;
                let freshness = to_value("Freshness", &freshness.unwrap_or_default())?;
                let value = match pick {
                    Some(_) => items.remove(0),
                    None => json!({"kind": "List", "items": items, "freshness": freshness}),
                };
                print(&if output == Output::Json { json_text(&value) } else { yaml_text(&value) })?;
            }
            _ if records.is_empty() => {
                remark(Tone::Plain, &format!("No {} were found{}.", self.kind.plural, in_namespace(self.namespace)));
            }
            _ => self.printer.print(&records)?,
        }
        note_limit(pick.is_none() && has_more, self.limit);
        Ok(())
    }
}

fn note_limit(is_cut: bool, limit: usize) {
    if is_cut {
        remark(Tone::Warning, &format!("These are the newest {limit}. --limit 0 lists all."));
    }
}

struct Printer {
    output: Option<Output>,
    table: RecordTable,
}

impl Printer {
    fn print(&mut self, records: &[Box<dyn AnyRecord>]) -> anyhow::Result<()> {
        for record in records {
            match self.output {
                None | Some(Output::Wide) => self.table.add(&**record, now()),
                Some(Output::Json) => print(&json_text(&record_value(&**record)?))?,
                Some(Output::Yaml) => print(&format!("---\n{}", yaml_text(&record_value(&**record)?)))?,
                Some(Output::Name) => {
                    print(&format!("{}/{}\n", record.info().singular, escape(record.header().shown_name())))?
                }
            }
        }
        if matches!(self.output, None | Some(Output::Wide)) && !records.is_empty() {
            print(&self.table.render(Terminal::stdout()))?;
        }
        Ok(())
    }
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
