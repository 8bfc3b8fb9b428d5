//! Saying which records a verb is about, as kubectl does.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail, ensure};
use muster_api::v1::FleetStatus;
use muster_model::{
    UNNAMED,
    kinds::{self, AnyRecord, ApiService, KindInfo, Record},
};
use muster_text::{is_dns_name, parse_namespace, quote};

use crate::session::Session;

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Scope {
    /// The namespace [default: the context's for builds, definitions, workers and pools; otherwise all]
    #[arg(short, long, value_parser = parse_namespace)]
    pub namespace: Option<String>,
    /// All namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Scope {
    /// The namespace that was asked for. Empty for all.
    pub fn given(&self) -> &str {
        self.namespace.as_deref().filter(|_| !self.all_namespaces).unwrap_or_default()
    }

    /// The namespace to look in. Nodes are in none, so for machines and their kin the default is all.
    pub fn of<'a>(&'a self, kind: &KindInfo, session: &'a Session) -> &'a str {
        let is_default = self.namespace.is_none() && !self.all_namespaces && kind.service != ApiService::Machines;
        if is_default { &session.found.namespace } else { self.given() }
    }
}

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Matching {
    /// A label selector, such as team=infra,tier in (a,b)
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = selector_as_filter)]
    selector: Option<String>,
    /// A filter, such as 'phase = FAILED AND run_duration > 10m'
    #[arg(long, allow_hyphen_values = true)]
    filter: Option<String>,
}

impl Matching {
    /// Everything as one filter. The user's comes first, so that an error's position in it is right.
    pub fn and(&self, more: &str) -> String {
        let parts = [self.filter.as_deref(), self.selector.as_deref(), Some(more)];
        parts.into_iter().flatten().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join(" AND ")
    }
}

fn selector_as_filter(text: &str) -> Result<String, String> {
    Ok(text.parse::<muster_filter::Selector>()?.to_filter())
}

/// One record: `KIND NAME`, `KIND/NAME`, `KIND NAMESPACE/NAME` or `KIND --uid UID`.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub(crate) struct Subject {
    /// KIND NAME, KIND/NAME or KIND NAMESPACE/NAME. A name picks the newest record that has it
    #[arg(value_name = "KIND NAME", num_args = 1..=2, required_unless_present = "uid")]
    words: Vec<String>,
    /// Exactly the record with this uid, instead of a name
    #[arg(long)]
    uid: Option<uuid::Uuid>,
    #[command(flatten)]
    scope: Scope,
}

/// What a [`Subject`] says.
pub(crate) struct Pick {
    pub kind: Option<&'static KindInfo>,
    /// Empty if none was given.
    pub name: String,
    pub uid: Option<uuid::Uuid>,
    pub scope: Scope,
}

pub(crate) fn parse_kind(word: &str) -> anyhow::Result<&'static KindInfo> {
    let is_named = |kind: &&KindInfo| {
        [kind.singular, kind.plural].iter().chain(kind.aliases).any(|name| name.eq_ignore_ascii_case(word))
    };
    kinds::all()
        .find(is_named)
        .ok_or_else(|| anyhow!("{} is not a kind of record; the kinds are {}", quote(word), plurals()))
}

/// The plural of every kind, as a list for people.
pub(crate) fn plurals() -> String {
    kinds::all().rev().map(|kind| kind.plural).collect::<Vec<_>>().join(", ")
}

impl Subject {
    pub fn pick(&self) -> anyhow::Result<Pick> {
        let (kind, name) = match &self.words[..] {
            [kind, name] => (Some(parse_kind(kind)?), name.as_str()),
            [word] => {
                let (kind, name) = word.split_once('/').unwrap_or((word, ""));
                parse_kind(kind).map_or((None, word.as_str()), |kind| (Some(kind), name))
            }
            _ => (None, ""),
        };
        Pick::new(kind, name, self.uid, &self.scope)
    }
}

