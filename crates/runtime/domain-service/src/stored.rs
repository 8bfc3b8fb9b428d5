//! Turning the store's entries into records.

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    store::{Entry, Filter, ListResponse, Query},
};
use muster_model::Kind;
use muster_store_client::Store;
use prost::Message;
use tonic::Status;

/// The newest `limit` entries of a kind that match a filter, as one page. Its `next` is set if there are more.
pub(crate) async fn newest(store: &Store, kind: &str, filter: Filter, limit: usize) -> Result<ListResponse, Status> {
    let query = Query { kind: kind.to_owned(), filter: Some(filter) };
    let page_size = |read: usize| (limit - read).min(PAGE_RECORDS).try_into().unwrap_or(i32::MAX);
    let mut all = store.list(query.clone(), page_size(0), None).await?;
    while all.next.is_some() && all.entries.len() < limit {
        let page = store.list(query.clone(), page_size(all.entries.len()), all.next).await?;
        all.entries.extend(page.entries);
        all.next = page.next;
    }
    Ok(all)
}

pub(crate) fn decode<T: Message + Default>(entry: &Entry) -> Result<T, Status> {
    T::decode(&entry.body[..]).map_err(|error| unreadable(entry, &error))
}

pub(crate) fn unreadable(entry: &Entry, error: &prost::DecodeError) -> Status {
    Fault::Internal.status(format!("{} cannot be read: {error}", entry.key()))
}

/// A record as the API returns it, with the fields that only the store knows.
pub(crate) fn to_record<K: Kind>(store: &Store, incarnation: i64, entry: &Entry) -> Result<K::Record, Status> {
    let mut record = decode(entry)?;
    let header = K::header_mut(&mut record);
    store.cluster().clone_into(header.cluster);
    *header.update_time = entry.update_time;
    *header.etag = etag(incarnation, entry.revision);
    Ok(record)
}

pub(crate) fn etag(incarnation: i64, revision: i64) -> String {
    format!("{incarnation:x}-{revision:x}")
}
