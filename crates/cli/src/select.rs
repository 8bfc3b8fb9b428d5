//! Saying which records a verb is about, as kubectl does.

use anyhow::anyhow;
use muster_model::kinds::{self, ApiService, KindInfo};
use muster_text::{parse_namespace, quote};

use crate::{kubectl::ObjectKind, session::Session};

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

    /// The namespace to look in. Nodes are in none, so for machines, findings and their kin the default is all.
    pub fn of<'a>(&'a self, kind: &KindInfo, session: &'a Session) -> &'a str {
        let is_namespaced = matches!(kind.service, ApiService::Builds | ApiService::Workers);
        let is_default = self.namespace.is_none() && !self.all_namespaces && is_namespaced;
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
        all_of([self.filter.as_deref(), self.selector.as_deref(), Some(more)].into_iter().flatten())
    }
}

/// The filter that matches where all of these do.
pub(crate) fn all_of<'a>(filters: impl IntoIterator<Item = &'a str>) -> String {
    filters.into_iter().filter(|filter| !filter.trim().is_empty()).collect::<Vec<_>>().join(" AND ")
}

fn selector_as_filter(text: &str) -> Result<String, String> {
    Ok(text.parse::<muster_filter::Selector>()?.to_filter())
}

/// A word for a kind: one of Muster's kinds of record, or one of kubectl's kinds of object.
#[derive(Clone, Copy)]
pub(crate) struct Noun {
    pub kind: &'static KindInfo,
    pub object: Option<&'static ObjectKind>,
}

impl From<&'static KindInfo> for Noun {
    fn from(kind: &'static KindInfo) -> Self {
        Self { kind, object: None }
    }
}

impl Noun {
    pub fn parse(word: &str) -> anyhow::Result<Self> {
        match ObjectKind::named(word) {
            Some(object) => Ok(Self { kind: object.record, object: Some(object) }),
            None => parse_kind(word).map(Self::from),
        }
    }

    /// The filter for the records that the word means.
    pub fn filter(self) -> &'static str {
        self.object.map_or("", |object| object.filter)
    }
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

/// The end of a sentence that says where nothing was found.
pub(crate) fn in_namespace(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") }
}
