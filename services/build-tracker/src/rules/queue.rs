//! Why a suspended build waits, if Kueue holds it.

use muster_api::store::{AdmissionState, Observation};
use muster_text::sentence;

use super::hold;

/// Says why a source of some `kind` is suspended.
pub(super) fn describe(kind: &str, source: &Observation, admission: Option<&AdmissionState>) -> String {
    let queue = admission.map(|admission| &admission.queue).filter(|queue| !queue.is_empty()).or(hold::queue(source));
    let Some(queue) = queue else { return format!("The {kind} is suspended.") };
    let waiting = admission.and_then(|admission| admission.waiting.as_ref()).map_or("", |cause| &cause.message);
    match admission.and_then(|admission| admission.eviction.as_ref()) {
        Some(eviction) => {
            let evicted = sentence(format!("Kueue stopped the {kind} ({})", eviction.reason), &eviction.message);
            format!("{evicted} {}", sentence(format!("It waits in the queue {queue}"), waiting))
        }
        None => sentence(format!("The {kind} is suspended until Kueue admits it from the queue {queue}"), waiting),
    }
}

/// The words in which a preemption names the Workload that caused it, and the UID of that Workload.
pub(crate) fn preemptor(eviction: &str) -> Option<(&str, &str)> {
    let start = eviction.find("a workload (UID: ")?;
    let words = &eviction[start..=start + eviction[start..].find(')')?];
    Some((words, words.split([' ', ',', ')']).nth(3)?))
}
