//! Finding the one record that a name stands for.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail, ensure};
use muster_api::v1::{Build, BuildDefinition, FleetStatus, Rollout, WorkerPool};
use muster_model::{
    UNNAMED,
    kinds::{AnyRecord, KindInfo, Record, attempt_of_pod, owner_filters},
};
use muster_text::{is_dns_name, parse_namespace, quote};

use crate::{
    kubectl::ObjectKind,
    select::{Noun, Scope, all_of, parse_kind},
    session::Session,
};

/// How many builds are searched for a pod, among those whose names the pod's name begins with.
const POD_OWNERS_SEARCHED: usize = 200;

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

impl Subject {
    pub fn pick(&self) -> anyhow::Result<Pick> {
        Pick::of_words(&self.words, self.uid, &self.scope)
    }
}

/// What a [`Subject`] says.
pub(crate) struct Pick {
    pub noun: Option<Noun>,
    /// Empty if none was given.
    pub name: String,
    pub uid: Option<uuid::Uuid>,
    pub scope: Scope,
}

impl Pick {
    pub fn of_words(words: &[String], uid: Option<uuid::Uuid>, scope: &Scope) -> anyhow::Result<Self> {
        let (noun, name) = match words {
            [kind, name] => (Some(Noun::parse(kind)?), name.as_str()),
            [word] => match word.split_once('/') {
                Some((kind, name)) => Noun::parse(kind).map_or((None, word.as_str()), |noun| (Some(noun), name)),
                // By itself, a word such as `deploy` is more likely the name of a build than kubectl's word for a kind.
                None => parse_kind(word).map_or((None, word.as_str()), |kind| (Some(kind.into()), "")),
            },
            _ => (None, ""),
        };
        Self::new(noun, name, uid, scope)
    }

    pub fn new(noun: Option<Noun>, name: &str, uid: Option<uuid::Uuid>, scope: &Scope) -> anyhow::Result<Self> {
        // As in `kubectl rollout status deployment/web`.
        let names_workload = |word: &str| {
            noun.is_some_and(|noun| noun.kind == Rollout::INFO)
                && ObjectKind::named(word).is_some_and(|object| object.record == WorkerPool::INFO)
        };
        let (scope, name) = match name.split_once('/') {
            Some((word, name)) if names_workload(word) => (scope.clone(), name),
            Some((namespace, name)) => {
                let namespace = parse_namespace(namespace).map_err(|rule| anyhow!("{}: {rule}", quote(namespace)))?;
                ensure!(["", &namespace].contains(&scope.given()), "-n and the name give different namespaces");
                (Scope { namespace: Some(namespace), all_namespaces: false }, name)
            }
            None => (scope.clone(), name),
        };
        let name = if name == UNNAMED { "" } else { name };
        ensure!(name.is_empty() || is_dns_name(name, 253), "{} is not a Kubernetes name", quote(name));
        Ok(Self { noun, name: name.to_owned(), uid, scope })
    }

