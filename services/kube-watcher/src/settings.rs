//! The watcher's flags and variables.

use std::time::Duration;

use anyhow::anyhow;
use muster_api::format::SCHEMA_VERSION;
use muster_connect::kubernetes::{ManageSettings, Namespaces};
use muster_filter::{Selector, Selectors};
use muster_logs::CaptureScope;
use muster_model::Scope;
use muster_observe::{Family, Narrowing, Skipped, SourceInfo};
use muster_server::AdminSettings;
use muster_store_client::LeaseSettings;
use muster_text::parse_duration_between;
use sha2::{Digest, Sha256};

/// Settings of the kube-watcher.
#[derive(clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Namespaces to watch, comma-separated [default: all]
    #[arg(long, env = "MUSTER_NAMESPACES", default_value = "", hide_default_value = true)]
    namespaces: Namespaces,
    #[command(flatten)]
    manage: ManageSettings,
    /// Watch no Nodes, machines or hosts, so that no cluster-wide right is needed. Do not run machine-health with this
    #[arg(long, env = "MUSTER_SKIP_MACHINES", value_parser = clap::builder::BoolishValueParser::new())]
    skip_machines: bool,
    /// Optional sources not to watch, comma-separated, such as workflows,daemonsets
    #[arg(long, env = "MUSTER_SKIP_SOURCES", default_value = "", hide_default_value = true)]
    skip_sources: Skipped,
    /// Store the end of the log of each container that fails. This needs the right to get pods/log
    #[arg(long, env = "MUSTER_CAPTURE_LOGS", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    capture_logs: bool,
    /// Capture logs only of the Jobs, pipeline runs and runners that match this label selector [default: all]
    #[arg(long, env = "MUSTER_BUILD_SELECTOR", default_value = "", hide_default_value = true)]
    build_selector: Selector,
    /// Also capture logs of the plain pods that match any of these selectors, separated by semicolons [default: none]
    #[arg(long, env = "MUSTER_BUILD_POD_SELECTOR", default_value = "", hide_default_value = true)]
    build_pod_selector: Selectors,
    /// Capture logs only of the workers whose pods match this label selector [default: all]
    #[arg(long, env = "MUSTER_WORKER_SELECTOR", default_value = "", hide_default_value = true)]
    worker_selector: Selector,
    /// A secret key for hashing the values in pod templates, to tell when they change [default: the cluster's identity]
    #[arg(long, env = "MUSTER_HASH_KEY", hide_env_values = true)]
    hash_key: Option<String>,
    /// Annotations to keep beside those of muster.dev, comma-separated
    #[arg(long, env = "MUSTER_ANNOTATIONS", value_delimiter = ',')]
    #[arg(value_parser = |key: &str| Ok::<_, String>(key.trim().to_owned()))]
    pub(crate) annotations: Vec<String>,
    /// How long each watch request lasts. A feed is confirmed when one finishes [default: 5s, or 11s with more than 20 namespaces]
    #[arg(long, env = "MUSTER_WATCH_ROUND", value_parser = parse_round)]
    watch_round: Option<Duration>,
    /// How often each feed is compared with a fresh list
    #[arg(long, env = "MUSTER_AUDIT_INTERVAL", default_value = "1h", value_parser = parse_audit_interval)]
    pub(crate) audit_interval: Duration,
    /// How many objects to ask for in each page of a list
    #[arg(long, env = "MUSTER_LIST_PAGE_SIZE", default_value = "500")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(crate) list_page_size: u32,
    /// How many MiB of observations to hold while the store is away, before pausing the watches
    #[arg(long, env = "MUSTER_BUFFER_MIB", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=2048))]
    buffer_mib: u16,
    #[command(flatten)]
    pub(crate) kubernetes: muster_connect::kubernetes::Settings,
    #[command(flatten)]
    pub(crate) store: muster_store_client::Settings,
    #[command(flatten)]
    pub(crate) lease: LeaseSettings,
    #[command(flatten)]
    pub(crate) admin: AdminSettings<7414>,
}

