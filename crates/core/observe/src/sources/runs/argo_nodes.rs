//! The graph of nodes in a Workflow's status, and the steps that it stands for.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufReader, Read},
    sync::LazyLock,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_api::{
    Time,
    store::Cause,
    v1::{Step, step::Phase},
};
use muster_text::clip;
use regex::Regex;
use serde::Deserialize;

use crate::object::{NAME_BYTES, masked_cause};

/// The limit on the JSON of compressed nodes. 5,000 nodes take about 5 MiB.
const DECOMPRESSED_BYTES: u64 = 128 << 20;
/// The types of node that only group other nodes.
const GROUPS: [&str; 6] = ["Container", "DAG", "Retry", "StepGroup", "Steps", "TaskGroup"];

/// A loop names a node as in `test(2:VALUE)`, and the value is a parameter.
#[allow(clippy::unwrap_used, reason = "the pattern is a constant")]
static LOOP_VALUE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\((\d+):.*?\)(\.|\[|\(|$)").unwrap());

/// The nodes, by id.
pub(super) type Nodes = BTreeMap<String, Node>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Node {
    /// The name of the Workflow, and then the path to the node.
    name: String,
    r#type: String,
    phase: String,
    message: String,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    /// The nodes that come after it, or the tries of a Retry node.
    children: Vec<String>,
    /// The DAG or Steps node that it is a part of.
    #[serde(rename = "boundaryID")]
    boundary_id: String,
    host_node_name: String,
    outputs: Outputs,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Outputs {
    exit_code: Option<String>,
}

/// Reads `compressedNodes`. Argo does not name the format, and tells the three apart by their first bytes.
pub(super) fn decompress(text: &str) -> Option<Nodes> {
    let bytes = STANDARD.decode(text).ok()?;
    let json: Box<dyn Read> = match bytes[..] {
        [] => return None,
        [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(&bytes[..])),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(ruzstd::decoding::StreamingDecoder::new(&bytes[..]).ok()?),
        _ => Box::new(brotli_decompressor::Decompressor::new(&bytes[..], 4096)),
    };
    serde_json::from_reader(BufReader::new(json.take(DECOMPRESSED_BYTES))).ok()
}

/// A word for a failure. Argo itself gives only a phase and a message.
pub(super) fn failure_reason<'a>(phase: &'a str, message: &str) -> &'a str {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match phase {
        _ if says(&["exceeded its deadline", "Max duration limit exceeded", "longer than the specified deadline"]) => {
            "DeadlineExceeded"
        }
        "Error" if message == "pod deleted" => "PodDeleted",
        "Error" if ["init:", "wait:", "supervisor:"].iter().any(|name| message.starts_with(name)) => "ExecutorFailed",
        _ if says(&["is forbidden: ", "admission webhook", "is invalid: "]) => "FailedCreate",
        _ => phase,
    }
}

/// The API server's error for a node whose pod Argo keeps trying to create.
pub(super) fn pod_refusal(nodes: &Nodes) -> Option<Cause> {
    let node = nodes.values().find(|node| node.phase == "Pending" && node.message.contains("is forbidden: "))?;
    Some(masked_cause("", &node.message, node.started_at))
}

/// One step for each node that does work. Of the tries of a Retry node, only the latest is a step.
pub(super) fn steps(nodes: &Nodes) -> Vec<Step> {
    let mut retries = BTreeMap::new();
    let mut retried = BTreeSet::new();
    for retry in nodes.values().filter(|node| node.r#type == "Retry") {
        let is_try = |id: &&String| nodes.get(*id).is_some_and(|child| child.is_try_of(retry));
        let tries: Vec<_> = retry.children.iter().filter(is_try).collect();
        if let Some((latest, earlier)) = tries.split_last() {
            retries.insert(*latest, (retry, earlier.len()));
            retried.extend(earlier.iter().copied());
        }
    }

    let does_work = |(id, node): &(&String, &Node)| !GROUPS.contains(&node.r#type.as_str()) && !retried.contains(id);
    let step = |(id, node): (&String, &Node)| {
        let (outer, retry_count) = retries.get(id).copied().unwrap_or((node, 0));
        let has_failed = node.phase() == Phase::Failed;
        let if_failed = |text: &str| if has_failed { text.to_owned() } else { String::new() };
        let exit_code = node.outputs.exit_code.as_ref().and_then(|code| code.parse().ok());
        Step {
            name: step_name(&outer.name),
            id: clip(id.clone(), NAME_BYTES),
            phase: node.phase().into(),
            reason: if_failed(failure_reason(&node.phase, &node.message)),
            message: if_failed(&node.message),
            start_time: outer.started_at,
            end_time: node.finished_at,
            node: node.host_node_name.clone(),
            exit_code: exit_code.filter(|code| has_failed && *code != 0),
            retry_count: retry_count.try_into().unwrap_or(i32::MAX),
            tolerated: has_failed && (retried.contains(&node.boundary_id) || node.was_outlived(outer, nodes)),
            ..Step::default()
        }
    };
    nodes.iter().filter(does_work).map(step).collect()
}

impl Node {
    fn phase(&self) -> Phase {
        match self.phase.as_str() {
            "Running" => Phase::Running,
            "Succeeded" => Phase::Succeeded,
            "Skipped" | "Omitted" => Phase::Skipped,
            "Failed" | "Error" if self.message.starts_with("workflow shutdown with strategy") => Phase::Cancelled,
            "Failed" | "Error" => Phase::Failed,
            _ => Phase::Pending,
        }
    }

    fn is_try_of(&self, retry: &Self) -> bool {
        self.name.strip_prefix(&retry.name).is_some_and(|rest| rest.starts_with('('))
    }

    /// Whether the run went on after this node. `outer` is its Retry node, or the node itself.
    fn was_outlived(&self, outer: &Self, nodes: &Nodes) -> bool {
        // A node's hooks run whatever its outcome. Their names begin with the node's.
        let is_hook = |next: &Self| next.name.strip_prefix(&outer.name).is_some_and(|rest| rest.starts_with('.'));
        let mut next_nodes = self.children.iter().filter_map(|id| nodes.get(id));
        nodes.get(&self.boundary_id).is_some_and(|group| group.phase() == Phase::Succeeded)
            || next_nodes.any(|next| next.r#type != "Container" && !is_hook(next) && next.phase() != Phase::Skipped)
    }
}

/// The path to a node, without the Workflow's name and without the values of loops.
fn step_name(node_name: &str) -> String {
    let name = LOOP_VALUE.replace_all(node_name, "($1)$2");
    let parts = name.split('.').map(|part| part.split('[').next().unwrap_or(part));
    let path: Vec<_> = parts.collect();
    path.get(1..).filter(|rest| !rest.is_empty()).unwrap_or(&path).join(".")
}
