//! Reading records that carry a verdict, such as a machine's health.
//!
//! A verdict on something that Muster can no longer see would be a guess, so it is withheld while the record's namespace
//! is stale. The store keeps the last verdict, because a reconciler that is down can write nothing. So every way of
//! reading withholds it here: in the records that are returned, and in the filter that chooses them.

mod staleness;
mod watch;

use muster_api::v1::Explanation;
use muster_model::Kind;
use tonic::Status;

pub(crate) use self::staleness::Staleness;
pub use self::watch::WatchEvent;
use crate::{Listing, Lookup, Page, Records, request::query};

/// A kind of record that carries a verdict.
pub trait Judged: Kind {
    /// The field in which filters see the verdict.
    const VERDICT_FIELD: &'static str;
    /// The value of that field while the verdict is withheld.
    const WITHHELD: &'static str;

    /// Takes the verdict out of a record.
    fn withhold(record: &mut Self::Record);
}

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
    pub async fn list(&self, request: impl Into<Listing>) -> Result<Page<K::Record>, Status> {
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

    async fn withhold_if_stale(&self, cluster: &str, mut record: K::Record) -> Result<K::Record, Status> {
        if self.0.freshness(cluster, K::header(&record).namespace).await?.stale {
            K::withhold(&mut record);
        }
        Ok(record)
    }
}
