//! What the rules read. Each Node is decided by itself, under its UID.

use std::convert::Infallible;

use muster_api::store::NodeState;
use muster_model::{Decision, Domain, Follow, Route, Scope, Uid, View, tracked_uid};

use crate::{record::Machines, rules};

#[derive(Default)]
pub(crate) struct MachineDomain {
    pub scope: Scope,
}

impl Domain for MachineDomain {
    type Key = Uid;
    type Effect = Infallible;

    fn follows(&self) -> Vec<Follow<Uid>> {
        vec![
            Follow::objects::<NodeState>(|node| Route::to([node.uid.as_str().into()])),
            Follow::records::<Machines>(|machine| {
                Route::to(machine.node.as_ref().map(|node| node.uid.as_str().into()))
            }),
        ]
    }

    fn decide(&self, node_uid: &Uid, view: &mut View<'_>) -> Decision<Infallible> {
        let node = view.seen::<NodeState>(node_uid).unless(|node| self.scope.exclusion(node));
        let machine = view.record::<Machines>(&tracked_uid::<Machines>(node_uid));
        let now = view.proven::<NodeState>("");
        view.decision::<Machines, _, _>(rules::decide(machine, &node, now), node.last())
    }
}
