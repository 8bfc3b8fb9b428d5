//! The stored form of the change log: a batch's transactions, compressed together.

use std::io;

use bytes::Bytes;
use muster_api::store::{LogBatch, LogRecord};
use prost::Message;

pub(crate) fn pack<'a>(records: impl Iterator<Item = &'a LogRecord>) -> Vec<u8> {
    let batch = LogBatch { records: records.map(|record| record.encode_to_vec().into()).collect() };
    lz4_flex::compress_prepend_size(&batch.encode_to_vec())
}

/// The encoded [`LogRecord`]s in the column `batch` of `store.log`, oldest first.
pub fn unpack(stored: &[u8]) -> io::Result<Vec<Bytes>> {
    let encoded = lz4_flex::decompress_size_prepended(stored).map_err(io::Error::other)?;
    Ok(LogBatch::decode(Bytes::from(encoded))?.records)
}
