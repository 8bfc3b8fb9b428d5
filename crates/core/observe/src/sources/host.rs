//! Metal3's BareMetalHosts.

use muster_api::{
    Time,
    store::{Cause, HostState, Observation},
};
use muster_model::host::{Maintenance, Stage};
use muster_text::clip;
use serde::Deserialize;

use super::future_time::{is_future, plausible_time};
use crate::{
    object::{Ignored, NAME_BYTES, Reference, cause, push_recent},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    consumer_ref: Option<Reference>,
    image: Option<Ignored>,
    custom_deploy: Option<Ignored>,
    externally_provisioned: bool,
    online: Option<bool>,
    disable_power_off: bool,
    /// The management controller. Its address is parsed only so that it can be removed from error messages.
    bmc: Bmc,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bmc {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    provisioning: Provisioning,
    operational_status: String,
    error_type: String,
    error_message: String,
    error_count: i32,
    provisioning_fail_count: i32,
    powered_on: bool,
    last_updated: Option<Time>,
    hardware: Option<Hardware>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Provisioning {
    state: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hardware {
    hostname: String,
    nics: Vec<Nic>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Nic {
    ip: String,
}

impl Bmc {
    /// The host name or IP in the address, which may lack a scheme.
    fn host(&self) -> Option<&str> {
        let after_scheme = self.address.rsplit("://").next()?;
        let host_and_port = after_scheme.split('/').next()?.rsplit('@').next()?;
        match host_and_port.strip_prefix('[') {
            Some(ipv6) => ipv6.split(']').next(),
            None => host_and_port.split(':').next(),
        }
    }
}

/// Masks the BMC's host in a message. It also masks every URL, because a URL may hold a password.
fn without_addresses(message: &str, bmc: &Bmc) -> String {
    let host = bmc.host();
    let is_address =
        |word: &str| word.contains("://") || host.is_some_and(|host| !host.is_empty() && word.contains(host));
    message
        .split_whitespace()
        .map(|word| if is_address(word) { "[address]" } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}

impl Spec {
    fn has_image(&self) -> bool {
        self.image.is_some() || self.custom_deploy.is_some()
    }
}

impl Status {
    /// The operator resets `errorCount` whenever it retries provisioning, and counts those retries in another field.
    fn errors_in_a_row(&self) -> i32 {
        self.error_count.max(self.provisioning_fail_count)
    }
}

/// The unresolved error of a host whose status shows no error. The operator clears the error during each retry.
fn retried_error(spec: &Spec, status: &Status, earlier: &HostState, time: Option<Time>) -> Option<Cause> {
    let is_under_way = match Stage::of(&status.provisioning.state) {
        Stage::Preparing | Stage::Provisioning | Stage::Deprovisioning => true,
        // A host is briefly available between two attempts at provisioning.
        Stage::Available => spec.has_image(),
        _ => false,
    };
    let Some(error) = earlier.error.clone() else {
        let is_first_sight = earlier.state.is_empty();
        let message = "its operator is trying again after an error, and has cleared the message";
        return (is_first_sight && is_under_way && status.errors_in_a_row() > 0).then(|| cause("", message, time));
    };
    // The operator clears a registration error only after reaching the BMC, though it may not reset the count.
    if error.reason.ends_with("registration error") {
        return None;
    }
    let is_unchanged = status.provisioning.state == earlier.state && status.powered_on == earlier.powered_on;
    let is_same_try = is_unchanged && status.error_count > 0;
    // If the count is zero, the step that failed has succeeded, and the host is busy with the next step.
    let is_unfinished = is_under_way && (status.errors_in_a_row() > 0 || error.reason == "provisioning error");
    (is_same_try || is_unfinished).then_some(error)
}

fn is_reboot_annotation(key: &str) -> bool {
    key.split('/').next() == Some("reboot.metal3.io")
}

pub(crate) struct Hosts;

impl Source for Hosts {
    type State = HostState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["metal3.io"], versions: &["v1alpha1"] };
    const PLURAL: &'static str = "baremetalhosts";

    fn reduce(spec: Spec, status: Status, earlier: HostState, context: &Context) -> HostState {
        let changed_at = Some(plausible_time(status.last_updated.unwrap_or(context.now), None, context.now));
        let (has_image, error_count) = (spec.has_image(), status.errors_in_a_row());
        let was_in_maintenance = earlier.has_image && Maintenance::of(&earlier).is_some();

        let shows_error = !status.error_type.is_empty() || !status.error_message.is_empty();
        let mut errors = earlier.errors.clone();
        let error = if shows_error {
            let is_same_error = !earlier.is_retrying && error_count <= earlier.error_count;
            let ongoing = earlier.error.as_ref().filter(|_| is_same_error);
            let since = ongoing.map_or(changed_at, |error| error.time);
            let error = cause(&status.error_type, &without_addresses(&status.error_message, &spec.bmc), since);
            if ongoing.is_none() {
                push_recent(&mut errors, error.clone());
            }
            Some(error)
        } else {
            retried_error(&spec, &status, &earlier, changed_at)
        };
        let is_retrying = error.is_some() && !shows_error;

        // An older Muster may have stored times in the future.
        let provisioned = earlier.provision_time.map(|time| plausible_time(time, None, context.now));
        let deprovisioned = earlier.deprovision_time.filter(|time| !is_future(*time, context.now));
        let (provision_time, deprovision_time) = match Stage::of(&status.provisioning.state) {
            Stage::Provisioned => (provisioned.or(changed_at), deprovisioned),
            stage if stage.is_wiped() && provisioned.is_some() => (None, changed_at),
            _ => (provisioned, deprovisioned),
        };
        let hardware = status.hardware.unwrap_or_default();
        let mut ips: Vec<_> = hardware.nics.into_iter().map(|nic| clip(nic.ip, NAME_BYTES)).take(256).collect();
        ips.retain(|ip| !ip.is_empty());
        let consumer_api_version = spec.consumer_ref.as_ref().map(|consumer| consumer.api_version.clone());
        let is_marked = |annotation: &str| context.annotations.contains_key(annotation);
        let mut host = HostState {
            state: clip(status.provisioning.state, NAME_BYTES),
            consumer_api_version: clip(consumer_api_version.unwrap_or_default(), NAME_BYTES),
            consumer: spec.consumer_ref.map(Into::into),
            has_image,
            externally_provisioned: spec.externally_provisioned,
            paused: is_marked("baremetalhost.metal3.io/paused"),
            detached: is_marked("baremetalhost.metal3.io/detached") || status.operational_status == "detached",
            marked_unhealthy: is_marked("capi.metal3.io/unhealthy"),
            powered_on: status.powered_on,
            error,
            error_count,
            errors,
            hostname: clip(hardware.hostname, NAME_BYTES),
            ips,
            provision_time,
            deprovision_time,
            online: Some(spec.online.unwrap_or(true)),
            servicing: status.operational_status == "servicing",
            power_off_disabled: spec.disable_power_off,
            rebooting: context.annotations.keys().any(|key| is_reboot_annotation(key)),
            resume_time: earlier.resume_time,
            is_retrying,
        };
        if was_in_maintenance && Maintenance::of(&host).is_none() {
            host.resume_time = Some(context.now);
        }
        host
    }

    fn is_written_to(_: &Observation) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_no_url_and_nothing_of_the_bmc() {
        for (address, message) in [
            ("ipmi://10.0.0.5:623", "cannot reach 10.0.0.5:623, retrying"),
            ("redfish://admin:hunter2@[fd00::5]:8000/v1", "cannot reach [fd00::5] retrying"),
            ("10.0.0.5", "cannot reach (10.0.0.5) retrying"),
            ("", "cannot reach https://user:hunter2@images/a.img retrying"),
        ] {
            assert_eq!(without_addresses(message, &Bmc { address: address.into() }), "cannot reach [address] retrying");
        }
    }
}
