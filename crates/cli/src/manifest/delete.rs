//! `muster delete`, and the deletions of `muster apply --prune`.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use muster_api::v1::{BuildDefinition, Machine, MachineHealthPolicy, MachineSet};
use muster_model::{
    Kind,
    kinds::{self, AnyRecord, Definitions, KindInfo, Machines, Policies, Record, Sets},
};
use muster_text::quote;
use prost_reflect::{DynamicMessage, Value};

use super::{
    change::{Change, Consent, persist, wiping},
    read,
};
use crate::{
    json::descriptor,
    pick::Pick,
    reach::Target,
    select::Scope,
    session::{CallError, Session},
};

const DELETABLE: [&KindInfo; 4] = [BuildDefinition::INFO, MachineSet::INFO, MachineHealthPolicy::INFO, Machine::INFO];

/// The arguments of `muster delete`.
#[derive(clap::Args)]
pub struct Delete {
    /// A definition, a set, a policy or a managed machine, as KIND NAME, KIND/NAME or KIND NAMESPACE/NAME
    #[arg(value_name = "KIND NAME", num_args = 1..=2, required_unless_present = "files", conflicts_with = "files")]
    words: Vec<String>,
    /// Delete what these files declare, as `muster apply` reads them
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    /// Only remove Muster's claims, and leave the hosts and their Nodes running
    #[arg(long)]
    keep_hosts: bool,
    /// Succeed if there is no such record
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    target: Target,
}

impl Delete {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let session = Session::open(&self.target).await?;
        let deleter = Deleter { session: &session, consent: &self.consent, keeps_hosts: self.keep_hosts };
        let mut changes = Vec::new();
        for (kind, pick, exact_namespace) in self.picks(&session)? {
            let (namespace, filter) = pick.query(kind, &session)?;
            let mut found = session.list_any(kind, namespace, &filter, usize::MAX).await?.records;
            found.retain(|record| !has_ended(&**record));
            // An empty namespace lists all, but in a file it means the policy for every namespace.
            found.retain(|record| !exact_namespace || record.header().namespace == namespace);
            match crate::pick::newest(found)? {
                Some(record) => changes.push(deleter.plan(&*record).await.context("nothing was changed")?),
                None if self.ignore_not_found => {}
                None => bail!("nothing was changed: {}", pick.missing(kind.singular, namespace)),
            }
        }
        self.consent.carry_out(changes).await
    }

    /// Each record to delete: its kind, how to find it, and whether it must be in exactly that namespace.
    fn picks(&self, session: &Session) -> anyhow::Result<Vec<(&'static KindInfo, Pick, bool)>> {
        let refusal = "only definitions, sets, policies and managed machines can be deleted. Other records follow \
                       their objects, so delete those with kubectl";
        if self.files.is_empty() {
            let pick = Pick::of_words(&self.words, None, &self.scope)?;
            let noun = pick.noun.context("say which kind, as in `muster delete set NAME`")?;
            ensure!(noun.object.is_none() && DELETABLE.contains(&noun.kind), refusal);
            return Ok(vec![(noun.kind, pick, false)]);
        }
        let mut picks = Vec::new();
        for document in read::all(&self.files)? {
            let read = || {
                let kind = kinds::all().find(|kind| kind.message == document.kind && DELETABLE.contains(kind));
                let kind = kind.ok_or_else(|| anyhow!("its kind is {}, and {refusal}", quote(&document.kind)))?;
                let (namespace, name) = document.identity(self.scope.namespace.as_deref(), &session.found.namespace)?;
                let scope = Scope { namespace: Some(namespace), all_namespaces: false };
                anyhow::Ok((kind, Pick::new(Some(kind.into()), &name, None, &scope)?, true))
            };
            picks.push(read().with_context(|| format!("nothing was changed: {}", document.origin))?);
        }
        ensure!(!picks.is_empty(), "there is no document that says what to delete");
        Ok(picks)
    }
}

pub(super) fn has_ended(record: &dyn AnyRecord) -> bool {
    ["DELETED", "LOST"].contains(&record.header().phase)
}

/// Plans and makes deletions.
#[derive(Clone, Copy)]
pub(super) struct Deleter<'a> {
    pub session: &'a Session,
    pub consent: &'a Consent,
    pub keeps_hosts: bool,
}

impl<'a> Deleter<'a> {
    pub async fn plan(self, record: &dyn AnyRecord) -> anyhow::Result<Change<'a>> {
        let (kind, header) = (record.info(), record.header());
        let (namespace, uid) = (header.namespace.to_owned(), header.uid.to_owned());
        let wipe = self.send(record, "", true).await?;
        let make = async move { persist(async || self.delete(kind, &namespace, &uid).await).await };
        Ok(Change { title: record.title(), before: Some(String::new()), after: None, wipe, make: Box::pin(make) })
    }

    /// Checks again which hosts are at risk. The etag makes sure that the record is still as it was checked.
    async fn delete(self, kind: &KindInfo, namespace: &str, uid: &str) -> anyhow::Result<Option<String>> {
        let mut found = self.session.list_any(kind, namespace, &format!("uid = \"{uid}\""), 1).await?.records;
        let Some(record) = found.pop().filter(|record| !has_ended(&**record)) else { return Ok(None) };
        let etag = record.header().etag;
        self.consent.check(self.send(&*record, etag, true).await?.as_ref())?;
        self.send(&*record, etag, false).await
    }

    /// Calls the Delete method of the record's kind, and returns which hosts that puts at risk.
    async fn send(self, record: &dyn AnyRecord, etag: &str, validate_only: bool) -> anyhow::Result<Option<String>> {
        let (kind, header) = (record.info(), record.header());
        let mut request = DynamicMessage::new(descriptor(&format!("Delete{}Request", kind.message))?);
        let texts = [("cluster", &*self.session.cluster), ("namespace", header.namespace), ("uid", header.uid)];
        for (field, text) in texts.into_iter().chain([("etag", etag)]) {
            request.try_set_field_by_name(field, Value::String(text.to_owned()))?;
        }
        let flags: &[_] = match kind.name {
            // A definition has no hosts, and its method has no way to only check.
            Definitions::NAME if validate_only => return Ok(None),
            Definitions::NAME => &[],
            Sets::NAME => {
                &[("validate_only", validate_only), ("keep_hosts", self.keeps_hosts), ("force", !self.keeps_hosts)]
            }
            Machines::NAME => &[("validate_only", validate_only), ("keep_host", self.keeps_hosts)],
            _ => &[("validate_only", validate_only)],
        };
        for (field, flag) in flags {
            request.try_set_field_by_name(field, Value::Bool(*flag))?;
        }
        let answer = match kind.name {
            Definitions::NAME => self.call::<BuildDefinition>(request).await,
            Sets::NAME => self.call::<MachineSet>(request).await,
            Policies::NAME => self.call::<MachineHealthPolicy>(request).await,
            _ => self.call::<Machine>(request).await,
        };
        wiping(&*answer?)
    }

    async fn call<R: Record>(self, request: DynamicMessage) -> Result<Box<dyn AnyRecord>, CallError> {
        let answer: R = self.session.call(R::INFO.service, &format!("Delete{}", R::INFO.message), request).await?;
        Ok(Box::new(answer))
    }
}
