//! Runs every source on its fixture.

use std::collections::BTreeSet;

use muster_api::{DESCRIPTORS, Time};
use muster_observe::{FoldContext, SOURCES, find_source};
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde::Deserialize;
use serde_json::Value;

/// The contents of `fixtures/PLURAL.yaml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixture {
    object: Value,
    /// The name of the state's message in `proto/muster/store/v1`.
    message: String,
    /// The expected state, in protobuf's JSON form.
    state: Value,
}

#[test]
fn every_source_reduces_its_fixture_to_the_expected_state() {
    let descriptors = DescriptorPool::decode(DESCRIPTORS).unwrap();
    let now: Time = "2026-03-01T14:00:00Z".parse().unwrap();
    let mut mismatches = Vec::new();
    for source in SOURCES {
        let path = format!("{}/fixtures/{}.yaml", env!("CARGO_MANIFEST_DIR"), source.plural);
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        let Fixture { object, message, state } = serde_saphyr::from_str(&text).unwrap();

        let found = find_source(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
        let (found, group) = found.unwrap_or_else(|| panic!("{path}: no source has this apiVersion and kind"));
        assert_eq!(found.plural, source.plural, "{path}");

        let context = FoldContext { hash_key: &[], group, deleted: false, listed: true, now, annotations: &[] };
        let observation = source.fold(&object.to_string(), context, &|_| None).unwrap().observation;
        assert_eq!(observation.unreadable, "", "{path}");
        let descriptor = descriptors.get_message_by_name(&format!("muster.store.v1.{message}")).unwrap();
        let actual = DynamicMessage::decode(descriptor, observation.state.clone()).unwrap();
        let actual = serde_json::to_value(actual).unwrap();
        if actual != state {
            mismatches.push(format!("{path}: the state is {actual}"));
        }

        let again = source.fold(&object.to_string(), context, &|_| Some(observation.clone())).unwrap();
        assert!(!again.changed, "{path}: the same version counts as a change");
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn no_two_sources_share_a_feed() {
    let feeds = SOURCES.iter().flat_map(|source| source.groups.iter().map(|group| source.feed(group, "")));
    let keys: Vec<_> = feeds.map(|feed| muster_model::feed::key(&feed)).collect();
    assert_eq!(keys.iter().collect::<BTreeSet<_>>().len(), keys.len());
}

#[test]
fn a_kind_of_the_same_name_in_another_group_has_no_source() {
    assert!(find_source("batch/v1", "Job").is_some());
    assert!(find_source("batch.example.com/v1", "Job").is_none());
}
