//! What folding does for every source, shown with pods.

use muster_api::{Time, store::PodState};
use muster_observe::{FoldContext, Folded, Unidentified, find_source};
use prost::Message;
use serde_json::{Value, json};

fn pod(version: u32) -> Value {
    json!({
        "metadata": {
            "uid": "u", "name": "p", "resourceVersion": version.to_string(),
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "annotations": {"muster.dev/ignore": "no", "ci/link": "kept", "last-applied": "hunter2"},
            "managedFields": [{"manager": "hunter2"}],
        },
        "spec": {"nodeName": "n", "containers": [{"name": "c", "args": ["hunter2"], "env": [{"value": "hunter2"}]}]},
    })
}

fn see(object: &Value, earlier: Option<&Folded>) -> Result<Folded, Unidentified> {
    let context = FoldContext {
        hash_key: &[],
        group: "",
        deleted: false,
        listed: false,
        now: Time::default(),
        annotations: &["ci/link".into()],
    };
    let (pods, _) = find_source("v1", "Pod").unwrap();
    pods.fold(&object.to_string(), context, &|_| earlier.map(|folded| folded.observation.clone()))
}

#[test]
fn only_what_the_rules_need_is_kept() {
    let observation = see(&pod(1), None).unwrap().observation;
    assert_eq!(observation.annotations.keys().collect::<Vec<_>>(), ["ci/link", "muster.dev/ignore"]);
    assert!(!String::from_utf8_lossy(&observation.encode_to_vec()).contains("hunter2"));
}

#[test]
fn a_version_that_differs_in_nothing_kept_is_no_change() {
    let first = see(&pod(1), None).unwrap();
    let second = see(&pod(2), Some(&first)).unwrap();
    assert_eq!((first.changed, second.changed, second.version.as_str()), (true, false, "2"));
    assert_eq!(second.observation, first.observation);
}

#[test]
fn a_version_older_than_the_observation_starts_it_afresh() {
    let mut failed = pod(9);
    failed["status"] = json!({"phase": "Failed"});
    let failed = see(&failed, None).unwrap();
    let has_failed = |version| {
        PodState::decode(see(&pod(version), Some(&failed)).unwrap().observation.state).unwrap().failed.is_some()
    };
    assert_eq!((has_failed(10), has_failed(8)), (true, false));
}

#[test]
fn an_object_that_cannot_be_parsed_keeps_its_state_until_it_can() {
    let first = see(&pod(1), None).unwrap();
    let mut huge = pod(2);
    huge["metadata"]["labels"] = (0..10_000).map(|n| (format!("label-{n}"), "x".repeat(40))).collect();
    let mut garbled = pod(2);
    garbled["status"] = json!({"conditions": "none"});

    for (object, error) in [(huge, "over the limit"), (garbled, "expected a sequence")] {
        let broken = see(&object, Some(&first)).unwrap();
        assert!(broken.observation.unreadable.contains(error), "{}", broken.observation.unreadable);
        let mut in_a_watch = object.clone();
        in_a_watch["kind"] = json!("Pod");
        assert!(!see(&in_a_watch, Some(&broken)).unwrap().changed);
        assert_eq!(broken.observation.state, first.observation.state);
        assert_eq!(see(&pod(3), Some(&broken)).unwrap().observation.unreadable, "");
    }
}

#[test]
fn an_object_with_no_uid_is_not_identified() {
    for object in [json!({"metadata": {"name": "p"}}), json!({"metadata": {"uid": 7}}), json!([]), json!(null)] {
        assert!(see(&object, None).is_err(), "{object}");
    }
}
