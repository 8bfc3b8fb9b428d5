//! Finding the build that had a pod, from the pod's name.

use muster_api::v1::Build;

/// A generated name is at most this many characters of its owner's name, and then five random ones.
const GENERATED_PREFIX: usize = 58;

/// Which of a build's attempts had the pod of this name, counted from 1.
pub fn attempt_of_pod(build: &Build, pod: &str) -> Option<u32> {
    let mut numbered = (1..).zip(&build.attempts);
    numbered.find(|(_, attempt)| attempt.pod.as_ref().is_some_and(|it| it.name == pod)).map(|(number, _)| number)
}

/// The names that the owner of a pod may have, the likeliest first: the pod's name up to each of its dashes.
pub fn owner_names(pod: &str) -> impl Iterator<Item = &str> {
    pod.rmatch_indices('-').map(|(at, _)| &pod[..at]).take(12)
}

/// Filters for the builds that may have had a pod, the likeliest first. Only a build's attempts prove that it did.
///
/// `pod` must be a DNS name.
pub fn owner_filters(pod: &str) -> Vec<String> {
    let names = std::iter::once(pod).chain(owner_names(pod));
    let mut filters: Vec<_> = names.map(|name| format!("name = \"{name}\"")).collect();
    // A long name is cut short to make room for an index and the random characters.
    let cut = pod.get(..GENERATED_PREFIX - 12).filter(|_| pod.len() > GENERATED_PREFIX);
    filters.extend(cut.map(|start| format!("name = \"{start}*\"")));
    filters
}
