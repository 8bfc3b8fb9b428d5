//! Connects the rules to the reconcile loop: which entries wake which key.
//!
//! One key takes all signals in, and is the only one that adds to windows. So a batch of signals is one commit, with no
//! conflicts among them. The other keys read the windows with no guard, unless they delete one.

mod intake;
mod judging;
mod publishing;
mod sending;
mod staged;

use std::{sync::Arc, time::Duration};

use muster_api::{Time, store::NodeState};
use muster_model::{
    Decision, Domain, Follow, Kind, Route, View,
    kinds::{Findings, Notifications},
    signal::{SIGNAL_FEED, Signal},
};

pub(crate) use self::sending::WAITS_BETWEEN_REPEATS;
use self::{
    intake::{EVERY, Start, zone_link},
    sending::{queue_links, told_link},
};
use crate::{
    routes::Routes,
    rules::{
        alarm::Alarm,
        incident::Incident,
        outbox::{Call, Outbox, Receipt},
        report::Topic,
        series::Series,
        suspect_node::{ClusterWindow, NodeWindow},
        telling::Telling,
    },
};

pub(crate) struct FindingsDomain {
    pub routes: Arc<Routes>,
    /// How long an alarm usually waits before it is told.
    pub wait: Duration,
}

/// Each key has the id of its memo.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The queue of signals.
    Intake,
    Incident(String),
    Node(String),
    Series(String),
    Alarm(String),
    Outbox(String),
}

impl Domain for FindingsDomain {
    type Key = Key;
    type Effect = Call;
    /// Each route has a turn of its own, so that one that hangs holds up no other.
    const CONCURRENT_EFFECTS: usize = crate::routes::MOST_ROUTES;

    fn follows(&self) -> Vec<Follow<Key>> {
        let every = || [EVERY.to_owned()];
        vec![
            Follow::memos::<Signal>(|_| Route::to([Key::Intake]).queued()).as_evidence(),
            Follow::notes(SIGNAL_FEED),
            Follow::objects::<NodeState>(move |node| {
                let counted_under = every().into_iter().chain(zone_link(node)).filter(|_| node.is_present());
                Route::default().linked(counted_under.chain([node.name.clone()]))
            })
            .as_detail(),
            Follow::memos::<Start>(|_| Route::default()),
            Follow::memos::<ClusterWindow>(|_| Route::default()),
            Follow::memos::<NodeWindow>(move |window| Route::to([Key::Node(window.id.clone())]).linked(every())),
            Follow::memos::<Series>(|series| Route::to([Key::Series(series.id.clone())])),
            Follow::memos::<Incident>(|incident| {
                Route::to([Key::Incident(incident.id.clone())]).linked(incident.stuck_uids().cloned())
            }),
            Follow::records::<Findings>(|finding| {
                Route::default().linked((!Findings::is_ended(finding)).then(|| Topic::of(finding).to_string()))
            }),
            Follow::memos::<Alarm>(move |alarm| {
                Route::to([Key::Alarm(alarm.id.clone())]).linked(alarm.covers.iter().cloned().chain(every()))
            }),
            Follow::memos::<Telling>(|telling| {
                let told = || telling.routes.iter().filter(|it| it.open_notice().is_some()).map(|it| &it.route);
                let keys = told().cloned().map(Key::Outbox).chain([Key::Alarm(telling.id.clone())]);
                Route::to(keys).linked(told().map(|route| told_link(route)))
            }),
            Follow::records::<Notifications>(|notification| match Notifications::is_ended(notification) {
                true => Route::default(),
                false => Route::to([Key::Outbox(notification.route.clone())]).linked(queue_links(notification)),
            }),
            Follow::memos::<Outbox>(|outbox| Route::to([Key::Outbox(outbox.id.clone())])),
            Follow::memos::<Receipt>(|receipt| Route::to([Key::Outbox(receipt.id.clone())])),
        ]
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Call> {
        let choices = self.routes.choices();
        let now: Time = view.status().latest_commit.unwrap_or_default();
        match key {
            Key::Intake => intake::decide(&choices, now, view),
            Key::Incident(id) => judging::incident(id, &choices, now, view),
            Key::Node(name) => judging::node(name, &choices, now, view),
            Key::Series(id) => judging::series(id, &choices, now, view),
            Key::Alarm(id) => sending::tell(id, &choices, self.wait, now, view),
            Key::Outbox(route) => sending::deliver(route, &choices, self.wait, now, view),
        }
    }
}
