//! `muster apply`: check every change with Muster, show them all, and only then make them.

use std::{collections::BTreeSet, fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::future::LocalBoxFuture;
use muster_api::{
    error::Fault,
    v1::{BuildDefinition, GetBuildDefinitionRequest, MachineHealthPolicy, MachineSet},
};
use muster_model::kinds::Record;
use muster_text::{parse_namespace, quote};
use prost::Message;
use prost_reflect::{DynamicMessage, Value};
use prost_types::FieldMask;
use similar::{ChangeTag, TextDiff};

use super::{Declared, read};
use crate::{
    json::descriptor,
    reach::Target,
    session::{CallError, Session},
    terminal::{Terminal, Tone, print},
};

const TRIES: u32 = 6;

/// The arguments of `muster apply`.
#[derive(clap::Args)]
pub struct Apply {
    /// A YAML or JSON file of at most 8 MiB, a folder of them, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The namespace for documents that have none [default: the context's]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Have Muster check the changes, show them, and make none
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_parser = ["server", "client"], hide_possible_values = true, value_name = "server")]
    dry_run: Option<String>,
    /// Go ahead with changes that wipe hosts, or let remediation wipe them
    #[arg(long)]
    allow_wipe: bool,
    #[command(flatten)]
    target: Target,
}

/// The request of any Create method.
#[derive(Message)]
struct Create<R: Message + Default + Debug> {
    #[prost(message, optional, tag = "1")]
    record: Option<R>,
    #[prost(string, tag = "2")]
    request_id: String,
    #[prost(bool, tag = "3")]
    validate_only: bool,
}

/// The request of any Update method.
#[derive(Message)]
struct Update<R: Message + Default + Debug> {
    #[prost(message, optional, tag = "1")]
    record: Option<R>,
    #[prost(message, optional, tag = "2")]
    update_mask: Option<FieldMask>,
    #[prost(bool, tag = "3")]
    validate_only: bool,
}

/// What one document asks for.
struct Change<'a> {
    title: String,
    /// The record as YAML, before and after.
    before: Option<String>,
    after: String,
    /// The hosts at risk, in a sentence.
    wipe: Option<String>,
    /// Makes it, and returns which hosts that put at risk.
    make: LocalBoxFuture<'a, anyhow::Result<Option<String>>>,
}

impl Apply {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let mut documents = Vec::new();
        for path in &self.files {
            documents.extend(read::documents(path)?);
        }
        ensure!(!documents.is_empty(), "there is no document to apply; `muster export` shows the form");
        let (session, terminal) = (Session::open(&self.target).await?, Terminal::stdout());
        let (mut changes, mut titles) = (Vec::new(), BTreeSet::new());
        for document in &documents {
            let change = match document.kind.as_str() {
                "BuildDefinition" => self.plan::<BuildDefinition>(&session, document).await,
                "MachineSet" => self.plan::<MachineSet>(&session, document).await,
                "MachineHealthPolicy" => self.plan::<MachineHealthPolicy>(&session, document).await,
                other => Err(anyhow::anyhow!(
                    "kind must be BuildDefinition, MachineSet or MachineHealthPolicy, not {}",
                    quote(other)
                )),
            };
            let change = change.with_context(|| format!("nothing was changed: {}", document.origin))?;
            ensure!(
                titles.insert(change.title.clone()),
                "nothing was changed: {}: the {} is declared twice",
                document.origin,
                change.title
            );
            changes.push(change);
        }

        let is_refused =
            !self.allow_wipe && self.dry_run.is_none() && changes.iter().any(|change| change.wipe.is_some());
        for Change { title, before, after, mut wipe, make } in changes {
            let is_same = before.as_ref() == Some(&after);
            let is_made = !is_same && !is_refused && self.dry_run.is_none();
            if is_made {
                wipe = make.await.with_context(|| format!("stopped at the {title}, and it is safe to apply again"))?;
            }
            let deed = if before.is_some() { "updated" } else { "created" };
            let outcome = if is_same {
                "is unchanged".to_owned()
            } else {
                format!("{} {deed}", if is_made { "was" } else { "would be" })
            };
            let mut text = format!("{} {outcome}\n", terminal.paint(Tone::Strong, &title));
            text += &diff(&before.unwrap_or_default(), &after, terminal);
            text.extend(wipe.map(|wipe| terminal.wrap(2, Tone::Bad, &wipe)));
            print(&text)?;
        }
        ensure!(!is_refused, "nothing was changed, because hosts would be wiped; give --allow-wipe to go ahead");
        Ok(())
    }

    async fn plan<'a, R: Declared>(
        &self,
        session: &'a Session,
        document: &read::Document,
    ) -> anyhow::Result<Change<'a>> {
        let wanted: R = document.record(self.namespace.as_deref(), &session.found.namespace)?;
        let (title, after, old) = (wanted.title(), wanted.yaml()?, current(session, &wanted).await?);
        let before = old.as_ref().map(R::yaml).transpose()?;
        let mut wipe = None;
        if before.as_ref() != Some(&after) {
            wipe = wiping(&write(session, &wanted, old.as_ref().map(|_| ""), "", true).await?);
        }
        Ok(Change {
            title,
            before: before.clone(),
            after,
            wipe,
            make: Box::pin(make(session, wanted, before, self.allow_wipe)),
        })
    }
}

