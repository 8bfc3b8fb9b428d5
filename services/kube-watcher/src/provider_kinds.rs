//! The kinds that a source with a suffix stands for. Each provider of Cluster API has its own, such as AWSMachine, so
//! they are found by discovery.

use std::collections::BTreeMap;

use muster_observe::SourceInfo;
use tokio::sync::Mutex;

use crate::discovery::Discovery;

/// No cluster has more providers than this.
const MOST_KINDS: usize = 32;

/// Every such kind that this process has found, by its plural.
#[derive(Default)]
pub(crate) struct ProviderKinds(Mutex<BTreeMap<String, &'static SourceInfo>>);

impl ProviderKinds {
    /// Looks for further kinds that `sources` stand for, and returns all that are known.
    /// A failure finds none. The feeds of the same group report it.
    pub(crate) async fn find(
        &self,
        sources: &[&'static SourceInfo],
        discovery: &Discovery,
    ) -> Vec<&'static SourceInfo> {
        let mut known = self.0.lock().await;
        for source in sources {
            for group in source.groups {
                let served = discovery.served(group).await.map(|(_, served)| served).unwrap_or_default();
                for (_, resource) in served {
                    let is_subresource = resource.name.contains('/');
                    if source.reads(&resource.kind)
                        && !is_subresource
                        && resource.namespaced
                        && known.len() < MOST_KINDS
                    {
                        // Sources are static. Each kind is leaked only once.
                        let leak = || {
                            &*Box::leak(Box::new(source.for_kind(resource.kind.leak(), resource.name.clone().leak())))
                        };
                        known.entry(resource.name.clone()).or_insert_with(leak);
                    }
                }
            }
        }
        known.values().copied().collect()
    }
}
