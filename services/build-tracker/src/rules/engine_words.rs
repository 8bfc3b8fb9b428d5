//! The cause of a run's failure in the words of its engine. They count where the pod says less, or was never seen.

use muster_api::v1::{Build, Step};
use muster_causes::{CauseRule, KubeReason, Symptoms, pod};
use muster_text::sentence;

use super::steps::is_timeout;

/// How the kubelet words an eviction. Argo, and Tekton before 2026, pass on only these words.
const EVICTION_WORDS: [&str; 6] = [
    "The node was low on resource",
    "The node had condition",
    "imminent node shutdown",
    "exceeded its local ephemeral storage limit",
    "ephemeral local storage usage exceeds",
    "Usage of EmptyDir volume",
];

/// The id of a cause in the table, and a sentence that says it.
pub(super) type Found = (String, String);

/// The cause that the engine names for the failing step, or else for the run. `build.message` has the engine's words.
pub(super) fn named_cause(build: &Build, step: Option<&Step>) -> Option<Found> {
    let of_step = step.and_then(|step| Some((id_of(&step.reason, &step.message)?, describe(step, build))));
    of_step.or_else(|| Some((id_of(&build.reason, &build.message)?, build.message.clone())))
}

/// The cause in a step's exit code. A Node that fails also brings about 137, 143 and 255, so those say nothing.
pub(super) fn exit_cause(step: &Step) -> Option<Found> {
    // Argo before 3.0 gives the code only in words.
    let in_words = || step.message.strip_prefix("failed with exit code ")?.parse().ok();
    let code = step.exit_code.or_else(in_words).filter(|code| !matches!(code, 137 | 143 | 255))?;
    Some(("NonZeroExit".to_owned(), format!("The step {} exited with code {code}.", step.name)))
}

/// A step's failure, in the engine's words.
pub(super) fn describe(step: &Step, build: &Build) -> String {
    match step.message.as_str() {
        "" if is_timeout(&step.reason) || is_timeout(&build.reason) || step.reason == STEP_TIMEOUT => {
            format!("The step {} ran out of time.", step.name)
        }
        "" if step.reason == KubeReason::OOMKilled => format!("The step {} was OOMKilled.", step.name),
        "" => build.message.clone(),
        words => sentence(format!("The step {} failed", step.name), words),
    }
}

/// Tekton's reason for a step that passed its own timeout. The step then exits with 1.
const STEP_TIMEOUT: &str = "TimeoutExceeded";

fn id_of(reason: &str, words: &str) -> Option<String> {
    let id = match reason {
        _ if is_timeout(reason) || reason == STEP_TIMEOUT => "DeadlineExceeded",
        "StepOOM" | "SidecarOOM" | "OutOfMemoryKilled" => "OOMKilled",
        "PodEvicted" | "BuildPodEvicted" => "Evicted",
        "BuildPodDeleted" => "PodDeleted",
        "TaskRunImagePullFailed" => "ImagePullBackOff",
        "FailedCreate" | "PodAdmissionFailed" | "PodCreationFailed" | "CannotCreateBuildPod" => {
            return Some(pod::creation_failure(words, None).reason);
        }
        _ if CauseRule::find(reason, &Symptoms::of(words)).is_some() => reason,
        _ if EVICTION_WORDS.iter().any(|phrase| words.contains(phrase)) => "Evicted",
        _ if words.contains("OOMKilled") => "OOMKilled",
        _ => return None,
    };
    Some(id.to_owned())
}
