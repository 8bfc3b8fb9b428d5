//! `muster apply`: make the records what some files declare.

use std::{collections::BTreeSet, fmt::Debug, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use muster_api::{
    error::Fault,
    v1::{BuildDefinition, GetBuildDefinitionRequest, MachineHealthPolicy, MachineSet, WorkerPool},
};
use muster_filter::Selector;
use muster_model::kinds::{AnyRecord, Record};
use muster_text::{parse_namespace, quote};
use prost::Message;
use prost_reflect::{DynamicMessage, Value};
use prost_types::FieldMask;

use super::{
    Declared,
    change::{Change, Consent, persist, wiping},
    delete::{Deleter, has_ended},
    prune, read,
};
use crate::{json::descriptor, reach::Target, session::Session};

/// The arguments of `muster apply`.
#[derive(clap::Args)]
pub struct Apply {
    /// A YAML or JSON file of at most 8 MiB, a folder of them, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The namespace for documents that have none [default: the context's]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Also delete the definitions, sets and policies that match -l and are in no file, within the files' namespaces
    #[arg(long, requires = "selector")]
    prune: bool,
    /// The labels of what --prune may delete, such as app=shop. Every document must have them
    #[arg(short = 'l', long, value_parser = prune::parse_selector, requires = "prune")]
    selector: Option<Selector>,
    #[command(flatten)]
    consent: Consent,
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

impl Apply {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let documents = read::all(&self.files)?;
        ensure!(!documents.is_empty(), "there is no document to apply; `muster export` shows the form");
        let session = Session::open(&self.target).await?;
        let (mut changes, mut declared, mut titles) = (Vec::new(), Vec::new(), BTreeSet::new());
        for document in &documents {
            let planned = match document.kind.as_str() {
                "BuildDefinition" => self.plan::<BuildDefinition>(&session, document).await,
                "MachineSet" => self.plan::<MachineSet>(&session, document).await,
                "MachineHealthPolicy" => self.plan::<MachineHealthPolicy>(&session, document).await,
                "WorkerPool" => self.plan::<WorkerPool>(&session, document).await,
                other => Err(anyhow!(
                    "kind must be BuildDefinition, MachineSet, MachineHealthPolicy or WorkerPool, not {}",
                    quote(other)
                )),
            };
            let (record, change) = planned.with_context(|| format!("nothing was changed: {}", document.origin))?;
            ensure!(
                titles.insert(change.title.clone()),
                "nothing was changed: {}: the {} is declared twice",
                document.origin,
                change.title
            );
            changes.push(change);
            declared.push(record);
        }
        if let Some(selector) = self.selector.as_ref().filter(|_| self.prune) {
            let deleter = Deleter { session: &session, consent: &self.consent, keeps_hosts: false };
            changes.extend(prune::plan(&declared, selector, deleter).await.context("nothing was changed")?);
        }
        self.consent.carry_out(changes).await
    }

    /// The record that a document declares, and the change that makes it so.
    async fn plan<'a, R: Declared>(
        &'a self,
        session: &'a Session,
        document: &read::Document,
    ) -> anyhow::Result<(Box<dyn AnyRecord>, Change<'a>)> {
        let wanted: R = document.record(self.namespace.as_deref(), &session.found.namespace)?;
        self.selector.iter().try_for_each(|selector| prune::check_chosen(&wanted, selector))?;
        let (title, after, old) = (wanted.title(), Some(wanted.yaml()?), current(session, &wanted).await?);
        let before = old.as_ref().map(R::yaml).transpose()?;
        let mut wipe = None;
        if before != after {
            wipe = wiping(&write(session, &wanted, old.as_ref().map(|_| ""), "", true).await?)?;
        }
        let make = Box::pin(make(session, wanted.clone(), before.clone(), &self.consent));
        Ok((Box::new(wanted), Change { title, before, after, wipe, make }))
    }
}

async fn current<R: Declared>(session: &Session, wanted: &R) -> anyhow::Result<Option<R>> {
    let (namespace, name) = (wanted.header().namespace.to_owned(), wanted.header().name.to_owned());
    let request = GetBuildDefinitionRequest { cluster: session.cluster.clone(), namespace, name, uid: String::new() };
    let found = match session.call::<_, R>(R::INFO.service, &format!("Get{}", R::INFO.message), request).await {
        Ok(found) if found.header().phase == "DELETING" => {
            bail!("the {} is being deleted; apply it once it has gone", found.title())
        }
        Ok(found) => Some(found).filter(|found| !has_ended(found)),
        Err(error) if error.fault() == Some(Fault::NotFound) => None,
        Err(error) => return Err(error.into()),
    };
    let can_be_created = R::INFO != WorkerPool::INFO;
    ensure!(found.is_some() || can_be_created, "there is no {}; create its Deployment first", wanted.title());
    Ok(found)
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
        let update_mask = Some(FieldMask { paths: wanted.update_mask() });
        session
            .call(service, &format!("Update{}", R::INFO.message), Update { record, update_mask, validate_only })
            .await?
    } else {
        let request = Create { record, request_id: request_id.to_owned(), validate_only };
        session.call(service, &format!("Create{}", R::INFO.message), request).await?
    })
}

/// Makes a change, for as long as the diff that was shown still holds.
async fn make<R: Declared>(
    session: &Session,
    wanted: R,
    before: Option<String>,
    consent: &Consent,
) -> anyhow::Result<Option<String>> {
    let (request_id, mut wipe) = (uuid::Uuid::new_v4().to_string(), None);
    persist(async || {
        let old = current(session, &wanted).await?;
        let found = old.as_ref().map(R::yaml).transpose()?;
        if found == Some(wanted.yaml()?) {
            return Ok(wipe.take());
        }
        ensure!(found == before, "someone else has just changed it");
        let etag = old.as_ref().map(|old| old.header().etag);
        wipe = wiping(&write(session, &wanted, etag, &request_id, true).await?)?;
        consent.check(wipe.as_ref())?;
        wiping(&write(session, &wanted, etag, &request_id, false).await?)
    })
    .await
}
