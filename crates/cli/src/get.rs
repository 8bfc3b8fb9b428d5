//! `muster get`: records as a table, JSON or YAML, once or as they change.

use std::{collections::HashMap, fmt::Debug, time::Duration};

use anyhow::ensure;
use muster_api::{
    Time,
    v1::{Freshness, WatchBuildsRequest},
};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::{
    columns::Layout,
    freshness,
    json::{json_text, to_value, yaml_text},
    kind::{Kind, Record, for_kind},
    now,
    reach::Target,
    select::{Matching, Pick, Scope, parse_kind},
    session::{Refusal, Session},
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
    /// builds, workers, pools, machines, hosts, definitions, sets, policies or fleets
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
struct Changes<R: Message + Default + Debug> {
    #[prost(message, repeated, tag = "1")]
    records: Vec<R>,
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
        for_kind!(kind, get(self, &session, pick.as_ref()))
    }
}

async fn get<R: Record>(get: &Get, session: &Session, pick: Option<&Pick>) -> anyhow::Result<()> {
    let (namespace, named) = match pick {
        Some(pick) => pick.query(R::KIND, session)?,
        None => (get.scope.of(R::KIND, session), String::new()),
    };
    let (filter, limit) = (get.matching.and(&named), if get.limit == 0 { usize::MAX } else { get.limit });
    let layout =
        Layout { namespaces: namespace.is_empty(), wide: get.output == Some(Output::Wide), headings: !get.no_headers };
    let mut printer = Printer { output: get.output, layout, table: layout.table::<R>() };
    if get.watch {
        let (listed, token, warning) = Default::default();
        return Watch { session, namespace, filter, limit, printer, listed, token, warning }.run::<R>().await;
    }

    let mut page = session.list::<R>(namespace, &filter, limit).await?;
    freshness::warn(&page.freshness);
    if let Some(pick) = pick {
        ensure!(!page.records.is_empty(), pick.missing(R::KIND.singular(), namespace));
        page.records = crate::select::newest(page.records)?.into_iter().collect();
    }
    let write = match get.output {
        Some(Output::Json) => json_text,
        Some(Output::Yaml) => yaml_text,
        _ if page.records.is_empty() => {
            let place = if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") };
            remark(Tone::Plain, &format!("No {} were found{place}.", R::KIND.plural()));
            return Ok(());
        }
        _ => {
            printer.print(&page.records)?;
            note_limit(pick.is_none() && !page.next_page_token.is_empty(), limit);
            return Ok(());
        }
    };
    let items = page.records.iter().map(R::to_value).collect::<anyhow::Result<Vec<_>>>()?;
    let freshness = to_value("Freshness", &page.freshness.unwrap_or_default())?;
    print(&match (pick, items.first()) {
        (Some(_), Some(item)) => write(item),
        _ => write(&json!({"kind": "List", "items": items, "freshness": freshness})),
    })?;
    note_limit(pick.is_none() && !page.next_page_token.is_empty(), limit);
    Ok(())
}

fn note_limit(is_cut: bool, limit: usize) {
    if is_cut {
        remark(Tone::Warning, &format!("These are the newest {limit}. --limit 0 lists all."));
    }
}

struct Printer {
    output: Option<Output>,
    layout: Layout,
    table: Table,
}

impl Printer {
    fn print<R: Record>(&mut self, records: &[R]) -> anyhow::Result<()> {
        for record in records {
            match self.output {
                None | Some(Output::Wide) => self.layout.add(&mut self.table, record, now()),
                Some(Output::Json) => print(&json_text(&record.to_value()?))?,
                Some(Output::Yaml) => print(&format!("---\n{}", yaml_text(&record.to_value()?)))?,
                Some(Output::Name) => {
                    print(&format!("{}/{}\n", R::KIND.singular(), escape(record.header().shown_name())))?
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
    session: &'a Session,
    namespace: &'a str,
    filter: String,
    limit: usize,
    printer: Printer,
    /// The version last printed of each record of the latest list, by uid. `None` before the first.
    listed: Option<HashMap<String, (Option<Time>, String)>>,
    token: String,
    warning: String,
}

impl Watch<'_> {
    async fn run<R: Record>(mut self) -> anyhow::Result<()> {
        loop {
            let step = match R::KIND {
                Kind::Builds | Kind::Workers | Kind::Machines => self.follow::<R>().await,
                // The other kinds have no Watch method.
                _ => self.list::<R>().await,
            };
            if let Err(error) = step {
                match error.downcast_ref::<Refusal>() {
                    Some(refusal) if refusal.0.code() == Code::OutOfRange => {
                        self.warn("Some changes may have been missed, so the records are listed again.".to_owned());
                        self.token.clear();
                    }
                    Some(refusal) if refusal.is_passing() && self.listed.is_some() => {
                        self.warn(format!("Trying again: {refusal}"))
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

    async fn list<R: Record>(&mut self) -> anyhow::Result<()> {
        let page = self.session.list::<R>(self.namespace, &self.filter, self.limit).await?;
        self.warn(freshness::doubt(&page.freshness).unwrap_or_default());
        note_limit(self.listed.is_none() && !page.next_page_token.is_empty(), self.limit);
        let listed = self.listed.get_or_insert_default();
        let uids: std::collections::HashSet<_> = page.records.iter().map(|record| record.header().uid).collect();
        listed.retain(|uid, _| uids.contains(uid.as_str()));
        uids.into_iter().for_each(|uid| _ = listed.entry(uid.to_owned()).or_default());
        self.print_news(page.records.into_iter().rev().collect())
    }

    /// The watch begins before the list, so that nothing falls between them. What both have is printed once.
    async fn follow<R: Record>(&mut self) -> anyhow::Result<()> {
        let request = WatchBuildsRequest {
            cluster: self.session.cluster.clone(),
            namespace: self.namespace.to_owned(),
            filter: self.filter.clone(),
            resume_token: self.token.clone(),
            changes_only: true,
        };
        let mut stream = self.session.stream(R::KIND.service(), &format!("Watch{}s", R::MESSAGE), request).await?;
        loop {
            let changes: Changes<R> = self.session.next(R::KIND.service(), &mut stream).await?;
            if self.token.is_empty() {
                self.list::<R>().await?;
            }
            if changes.freshness.is_some() {
                self.warn(freshness::doubt(&changes.freshness).unwrap_or_default());
            }
            self.print_news(changes.records)?;
            self.token = changes.resume_token;
        }
    }

    fn print_news<R: Record>(&mut self, mut records: Vec<R>) -> anyhow::Result<()> {
        records.retain(|record| {
            let header = record.header();
            let Some(printed) = self.listed.as_mut().and_then(|listed| listed.get_mut(header.uid)) else { return true };
            let is_new = header.etag != printed.1 && header.update_time >= printed.0;
            if is_new {
                *printed = (header.update_time, header.etag.to_owned());
            }
            is_new
        });
        self.printer.print(&records)
    }
}
