//! Machines as the store and filters see them.

use muster_api::{
    store::Key,
    v1::{
        Machine,
        machine::{Health, Phase},
    },
};
use muster_model::{Field, Kind, record_header};
use strum::VariantNames;

pub(crate) struct Machines;

impl Kind for Machines {
    type Record = Machine;
    const NAME: &'static str = "machine";
    const NAMESPACED: bool = false;
    const FIELDS: &'static [Field<Machine>] = &[
        Field::Choice("health", Health::VARIANTS.split_at(1).1, |machine| Some(machine.health().as_str_name())),
        Field::Text("node.name", |machine| Some(&machine.node.as_ref()?.name)),
        Field::Text("node.uid", |machine| Some(&machine.node.as_ref()?.uid)),
        Field::Text("provider_id", |machine| Some(&machine.provider_id)),
        Field::Time("unready_time", |machine| machine.unready_time),
        Field::Time("end_time", |machine| machine.end_time),
    ];
    record_header!(Phase);

    fn is_ended(machine: &Machine) -> bool {
        matches!(machine.phase(), Phase::Deleted | Phase::Lost)
    }

    fn subject(machine: &Machine) -> Option<Key> {
        machine.node.as_ref().map(|node| Key::new(&node.kind, &node.uid))
    }
}
