//! kubectl's words for kinds of object, and the records that stand for those objects.

use muster_api::v1::{Build, Machine, Worker, WorkerPool};
use muster_model::kinds::{KindInfo, Record};

/// A kind of Kubernetes object that has records.
pub(crate) struct ObjectKind {
    /// What kubectl takes or prints for it. The first is the singular, and the second the plural.
    pub words: &'static [&'static str],
    pub record: &'static KindInfo,
    /// The filter for the records of such objects. Empty if all records of the kind are.
    pub filter: &'static str,
    /// The record's field that has the object's name.
    pub name_field: &'static str,
}

const fn named_alike(words: &'static [&'static str], record: &'static KindInfo, filter: &'static str) -> ObjectKind {
    ObjectKind { words, record, filter, name_field: "name" }
}

pub(crate) const OBJECT_KINDS: &[ObjectKind] = &[
    named_alike(&["job", "jobs", "job.batch"], Build::INFO, "source.kind = Job"),
    named_alike(&["jobset", "jobsets"], Build::INFO, "source.kind = JobSet"),
    named_alike(&["pipelinerun", "pipelineruns", "pr"], Build::INFO, "source.kind = PipelineRun"),
    named_alike(&["taskrun", "taskruns", "tr"], Build::INFO, "source.kind = TaskRun"),
    named_alike(&["workflow", "workflows", "wf"], Build::INFO, "source.kind = Workflow"),
    named_alike(
        &["deployment", "deployments", "deploy", "deployment.apps"],
        WorkerPool::INFO,
        "workload.kind = Deployment",
    ),
    named_alike(
        &["statefulset", "statefulsets", "sts", "statefulset.apps"],
        WorkerPool::INFO,
        "workload.kind = StatefulSet",
    ),
    named_alike(&["daemonset", "daemonsets", "ds", "daemonset.apps"], WorkerPool::INFO, "workload.kind = DaemonSet"),
    named_alike(&["nodeclaim", "nodeclaims"], Machine::INFO, "source.kind = NodeClaim"),
    ObjectKind {
        words: &["node", "nodes", "no"],
        record: Machine::INFO,
        filter: "node.name != \"\"",
        name_field: "node.name",
    },
    ObjectKind { words: &["pod", "pods", "po"], record: Worker::INFO, filter: "", name_field: "pod.name" },
];

impl ObjectKind {
    pub(crate) fn named(word: &str) -> Option<&'static Self> {
        OBJECT_KINDS.iter().find(|kind| kind.words.iter().any(|known| known.eq_ignore_ascii_case(word)))
    }

    /// A pod is a worker, or else an attempt of a build.
    pub(crate) fn is_pod(&self) -> bool {
        self.record == Worker::INFO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_means_two_things_and_every_filter_is_valid() {
        let mut words: Vec<_> = OBJECT_KINDS.iter().flat_map(|kind| kind.words).collect();
        assert!(words.iter().all(|word| crate::select::parse_kind(word).is_err()));
        let count = words.len();
        words.sort();
        words.dedup();
        assert_eq!(words.len(), count);
        for kind in OBJECT_KINDS {
            let fields: Vec<_> = (kind.record.filter_fields)().into_iter().map(|(name, _)| name).collect();
            let used = kind.filter.split(' ').take(1).chain([kind.name_field]).filter(|field| !field.is_empty());
            used.for_each(|field| assert!(fields.contains(&field), "{field}"));
        }
    }
}
