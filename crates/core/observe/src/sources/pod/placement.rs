//! Which Nodes a pod accepts. This is kept only for an unschedulable pod, to tell whether the pod or the Nodes are
//! at fault.

use std::collections::BTreeMap;

use muster_api::store::pod_state::{Placement, placement};
use muster_text::clip;
use serde::Deserialize;

use crate::{object::NAME_BYTES, selector::LabelSelector};

/// With more terms or tolerations than this, or a longer selector, the placement is not kept.
const MOST_KEPT: usize = 32;
const SELECTOR_BYTES: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: NodeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    /// A term's `matchExpressions` have the form of a label selector's.
    node_selector_terms: Vec<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    effect: String,
}

/// Returns `None` if label selectors cannot express the affinity, as with `Gt`, `Lt` and `matchFields`.
pub(super) fn reduce(
    node_selector: &BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
) -> Option<Placement> {
    let terms = affinity.node_affinity.required.node_selector_terms;
    if terms.len() > MOST_KEPT || tolerations.len() > MOST_KEPT {
        return None;
    }
    let labels: Vec<_> = node_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let with_labels = |term: &LabelSelector| {
        let term = term.text().filter(|text| !text.is_empty())?;
        Some([&labels[..], &[term]].concat().join(","))
    };
    let mut node_selectors: Vec<String> = terms.iter().map(with_labels).collect::<Option<_>>()?;
    if terms.is_empty() {
        node_selectors.push(labels.join(","));
    }
    if node_selectors.iter().any(|selector| selector.len() > SELECTOR_BYTES) {
        return None;
    }
    let toleration = |Toleration { key, effect }| placement::Toleration {
        key: clip(key, NAME_BYTES),
        effect: clip(effect, NAME_BYTES),
    };
    Some(Placement { node_selectors, tolerations: tolerations.into_iter().map(toleration).collect() })
}
