//! `muster get`: records as a table or in a format for programs, once or as they change.

mod json_path;
mod printer;
mod query;
mod sort;
mod watch;

use anyhow::ensure;
use muster_model::kinds::AnyRecord;

use self::{
    json_path::Path,
    printer::{Output, Printer},
    query::Query,
};
use crate::{
    columns::RecordTable,
    pick::Pick,
    reach::Target,
    select::{Matching, Noun, Scope, plurals},
    session::Session,
    table::Table,
};

/// The arguments of `muster get`.
#[derive(clap::Args)]
pub struct Get {
    #[arg(help = format!("One of {}; or a kind as kubectl names it, such as jobs, pods, nodes or deploy", plurals()))]
    kind: String,
    /// Only the newest record of this name
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Every cluster in Muster's database that you may read
    #[arg(long, conflicts_with_all = ["cluster", "name", "watch"])]
    all_clusters: bool,
    #[command(flatten)]
    matching: Matching,
    /// wide, json, yaml, name, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,…
    #[arg(short, long, value_parser = Output::parse)]
    output: Option<Output>,
    /// Sort by a field, least first, such as .name or .duration
    #[arg(long, value_name = "PATH", value_parser = Path::parse, conflicts_with = "watch")]
    sort_by: Option<Path>,
    /// Add a column with the labels
    #[arg(long)]
    show_labels: bool,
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

impl Get {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let (kind, name) = self.kind.split_once('/').map_or((&*self.kind, None), |(kind, name)| (kind, Some(name)));
        ensure!(name.is_none() || self.name.is_none(), "give one name, as KIND NAME or KIND/NAME");
        let (noun, name) = (Noun::parse(kind)?, name.or(self.name.as_deref()));
        ensure!(name.is_none() || !self.all_clusters, "--all-clusters takes no name; use --filter 'name = NAME'");
        let mut pick = name.map(|name| Pick::new(Some(noun), name, None, &self.scope)).transpose()?;
        let session = Session::open(&self.target).await?;
        if let Some(of_pod) = pick.as_ref().filter(|_| noun.object.is_some_and(|object| object.is_pod())) {
            pick = Some(pinned(&*of_pod.find(&[], &session).await?)?);
        }

        let kind = pick.as_ref().and_then(Pick::kind).unwrap_or(noun.kind);
        self.sort_by.iter().try_for_each(|path| sort::check(path, kind))?;
        let (namespace, chosen) = match &pick {
            Some(pick) => pick.query(kind, &session)?,
            None => (self.scope.of(kind, &session), noun.filter().to_owned()),
        };
        let records = RecordTable {
            shows_clusters: self.all_clusters,
            shows_namespaces: namespace.is_empty(),
            is_wide: matches!(self.output, Some(Output::Wide)),
            shows_labels: self.show_labels,
            shows_headings: !self.no_headers,
            table: Table::default(),
        };
        // A verb that takes these names is given the same -n, as with kubectl, but cannot be given -A.
        let without_all =
            Scope { all_namespaces: false, namespace: Some(namespace.to_owned()).filter(|it| !it.is_empty()) };
        let usual_namespace = without_all.of(kind, &session).to_owned();
        let query = Query {
            session: &session,
            kind,
            namespace,
            filter: self.matching.and(&chosen),
            limit: if self.limit == 0 { usize::MAX } else { self.limit },
            printer: Printer { output: self.output.clone(), usual_namespace, records, custom: None },
        };
        if self.watch { watch::run(query).await } else { query.print_once(pick.as_ref(), self.sort_by.as_ref()).await }
    }
}

/// The pick of exactly this record.
fn pinned(record: &dyn AnyRecord) -> anyhow::Result<Pick> {
    let scope = Scope { namespace: Some(record.header().namespace.to_owned()), all_namespaces: false };
    Pick::new(Some(record.info().into()), "", Some(record.header().uid.parse()?), &scope)
}
