//! `muster audit`: the records beside a fresh list of the cluster. It only reads.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use anyhow::{anyhow, bail};
use kube::{Client, api::ListParams, core::Request};
use muster_api::{Time, v1::ObjectReference};
use muster_connect::kubernetes::explain;
use muster_observe::{Api, Family, Narrowing, SOURCES, SourceInfo};
use muster_text::parse_namespace;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    check::{
        auditor::Auditor,
        drift::{self, Drift},
        dump::Dump,
        evidence::Evidence,
        findings::Findings,
        judge::judge,
        selection::Selection,
    },
    json::Format,
    reach::Target,
    table::{Cell, Table},
    terminal::{Terminal, Tone, print_findings, remark},
};

/// How long one page of a list may take.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The arguments of `muster audit`.
#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if it finds drift, and with 1 on any error.")]
pub struct Audit {
    /// Only the builds, workers and pools of this namespace [default: everything]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// How long Muster gets to catch up with a list before a difference counts
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = muster_text::parse_duration)]
    wait: Duration,
    /// Print the drift in this format
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

impl Audit {
    /// Compares and prints.
    pub async fn run(&self) -> anyhow::Result<ExitCode> {
        let auditor = Auditor::open(&self.target, self.namespace.as_deref().unwrap_or_default()).await?;
        let (mut compared, mut drift) = self.round(&auditor).await?;
        // A cluster moves while it is read. What is wrong in the same way after Muster has caught up is drift.
        if !drift.is_empty() {
            self.let_catch_up(&auditor).await?;
            let (count, again) = self.round(&auditor).await?;
            (compared, drift) = (count, &drift & &again);
        }
        print_findings(&match self.output {
            Some(format) => format.write(&json!({"compared": compared, "drift": drift})),
            None => render(Terminal::stdout(), compared, &drift),
        })?;
        Ok(ExitCode::from(if drift.is_empty() { 0 } else { 3 }))
    }

    /// How many objects were compared, and where they differ.
    async fn round(&self, auditor: &Auditor) -> anyhow::Result<(usize, BTreeSet<Drift>)> {
        let with_machines = self.namespace.is_none();
        let selection = Selection::of(&auditor.freshness(with_machines).await?, self.namespace.as_deref())?;
        let (mut dump, mut lists) = (Dump::default(), Vec::new());
        let is_wanted =
            |kind: &&SourceInfo| kind.narrowing == Narrowing::None && (with_machines || kind.family != Family::Machine);
        let mut unlisted = Vec::new();
        for kind in SOURCES.iter().filter(is_wanted) {
            if selection.skipped.has(kind) {
                continue;
            }
            let everywhere = [String::new()];
            let is_narrowed = kind.namespaced && !selection.namespaces.is_empty();
            let namespaces = if is_narrowed { &selection.namespaces[..] } else { &everywhere };
            for group in kind.groups {
                let mut is_served = false;
                for namespace in namespaces {
                    match Self::list(&auditor.client, kind, group, namespace, &mut dump).await? {
                        Listed::Whole => is_served = true,
                        Listed::NoSuchKind => {}
                        Listed::Forbidden => unlisted.push(kind.kind),
                    }
                }
                if !unlisted.contains(&kind.kind) {
                    lists.push((kind.stored_kind, *group, is_served));
                }
            }
        }
        let time = Time::from(jiff::Timestamp::now());
        let evidence = Evidence::of(&mut dump, time).listed_whole(lists);
        let (mut cluster, _) = judge(&evidence, time, &selection)?;
        if let Some(problem) = dump.unreadable.first() {
            bail!("the cluster cannot be judged: {problem}");
        }
        let mut records = auditor.records(&cluster, with_machines).await?;
        let uncompared = drop_unlisted(&mut records, &unlisted);
        if uncompared > 0 {
            remark(
                Tone::Warning,
                &format!("{uncompared} records are not compared, since you may not list their objects."),
            );
        }
        selection.narrow(&mut cluster, &records);
        let Findings { builds, workers, pools, machines, hosts, .. } = &cluster;
        Ok((
            builds.len() + workers.len() + pools.len() + machines.len() + hosts.len(),
            drift::between(&records, &cluster),
        ))
    }

