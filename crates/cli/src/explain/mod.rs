//! `muster explain`: the cause in a sentence, then the timeline, then the links.

mod bars;
mod view;

use muster_api::v1::*;
use muster_model::{
    Kind,
    kinds::{AnyRecord, Builds, Findings, Machines, Record, Rollouts, Workers},
};
use prost::Message;
use serde_json::Value;

pub(crate) use view::{View, sentence};

use crate::{
    freshness,
    json::{Format, to_value},
    kind::record_value,
    now,
    pick::Subject,
    reach::Target,
    session::Session,
    terminal::{Terminal, Tone, escape, print},
};

/// The arguments of `muster explain`.
#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    subject: Subject,
    /// Print the whole answer in this format
    #[arg(short, long)]
    output: Option<Format>,
    /// A link to a trace, with {trace_id} where its ID goes
    #[arg(long, env = "MUSTER_TRACE_URL", value_parser = muster_text::parse_trace_url)]
    trace_url: Option<String>,
    #[command(flatten)]
    target: Target,
}

impl Explain {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let (pick, session) = (self.subject.pick()?, Session::open(&self.target).await?);
        let view = View { terminal: Terminal::stdout(), now: now(), trace_url: self.trace_url.as_deref() };
        let record = pick.find(&[Build::INFO, Worker::INFO, Machine::INFO, WorkerPool::INFO], &session).await?;
        let kind = record.info();
        let (value, text) = match kind.name {
            Builds::NAME => ask(&session, &*record, |answer| view.build(answer)).await?,
            Workers::NAME => ask(&session, &*record, |answer| view.worker(answer)).await?,
            Rollouts::NAME => ask(&session, &*record, |answer| view.rollout(answer)).await?,
            Findings::NAME => ask(&session, &*record, |answer| view.finding(answer)).await?,
            Machines::NAME => ask(&session, &*record, |answer| view.machine(answer)).await?,
            // The other kinds have no Explain method, and are described by their own conditions.
            _ => {
                freshness::warn(&session.list_any(kind, record.header().namespace, "", 1).await?.freshness);
                (record_value(&*record)?, view.other(&*record)?)
            }
        };
        match self.output {
            Some(format) => Ok(print(&format.write(&value))?),
            None => Ok(print(&(text + &link_to_page(&session, &*record, view.terminal).await))?),
        }
    }
}

/// The line that leads to the record's page. If the install has no public address, it is the command that opens the page.
async fn link_to_page(session: &Session, record: &dyn AnyRecord, terminal: Terminal) -> String {
    let (kind, header) = (record.info(), record.header());
    let link = match session.access(kind.service, header.namespace).await {
        Ok(access) if !access.public_url.is_empty() => {
            access.public_url + &kind.page_path(&session.cluster, header.uid)
        }
        _ if session.cluster.is_empty() => format!("muster ui {}", kind.page_path("", header.uid)),
        _ => format!("muster ui --cluster {} {}", session.cluster, kind.page_path("", header.uid)),
    };
    format!("{} {}\n", terminal.paint(Tone::Strong, "Page:"), escape(&link))
}

/// Calls the Explain method of the record's kind. Returns the answer as JSON and as text.
async fn ask<A: Message + Default + 'static>(
    session: &Session,
    record: &dyn AnyRecord,
    render: impl FnOnce(A) -> String,
) -> anyhow::Result<(Value, String)> {
    let (namespace, uid) = (record.header().namespace.to_owned(), record.header().uid.to_owned());
    let request = ExplainBuildRequest { cluster: session.cluster.clone(), namespace, uid, name: String::new() };
    let method = format!("Explain{}", record.info().message);
    let answer: A = session.call(record.info().service, &method, request).await?;
    Ok((to_value(&format!("{method}Response"), &answer)?, render(answer)))
}
