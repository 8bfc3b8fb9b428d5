//! Changing records for an API call: read, write, and commit only if nothing that was read has changed.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    error::Fault,
    request::Lookup,
    store::{Entry, Filter, FindRequest, Guard, Key, Transaction, Write, commit_response::Outcome, find_request::By},
    v1::Transition,
};
use muster_auth::Caller;
use muster_model::{
    Kind, derived_uid,
    history::{self, StoredRecord},
    signal_between, to_write,
};
use muster_store_client::{Backoff, Store, transaction};
use muster_text::{clip, path};
use tokio::time::Instant;
use tonic::{Code, Status};

use crate::{
    request::{lookup_query, not_found, request_id_or_new},
    stored::{decode, etag, newest, to_record},
};

/// How many times one transaction is sent to a store that does not answer.
const SEND_TRIES: u32 = 8;
/// How long a change keeps trying while others change the same records. The server ends every call after 30 s.
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(20);
/// The wait after a conflict grows from the first of these to the second.
const FIRST_CONFLICT_WAIT: Duration = Duration::from_millis(10);
const LONGEST_CONFLICT_WAIT: Duration = Duration::from_millis(500);
/// How many rejections show that the store will never take a change.
const MOST_REJECTIONS: u32 = 8;

/// One change for one API call. When [`Edit::commit`] reports a conflict, read and write again with the same `Edit`.
pub struct Edit {
    store: Store,
    caller: Caller,
    now: Time,
    incarnation: i64,
    read: BTreeMap<Key, Option<Entry>>,
    writes: Vec<Write>,
    /// When the call began, by the store's clock.
    began_at: Time,
    /// When the call began, by this process's clock.
    began: Instant,
    conflict_backoff: Backoff,
    rejections: u32,
}

impl Edit {
    pub(crate) fn new(store: Store, caller: Caller, now: Time) -> Self {
        Self {
            store,
            caller,
            now,
            incarnation: 0,
            read: BTreeMap::new(),
            writes: Vec::new(),
            began_at: now,
            began: Instant::now(),
            conflict_backoff: Backoff::new(FIRST_CONFLICT_WAIT, LONGEST_CONFLICT_WAIT),
            rejections: 0,
        }
    }

    /// The store's clock when this try began.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Who the change is made for.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Reads the record with a uid.
    pub async fn get<K: Kind>(&mut self, uid: &str) -> Result<Option<K::Record>, Status> {
        let key = Key::new(K::NAME, uid);
        let mut found = self.store.get(vec![key.clone()]).await?;
        self.note(key, found.entries.pop(), found.incarnation)
    }

    /// Reads records by their unique claim or their subject.
    pub async fn find_by<K: Kind>(&mut self, by: By) -> Result<Vec<K::Record>, Status> {
        let request = FindRequest { cluster: self.store.cluster().to_owned(), kind: K::NAME.to_owned(), by: Some(by) };
        let found = self.store.call(|mut rpc, _| async move { rpc.find(request).await }).await?;
        self.note_all(found.entries, found.incarnation)
    }

    /// Reads the record that a request names, or fails with NOT_FOUND.
    pub async fn find<K: Kind>(&mut self, lookup: &Lookup) -> Result<K::Record, Status> {
        let mut found = self.store.list(lookup_query::<K>(lookup)?, 1, None).await?;
        let entry = found.entries.pop().ok_or_else(|| not_found::<K>(lookup))?;
        self.note(entry.key().clone(), Some(entry), found.incarnation)?.ok_or_else(|| not_found::<K>(lookup))
    }

    /// Reads the record that a Delete request names. A DELETED record counts as missing, which is `None` if `allow_missing`.
    pub async fn find_to_delete<K: Kind>(
        &mut self,
        lookup: &Lookup,
        allow_missing: bool,
    ) -> Result<Option<K::Record>, Status> {
        let missing = match self.find::<K>(lookup).await {
            Ok(record) if K::is_final(&record) => not_found::<K>(lookup),
            Err(status) if Fault::of(&status) == Some(Fault::NotFound) => status,
            found => return found.map(Some),
        };
        if allow_missing { Ok(None) } else { Err(missing) }
    }

    /// Reads every record that matches a filter. A record that begins to match only later causes no conflict.
    pub async fn list<K: Kind>(&mut self, filter: Filter) -> Result<Vec<K::Record>, Status> {
        let found = newest(&self.store, K::NAME, filter, usize::MAX).await?;
        self.note_all(found.entries, found.incarnation)
    }

    /// Stores a new record, unless a live one has its name. Repeating a `request_id` returns what the first call made.
    pub async fn create<K: Kind>(
        mut self,
        mut record: K::Record,
        request_id: &str,
        validate_only: bool,
    ) -> Result<K::Record, Status> {
        let header = K::header_mut(&mut record);
        let named = Lookup { namespace: header.namespace.clone(), name: header.name.clone(), ..Lookup::default() };
        let uid = derived_uid::<K>(&[&named.namespace, &named.name, &request_id_or_new(request_id)?]);
        *header.uid = uid.clone();
        *header.create_time = Some(self.now);
        loop {
            if self.get::<K>(&uid).await?.is_none() {
                let namesakes = self.list::<K>(lookup_query::<K>(&named)?.filter.unwrap_or_default()).await?;
                if !namesakes.iter().all(K::is_ended) {
                    let (kind, name) = (K::NAME.replace('_', " "), path(&named.namespace, &named.name));
                    return Err(Fault::AlreadyExists
                        .status(format!("there is a {kind} {name}; update it, or choose another name")));
                }
                self.put::<K>(record.clone())?;
            }
            if let Some(record) = self.commit::<K>(&uid, validate_only).await? {
                return Ok(record);
            }
        }
    }

