//! Detecting that the database has lost commits which led to effects.
//!
//! After a restore, or a failover to a standby that was behind, the database may ask for something that was already
//! done, such as running a build. The database cannot know what it has lost, so something outside it must remember.
//!
//! Each decision that has effects commits a new *mark*, which is copied to the cluster before the effects are
//! performed. Each new leader compares the two copies. If the cluster's copy is ahead, effects are paused.

mod loss;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use muster_api::{
    error::Fault,
    store::{EffectMark, Entry, Guard, Key, PauseEffectsRequest, Transaction, Write, commit_response::Outcome},
};
use muster_store_client::{Term, transaction};
use prost::Message;
use tokio::sync::{Mutex, SetOnce};
use tonic::Status;

use self::loss::{Loss, find_loss};

/// How many times to try writing the cluster's copy. Other services write the same Lease, so conflicts are normal.
const MAX_WRITE_ATTEMPTS: usize = 10;

/// Where the cluster keeps its copy of one service's mark. Errors are messages for users.
pub trait MarkStorage: Send + Sync {
    /// Reads the mark.
    fn read(&self) -> BoxFuture<'_, Result<VersionedMark, String>>;
    /// Writes a mark. Returns false, and writes nothing, if the object has changed since `seen` was read.
    fn write(&self, mark: EffectMark, seen: VersionedMark) -> BoxFuture<'_, Result<bool, String>>;
}

/// The cluster's copy of a mark, with the version that a write must match.
pub struct VersionedMark {
    /// `None` if the service has never written a mark.
    pub mark: Option<EffectMark>,
    /// The version of the object that holds it. `None` if there is no such object.
    pub version: Option<String>,
}

/// Why a leader may not perform effects.
#[derive(Clone)]
pub(crate) enum CheckError {
    /// The cluster's copy cannot be read or written just now.
    Unreachable(String),
    /// The term must end: the database has lost commits, or the store refused a call.
    TermOver(Status),
}

impl From<Status> for CheckError {
    fn from(status: Status) -> Self {
        Self::TermOver(status)
    }
}

/// The database's copy of the mark, for one term.
pub(crate) struct StoredMark {
    term: Term,
    mark: Option<EffectMark>,
    /// The revision of its entry. Zero if there is none.
    revision: i64,
}

impl StoredMark {
    /// The entry's kind is the service's name, so the store lets no other service write the entry.
    fn key(term: &Term) -> Key {
        Key::new(term.lease(), "effect-mark")
    }

    async fn read(term: Term) -> Result<Self, Status> {
        let entry = term.store().get(vec![Self::key(&term)]).await?.entries.pop();
        let mark = entry.as_ref().and_then(|entry| EffectMark::decode(&entry.body[..]).ok());
        Ok(Self { term, mark, revision: entry.map_or(0, |entry| entry.revision) })
    }

    /// A mark that is later than any before it.
    pub(crate) fn next(&self) -> EffectMark {
        let after_last = self.mark.and_then(|mark| mark.time).map(|time| time + Duration::from_micros(1));
        EffectMark { time: after_last.max(Some(self.term.clock().now())), incarnation: self.term.fence().incarnation }
    }

    /// The transaction that stores a mark.
    pub(crate) fn transaction(&self, mark: EffectMark) -> Transaction {
        let key = Some(Self::key(&self.term));
        let guard = Guard { key: key.clone(), revision: self.revision, quiet_since: None };
        transaction(vec![guard], vec![Write::put(Entry { key, body: mark.encode_to_vec().into(), ..Entry::default() })])
    }

    /// Takes in the outcome of [`Self::transaction`]. Only the leader writes this entry, so a conflict means that the
    /// database lost commits during the term.
    pub(crate) fn conclude(&mut self, mark: EffectMark, outcome: Option<&Outcome>) -> Result<(), Status> {
        let revision = outcome.map(|outcome| outcome.revision).filter(|revision| *revision != 0);
        self.revision = revision.ok_or_else(|| Fault::StoreRestored.status("the database has lost commits"))?;
        self.mark = Some(mark);
        Ok(())
    }
}

