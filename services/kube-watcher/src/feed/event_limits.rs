//! Keeping a storm of Events from loading the store, or filling anyone's memory.
//!
//! News about an object is stored at once, up to a number of writes a second. A mere repeat waits for a minute.

use std::time::Duration;

use muster_api::{
    Time,
    store::{EventState, Key, Observation, Write, observation::Presence},
    v1::Event,
};
use muster_model::ObjectState;
use prost::Message;
use tokio::time::Instant;

use super::reader::FeedReader;

/// How long a repeat waits. So an object's repeats cause at most one write in this time.
const REPEAT_DELAY: Duration = Duration::from_secs(60);
const WRITES_PER_SECOND: u64 = 200;
/// An object's Events are forgotten this long after the latest. Records keep their own copies.
const KEPT_FOR: Duration = Duration::from_secs(3600);
/// The most that the observations of Events may take, over all feeds. Each domain service holds some of them too.
const TOTAL_BYTES: usize = 16 << 20;

fn events_of(observation: &Observation) -> Vec<Event> {
    EventState::decode(observation.state.clone()).unwrap_or_default().events
}

/// Whether a rule could decide otherwise for the change from `before` to `after`.
fn is_news(before: &[Event], after: &[Event]) -> bool {
    // Rules compare the latest time of these reasons with a pod's own times.
    let is_timed = |event: &&Event| matches!(event.reason.as_str(), "FailedCreate" | "Killing");
    let has_new_reason = |event: &Event| before.iter().all(|known| known.reason != event.reason);
    after.len() > before.len()
        || after.iter().any(has_new_reason)
        || after.iter().filter(is_timed).any(|event| !before.contains(event))
}

impl FeedReader {
    /// Keeps a changed observation of Events, and stores it now or later.
    pub(super) async fn store_or_delay_events(&mut self, observation: &Observation) {
        let uid = &observation.uid;
        let before = self.objects.get(uid).map(|before| events_of(&before)).unwrap_or_default();
        if !is_news(&before, &events_of(observation)) {
            self.objects.insert(observation);
            self.events.repeats.entry(uid.clone()).or_insert_with(|| Instant::now() + REPEAT_DELAY);
        } else if self.may_write_events() {
            self.write_events(observation).await;
        } else {
            self.objects.insert(observation);
            self.events.unstored_news.insert(uid.clone());
        }
        self.forget_events_over_limit().await;
    }

    /// Renews the allowance of writes, and spends it on what has been waiting.
    pub(super) async fn begin_round_of_events(&mut self) {
        self.events.writes_left = WRITES_PER_SECOND * self.context.settings.watch_round().as_secs();
        let now = Instant::now();
        let due_repeats = self.events.repeats.iter().filter(|(_, due)| **due <= now).map(|(uid, _)| uid);
        for uid in self.events.unstored_news.iter().chain(due_repeats).cloned().collect::<Vec<_>>() {
            self.outbox.wait_for_store().await;
            if !self.may_write_events() {
                break;
            }
            if let Some(observation) = self.objects.get(&uid) {
                self.write_events(&observation).await;
            }
        }
        if now >= self.events.expire_at {
            self.events.expire_at = now + REPEAT_DELAY;
            self.expire_events(self.context.clock.now()).await;
        }
    }

    /// Events never add to a backlog, so they cannot use up the buffer that all feeds share.
    fn may_write_events(&self) -> bool {
        self.events.writes_left > 0 && !self.outbox.is_backed_up()
    }

    async fn write_events(&mut self, observation: &Observation) {
        self.events.writes_left -= 1;
        self.events.forget(&observation.uid);
        self.store(observation).await;
    }

    async fn expire_events(&mut self, now: Time) {
        for (_, uid) in self.objects.by_age().into_iter().take_while(|(changed, _)| *changed + KEPT_FOR < now) {
            if self.outbox.is_backed_up() {
                break;
            }
            self.events.forget(&uid);
            let write = self.objects.end(&uid, Presence::Deleted, now);
            self.publish(write).await;
        }
    }

    /// Deletes the oldest observations if there are too many. They leave no tombstones, which would take as much room.
    pub(super) async fn forget_events_over_limit(&mut self) {
        let limit = TOTAL_BYTES / self.context.settings.feed_namespaces_count();
        if !self.is_of_events() || self.objects.bytes() <= limit {
            return;
        }
        tracing::warn!(namespace = self.feed.namespace, "too many objects have Events; forgetting the oldest");
        for (_, uid) in self.objects.by_age() {
            if self.objects.bytes() <= limit / 10 * 9 {
                break;
            }
            self.events.forget(&uid);
            self.objects.remove(&uid);
            self.outbox.wait_for_store().await;
            self.publish(Some(Write::delete(Key::new(EventState::KIND, &uid)))).await;
        }
    }
}