async fn current<R: Declared>(session: &Session, wanted: &R) -> anyhow::Result<Option<R>> {
    let (namespace, name) = (wanted.header().namespace.to_owned(), wanted.header().name.to_owned());
    let request = GetBuildDefinitionRequest { cluster: session.cluster.clone(), namespace, name, uid: String::new() };
    match session.call::<_, R>(R::INFO.service, &format!("Get{}", R::INFO.message), request).await {
        Ok(found) if found.header().phase == "DELETING" => {
            bail!("the {} is being deleted; apply it once it has gone", found.title())
        }
        Ok(found) => Ok(Some(found).filter(|found| found.header().phase != "LOST")),
        Err(error) if error.fault() == Some(Fault::NotFound) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Updates the record if there is an etag, even an empty one. Otherwise creates it.
async fn write<R: Declared>(
    session: &Session,
    wanted: &R,
    etag: Option<&str>,
    request_id: &str,
    validate_only: bool,
) -> anyhow::Result<R> {
    let mut record = DynamicMessage::decode(descriptor(R::INFO.message)?, &wanted.encode_to_vec()[..])?;
    record.try_set_field_by_name("cluster", Value::String(session.cluster.clone()))?;
    record.try_set_field_by_name("etag", Value::String(etag.unwrap_or_default().to_owned()))?;
    let (record, service) = (Some(record.transcode_to::<R>()?), R::INFO.service);
    Ok(if etag.is_some() {
        let update_mask = Some(FieldMask { paths: vec!["*".to_owned()] });
        session
            .call(service, &format!("Update{}", R::INFO.message), Update { record, update_mask, validate_only })
            .await?
    } else {
        let request = Create { record, request_id: request_id.to_owned(), validate_only };
        session.call(service, &format!("Create{}", R::INFO.message), request).await?
    })
}

/// An etag also moves with a record's status, so a stale one is tried again, for as long as the diff still holds.
async fn make<R: Declared>(
    session: &Session,
    wanted: R,
    before: Option<String>,
    allow_wipe: bool,
) -> anyhow::Result<Option<String>> {
    let (request_id, mut wipe) = (uuid::Uuid::new_v4().to_string(), None);
    let mut attempt = async || {
        let old = current(session, &wanted).await?;
        let found = old.as_ref().map(R::yaml).transpose()?;
        if found == Some(wanted.yaml()?) {
            return Ok(wipe.take());
        }
        ensure!(found == before, "someone else has just changed it");
        let etag = old.as_ref().map(|old| old.header().etag);
        wipe = wiping(&write(session, &wanted, etag, &request_id, true).await?);
        if let Some(wipe) = wipe.as_ref().filter(|_| !allow_wipe) {
            bail!("it now needs --allow-wipe. {wipe}");
        }
        Ok(wiping(&write(session, &wanted, etag, &request_id, false).await?))
    };
    let is_transient = |error: &CallError| error.is_transient() || error.fault() == Some(Fault::StaleEtag);
    for _ in 1..TRIES {
        match attempt().await {
            Err(error) if error.downcast_ref().is_some_and(is_transient) => {
                tokio::time::sleep(Duration::from_millis(300)).await
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

fn wiping<R: Declared>(answer: &R) -> Option<String> {
    let hosts: Vec<_> = answer.affected_hosts().iter().map(|host| host.name.as_str()).collect();
    let lead =
        if R::INFO == MachineSet::INFO { "This wipes the hosts" } else { "This lets remediation wipe the hosts" };
    (!hosts.is_empty()).then(|| format!("{lead}: {}", hosts.join(", ")))
}

fn diff(before: &str, after: &str, terminal: Terminal) -> String {
    let (diff, mut hunks) =
        (TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after), Vec::new());
    for group in diff.grouped_ops(2) {
        let lines = group.iter().flat_map(|operation| diff.iter_changes(operation)).map(|change| {
            let tone = match change.tag() {
                ChangeTag::Delete => Tone::Bad,
                ChangeTag::Insert => Tone::Good,
                ChangeTag::Equal => Tone::Faint,
            };
            format!(
                "  {}\n",
                terminal.paint(tone, &format!("{} {}", change.tag(), change.value().trim_end_matches('\n')))
            )
        });
        hunks.push(lines.collect::<String>());
    }
    hunks.join("    …\n")
}
