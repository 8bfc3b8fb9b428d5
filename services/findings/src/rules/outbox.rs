//! When a route's notifications are sent, sent again or given up.
//!
//! A route is sent one notification at a time, oldest first, so an end never overtakes its opening. The effect that sends
//! one stores a [`Receipt`]. A crash before that makes it go again, under the same id.

use std::{fmt, time::Duration};

use muster_api::{
    Time,
    v1::{Notification, notification::Phase},
};

use super::{alarm::Notice, telling::Message};

const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A notification that has not been delivered in this time is given up. It is also the longest `Retry-After` that is kept to.
const LIFE: Duration = Duration::from_secs(86_400);
/// The oldest notifications of a route are given up if more than this many wait.
const MOST_WAITING: usize = 5000;

#[derive(Clone, Copy, strum::Display)]
pub(crate) enum Reason {
    Queued,
    Retrying,
    Delivered,
    Rejected,
    Expired,
    QueueFull,
    RouteRemoved,
}

/// The state of one route.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Outbox {
    /// The route's name.
    #[prost(string, tag = "1")]
    pub id: String,
    /// How many calls in a row have failed.
    #[prost(uint32, tag = "2")]
    pub failures: u32,
    /// The route is not called before this time.
    #[prost(message, optional, tag = "3")]
    pub pause_end: Option<Time>,
    /// When the open problems were last sent again.
    #[prost(message, optional, tag = "4")]
    pub repeat_time: Option<Time>,
}

muster_model::memo!(Outbox, "outbox");

/// What became of the latest call to a route.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Receipt {
    /// The route's name.
    #[prost(string, tag = "1")]
    pub id: String,
    /// The uid of the notification. Empty if the call repeated the open problems.
    #[prost(string, tag = "2")]
    pub notification_uid: String,
    /// Why the call failed. Empty if it worked.
    #[prost(string, tag = "3")]
    pub error: String,
    /// True if the route refused this very message, so that sending it again cannot help.
    #[prost(bool, tag = "4")]
    pub is_rejection: bool,
    /// What `Retry-After` asked for.
    #[prost(uint64, tag = "5")]
    pub retry_after_seconds: u64,
}

muster_model::memo!(Receipt, "receipt");

/// One call to a route.
#[derive(Clone, PartialEq)]
pub(crate) struct Call {
    pub route: String,
    /// The uid of the notification. Empty if the call repeats the open problems.
    pub id: String,
    pub notices: Vec<Notice>,
    pub resolves: bool,
    /// Tells this call from the one before it. The loop does not repeat an effect that is the same.
    pub turn: (u32, Option<Time>),
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "notify {} {}", self.route, self.id)
    }
}

pub(crate) fn queue(uid: String, route: &str, Message { notice, resolves }: &Message, now: Time) -> Notification {
    let queued = Notification {
        namespace: notice.namespace.clone(),
        name: format!("{route}-{}", uid.chars().take(8).collect::<String>()),
        uid,
        create_time: Some(now),
        route: route.to_owned(),
        about_kind: notice.kind.clone(),
        about_name: notice.name.clone(),
        about_uid: notice.uid.clone(),
        resolves: *resolves,
        ..Notification::default()
    };
    enter(queued, Reason::Queued, "It waits for its turn.".to_owned(), now)
}

fn enter(notification: Notification, reason: Reason, message: String, now: Time) -> Notification {
    let phase = match reason {
        Reason::Queued | Reason::Retrying => Phase::Pending,
        Reason::Delivered => Phase::Delivered,
        _ => Phase::Failed,
    };
    let observe_time = if notification.phase() == phase { notification.observe_time } else { Some(now) };
    let end_time = Some(now).filter(|_| phase != Phase::Pending);
    Notification { phase: phase.into(), reason: reason.to_string(), message, observe_time, end_time, ..notification }
}

/// A notification after a call that sent it.
pub(crate) fn after_call(mut notification: Notification, receipt: &Receipt, now: Time) -> Notification {
    notification.attempt_count = notification.attempt_count.saturating_add(1);
    let (reason, message) = match receipt.error.as_str() {
        "" => (Reason::Delivered, "The route has taken it.".to_owned()),
        error if receipt.is_rejection => (Reason::Rejected, format!("The route refuses this message: {error}.")),
        error => (Reason::Retrying, format!("The route did not take it: {error}. Muster keeps trying.")),
    };
    enter(notification, reason, message, now)
}

/// The oldest notification of a route as FAILED, if it is to be given up. `waiting` counts all of the route's.
pub(crate) fn give_up(oldest: &Notification, has_route: bool, waiting: usize, now: Time) -> Option<Notification> {
    let (reason, why) = match () {
        () if !has_route => (Reason::RouteRemoved, "The route no longer exists, or no longer covers this record."),
        () if waiting > MOST_WAITING => (Reason::QueueFull, "Too many newer notifications wait for the route."),
        () if oldest.create_time.unwrap_or_default() + LIFE < now => {
            (Reason::Expired, "The route did not take it in a day.")
        }
        () => return None,
    };
    Some(enter(oldest.clone(), reason, why.to_owned(), now))
}

impl Outbox {
    pub fn note(&mut self, receipt: &Receipt, now: Time) {
        if receipt.notification_uid.is_empty() {
            self.repeat_time = Some(now);
        }
        if receipt.error.is_empty() || receipt.is_rejection {
            (self.failures, self.pause_end) = (0, None);
            return;
        }
        let backoff = (FIRST_BACKOFF * 2_u32.pow(self.failures.min(16))).min(LONGEST_BACKOFF);
        self.failures = self.failures.saturating_add(1);
        self.pause_end = Some(now + backoff.max(Duration::from_secs(receipt.retry_after_seconds).min(LIFE)));
    }
}
