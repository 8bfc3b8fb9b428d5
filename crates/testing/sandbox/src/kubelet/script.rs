//! What a pod's annotations and command tell the simulated kubelet.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use muster_text::parse_duration;

use crate::manifests::{MISSING_TAG, SCRIPT_PREFIX};

/// What a pod's containers do.
pub(super) struct Script<'a> {
    pod: &'a Pod,
    pub spec: &'a PodSpec,
}

impl<'a> Script<'a> {
    pub(super) fn of(pod: &'a Pod) -> Option<Self> {
        Some(Self { pod, spec: pod.spec.as_ref()? })
    }

    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.pod
            .annotations()
            .get(&format!("{SCRIPT_PREFIX}{key}"))
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// The number after `word` in the first container's command, so that `sh -c 'sleep 5; exit 3'` does what it says.
    fn number_in_command(&self, word: &str) -> Option<u32> {
        let words = self.commands().flat_map(|command| command.split(' '));
        words.skip_while(|found| *found != word).nth(1)?.parse().ok()
    }

    /// The first container's command and arguments, split at each semicolon.
    fn commands(&self) -> impl Iterator<Item = &str> {
        let first = self.spec.containers.first().into_iter();
        let parts = first.flat_map(|container| container.command.iter().chain(&container.args).flatten());
        parts.flat_map(|part| part.split(';')).map(str::trim)
    }

    /// What each run of each container prints.
    pub(super) fn log(&self) -> String {
        let echoed = self.commands().filter_map(|command| command.strip_prefix("echo "));
        let lines = echoed.map(|words| format!("{}\n", words.trim_matches(['"', '\''])));
        self.value("log").map_or_else(|| lines.collect(), str::to_owned)
    }

    /// How long the containers run. `None` for ever.
    pub(super) fn run_for(&self) -> Option<Duration> {
        match (self.value("run-for"), self.number_in_command("sleep")) {
            (Some(text), _) => parse_duration(text).ok(),
            (None, Some(seconds)) => Some(Duration::from_secs(seconds.into())),
            (None, None) => {
                (self.restart_policy() != "Always" || self.exit_code() != 0).then_some(Duration::from_secs(2))
            }
        }
    }

    pub(super) fn exit_code(&self) -> u32 {
        self.value("exit-code")
            .and_then(|code| code.parse().ok())
            .or_else(|| self.number_in_command("exit"))
            .unwrap_or(0)
    }

    /// The image of the first container, if it cannot be pulled.
    pub(super) fn missing_image(&self) -> Option<&'a String> {
        self.spec.containers.first()?.image.as_ref().filter(|image| image.ends_with(MISSING_TAG))
    }

    /// The Node that the pod of a DaemonSet names in its affinity.
    pub(super) fn required_node(&self) -> Option<&'a String> {
        let affinity = self.spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        terms.first()?.match_fields.as_ref()?.first()?.values.as_ref()?.first()
    }

    pub(super) fn restart_policy(&self) -> &str {
        self.spec.restart_policy.as_deref().unwrap_or("Always")
    }
}
