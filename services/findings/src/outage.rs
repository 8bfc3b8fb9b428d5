//! Telling of an outage of the store. Nothing can be stored then, so this works from memory and leaves no record.

use std::time::Duration;

use futures::future::join_all;
use muster_api::Time;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    deliver::Courier,
    domain::WAITS_BETWEEN_REPEATS,
    rules::{
        alarm::{Alarm, Fault, Notice, PATIENCE_WITH_MUSTER},
        choice::Choice,
        outbox::Call,
    },
};

/// A store that takes longer than this to answer is down.
pub(crate) const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the end of an outage is sent to a route that does not take it.
const TRIES_TO_RESOLVE: u32 = 10;

/// Why the store cannot be used, or `None` while it can.
type Outage = watch::Receiver<Option<String>>;

/// Runs for ever. `wait` is how long an alarm usually waits, and `tick` how often the outage is looked at.
pub(crate) async fn tell(mut outage: Outage, courier: &Courier, wait: Duration, tick: Duration) {
    while outage.wait_for(Option::is_some).await.is_ok() {
        let start_time = Time::from(jiff::Timestamp::now());
        let is_brief =
            tokio::time::timeout(wait * PATIENCE_WITH_MUSTER, outage.wait_for(Option::is_none)).await.is_ok();
        let Some(cause) = outage.borrow().clone().filter(|_| !is_brief) else { continue };

        let (notice, choices) =
            (Notice::of_muster(Fault::StoreDown, &cause, Some(start_time)), courier.routes.choices());
        let alarm = Alarm::of_muster(notice.clone(), &choices).unwrap_or_default();
        let wanting = choices.iter().filter(|choice| alarm.notice_for(&choice.name).is_some());
        let telling = join_all(wanting.map(|choice| tell_route(choice, &notice, &outage, courier, wait, tick)));
        let repeating = join_all(choices.iter().map(|choice| repeat_open_alerts(choice, &outage, courier, wait)));
        tokio::join!(telling, repeating);
    }
}

/// Keeps the alerts that were open from expiring, until the outage is over.
async fn repeat_open_alerts(choice: &Choice, outage: &Outage, courier: &Courier, wait: Duration) {
    // The outage has lasted for a while by now. An open alert was last sent up to one repeat before it began.
    let age = STORE_TIMEOUT * 2 + wait * (PATIENCE_WITH_MUSTER + 2 * WAITS_BETWEEN_REPEATS);
    let mut notices = courier.open_alerts.of_route(&choice.name, age);
    notices.retain(|notice| notice.is_within(choice) && notice.alarm_id != Fault::StoreDown.to_string());
    let call =
        Call { route: choice.name.clone(), id: String::new(), notices, resolves: false, turn: Default::default() };
    while outage.borrow().is_some() && !call.notices.is_empty() {
        courier.send(&call, None).await;
        sleep(wait * WAITS_BETWEEN_REPEATS).await;
    }
}

/// Returns once the outage is over, and the route has been told so if it was told of the outage.
async fn tell_route(
    choice: &Choice,
    notice: &Notice,
    outage: &Outage,
    courier: &Courier,
    wait: Duration,
    tick: Duration,
) {
    let call = |resolves| Call {
        route: choice.name.clone(),
        id: uuid::Uuid::new_v4().to_string(),
        notices: vec![notice.clone()],
        resolves,
        turn: Default::default(),
    };
    let pause = |retry_after_seconds| wait.max(Duration::from_secs(retry_after_seconds).min(Duration::from_secs(3600)));
    let (opening, mut is_told, mut next) = (call(false), false, Instant::now());
    while outage.borrow().is_some() {
        if (!is_told || choice.needs_repeats) && Instant::now() >= next {
            let receipt = courier.send(&opening, None).await;
            is_told |= receipt.error.is_empty();
            next = Instant::now() + pause(receipt.retry_after_seconds).max(wait * WAITS_BETWEEN_REPEATS);
        }
        sleep(tick).await;
    }
    let end = call(true);
    for _ in (0..TRIES_TO_RESOLVE).filter(|_| is_told) {
        let receipt = courier.send(&end, None).await;
        if receipt.error.is_empty() {
            return;
        }
        sleep(pause(receipt.retry_after_seconds)).await;
    }
}
