//! The manifest of the copy that runs a tracked Job, PipelineRun or Workflow again.
//!
//! The original is read from the cluster when the copy is made, so Muster stores none of its variables or parameters.

use muster_api::{store::Observation, v1::Build};
use muster_model::{
    Target,
    marks::{HELD_ANNOTATION, RETRY_OF_ANNOTATION},
};
use serde_json::{Map, Value, json};

use super::hold;
use crate::template::avoid_node;

/// The labels and annotations whose keys begin like this are about one object, or are its controller's to set.
const NOT_COPIED: [&str; 12] = [
    "batch.kubernetes.io/",
    "chains.tekton.dev/",
    "controller-uid",
    "job-name",
    "kubectl.kubernetes.io/last-applied-configuration",
    "results.tekton.dev/",
    "workflows.argoproj.io/completed",
    "workflows.argoproj.io/creator",
    "workflows.argoproj.io/cron-workflow",
    "workflows.argoproj.io/phase",
    "workflows.argoproj.io/scheduled-time",
    "workflows.argoproj.io/workflow-archiving-status",
];
/// How long the copy of a Job stays after its end, if the original's controller would have removed the original.
const ORPHAN_TTL_SECONDS: u32 = 86_400;

/// The kinds that Muster can copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub(crate) enum Copyable {
    Job,
    PipelineRun,
    Workflow,
}

impl Copyable {
    pub fn of(build: &Build) -> Option<Self> {
        build.source.as_ref()?.kind.parse().ok()
    }

    /// The kind's name in URLs, and its API group.
    pub fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Job => ("jobs", "batch"),
            Self::PipelineRun => ("pipelineruns", "tekton.dev"),
            Self::Workflow => ("workflows", "argoproj.io"),
        }
    }

    /// The merge patch that lets a held copy run.
    pub(super) fn release(self, copy: &Observation) -> Value {
        let spec = match self {
            Self::Job => return hold::release(copy),
            Self::PipelineRun => json!({"status": null}),
            Self::Workflow => json!({"suspend": null}),
        };
        json!({"metadata": {"annotations": {HELD_ANNOTATION: null}}, "spec": spec})
    }
}

/// A kind, in the version that the cluster serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Served {
    pub kind: Copyable,
    pub version: String,
}

/// Which object to copy, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    pub served: Served,
    pub original: Target,
    /// The generation that the original has if nobody has edited its spec.
    pub generation: i64,
    /// The copy's name.
    pub name: String,
    /// The uid of the build that the copy repeats.
    pub build_uid: String,
    /// Empty for none.
    pub avoided_node: String,
}

pub(super) const WAS_EDITED: &str = "its spec was changed after its creation";

/// The name of a build's copy. It is the same each time, so the API server refuses a second copy while the first exists.
pub(super) fn name(build: &Build) -> String {
    const STEM_CHARACTERS: usize = 44;
    let is_copy = build.retry_number > 0;
    let stem = build.name.rsplit_once("-retry-").filter(|_| is_copy).map_or(build.name.as_str(), |(stem, _)| stem);
    let stem: String = stem.chars().take(STEM_CHARACTERS).collect();
    let suffix: String = build.uid.chars().take(5).collect();
    format!("{}-retry-{suffix}", stem.trim_end_matches(['-', '.']))
}

impl Order {
    /// The held copy of `original`. The error says why there can be none.
    pub fn manifest(&self, original: &Value) -> Result<Value, &'static str> {
        let metadata = &original["metadata"];
        if metadata["generation"] != self.generation {
            return Err(WAS_EDITED);
        }
        let mut annotations = copied_marks(&metadata["annotations"]);
        annotations.insert(RETRY_OF_ANNOTATION.to_owned(), json!(self.build_uid));
        annotations.insert(HELD_ANNOTATION.to_owned(), json!("true"));
        // The copy goes when the original's owners do. None of them controls it, since none of them made it.
        let owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        let as_plain_owner = |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["name"], "uid": it["uid"]});
        let mut copy = json!({
            "apiVersion": original["apiVersion"],
            "kind": original["kind"],
            "metadata": {
                "namespace": metadata["namespace"],
                "name": self.name,
                "labels": copied_marks(&metadata["labels"]),
                "annotations": annotations,
                "ownerReferences": owners.iter().map(as_plain_owner).collect::<Value>(),
            },
            "spec": original["spec"].as_object().ok_or("it has no spec")?,
        });

        let spec = &mut copy["spec"];
        match self.served.kind {
            Copyable::Job if spec["manualSelector"] == true => return Err("a copy would take over its Job's pods"),
            Copyable::Job => {
                spec.as_object_mut().and_then(|spec| spec.remove("selector"));
                spec["template"]["metadata"]["labels"] = copied_marks(&spec["template"]["metadata"]["labels"]).into();
                if spec["ttlSecondsAfterFinished"].is_null() && !owners.is_empty() {
                    spec["ttlSecondsAfterFinished"] = json!(ORPHAN_TTL_SECONDS);
                }
                spec["suspend"] = json!(true);
                avoid_node(spec, &["template", "spec"], &self.avoided_node);
                return Ok(hold::hold(copy));
            }
            Copyable::PipelineRun => {
                spec["status"] = json!("PipelineRunPending");
                let is_v1 = self.served.version == "v1";
                let pod_template: &[&str] = if is_v1 { &["taskRunTemplate", "podTemplate"] } else { &["podTemplate"] };
                avoid_node(spec, pod_template, &self.avoided_node);
            }
            Copyable::Workflow => {
                spec["suspend"] = json!(true);
                // An affinity here would replace the one in the WorkflowTemplate.
                if spec["workflowTemplateRef"].is_null() {
                    avoid_node(spec, &[], &self.avoided_node);
                }
            }
        }
        Ok(copy)
    }
}

fn copied_marks(marks: &Value) -> Map<String, Value> {
    let mut marks = marks.as_object().cloned().unwrap_or_default();
    marks.retain(|key, _| !NOT_COPIED.iter().any(|start| key.starts_with(start)));
    marks
}