impl Settings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let is_watched = |name: &&String| self.namespaces.0.is_empty() || self.namespaces.0.contains(name);
        match self.manage.manage_namespaces.0.iter().find(|name| !is_watched(name)) {
            Some(name) => Err(anyhow!("{name} is in MUSTER_MANAGE_NAMESPACES, so it must be in MUSTER_NAMESPACES too")),
            None => Ok(()),
        }
    }

    /// Each named namespace has its own watches. With many, longer rounds spare the API server half of the requests.
    /// A proof can be two rounds old, so a still longer round would come too close to `MUSTER_STALE_AFTER`.
    pub(crate) fn watch_round(&self) -> Duration {
        let has_many_feeds = self.namespaces.0.len() > 20;
        self.watch_round.unwrap_or(Duration::from_secs(if has_many_feeds { 11 } else { 5 }))
    }

    /// The namespace of each of a source's feeds. An empty string means all namespaces.
    pub(crate) fn feed_namespaces(&self, source: &SourceInfo) -> Vec<String> {
        if self.skip_sources.has(source) || (self.skip_machines && source.family == Family::Machine) {
            return Vec::new();
        }
        match source.narrowing {
            Narrowing::Managed | Narrowing::ManagedAndLabelled(_) => self.manage.manage_namespaces.0.clone(),
            _ if source.namespaced && !self.namespaces.0.is_empty() => self.namespaces.0.clone(),
            _ => vec![String::new()],
        }
    }

    /// Whose logs to capture. `None` if capture is off.
    pub(crate) fn capture_scope(&self) -> Option<CaptureScope> {
        self.capture_logs.then(|| CaptureScope {
            jobs: Scope(self.build_selector.clone()),
            skips_runners: self.skip_sources.has_runners(),
            plain_pods: self.build_pod_selector.0.iter().cloned().map(Scope).collect(),
            workers: Scope(self.worker_selector.clone()),
        })
    }

    /// The key for hashing values that may be secret.
    pub(crate) fn hash_key<'a>(&'a self, cluster_identity: &'a str) -> &'a [u8] {
        self.hash_key.as_deref().filter(|key| !key.is_empty()).unwrap_or(cluster_identity).as_bytes()
    }

    /// How many feeds a kind has that is watched in every namespace.
    pub(crate) fn feed_namespaces_count(&self) -> usize {
        self.namespaces.0.len().max(1)
    }

    /// A hash of everything that decides which fields of an object are kept: the release, the annotations to keep,
    /// and the key for hashes.
    pub(crate) fn fold_signature(&self) -> u64 {
        let mut annotations = self.annotations.clone();
        annotations.sort();
        let (release, annotations, key) =
            (env!("CARGO_PKG_VERSION"), annotations.join(","), self.hash_key.as_deref().unwrap_or_default());
        let digest = Sha256::digest(format!("{release} {SCHEMA_VERSION} {annotations} {key}"));
        digest.first_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    pub(crate) fn buffer_bytes(&self) -> usize {
        usize::from(self.buffer_mib) << 20
    }
}

fn parse_round(text: &str) -> Result<Duration, String> {
    // A feed's proof is up to two rounds old. Longer rounds would come near the 30 seconds after which answers are stale.
    let round = parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(10))?;
    if round.subsec_nanos() == 0 { Ok(round) } else { Err("expected whole seconds".to_owned()) }
}

fn parse_audit_interval(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(30 * 86_400))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use muster_observe::SOURCES;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        settings: Settings,
    }

    #[test]
    fn skipping_machines_skips_the_machine_family_and_no_other_crd() {
        let Command { settings } = Command::parse_from(["watcher", "--skip-machines", "--manage-namespaces=ci"]);
        let skipped = SOURCES.iter().filter(|source| settings.feed_namespaces(source).is_empty());
        let machines = SOURCES.iter().filter(|source| source.family == Family::Machine);
        assert!(skipped.map(|source| source.kind).eq(machines.map(|source| source.kind)));

        let mut custom = *muster_observe::find_source("metal3.io/v1alpha1", "BareMetalHost").unwrap().0;
        assert!(settings.feed_namespaces(&custom).is_empty());
        custom.family = Family::Build;
        assert_eq!(settings.feed_namespaces(&custom), [""]);
    }
}
