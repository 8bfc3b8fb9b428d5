//! `muster explain`: the cause in a sentence, then the timeline, then the trace.

mod view;

use anyhow::bail;
use muster_api::v1::*;
use prost::Message;
use serde_json::Value;
pub(crate) use view::{View, sentence, with_last_words};

use crate::{
    freshness,
    json::{Format, to_value},
    kind::{Kind, Record, for_kind},
    now,
    reach::Target,
    select::{Pick, Subject},
    session::Session,
    terminal::{Terminal, print},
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
    #[arg(long, env = "MUSTER_TRACE_URL", value_parser = parse_template)]
    trace_url: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn parse_template(text: &str) -> Result<String, &'static str> {
    let template = Some(text.trim().to_owned()).filter(|text| text.contains("{trace_id}"));
    template.ok_or("expected a URL with {trace_id} in it, such as https://traces.example/trace/{trace_id}")
}

impl Explain {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let (pick, session) = (self.subject.pick()?, Session::open(&self.target).await?);
        let kind = match pick.kind {
            Some(kind) => kind,
            None => guess(&pick, &session).await?,
        };
        let view = View { terminal: Terminal::stdout(), now: now(), trace_url: self.trace_url.as_deref() };
        let (value, text) = match kind {
            Kind::Builds => {
                let answer = ask::<Build, _>(&pick, &session).await?;
                (to_value("ExplainBuildResponse", &answer)?, view.build(answer))
            }
            Kind::Workers => {
                let answer = ask::<Worker, _>(&pick, &session).await?;
                (to_value("ExplainWorkerResponse", &answer)?, view.worker(answer))
            }
            Kind::Machines => {
                let answer = ask::<Machine, _>(&pick, &session).await?;
                (to_value("ExplainMachineResponse", &answer)?, view.machine(answer))
            }
            _ => for_kind!(kind, describe(&pick, &session, &view))?,
        };
        Ok(print(&self.output.map_or(text, |format| format.write(&value)))?)
    }
}

async fn exists<R: Record>(pick: &Pick, session: &Session) -> anyhow::Result<bool> {
    Ok(pick.look::<R>(session).await?.is_some())
}

/// The kind of a record that was given by its name or uid alone.
async fn guess(pick: &Pick, session: &Session) -> anyhow::Result<Kind> {
    let (mut found, mut failure) = (Vec::new(), None);
    for kind in [Kind::Builds, Kind::Workers, Kind::Machines, Kind::Pools] {
        match for_kind!(kind, exists(pick, session)) {
            Ok(is_there) => found.extend(is_there.then_some(kind)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    match (&found[..], failure) {
        ([kind], _) => Ok(*kind),
        ([], Some(error)) => Err(error),
        ([], None) => bail!(pick.missing("build, worker, machine or pool", pick.scope.of(Kind::Builds, session))),
        ([one, other, ..], _) => {
            bail!("a {0} and a {1} have that name; put `{0}` or `{1}` before it", one.singular(), other.singular())
        }
    }
}

async fn ask<R: Record, A: Message + Default + 'static>(pick: &Pick, session: &Session) -> anyhow::Result<A> {
    let record = pick.find::<R>(session).await?;
    let (namespace, uid) = (record.header().namespace.to_owned(), record.header().uid.to_owned());
    let request = ExplainBuildRequest { cluster: session.cluster.clone(), namespace, uid, name: String::new() };
    Ok(session.call(R::KIND.service(), &format!("Explain{}", R::MESSAGE), request).await?)
}

/// The kinds that have no Explain method are told by their own conditions.
async fn describe<R: Record>(pick: &Pick, session: &Session, view: &View<'_>) -> anyhow::Result<(Value, String)> {
    let record = pick.find::<R>(session).await?;
    freshness::warn(&session.list::<R>(record.header().namespace, "", 1).await?.freshness);
    Ok((record.to_value()?, view.other(&record)?))
}
