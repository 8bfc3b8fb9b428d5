//! The image that a build made, which a container names in its termination message.

use muster_api::v1::{Attempt, Build, attempt::Phase};

use super::Pod;

/// Notes the image of a build that has succeeded, or says that there is none where one was to be expected.
pub(super) fn note(build: &mut Build, pods: &[Pod]) {
    let succeeded = pods.iter().rev().filter(|pod| pod.state.succeeded.is_some());
    // A pod's last state may be pruned before its Job's verdict arrives, and then only its attempt is left.
    let is_of_a_pod = |attempt: &Attempt| pods.iter().any(|pod| attempt.pod == Some(pod.reference()));
    let kept =
        build.attempts.iter().rev().filter(|attempt| attempt.phase() == Phase::Succeeded && !is_of_a_pod(attempt));
    let mut messages = succeeded
        .flat_map(|pod| pod.state.containers.iter().rev())
        .filter_map(|container| Some(&container.terminated.as_ref()?.message))
        .chain(kept.filter(|_| build.output_image.is_empty()).map(|attempt| &attempt.termination_message));
    if let Some(image) = messages.find_map(|message| named_in(message)).map(str::to_owned) {
        build.output_image = image;
    }
    let tried = build.attempts.iter().any(|attempt| attempt.termination_message.contains("sha256:"));
    build.message += match build.output_image.is_empty() {
        true if tried => " There is no image: the digest in its termination message is malformed.",
        true if build.managed => " There is no image: its termination message has no digest.",
        _ => "",
    };
}

/// The last line that is a digest, or an image name with a digest, and nothing else.
fn named_in(message: &str) -> Option<&str> {
    message.trim_start_matches('\u{feff}').lines().map(str::trim).rfind(|line| match line.split_once('@') {
        Some((name, digest)) => is_name(name) && is_digest(digest),
        None => is_digest(line),
    })
}

fn is_digest(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    matches!(text.split_once(':'), Some((algorithm, digits)) if is_hex(digits) && matches!((algorithm, digits.len()), ("sha256", 64) | ("sha512", 128)))
}

/// `[host[:port]/]path[:tag]`
fn is_name(text: &str) -> bool {
    let made_of = |part: &str, inner: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || inner.contains(c))
    };
    let (host, rest) =
        text.split_once('/').filter(|(first, _)| first.contains(['.', ':'])).unwrap_or(("localhost", text));
    let (host, port) = host.split_once(':').unwrap_or((host, "443"));
    let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
    let is_tag = (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    let is_path = path.split('/').all(|part| made_of(part, "._-")) && path == path.to_lowercase();
    text.len() <= 384 && made_of(host, ".-") && port.parse::<u16>().is_ok() && is_path && is_tag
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
