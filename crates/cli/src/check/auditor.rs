//! What `muster audit` needs of a running Muster: its records, and the cluster that they are about.

use anyhow::bail;
use muster_api::v1::*;
use muster_connect::kubernetes::kubeconfig;
use muster_model::kinds::Record;

use crate::{
    check::findings::Findings,
    kind::{LIVE, OPEN},
    reach::{Route, Target, dev},
    session::Session,
    terminal::{Tone, remark},
};

/// So many UIDs fit in one filter.
const UIDS_PER_CALL: usize = 100;

/// Reads from one Muster, and never writes.
pub struct Auditor {
    session: Session,
    namespace: String,
    /// For the cluster that this Muster watches.
    pub client: kube::Client,
}

impl Auditor {
    /// Reads the records of `namespace`, or of all if that is empty.
    pub async fn open(target: &Target, namespace: &str) -> anyhow::Result<Self> {
        // Beside an address, a context says only which cluster to list.
        let mut of_muster = target.clone();
        if target.has_address() {
            (of_muster.context, of_muster.kubeconfig) = (None, None);
        }
        let session = Session::open(&of_muster).await?;
        let client = match &session.found.route {
            Route::Installed(installed) => installed.client(),
            Route::Direct(urls) => {
                let loaded = target.load().await;
                if let Some(sandbox) = dev::running().into_iter().find(|sandbox| sandbox.urls() == **urls)
                    && !loaded.as_ref().is_ok_and(|(config, _)| config.cluster_url == *sandbox.api_server)
                {
                    bail!("the kubeconfig's cluster is not the one that `muster dev` watches; add {}", sandbox.flag);
                }
                let (config, place) = loaded?;
                remark(Tone::Faint, &format!("Comparing the records in {} with {place}.", session.found.place));
                kubeconfig::client(config)?
            }
        };
        Ok(Self { session, namespace: namespace.to_owned(), client })
    }

    /// The freshness of builds, of workers and, if asked, of machines.
    pub async fn freshness(&self, with_machines: bool) -> anyhow::Result<Vec<Freshness>> {
        let mut all = vec![self.freshness_of::<Build>().await?, self.freshness_of::<Worker>().await?];
        if with_machines {
            all.push(self.freshness_of::<Machine>().await?);
        }
        Ok(all)
    }

    async fn freshness_of<R: Record>(&self) -> anyhow::Result<Freshness> {
        Ok(self.session.list::<R>(&self.namespace, "", 1).await?.freshness.unwrap_or_default())
    }

    /// Every live record, and the ended ones whose objects `cluster` still has.
    pub async fn records(&self, cluster: &Findings, with_machines: bool) -> anyhow::Result<Findings> {
        let working = "phase != STOPPED AND phase != FAILED AND phase != LOST";
        let mut records = Findings {
            builds: self.list(OPEN, "source.uid", cluster.builds.iter(), |build| &build.source).await?,
            workers: self.list(working, "pod.uid", cluster.workers.iter(), |worker| &worker.pod).await?,
            pools: self.all(LIVE).await?,
            ..Findings::default()
        };
        if with_machines {
            (records.machines, records.hosts) = (self.all(LIVE).await?, self.all(LIVE).await?);
        }
        Ok(records)
    }

    async fn all<R: Record>(&self, filter: &str) -> anyhow::Result<Vec<R>> {
        Ok(self.session.list(&self.namespace, filter, usize::MAX).await?.records)
    }

    async fn list<R: Record>(
        &self,
        live: &str,
        field: &str,
        expected: impl Iterator<Item = &R>,
        object: fn(&R) -> &Option<ObjectReference>,
    ) -> anyhow::Result<Vec<R>> {
        let mut records = self.all::<R>(live).await?;
        let uid = |record: &R| object(record).as_ref().map(|object| object.uid.clone());
        let found: std::collections::BTreeSet<_> = records.iter().filter_map(uid).collect();
        let others = expected.filter_map(uid).filter(|uid| !found.contains(uid));
        for tests in others.map(|uid| format!("{field} = {uid:?}")).collect::<Vec<_>>().chunks(UIDS_PER_CALL) {
            records.extend(self.all::<R>(&tests.join(" OR ")).await?);
        }
        Ok(records)
    }
}
