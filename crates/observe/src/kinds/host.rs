//! Metal3's BareMetalHosts.

use muster_api::{
    Time,
    store::{HostState, Observation},
    text::clip,
};
use muster_model::host::Stage;
use serde::Deserialize;

use crate::{
    fold::{Api, Life, Reduce},
    object::{NAME_BYTES, Reference, Unread, cause, push_recent},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    consumer_ref: Option<Reference>,
    image: Option<Unread>,
    custom_deploy: Option<Unread>,
    externally_provisioned: bool,
    /// Read only to be kept out of error messages.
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

/// A message with no URL in it, since one may hold a password, and with no word that names the BMC.
fn without_addresses(message: &str, bmc: &Bmc) -> String {
    let authority = bmc.address.rsplit("://").next().and_then(|rest| rest.split('/').next()?.rsplit('@').next());
    let host = authority.and_then(|authority| match authority.strip_prefix('[') {
        Some(ipv6) => ipv6.split(']').next(),
        None => authority.split(':').next(),
    });
    let is_address =
        |word: &str| word.contains("://") || host.is_some_and(|host| !host.is_empty() && word.contains(host));
    message
        .split_whitespace()
        .map(|word| if is_address(word) { "[address]" } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}

impl Reduce for HostState {
    const API: Api = Api::Custom(&["v1alpha1"]);
    const PLURAL: &'static str = "baremetalhosts";
    type Spec = Spec;
    type Status = Status;

    fn reduce(spec: Spec, status: Status, earlier: Self, life: &Life) -> Self {
        let changed_at = Some(status.last_updated.unwrap_or(life.now));
        let has_error = !status.error_type.is_empty() || !status.error_message.is_empty();
        let lasting = earlier.error.filter(|_| status.error_count <= earlier.error_count);
        let since = lasting.as_ref().map_or(changed_at, |error| error.time);
        let error =
            has_error.then(|| cause(&status.error_type, &without_addresses(&status.error_message, &spec.bmc), since));
        let mut errors = earlier.errors;
        if let Some(error) = error.clone().filter(|_| lasting.is_none()) {
            push_recent(&mut errors, error);
        }

        let (provision_time, deprovision_time) = match Stage::of(&status.provisioning.state) {
            Stage::Provisioned => (earlier.provision_time.or(changed_at), earlier.deprovision_time),
            stage if stage.is_wiped() && earlier.provision_time.is_some() => (None, changed_at),
            _ => (earlier.provision_time, earlier.deprovision_time),
        };
        let hardware = status.hardware.unwrap_or_default();
        let mut ips: Vec<_> = hardware.nics.into_iter().map(|nic| clip(nic.ip, NAME_BYTES)).take(256).collect();
        ips.retain(|ip| !ip.is_empty());
        let consumer_api_version = spec.consumer_ref.as_ref().map(|consumer| consumer.api_version.clone());
        let is_marked = |annotation: &str| life.annotations.contains_key(annotation);
        Self {
            state: clip(status.provisioning.state, NAME_BYTES),
            consumer_api_version: clip(consumer_api_version.unwrap_or_default(), NAME_BYTES),
            consumer: spec.consumer_ref.map(Into::into),
            has_image: spec.image.is_some() || spec.custom_deploy.is_some(),
            externally_provisioned: spec.externally_provisioned,
            paused: is_marked("baremetalhost.metal3.io/paused"),
            detached: is_marked("baremetalhost.metal3.io/detached") || status.operational_status == "detached",
            marked_unhealthy: is_marked("capi.metal3.io/unhealthy"),
            powered_on: status.powered_on,
            error,
            error_count: status.error_count,
            errors,
            hostname: clip(hardware.hostname, NAME_BYTES),
            ips,
            provision_time,
            deprovision_time,
        }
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
