//! Captured logs as entries of the store.
//!
//! An entry is written once and never changed. Its listing has the pod's UID as its name, so that a pod's logs can be
//! listed, and the entry's size as its sequence, so that the store can keep to a budget without reading any log.

use std::io::{self, Read, Write as _};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use muster_api::{
    format::CONTAINER_LOG,
    store::{Entry, Key, Listing, Write},
    v1::{ContainerLog, container_log::Stage},
};
use prost::Message;

use crate::clean::CleanLog;

/// How much of the end of a log is searched for the failing lines.
pub const READ_BYTES: usize = 1 << 20;
/// How much of the end of a log is stored.
const TAIL_BYTES: usize = 64 << 10;
/// How many of a container's runs keep their logs.
const RUNS_KEPT: i32 = 2;
/// What an entry takes on disk besides its body, with its indexes.
const OVERHEAD_BYTES: usize = 700;

/// Fills in a log's text from the end of what its container wrote. `is_cut` says that the container wrote more before.
pub fn with_text(log: ContainerLog, written: &[u8], is_cut: bool) -> ContainerLog {
    // A cut may leave the end of a secret without the start that shows its shape. So the first line is dropped.
    let first_line_end = written.iter().position(|byte| *byte == b'\n').filter(|_| is_cut);
    let clean = CleanLog::new(&written[first_line_end.map_or(0, |end| end + 1)..]);
    let text = clean.tail(TAIL_BYTES).to_owned();
    ContainerLog {
        truncated: is_cut || text.len() < clean.len(),
        excerpt: clean.excerpt(),
        failing_lines: clean.short_excerpt(),
        text,
        ..log
    }
}

/// The key of the log of one run of a container, as read at one stage.
pub fn key(pod_uid: &str, container: &str, run: i32, stage: Stage) -> Key {
    Key::new(CONTAINER_LOG, &format!("{pod_uid}/{container}/{run}/{}", stage.as_str_name()))
}

/// The writes that store a log, and delete the logs that it makes needless.
pub fn writes(namespace: &str, log: &ContainerLog) -> io::Result<Vec<Write>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&log.encode_to_vec())?;
    let body = encoder.finish()?;

    let pod_uid = log.pod.as_ref().map_or("", |pod| &pod.uid);
    let listing = Listing {
        namespace: namespace.to_owned(),
        name: pod_uid.to_owned(),
        create_time: log.capture_time,
        sequence: (body.len() + OVERHEAD_BYTES).try_into().unwrap_or(i64::MAX),
        ..Listing::default()
    };
    let key_of = |run, stage| key(pod_uid, &log.container, run, stage);
    let key = Some(key_of(log.run, log.stage()));
    let entry = Entry { key, body: body.into(), listing: Some(listing), ended: true, ..Entry::default() };

    // A miss replaces nothing, since an older log is better than none.
    let stages = [Stage::Running, Stage::Ended, Stage::Restarted].into_iter().filter(|_| log.miss.is_empty());
    let earlier_stages = stages.clone().filter(|stage| *stage < log.stage()).map(|stage| key_of(log.run, stage));
    let old_run = stages.filter(|_| log.run >= RUNS_KEPT).map(|stage| key_of(log.run - RUNS_KEPT, stage));
    Ok(earlier_stages.chain(old_run).map(Write::delete).chain([Write::put(entry)]).collect())
}

/// The log in an entry.
pub fn decode(entry: &Entry) -> io::Result<ContainerLog> {
    let mut encoded = Vec::new();
    GzDecoder::new(&entry.body[..]).take(READ_BYTES as u64).read_to_end(&mut encoded)?;
    ContainerLog::decode(&encoded[..]).map_err(io::Error::other)
}
