//! Telling whether someone has changed a Deployment's pod template.
//!
//! A template's JSON can also change when nobody has edited it. Kubernetes 1.34 drops
//! `"creationTimestamp":null`, and any release may fill in a new default. Neither may resume a halted pool.

use muster_api::store::DeploymentState;
use muster_text::hex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::nulls::drop_nulls;

const EQUIVALENTS_KEPT: usize = 8;

/// All the hashes that identify one template.
pub(super) struct TemplateHashes {
    /// The hash of the template's content.
    pub current: String,
    /// Earlier hashes of the same template, oldest first. A halted pool may have stored one of them.
    pub equivalents: Vec<String>,
}

impl TemplateHashes {
    /// `template` is the JSON exactly as the API server sent it. `generation` is the Deployment's.
    pub(super) fn of(template: &str, generation: i64, earlier: DeploymentState) -> Self {
        let current = content_hash(template);
        let text_hashes = text_hashes(template);

        // Every change that someone makes to a spec raises the generation.
        let is_same_spec = generation > 0 && generation == earlier.generation;
        let is_same_template =
            is_same_spec || earlier.template_hash == current || text_hashes.contains(&earlier.template_hash);
        let mut candidates = Vec::new();
        if is_same_template {
            candidates.extend(earlier.rollout.unwrap_or_default().equivalent_template_hashes);
            candidates.push(earlier.template_hash);
        }
        // Add the text hashes only once for each template. Otherwise reformatted JSON would count as a change.
        if candidates.len() <= 1 {
            candidates.extend(text_hashes);
        }

        let mut equivalents = Vec::new();
        for hash in candidates {
            if hash != current && !equivalents.contains(&hash) {
                equivalents.push(hash);
            }
        }
        equivalents.drain(..equivalents.len().saturating_sub(EQUIVALENTS_KEPT));
        Self { current, equivalents }
    }
}

/// A hash that does not depend on the order of keys, on white space or on fields that are null.
fn content_hash(template: &str) -> String {
    let Ok(mut content) = serde_json::from_str::<Value>(template) else { return short_hash(template) };
    drop_nulls(&mut content);
    content.sort_all_objects();
    // The prefix keeps a content hash from ever equalling a text hash.
    short_hash(&format!("content:{content}"))
}

/// The hashes that release 0.1.0 stored, which are of the raw JSON: one as Kubernetes 1.34 and later write it, and one
/// as earlier versions do.
fn text_hashes(template: &str) -> [String; 2] {
    let without_null = template.replacen(r#""creationTimestamp":null,"labels":"#, r#""labels":"#, 1);
    let with_null = without_null.replacen(r#""labels":"#, r#""creationTimestamp":null,"labels":"#, 1);
    [short_hash(&without_null), short_hash(&with_null)]
}

fn short_hash(text: &str) -> String {
    hex(&Sha256::digest(text)[..8])
}

#[cfg(test)]
mod tests {
    use muster_api::store::RolloutState;

    use super::*;

    const BEFORE_1_34: &str = r#"{"metadata":{"creationTimestamp":null,"labels":{"app":"a"}},"spec":{"image":"v1"}}"#;
    const FROM_1_34: &str = r#"{"metadata":{"labels":{"app":"a"}},"spec":{"image":"v1"}}"#;
    const REORDERED: &str = r#"{ "spec": {"image": "v1"}, "metadata": {"labels": {"app": "a"}} }"#;
    const WITH_NEW_DEFAULT: &str = r#"{"metadata":{"labels":{"app":"a"}},"spec":{"image":"v1","new":true}}"#;
    const FIXED: &str = r#"{"metadata":{"labels":{"app":"a"}},"spec":{"image":"v2"}}"#;

    fn observe(earlier: DeploymentState, (template, generation): (&str, i64)) -> DeploymentState {
        let TemplateHashes { current, equivalents } = TemplateHashes::of(template, generation, earlier);
        let rollout = RolloutState { equivalent_template_hashes: equivalents, ..RolloutState::default() };
        DeploymentState { replicas: 0, generation, template_hash: current, rollout: Some(rollout) }
    }

    fn is_known_as(state: &DeploymentState, hash: &String) -> bool {
        state.template_hash == *hash || state.rollout.as_ref().unwrap().equivalent_template_hashes.contains(hash)
    }

    #[test]
    fn template_keeps_its_hash_until_someone_changes_it() {
        let of_first_release =
            DeploymentState { generation: 1, template_hash: short_hash(BEFORE_1_34), ..DeploymentState::default() };
        let of_this_release = observe(DeploymentState::default(), (BEFORE_1_34, 1));
        for first in [of_first_release, of_this_release] {
            for (versions, is_same) in [
                (&[(BEFORE_1_34, 2)][..], true),
                (&[(FROM_1_34, 2)], true),
                (&[(FROM_1_34, 1), (REORDERED, 2)], true),
                (&[(WITH_NEW_DEFAULT, 1), (WITH_NEW_DEFAULT, 2)], true),
                (&[(FIXED, 2)], false),
                (&[(FROM_1_34, 1), (FIXED, 2), (FIXED, 3)], false),
            ] {
                let last = versions.iter().copied().fold(first.clone(), observe);
                assert_eq!(is_known_as(&last, &first.template_hash), is_same, "{versions:?}");
                assert_eq!(observe(last.clone(), versions[versions.len() - 1]), last, "{versions:?}");
            }
        }
    }

    #[test]
    fn hash_of_the_first_release_is_known_with_no_earlier_observation() {
        for (then, now) in [(BEFORE_1_34, FROM_1_34), (BEFORE_1_34, BEFORE_1_34), (FROM_1_34, FROM_1_34)] {
            assert!(is_known_as(&observe(DeploymentState::default(), (now, 5)), &short_hash(then)));
        }
    }
}
