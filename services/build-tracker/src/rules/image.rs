//! The image that a build made, which a container names in its termination message.

use muster_api::v1::{Attempt, Build, attempt::Phase};
use oci_spec::distribution::Reference;

use super::observations::Pod;

/// Sets the image of a successful build. If an image was expected and there is none, the build's message says why.
pub(super) fn set_output_image(build: &mut Build, pods: &[Pod]) {
    let succeeded = pods.iter().filter(|pod| pod.state.succeeded.is_some());
    let exits = succeeded.flat_map(|pod| &pod.state.containers).filter_map(|container| container.terminated.as_ref());
    if let Some(image) = exits.rev().find_map(|exit| named_in(&exit.message)) {
        build.output_image = image.to_owned();
    } else if build.output_image.is_empty() {
        // A pod's tombstone may be pruned before its Job's verdict arrives, and then only the pod's attempt is left.
        let has_pod = |attempt: &Attempt| pods.iter().any(|pod| attempt.pod == Some(pod.reference()));
        let pruned = build.attempts.iter().filter(|attempt| attempt.phase() == Phase::Succeeded && !has_pod(attempt));
        let image = pruned.rev().find_map(|attempt| named_in(&attempt.termination_message));
        build.output_image = image.unwrap_or_default().to_owned();
    }
    let mentions_digest = build.attempts.iter().any(|attempt| attempt.termination_message.contains("sha256:"));
    build.message += match build.output_image.is_empty() {
        true if mentions_digest => " There is no image: the digest in its termination message is malformed.",
        true if build.managed => " There is no image: its termination message has no digest.",
        _ => "",
    };
}

/// The last line of `message` that is exactly `DIGEST` or `NAME@DIGEST`.
fn named_in(message: &str) -> Option<&str> {
    message.trim_start_matches('\u{feff}').lines().map(str::trim).rfind(|line| match line.split_once('@') {
        Some((_, digest)) => is_digest(digest) && line.parse::<Reference>().is_ok(),
        None => is_digest(line),
    })
}

fn is_digest(text: &str) -> bool {
    let (algorithm, digits) = text.split_once(':').unwrap_or_default();
    let is_hex = digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_hex && matches!((algorithm, digits.len()), ("sha256", 64) | ("sha512", 128))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_reference_with_a_digest_is_an_image() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for name in ["", "app@", "team/app@", "registry.example:5000/a/b_c:v1.2-RC@"] {
            let image = format!("{name}{digest}");
            for message in [image.clone(), format!("\u{feff}{image}\r\n"), format!("pushing\n  {image}\ndone")] {
                assert_eq!(named_in(&message), Some(image.as_str()));
            }
        }
        for name in ["@", "App@", "a b@", "a//b@", "app:@", "a:b/c@", "https://r.example/app@", "$(reboot)@", "pushed "]
        {
            assert_eq!(named_in(&format!("{name}{digest}")), None, "{name}");
        }
        for bad in ["", "app:latest", &digest[..70], &digest.to_uppercase(), &digest.replace("sha256", "md5")] {
            assert_eq!(named_in(bad), None, "{bad}");
        }
    }
}