    /// Fails if an etag was given and differs from the etag of the record as this edit read it.
    pub fn check_etag<K: Kind>(&self, record: &K::Record, given: &str) -> Result<(), Status> {
        let current = self.entry_of::<K>(record).map(|entry| etag(self.incarnation, entry.revision));
        if given.is_empty() || current.as_deref() == Some(given) {
            Ok(())
        } else {
            Err(Fault::StaleEtag.in_field("etag", "the record has changed since it was read; get it again"))
        }
    }

    /// Writes a record if it differs from the version that this edit read. The record's history then names the caller.
    pub fn put<K: Kind>(&mut self, mut record: K::Record) -> Result<(), Status> {
        let entry = self.entry_of::<K>(&record);
        let before: Option<K::Record> = entry.map(decode).transpose()?;
        if before.as_ref().map(|before| K::header(before).phase) != Some(K::header(&record).phase) {
            *K::header_mut(&mut record).observe_time = Some(self.now);
        }
        if before.as_ref() != Some(&record) {
            let origin = Transition {
                event_time: Some(self.now),
                caller: clip(self.caller.to_string(), 512),
                ..Transition::default()
            };
            let stored = entry.map(|entry| StoredRecord { body: &entry.body, update_time: entry.update_time });
            let write = history::in_order(
                to_write::<K>(before.as_ref(), &record, 0, origin),
                stored,
                history::Attachments::default(),
                Some(self.now),
            );
            self.writes.push(write);
            self.writes.extend(signal_between::<K>(before.as_ref(), &record).map(|signal| signal.send()));
        }
        Ok(())
    }

    /// Commits, unless `validate_only`, and returns the record with `uid` as it then is.
    /// If something that was read has changed, this waits a moment and returns `None`.
    pub async fn commit<K: Kind>(&mut self, uid: &str, validate_only: bool) -> Result<Option<K::Record>, Status> {
        let key = Key::new(K::NAME, uid);
        let read = std::mem::take(&mut self.read);
        let writes = std::mem::take(&mut self.writes);
        let incarnation = std::mem::take(&mut self.incarnation);
        let written = writes.iter().find(|write| write.key() == Some(&key)).and_then(|write| write.entry.clone());
        let is_written = written.is_some();
        let mut entry = written.or_else(|| read.get(&key).cloned().flatten()).unwrap_or_default();

        if !validate_only && !writes.is_empty() {
            let guard = |(key, entry): (Key, Option<Entry>)| Guard {
                key: Some(key),
                revision: entry.map_or(0, |entry| entry.revision),
                quiet_since: None,
            };
            let outcome = self.send(incarnation, transaction(read.into_iter().map(guard).collect(), writes)).await?;
            if outcome.revision == 0 {
                self.prepare_retry(&outcome).await?;
                return Ok(None);
            }
            tracing::info!(caller = %self.caller, record = %key, "changed");
            if is_written {
                entry.revision = outcome.revision;
                entry.update_time = outcome.time;
            }
        }
        to_record::<K>(&self.store, incarnation, &entry).map(Some)
    }

    async fn send(&self, incarnation: i64, transaction: Transaction) -> Result<Outcome, Status> {
        let (mut backoff, mut tries) = (Backoff::reconnecting(), 0);
        loop {
            tries += 1;
            match self.store.commit(incarnation, None, vec![transaction.clone()]).await {
                Err(status) if status.code() == Code::Unavailable && tries < SEND_TRIES => backoff.wait().await,
                answer => return Ok(answer?.outcomes.pop().unwrap_or_default()),
            }
        }
    }

    /// Waits after a conflict. A conflict is never reported as a stale etag, because the caller may have given none.
    /// The next try checks any etag that was given.
    async fn prepare_retry(&mut self, outcome: &Outcome) -> Result<(), Status> {
        // A rejection nearly always means that a unique claim was just taken. The next try will read its holder.
        self.rejections += u32::from(!outcome.rejection.is_empty());
        if self.rejections >= MOST_REJECTIONS {
            return Err(Fault::WrongState.status(format!("the store refuses the change: {}", outcome.rejection)));
        }
        if self.began.elapsed() >= CONFLICT_TIMEOUT {
            return Err(Fault::Overloaded.status("too many calls are changing the same record at once; retry"));
        }
        self.conflict_backoff.wait().await;
        self.now = self.began_at + self.began.elapsed();
        Ok(())
    }

    fn entry_of<K: Kind>(&self, record: &K::Record) -> Option<&Entry> {
        self.read.get(&Key::new(K::NAME, K::header(record).uid))?.as_ref()
    }

    fn note_all<R: prost::Message + Default>(
        &mut self,
        entries: Vec<Entry>,
        incarnation: i64,
    ) -> Result<Vec<R>, Status> {
        let note = |entry: Entry| self.note(entry.key().clone(), Some(entry), incarnation).transpose();
        entries.into_iter().filter_map(note).collect()
    }

    /// Remembers a read, to guard the commit with it. If a key is read twice the first version is returned, so that all of
    /// a call's decisions rest on one version.
    fn note<R: prost::Message + Default>(
        &mut self,
        key: Key,
        entry: Option<Entry>,
        incarnation: i64,
    ) -> Result<Option<R>, Status> {
        if self.incarnation == 0 {
            self.incarnation = incarnation;
        }
        self.read.entry(key).or_insert(entry).as_ref().map(decode).transpose()
    }
}
