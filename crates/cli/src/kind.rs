//! What the verbs add to the table of kinds in `muster_model::kinds`.

use muster_model::{
    Kind,
    kinds::{AnyRecord, KindInfo, Pools, Sets},
};
use serde_json::Value;

use crate::json;

/// The filter for builds that have not ended.
pub(crate) const OPEN: &str = "phase = PENDING OR phase = RUNNING OR phase = SUSPENDED";
/// The filter for pools, machines, sets and hosts that have not ended.
pub(crate) const LIVE: &str = "phase != DELETED AND phase != LOST";

/// The counts that a manifest must give, because reading a missing one as 0 would take away what is running.
pub(crate) fn required_counts(kind: &KindInfo) -> &'static [&'static str] {
    match kind.name {
        Sets::NAME => &["replicas"],
        Pools::NAME => &["desired"],
        _ => &[],
    }
}

/// A record as JSON, with the name of its message as `kind`.
pub(crate) fn record_value(record: &dyn AnyRecord) -> anyhow::Result<Value> {
    let kind = record.info();
    let mut value = json::from_bytes(kind.message, &record.to_bytes())?;
    value["kind"] = kind.message.into();
    // Protobuf's JSON leaves out a 0, and `muster apply` must be able to read this back.
    for count in required_counts(kind) {
        if value[count].is_null() {
            value[count] = 0.into();
        }
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    /// The verbs send one message for many methods, which is right only while this holds.
    #[test]
    fn methods_of_one_family_have_the_same_fields() {
        let shape = |name: String, record: &str| -> Vec<_> {
            let message = crate::json::descriptor(&name).unwrap();
            let field = |field: prost_reflect::FieldDescriptor| {
                let is_record = field.kind().as_message().is_some_and(|message| message.name() == record);
                (field.number(), if is_record { "record".to_owned() } else { field.name().to_owned() })
            };
            message.fields().map(field).collect()
        };
        for kind in muster_model::kinds::all() {
            let (message, list) = (kind.message, format!("List{}", kind.message_plural()));
            for end in ["Request", "Response"] {
                assert_eq!(shape(format!("{list}{end}"), message), shape(format!("ListBuilds{end}"), "Build"));
            }
        }
        for message in ["Worker", "Machine", "Rollout", "Finding"] {
            for end in ["Request", "Response"] {
                let mut expected = shape(format!("WatchBuilds{end}"), "Build");
                // The verbs have no use for this one, and skip it.
                expected.extend(((message, end) == ("Machine", "Response")).then(|| (5, "staleness_changed".into())));
                assert_eq!(shape(format!("Watch{message}s{end}"), message), expected);
            }
            assert_eq!(shape(format!("Explain{message}Request"), ""), shape("ExplainBuildRequest".into(), ""));
        }
        for message in ["MachineSet", "MachineHealthPolicy", "WorkerPool"] {
            for verb in ["Get", "Update"].into_iter().chain((message != "WorkerPool").then_some("Create")) {
                let model = shape(format!("{verb}BuildDefinitionRequest"), "BuildDefinition");
                assert_eq!(shape(format!("{verb}{message}Request"), message), model);
            }
        }
    }
}
