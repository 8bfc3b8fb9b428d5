//! Definitions, sets, policies and pools as files: `muster export`, and what it shares with `apply` and `delete`.

mod apply;
mod change;
mod delete;
mod prune;
mod read;

use anyhow::bail;
use muster_api::v1::{BuildDefinition, MachineHealthPolicy, MachineSet, WorkerPool};
use muster_model::{
    Kind,
    kinds::{self, AnyRecord, Definitions, Policies, Pools, Record, Sets},
};
use serde_json::{Value, json};

use crate::{
    json::{descriptor, json_text, yaml_text},
    kind::{LIVE, record_value},
    reach::Target,
    select::{Matching, Scope, parse_kind},
    session::Session,
    terminal::{Tone, print, remark},
};

pub use apply::Apply;
pub use delete::Delete;

/// A record that callers declare.
trait Declared: Record + AnyRecord {
    /// The fields that callers set, as JSON spells them, in the order to write them.
    fn settable() -> anyhow::Result<Vec<String>> {
        let message = descriptor(Self::INFO.message)?;
        let fields =
            Self::Kind::SETTABLE.iter().filter_map(|(path, _)| message.get_field_by_name(path.split('.').next()?));
        let mut names: Vec<_> = fields.map(|field| field.json_name().to_owned()).collect();
        names.dedup();
        Ok(names)
    }

    /// The fields that an update replaces.
    fn update_mask(&self) -> Vec<String> {
        vec!["*".to_owned()]
    }

    /// The settable fields that Muster keeps up to date by itself in this record, so that no file may give them.
    fn kept_by_muster(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a caller has declared anything about it.
    fn is_declared(&self) -> bool {
        self.header().managed
    }

    /// Only what a caller declared.
    fn manifest(&self) -> anyhow::Result<Vec<(String, Value)>> {
        let mut value = record_value(self)?;
        // Written even when empty, which for a policy means every namespace.
        value["namespace"] = self.header().namespace.into();
        let declared = Self::settable()?.into_iter().filter(|field| !self.kept_by_muster().contains(&field.as_str()));
        let fields = ["kind", "namespace", "name"].map(str::to_owned).into_iter().chain(declared);
        Ok(fields.filter_map(|field| value.get_mut(&field).map(|value| (field, value.take()))).collect())
    }

    fn yaml(&self) -> anyhow::Result<String> {
        let field = |(name, value): (String, Value)| match yaml_text(&json!({&name: &value})) {
            text if text.starts_with('{') => {
                format!("{name}: {}\n", json_text(&value).trim_end().replace('\n', "\n  "))
            }
            text => text,
        };
        Ok(self.manifest()?.into_iter().map(field).collect())
    }
}

impl Declared for BuildDefinition {}

impl Declared for MachineSet {}

impl Declared for MachineHealthPolicy {}

/// A file never has `halted`, or each apply would resume a pool that a crash loop has stopped.
impl Declared for WorkerPool {
    fn update_mask(&self) -> Vec<String> {
        let fields = ["managed", "desired", "paused", "settings"].into_iter();
        fields.filter(|field| !self.kept_by_muster().contains(field)).map(str::to_owned).collect()
    }

    fn kept_by_muster(&self) -> &'static [&'static str] {
        if self.managed { &["halted"] } else { &["halted", "desired"] }
    }

    fn is_declared(&self) -> bool {
        self.managed || self.settings.is_some()
    }
}

/// The arguments of `muster export`.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only this namespace [default: all]")))]
pub struct Export {
    /// definitions, sets, policies or pools [default: the first three]
    #[arg(value_name = "KIND", value_delimiter = ',')]
    kinds: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    matching: Matching,
    #[command(flatten)]
    target: Target,
}

impl Export {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let mut kinds = self.kinds.iter().map(|word| parse_kind(word)).collect::<anyhow::Result<Vec<_>>>()?;
        if kinds.is_empty() {
            kinds.extend([BuildDefinition::INFO, MachineSet::INFO, MachineHealthPolicy::INFO]);
        }
        // Nothing is printed until all is in hand, so that a failure never leaves a file that looks whole.
        let (session, mut documents) = (Session::open(&self.target).await?, Vec::new());
        for kind in kinds::all().filter(|kind| kinds.contains(kind)) {
            documents.extend(match kind.name {
                Definitions::NAME => self.documents::<BuildDefinition>(&session).await?,
                Sets::NAME => self.documents::<MachineSet>(&session).await?,
                Policies::NAME => self.documents::<MachineHealthPolicy>(&session).await?,
                Pools::NAME => self.documents::<WorkerPool>(&session).await?,
                _ => {
                    bail!(
                        "only definitions, sets, policies and pools are exported; try `muster get {} -o yaml`",
                        kind.plural
                    )
                }
            });
        }
        if documents.is_empty() {
            remark(Tone::Plain, "There is nothing to export.");
        }
        Ok(print(&documents.join("---\n"))?)
    }

    async fn documents<R: Declared>(&self, session: &Session) -> anyhow::Result<Vec<String>> {
        let filter = self.matching.and(if R::INFO == WorkerPool::INFO { LIVE } else { "managed = true" });
        let mut records = session.list::<R>(self.scope.given(), &filter, usize::MAX).await?.records;
        records.retain(|record| record.is_declared() && record.header().phase != "DELETING");
        records.sort_by_key(|record| record.header().path());
        records.iter().map(R::yaml).collect()
    }
}