impl Pick {
    pub fn new(
        kind: Option<&'static KindInfo>,
        name: &str,
        uid: Option<uuid::Uuid>,
        scope: &Scope,
    ) -> anyhow::Result<Self> {
        let (scope, name) = match name.split_once('/') {
            Some((namespace, name)) => {
                let namespace = parse_namespace(namespace).map_err(|rule| anyhow!("{}: {rule}", quote(namespace)))?;
                ensure!(["", &namespace].contains(&scope.given()), "-n and the name give different namespaces");
                (Scope { namespace: Some(namespace), all_namespaces: false }, name)
            }
            None => (scope.clone(), name),
        };
        let name = if name == UNNAMED { "" } else { name };
        ensure!(name.is_empty() || is_dns_name(name, 253), "{} is not a Kubernetes name", quote(name));
        Ok(Self { kind, name: name.to_owned(), uid, scope })
    }

    /// The namespace and the filter that find it.
    pub fn query<'a>(&'a self, kind: &KindInfo, session: &'a Session) -> anyhow::Result<(&'a str, String)> {
        let (name, noun) = (&self.name, kind.singular);
        match self.uid {
            Some(_) if !name.is_empty() => bail!("give either a name or --uid"),
            Some(uid) => Ok((self.scope.given(), format!("uid = \"{uid}\""))),
            None if name.is_empty() && kind != FleetStatus::INFO => bail!("say which {noun}, as in `{noun} NAME`"),
            // This cluster's own fleet is in no namespace.
            None => Ok((if name.is_empty() { "" } else { self.scope.of(kind, session) }, format!("name = \"{name}\""))),
        }
    }

    /// The record, if there is one.
    pub async fn look(&self, kind: &KindInfo, session: &Session) -> anyhow::Result<Option<Box<dyn AnyRecord>>> {
        let (namespace, filter) = self.query(kind, session)?;
        newest(session.list_any(kind, namespace, &filter, namesakes_to_list(namespace)).await?.records)
    }

    /// The kind that was given, or else the one of `candidates` that has such a record.
    pub async fn kind_among(
        &self,
        candidates: &[&'static KindInfo],
        session: &Session,
    ) -> anyhow::Result<&'static KindInfo> {
        if let Some(kind) = self.kind {
            return Ok(kind);
        }
        let (mut found, mut failure) = (Vec::new(), None);
        for kind in candidates {
            match self.look(kind, session).await {
                Ok(record) => found.extend(record.map(|_| *kind)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match (&found[..], failure, candidates) {
            ([kind], ..) => Ok(kind),
            ([one, other, ..], ..) => {
                bail!("a {0} and a {1} have that name; put `{0}` or `{1}` before it", one.singular, other.singular)
            }
            ([], Some(error), _) => Err(error),
            ([], None, []) => bail!("say which kind of record"),
            ([], None, [others @ .., last]) => {
                let others: Vec<_> = others.iter().map(|kind| kind.singular).collect();
                bail!(
                    self.missing(&format!("{} or {}", others.join(", "), last.singular), self.scope.of(last, session))
                )
            }
        }
    }

    pub async fn find(&self, kind: &KindInfo, session: &Session) -> anyhow::Result<Box<dyn AnyRecord>> {
        let found = self.look(kind, session).await?;
        found.ok_or_else(|| anyhow!(self.missing(kind.singular, self.scope.of(kind, session))))
    }

    pub fn missing(&self, noun: &str, namespace: &str) -> String {
        match self.uid {
            Some(uid) => {
                format!("there is no {noun} with the uid {uid}; a record's uid is not its object's Kubernetes UID")
            }
            None if namespace.is_empty() => format!("there is no {noun} named {}", quote(&self.name)),
            None => {
                format!("there is no {noun} named {} in the namespace {namespace}; -A looks in all", quote(&self.name))
            }
        }
    }
}

/// A search of all namespaces lists many records of a name, to find out whether the name is ambiguous.
pub(crate) fn namesakes_to_list(namespace: &str) -> usize {
    if namespace.is_empty() { 100 } else { 1 }
}

/// The first of some records that share a name. It is an error if they are in several namespaces.
pub(crate) fn newest(records: Vec<Box<dyn AnyRecord>>) -> anyhow::Result<Option<Box<dyn AnyRecord>>> {
    let paths: BTreeSet<_> = records.iter().map(|record| record.header().path()).collect();
    if paths.len() > 1 {
        let paths = Vec::from_iter(paths).join(" or ");
        bail!("that could be the {} {paths}; give -n or --uid", records[0].info().singular);
    }
    Ok(records.into_iter().next())
}

/// The end of a sentence that says where nothing was found.
pub(crate) fn in_namespace(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") }
}