/// Compares the two copies before a leader's first effect, and pauses effects if the database has lost commits.
///
/// Otherwise both copies are rewritten with the current incarnation. That stops a leader from before a failover, which
/// may be about to perform effects whose commit is lost: it finds the new incarnation when it copies its own mark.
pub(crate) async fn check(term: Term, storage: Arc<dyn MarkStorage>) -> Result<(StoredMark, ClusterMark), CheckError> {
    let mut stored = StoredMark::read(term.clone()).await?;
    let found_in_database = stored.mark;
    let incarnation = term.fence().incarnation;
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let in_cluster = storage.read().await.map_err(CheckError::Unreachable)?;
        if let Some(loss) = find_loss(found_in_database, in_cluster.mark, incarnation, term.was_resumed()) {
            return Err(CheckError::TermOver(pause(&term, loss).await));
        }
        let latest = [stored.mark, in_cluster.mark].into_iter().flatten().filter_map(|mark| mark.time).max();
        let mark = EffectMark { time: latest.or(Some(term.clock().now())), incarnation };
        if stored.mark != Some(mark) {
            let answer = term.commit(vec![stored.transaction(mark)]).await?;
            stored.conclude(mark, answer.outcomes.first())?;
        }
        if in_cluster.mark == Some(mark) || storage.write(mark, in_cluster).await.map_err(CheckError::Unreachable)? {
            return Ok((stored, ClusterMark { storage, latest: Mutex::new(None), failure: SetOnce::new() }));
        }
    }
    Err(CheckError::Unreachable(KEEPS_CHANGING.to_owned()))
}

const KEEPS_CHANGING: &str = "the Lease in which Muster marks its writes keeps changing";

/// Asks the store to pause the cluster's effects. That ends the term, and the returned error says why.
async fn pause(term: &Term, Loss { reason, needs_new_incarnation }: Loss) -> Status {
    let request = PauseEffectsRequest {
        cluster: term.store().cluster().to_owned(),
        fence: Some(term.fence().clone()),
        reason: reason.clone(),
        ends_incarnation: needs_new_incarnation,
    };
    let answer = term.store().call(|mut rpc, _| async move { rpc.pause_effects(request).await }).await;
    answer.err().unwrap_or_else(|| Fault::StoreRestored.status(reason))
}

/// The cluster's copy of the mark, for one term. All of the term's effects share it.
pub(crate) struct ClusterMark {
    storage: Arc<dyn MarkStorage>,
    /// The latest mark that the cluster is known to have. The lock is held while a newer mark is written.
    latest: Mutex<Option<EffectMark>>,
    /// Why a mark could not be written. The leader must then check both copies again.
    failure: SetOnce<CheckError>,
}

impl ClusterMark {
    /// Returns once the cluster has this mark or a later one.
    pub(crate) async fn raise_to(&self, mark: EffectMark) -> Result<(), String> {
        let mut latest = self.latest.lock().await;
        if covers(*latest, mark) {
            return Ok(());
        }
        // After one write has failed, the effects that were waiting for the lock fail without trying again.
        if self.failure.get().is_none() {
            match self.write(mark).await {
                Ok(()) => *latest = Some(mark),
                Err(error) => drop(self.failure.set(error)),
            }
        }
        match self.failure.get() {
            None => Ok(()),
            Some(CheckError::Unreachable(reason)) => Err(reason.clone()),
            Some(CheckError::TermOver(status)) => Err(status.message().to_owned()),
        }
    }

    /// Waits until a mark could not be written, and returns why.
    pub(crate) async fn failure(&self) -> CheckError {
        self.failure.wait().await.clone()
    }

    async fn write(&self, mark: EffectMark) -> Result<(), CheckError> {
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let in_cluster = self.storage.read().await.map_err(CheckError::Unreachable)?;
            if in_cluster.mark.is_none_or(|in_cluster| in_cluster.incarnation != mark.incarnation) {
                return Err(Fault::LeaseLost.status("another leader has marked the Lease, or it was removed").into());
            }
            if covers(in_cluster.mark, mark)
                || self.storage.write(mark, in_cluster).await.map_err(CheckError::Unreachable)?
            {
                return Ok(());
            }
        }
        Err(CheckError::Unreachable(KEEPS_CHANGING.to_owned()))
    }
}

/// Whether the `known` mark is at least as new as the `wanted` one.
fn covers(known: Option<EffectMark>, wanted: EffectMark) -> bool {
    known.is_some_and(|known| known.time >= wanted.time)
}