    /// The kind of record that was named, if one was.
    pub fn kind(&self) -> Option<&'static KindInfo> {
        self.noun.map(|noun| noun.kind)
    }

    fn object(&self) -> Option<&'static ObjectKind> {
        self.noun?.object
    }

    /// The namespace and the filter that find it.
    pub fn query<'a>(&'a self, kind: &KindInfo, session: &'a Session) -> anyhow::Result<(&'a str, String)> {
        let (name, noun) = (&self.name, kind.singular);
        let object = self.object().filter(|object| object.record == kind);
        let (field, of_object) = object.map_or(("name", ""), |object| (object.name_field, object.filter));
        let named = all_of([format!("{field} = \"{name}\"").as_str(), of_object]);
        match self.uid {
            Some(_) if !name.is_empty() => bail!("give either a name or --uid"),
            Some(uid) => Ok((self.scope.given(), format!("uid = \"{uid}\""))),
            None if name.is_empty() && kind != FleetStatus::INFO => bail!("say which {noun}, as in `{noun} NAME`"),
            // This cluster's own fleet is in no namespace.
            None => Ok((if name.is_empty() { "" } else { self.scope.of(kind, session) }, named)),
        }
    }

    /// The record of a kind that has the name or the uid, if there is one.
    pub async fn look(&self, kind: &KindInfo, session: &Session) -> anyhow::Result<Option<Box<dyn AnyRecord>>> {
        let (namespace, filter) = self.query(kind, session)?;
        newest(session.list_any(kind, namespace, &filter, namesakes_to_list(namespace)).await?.records)
    }

    /// The record. If no kind was given, it may be of any of the `usual` kinds.
    pub async fn find(&self, usual: &[&'static KindInfo], session: &Session) -> anyhow::Result<Box<dyn AnyRecord>> {
        let kinds = self.kind().map_or(usual.to_vec(), |kind| vec![kind]);
        let (mut found, mut failure) = (Vec::new(), None);
        for kind in &kinds {
            match self.look(kind, session).await {
                Ok(record) => found.extend(record),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if let [one, other, ..] = &found[..] {
            let (one, other) = (one.info().singular, other.info().singular);
            bail!("a {one} and a {other} have that name; put `{one}` or `{other}` before it");
        }
        let may_be_build = self.object().map_or(kinds.contains(&Build::INFO), ObjectKind::is_pod);
        if found.is_empty() && may_be_build && !self.name.is_empty() {
            found.extend(self.build_behind(session).await?);
        }
        let scope = kinds.last().map_or("", |kind| self.scope.of(kind, session));
        let nouns: Vec<_> = kinds.iter().map(|kind| kind.singular).collect();
        let nouns = self.object().map_or_else(|| one_of(&nouns), |object| object.words[0].to_owned());
        found.pop().ok_or_else(|| failure.unwrap_or_else(|| anyhow!(self.missing(&nouns, scope))))
    }

    /// The build that had a pod of this name, or else the current build of the definition of this name.
    /// A failed call finds nothing, since the caller may lack the right to a kind that they did not ask for.
    async fn build_behind(&self, session: &Session) -> anyhow::Result<Option<Box<dyn AnyRecord>>> {
        let namespace = self.scope.of(Build::INFO, session);
        let builds = async |filter: &str, limit| {
            session.list::<Build>(namespace, filter, limit).await.ok().map(|page| page.records)
        };
        let boxed = |build: Build| Box::new(build) as Box<dyn AnyRecord>;
        for filter in owner_filters(&self.name) {
            let Some(mut owners) = builds(&filter, POD_OWNERS_SEARCHED).await else { return Ok(None) };
            owners.retain(|build| attempt_of_pod(build, &self.name).is_some());
            if !owners.is_empty() {
                return newest(owners.into_iter().map(boxed).collect());
            }
        }
        if self.object().is_some() {
            return Ok(None);
        }
        let Ok(Some(definition)) = self.look(BuildDefinition::INFO, session).await else { return Ok(None) };
        let definition = <BuildDefinition as prost::Message>::decode(&definition.to_bytes()[..])?;
        let Some(current) = &definition.current_build else {
            bail!("the {} has no build yet. {}", definition.title(), definition.message)
        };
        Ok(builds(&format!("uid = \"{}\"", current.uid), 1).await.into_iter().flatten().next().map(boxed))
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

/// Words as in "a, b or c".
fn one_of(words: &[&str]) -> String {
    match words {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}

/// A search of all namespaces lists many records of a name, to find out whether the name is ambiguous.
pub(crate) fn namesakes_to_list(namespace: &str) -> usize {
    if namespace.is_empty() { 100 } else { 1 }
}

/// The first of some records that share a name. It is an error if they are in several namespaces.
pub(crate) fn newest(records: Vec<Box<dyn AnyRecord>>) -> anyhow::Result<Option<Box<dyn AnyRecord>>> {
    // Records that were found by their Node or their pod may differ in their own names.
    let namespaces: BTreeSet<_> = records.iter().map(|record| record.header().namespace).collect();
    if namespaces.len() > 1 {
        let paths: BTreeSet<_> = records.iter().map(|record| record.header().path()).collect();
        let paths = Vec::from_iter(paths).join(" or ");
        bail!("that could be the {} {paths}; give -n or --uid", records[0].info().singular);
    }
    Ok(records.into_iter().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_as_kubectl_reads_them() {
        for (line, kind, namespace, name) in [
            ("job/app", "build", "", "app"),
            ("job.batch/ci/app", "build", "ci", "app"),
            ("deploy web", "pool", "", "web"),
            ("rollout deployment/web", "rollout", "", "web"),
            ("rollout shop/web", "rollout", "shop", "web"),
            ("deploy", "", "", "deploy"),
            ("node.example.com", "", "", "node.example.com"),
            ("ci/app", "", "ci", "app"),
            ("fleet", "fleet", "", ""),
        ] {
            let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
            let pick = Pick::of_words(&words, None, &Scope::default()).unwrap();
            let found = (pick.kind().map_or("", |kind| kind.singular), pick.scope.given(), &*pick.name);
            assert_eq!(found, (kind, namespace, name), "{line}");
        }
    }
}
