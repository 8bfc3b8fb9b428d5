//! Telling which kinds a dump has only some of. An object that such a dump lacks may well exist.
//!
//! `kubectl get nodes a b` prints the same List as `kubectl get nodes` would if there were no others. So the form in
//! which objects were saved counts, and so does what the other objects say of those that are missing.

use std::collections::BTreeSet;

use muster_api::{
    store::{HostState, MachineState, NodeState, PodState},
    v1::{Machine, MachineSet, ObjectReference},
};
use muster_model::ObjectState;

use crate::check::{dump::Form, evidence::Evidence};

/// The Nodes or hosts that other objects name, and that the dump lacks.
#[derive(Default)]
pub(crate) struct Missing {
    /// The uids of the machines that name one.
    pub machines: BTreeSet<String>,
    names: BTreeSet<String>,
    /// Whether they may only have been left out of the dump. If not, they have been deleted.
    pub is_narrowed: bool,
}

impl Missing {
    pub(crate) fn nodes(evidence: &Evidence, machines: &[Machine]) -> Self {
        let present = evidence.names::<NodeState>();
        // The Node of a machine in another cluster is not expected in this dump.
        let mut missing = Self::named_by(machines, &present, |it| it.node.as_ref().filter(|_| !it.node_is_remote));
        let mut is_one_alive = false;
        for pod in evidence.objects::<PodState>().filter(|pod| pod.is_present()) {
            if !pod.state.node.is_empty() && !present.contains(&pod.state.node) {
                is_one_alive |= pod.state.ready && pod.delete_time.is_none();
                missing.names.insert(pod.state.node);
            }
        }
        // One bare Node is what `kubectl get node NAME` prints.
        let is_one_bare_node = present.len() == 1 && evidence.form(NodeState::KIND) == Some(Form::Bare);
        missing.is_narrowed = (is_one_alive && !present.is_empty() && !evidence.is_live())
            || is_one_bare_node
            || missing.suggests_narrowing(evidence.form(NodeState::KIND), present.len());
        missing
    }

    pub(crate) fn hosts(evidence: &Evidence, machines: &[Machine]) -> Self {
        let present = evidence.names::<HostState>();
        let mut missing = Self::named_by(machines, &present, |machine| machine.host.as_ref());
        missing.is_narrowed = missing.suggests_narrowing(evidence.form(HostState::KIND), present.len());
        missing
    }

    fn named_by(
        machines: &[Machine],
        present: &BTreeSet<String>,
        reference: impl Fn(&Machine) -> Option<&ObjectReference>,
    ) -> Self {
        let mut missing = Self::default();
        for machine in machines {
            if let Some(named) = reference(machine).filter(|named| !present.contains(&named.name)) {
                missing.machines.insert(machine.uid.clone());
                missing.names.insert(named.name.clone());
            }
        }
        missing
    }

    fn suggests_narrowing(&self, form: Option<Form>, present: usize) -> bool {
        match form {
            Some(Form::Bare) => !self.names.is_empty(),
            // Deletions leave a few dangling names. A List that lacks half of all the names was more likely narrowed.
            Some(Form::List) => self.names.len() >= present,
            Some(Form::WholeList) | None => false,
        }
    }

    /// What the report should say about it, if anything. `kind` is the kind that is missing.
    pub(crate) fn sentence(&self, evidence: &Evidence, kind: &str) -> Option<String> {
        const SHOWN: usize = 10;
        let mut names = self.names.iter().take(SHOWN).cloned().collect::<Vec<_>>().join(", ");
        if self.names.len() > SHOWN {
            names += &format!(" and {} more", self.names.len() - SHOWN);
        }
        if self.names.is_empty() {
            None
        } else if self.is_narrowed {
            Some(format!(
                "The dump seems to have only some of the {kind}s, so what became of these is not known: {names}."
            ))
        } else {
            (evidence.form(kind) == Some(Form::List)).then(|| {
                format!("The dump's list of {kind}s is taken to be whole, so these count as deleted: {names}.")
            })
        }
    }
}

/// Whether Machines were saved one by one, and are fewer than their sets want.
pub(crate) fn has_only_some_machines(evidence: &Evidence, sets: &[MachineSet]) -> bool {
    let wanted: i64 = sets.iter().map(|set| i64::from(set.replicas)).sum();
    let present = i64::try_from(evidence.objects::<MachineState>().count()).unwrap_or(i64::MAX);
    evidence.form(MachineState::KIND) == Some(Form::Bare) && present < wanted
}
