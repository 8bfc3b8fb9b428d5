//! What the rules for telling and for delivery read.

use std::{collections::BTreeSet, time::Duration};

use muster_api::{Time, v1::Notification};
use muster_model::{Decision, Memo, RecordUid, Update, View, derived_uid, kinds::Notifications};
use prost::Message;

use super::intake::CLOCK;
use crate::rules::{
    alarm::{Alarm, Notice},
    choice::Choice,
    outbox::{self, Call, Outbox, Receipt},
    telling::{Clock, Progress, Stage, Telling},
};

/// Open problems are sent again after this many times the usual wait.
pub(crate) const WAITS_BETWEEN_REPEATS: u32 = 2;

/// The link of each telling that a route takes to be open.
pub(super) fn told_link(route: &str) -> String {
    format!("told/{route}")
}

/// The links of a pending notification: its route, and its place in that route's queue.
pub(super) fn queue_links(notification: &Notification) -> [String; 2] {
    let (route, created) = (&notification.route, notification.create_time.unwrap_or_default().micros());
    [route.clone(), format!("{route}/{created:020}")]
}

pub(super) fn tell(id: &str, choices: &[Choice], wait: Duration, now: Time, view: &mut View<'_>) -> Decision<Call> {
    let (alarm, stored) = (view.unguarded_memo::<Alarm>(id), view.guarded_memo::<Telling>(id));
    let clock = Clock { now, taken_in: view.proof_of_feed(CLOCK), wait };
    let mut decision = Decision::default();
    let mut routes = stored.as_ref().map(|telling| telling.routes.clone()).unwrap_or_default();
    for choice in choices.iter().filter(|choice| alarm.as_ref().is_some_and(|it| it.notice_for(&choice.name).is_some()))
    {
        if routes.iter().all(|known| known.route != choice.name) {
            routes.push(Progress::new(&choice.name, now));
        }
    }
    routes.retain(|progress| choices.iter().any(|choice| choice.name == progress.route));

    let lapse_time = alarm.as_ref().and_then(|alarm| alarm.lapse_time);
    let is_all_told = routes.iter().all(|progress| progress.stage() != Stage::Waiting);
    if is_all_told && lapse_time.is_some_and(|time| clock.taken_in.reaches(time)) {
        view.guard_memo::<Alarm>(id);
        decision.writes.extend([Alarm::delete(id)].into_iter().chain(Telling::change(stored.as_ref(), None)));
        return decision;
    }
    decision.wake_at(lapse_time.filter(|_| is_all_told));

    let is_untold = routes.iter().any(|progress| matches!(progress.stage(), Stage::Waiting | Stage::Covered));
    let covered = alarm.as_ref().filter(|_| is_untold).map(|alarm| covered_routes(alarm, view)).unwrap_or_default();
    let mut telling = Telling { id: id.to_owned(), routes: Vec::new() };
    for progress in routes {
        let (route, since) = (progress.route.clone(), progress.since.unwrap_or_default());
        let step = progress.step(alarm.as_ref(), covered.contains(&route), clock);
        decision.wake_at(step.deadline);
        telling.routes.extend(step.progress);
        if let Some(message) = step.message {
            let uid = derived_uid::<Notifications>(&[id, &route, &since.to_string(), &message.resolves.to_string()]);
            let queued = Update::new(outbox::queue(uid, &route, &message, now), Some(now));
            decision.writes.extend(view.write_with_private::<Notifications>(queued, &message.notice.encode_to_vec()));
        }
    }
    decision.writes.extend(Telling::change(stored.as_ref(), Some(&telling).filter(|it| !it.routes.is_empty())));
    decision
}

/// The routes that get another alarm which stands for this one.
fn covered_routes(alarm: &Alarm, view: &mut View<'_>) -> BTreeSet<String> {
    let others = alarm.covered_by.iter().flat_map(|link| view.linked_memos::<Alarm>(link));
    others.filter(|other| other.id != alarm.id).flat_map(|other| other.drafts).flat_map(|draft| draft.routes).collect()
}

pub(super) fn deliver(
    route: &str,
    choices: &[Choice],
    wait: Duration,
    now: Time,
    view: &mut View<'_>,
) -> Decision<Call> {
    let stored = view.guarded_memo::<Outbox>(route);
    let mut outbox = stored.clone().unwrap_or_else(|| Outbox { id: route.to_owned(), ..Outbox::default() });
    let choice = choices.iter().find(|choice| choice.name == route);
    let waiting = view.count_records::<Notifications>(route);
    let oldest = view.peek_records::<Notifications>(&format!("{route}/")).next();
    let mut decision = Decision::default();
    let store = |changed, view: &mut View<'_>| view.write_beside::<Notifications>(Update::new(changed, Some(now)));

    if let Some(receipt) = view.guarded_memo::<Receipt>(route) {
        outbox.note(&receipt, now);
        decision.writes = vec![Receipt::delete(route), outbox.put()];
        let sent = view.guarded_record::<Notifications>(&RecordUid::new(&receipt.notification_uid));
        let sent = sent.filter(|sent| sent.end_time.is_none()).map(|sent| outbox::after_call(sent, &receipt, now));
        decision.writes.extend(sent.into_iter().flat_map(|sent| store(sent, view)));
        return decision;
    }
    let stored_notice =
        oldest.as_ref().map(|oldest| view.guarded_private::<Notifications>(&RecordUid::new(&oldest.uid)));
    let notice = stored_notice.and_then(|bytes| Notice::decode(&bytes[..]).ok()).unwrap_or_default();
    let has_route = choice.is_some_and(|choice| notice.is_within(choice));
    if let Some(failed) = oldest.as_ref().and_then(|oldest| outbox::give_up(oldest, has_route, waiting, now)) {
        decision.writes = store(failed, view);
        return decision;
    }
    let Some(choice) = choice else {
        decision.writes.extend(Outbox::change(stored.as_ref(), None));
        return decision;
    };

    let clock = view.proof_of_feed(CLOCK);
    if let Some(pause_end) = outbox.pause_end.filter(|end| !clock.reaches(*end)) {
        decision.wake_at(Some(pause_end));
        return decision;
    }
    let call = |id: &str, notices, resolves| Call {
        route: route.to_owned(),
        id: id.to_owned(),
        notices,
        resolves,
        turn: (outbox.failures, outbox.repeat_time),
    };
    let has_open = choice.needs_repeats && view.peek_memo_count::<Telling>(&told_link(route)) > 0;
    let repeat_time = has_open.then(|| outbox.repeat_time.unwrap_or_default() + wait * WAITS_BETWEEN_REPEATS);
    // After a failure a notification goes first, so that repeats cannot take every turn of a route that backs off.
    let may_repeat = oldest.is_none() || (outbox.failures == 0 && outbox.repeat_time.is_some());
    if may_repeat && repeat_time.is_some_and(|time| clock.reaches(time)) {
        let tellings = view.linked_memos::<Telling>(&told_link(route));
        let of_route = tellings.iter().flat_map(|telling| &telling.routes).filter(|progress| progress.route == route);
        let open = of_route.filter_map(Progress::open_notice).filter(|notice| notice.is_within(choice));
        decision.effects.push(call("", open.cloned().collect(), false));
    } else if let Some(oldest) = oldest {
        decision.effects.push(call(&oldest.uid, vec![notice], oldest.resolves));
    } else {
        decision.wake_at(repeat_time);
    }
    decision
}