    /// Adds to `dump` every object of a kind in `namespace`, or in all if that is empty.
    async fn list(
        client: &Client,
        kind: &SourceInfo,
        group: &str,
        namespace: &str,
        dump: &mut Dump,
    ) -> anyhow::Result<Listed> {
        let versions = match kind.api {
            Api::BuiltIn(_) => &[""],
            Api::Custom { versions, .. } => versions,
        };
        'versions: for version in versions {
            let request = Request::new(kind.path(group, version, namespace));
            let mut params = ListParams::default().limit(500);
            loop {
                let page = match timeout(PAGE_TIMEOUT, client.request_text(request.list(&params)?)).await {
                    Ok(Ok(page)) => page,
                    Ok(Err(kube::Error::Api(status))) if status.code == 404 && params.continue_token.is_none() => {
                        continue 'versions;
                    }
                    Ok(Err(kube::Error::Api(status))) if status.code == 403 && kind.optional => {
                        return Ok(Listed::Forbidden);
                    }
                    Ok(Err(error)) => bail!("cannot list the {}s: {}", kind.kind, explain(&error)),
                    Err(_) => bail!("cannot list the {}s: the API server does not answer", kind.kind),
                };
                dump.add(kind.plural, &page, false);
                let Page { metadata } =
                    serde_json::from_str(&page).map_err(|_| anyhow!("the list of {}s is not JSON", kind.kind))?;
                params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    return Ok(Listed::Whole);
                }
            }
        }
        Ok(Listed::NoSuchKind)
    }

    /// Waits until every feed has been confirmed twice, so that one confirmation began after the list. Muster's clock and
    /// this machine's need not agree.
    async fn let_catch_up(&self, auditor: &Auditor) -> anyhow::Result<()> {
        let (started, with_machines) = (Instant::now(), self.namespace.is_none());
        let mut last = auditor.freshness(with_machines).await?;
        for _ in 0..2 {
            last = loop {
                let now = auditor.freshness(with_machines).await?;
                if now.iter().zip(&last).all(|(now, last)| now.confirmed_through > last.confirmed_through) {
                    break now;
                }
                if started.elapsed() >= self.wait {
                    remark(
                        Tone::Warning,
                        "Muster has not caught up with the cluster, so its records may just be behind.",
                    );
                    let problems: BTreeSet<_> = now.iter().flat_map(|freshness| &freshness.problems).collect();
                    problems.into_iter().for_each(|problem| remark(Tone::Warning, problem));
                    return Ok(());
                }
                sleep(Duration::from_millis(500)).await;
            };
        }
        Ok(())
    }
}

enum Listed {
    Whole,
    NoSuchKind,
    /// Only for an optional kind. The API server checks rights first, so the cluster may not even have the kind.
    Forbidden,
}

/// Drops the records of objects of these kinds, and returns how many there were.
fn drop_unlisted(records: &mut Findings, kinds: &[&str]) -> usize {
    let is_unlisted = |object: &Option<ObjectReference>| object.as_ref().is_some_and(|it| kinds.contains(&&*it.kind));
    records.builds.extract_if(.., |build| is_unlisted(&build.source)).count()
        + records.pools.extract_if(.., |pool| is_unlisted(&pool.workload)).count()
        + records.machines.extract_if(.., |machine| is_unlisted(&machine.source)).count()
        + records.workers.extract_if(.., |worker| is_unlisted(&worker.workload)).count()
}

#[derive(serde::Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
}

fn render(terminal: Terminal, compared: usize, drift: &BTreeSet<Drift>) -> String {
    if drift.is_empty() {
        return format!("{} Objects compared: {compared}.\n", terminal.paint(Tone::Good, "No drift."));
    }
    let mut table = Table::new(&["KIND", "NAMESPACE", "NAME", "RECORD", "CLUSTER"]);
    for Drift { kind, namespace, name, recorded, actual } in drift {
        table.row([*kind, namespace, name, recorded, actual].map(|text| Cell::new(Tone::Plain, text).or_dash()));
    }
    let total = terminal.paint(Tone::Bad, &format!("Differences: {}.", drift.len()));
    format!("{}\n{total} Objects compared: {compared}.\n", table.render(terminal))
}
