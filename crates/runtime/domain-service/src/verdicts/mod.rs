//! Reading records that carry a verdict, such as a machine's health.
//!
//! A verdict on something that Muster can no longer see would be a guess, so it is withheld while the record's namespace
//! is stale. The store keeps the last verdict, because a reconciler that is down can write nothing. So every read
//! withholds the verdict here: in the records that are returned, and in the filter that chooses them.

mod staleness;
mod watch;

use futures::Stream;
use muster_api::{
    request::{ListOptions, Lookup, WatchOptions},
    v1::Explanation,
};
use muster_model::Judged;
use tonic::Status;

use crate::{
    records::{Page, Records},
    request::query,
};

pub(crate) use self::staleness::Staleness;
pub use self::watch::WatchEvent;

/// The read API of a kind that carries a verdict.
pub struct Verdicts<'a, K>(&'a Records<K>);

impl<K: Judged> Records<K> {
    /// Reads these records with their verdicts withheld wherever those are stale.
    pub fn with_current_verdicts(&self) -> Verdicts<'_, K> {
        Verdicts(self)
    }
}

impl<K: Judged> Verdicts<'_, K> {
    /// Lists one page, newest first.
    pub async fn list(&self, request: impl Into<ListOptions>) -> Result<Page<K::Record>, Status> {
        let request = request.into();
        let query = query::<K>(&request.namespace, &request.filter)?;
        let lease = self.0.lease(&request.cluster).await?;
        let staleness = Staleness::of(&self.0.gauge, &lease, &request.namespace);

        let mut page = self.0.list_matching(&request, staleness.adapt::<K>(&query)).await?;
        page.records.iter_mut().for_each(|record| staleness.apply::<K>(record));
        Ok(Page { freshness: self.0.gauge.read(&lease, &request.namespace), ..page })
    }

    /// Gets the record with a uid, or the newest with a name.
    pub async fn get(&self, request: impl Into<Lookup>) -> Result<K::Record, Status> {
        let request = request.into();
        let record = self.0.get(request.clone()).await?;
        self.withhold_if_stale(&request.cluster, record).await
    }

    /// Gets a record with its history, and the gaps in its life.
    pub async fn explain(&self, request: impl Into<Lookup>) -> Result<(K::Record, Explanation), Status> {
        let request = request.into();
        let (record, explanation) = self.0.explain(request.clone()).await?;
        Ok((self.withhold_if_stale(&request.cluster, record).await?, explanation))
    }

    /// Opens a watch.
    pub async fn watch(
        &self,
        request: WatchOptions,
    ) -> Result<impl Stream<Item = Result<WatchEvent<K::Record>, Status>> + Send + use<K>, Status> {
        watch::open(self.0.clone(), request).await
    }

    async fn withhold_if_stale(&self, cluster: &str, mut record: K::Record) -> Result<K::Record, Status> {
        if self.0.freshness(cluster, K::header(&record).namespace).await?.stale {
            K::withhold(&mut record);
        }
        Ok(record)
    }
}
