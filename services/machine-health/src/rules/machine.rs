//! What the records of all three sorts of machine share.

use muster_api::{
    Time,
    v1::{
        Machine, MachineFailure,
        machine::{Health, Phase},
    },
};

/// Whether a machine exists and is not being deleted.
pub(crate) fn is_active(machine: &Machine) -> bool {
    !matches!(machine.phase(), Phase::Deleting | Phase::Deleted | Phase::Lost)
}

pub(super) fn end_as_lost(machine: Machine, reason: String, message: String) -> Machine {
    let (phase, health) = (Phase::Lost.into(), Health::Unknown.into());
    Machine { phase, health, reason, message, end_time: None, advice: String::new(), ..machine }
}

pub(super) fn failure(machine: &Machine, reason: &str, message: &str, time: Option<Time>) -> MachineFailure {
    let (reason, message) = (reason.to_owned(), message.to_owned());
    MachineFailure { time, reason, message, machine: machine.name.clone(), machine_uid: machine.uid.clone() }
}
