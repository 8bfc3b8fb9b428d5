//! What is different about the pods of pipeline engines and CI runners.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde::Deserialize;

use super::json::{Run, Status};
use crate::{source::Context, sources::runner};

/// The limit on a Tekton termination message, once it is decompressed.
const DECOMPRESSED_BYTES: u64 = 1 << 20;
/// The type of the entries in which Tekton reports on a step. Other entries are the step's results.
const INTERNAL_ENTRY: u8 = 3;

/// Removes the termination messages that must not be stored. Tekton's have the step's results, and those of an
/// OpenShift Build have the end of its log.
pub(super) fn remove_private_messages(status: &mut Status, pod: &Context) {
    let is_private = is_of_tekton(pod) || pod.labels.contains_key("openshift.io/build.name");
    let containers = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
    let states = containers.flat_map(|container| [&mut container.state, &mut container.last_state]);
    for run in states.filter_map(|state| state.terminated.as_mut()).filter(|_| is_private) {
        run.skipped = was_skipped(run).unwrap_or(false);
        run.message.clear();
    }
}

/// Whether a main container only serves the others, so that its exit does not decide the pod's work.
pub(super) fn is_sidecar(container: &str, pod: &Context) -> bool {
    let is_of_gitlab = || runner::of_pod(pod).is_some_and(|runner| runner.system == runner::GITLAB);
    (container.starts_with("sidecar-") && is_of_tekton(pod)) || (container.starts_with("svc-") && is_of_gitlab())
}

fn is_of_tekton(pod: &Context) -> bool {
    pod.owner_kind == "TaskRun" || pod.labels.contains_key("tekton.dev/taskRun")
}

#[derive(Deserialize)]
struct Entry {
    key: String,
    value: String,
    r#type: u8,
}

fn was_skipped(run: &Run) -> Option<bool> {
    let entries: Vec<Entry> = match run.message.strip_prefix("tknz:") {
        Some(compressed) => {
            let bytes = STANDARD_NO_PAD.decode(compressed).ok()?;
            serde_json::from_reader(flate2::read::DeflateDecoder::new(&bytes[..]).take(DECOMPRESSED_BYTES)).ok()?
        }
        None => serde_json::from_str(&run.message).ok()?,
    };
    Some(
        entries.iter().any(|entry| entry.r#type == INTERNAL_ENTRY && entry.key == "Reason" && entry.value == "Skipped"),
    )
}
