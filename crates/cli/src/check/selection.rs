//! Which objects a running Muster has been told to track, so that `muster audit` expects no record of the others.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use muster_api::v1::Freshness;
use muster_filter::Selector;
use muster_observe::Skipped;

use crate::check::findings::Findings;

/// The default is everything but plain pods.
#[derive(Default)]
pub(crate) struct Selection {
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// A plain pod is a build if it matches any of these.
    pub build_pods: Vec<Selector>,
    pub skipped: Skipped,
    jobs: Selector,
    workers: Selector,
    machines: Selector,
}

impl Selection {
    /// Reads it from the freshness of each service's records in `namespace`, or in all.
    pub(crate) fn of(services: &[Freshness], namespace: Option<&str>) -> anyhow::Result<Self> {
        let mut selection = Self::default();
        for Freshness { selection: reported, confirmed_through, problems, .. } in services {
            if let Some(namespace) = namespace.filter(|_| confirmed_through.is_none()) {
                bail!("Muster has not seen the namespace {namespace}: {}", problems.join(" "));
            }
            let Some(reported) = reported else { continue };
            if selection.namespaces.is_empty() {
                selection.namespaces.clone_from(&reported.namespaces);
            }
            if !reported.skipped_sources.is_empty() {
                let skipped = reported.skipped_sources.join(",").parse();
                selection.skipped =
                    skipped.map_err(|problem| anyhow!("Muster is newer than this command: {problem}"))?;
            }
            for text in &reported.build_pod_selectors {
                selection.build_pods.push(parse(text)?);
            }
            for (selector, text) in [
                (&mut selection.jobs, &reported.build_selector),
                (&mut selection.workers, &reported.worker_selector),
                (&mut selection.machines, &reported.machine_selector),
            ] {
                if !text.is_empty() {
                    *selector = parse(text)?;
                }
            }
        }
        if let Some(namespace) = namespace {
            selection.namespaces = vec![namespace.to_owned()];
        }
        Ok(selection)
    }

    /// Takes out of `cluster` what the selectors leave out. A record has the labels of its object.
    pub(crate) fn narrow(&self, cluster: &mut Findings, records: &Findings) {
        // Muster follows the Job of a managed build whatever its labels are.
        let managed = records.builds.iter().filter(|build| build.managed);
        let own_jobs: BTreeSet<_> = managed.filter_map(|build| Some(&build.source.as_ref()?.uid)).collect();
        cluster.builds.retain(|build| {
            let is_chosen_pod = self.build_pods.iter().any(|selector| selector.matches(&build.labels));
            let is_exempt = build
                .source
                .as_ref()
                .is_some_and(|it| (it.kind == "Pod" && is_chosen_pod) || own_jobs.contains(&it.uid));
            is_exempt || self.jobs.matches(&build.labels)
        });
        cluster.workers.retain(|worker| self.workers.matches(&worker.labels));
        cluster.machines.retain(|machine| self.machines.matches(&machine.labels));
    }
}

fn parse(text: &str) -> anyhow::Result<Selector> {
    text.parse().map_err(|problem| anyhow!("Muster has a selector that this command cannot read: {problem}"))
}
