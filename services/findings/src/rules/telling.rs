//! When an alarm is told to a route, and when its end is.
//!
//! ```text
//!  alarm ──▶ Waiting ──the wait is over──▶ Told ──no alarm──▶ Clearing ──the hold is over──▶ Quiet
//!             │  ▲                          ▲───────alarm──────┘
//!             ▼  │
//!            Covered   (another alarm, such as a finding's, stands for this one)
//! ```
//!
//! The wait lets a shared cause gather, and lets a brief problem pass untold. The hold damps flapping, and doubles each
//! time that the problem comes back.

use std::time::Duration;

use muster_api::Time;
use muster_model::Proof;

use super::alarm::{Alarm, Notice};

/// The hold is this many times the usual wait at first.
const FIRST_HOLD: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;
/// A problem that comes back within this many times the usual wait after its end was told is flapping too.
const MEMORY: u32 = 120;

/// How far one alarm has been told to each route.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Telling {
    /// The id of the alarm.
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, repeated, tag = "2")]
    pub routes: Vec<Progress>,
}

muster_model::memo!(Telling, "telling");

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Progress {
    #[prost(string, tag = "1")]
    pub route: String,
    #[prost(enumeration = "Stage", tag = "2")]
    pub stage: i32,
    /// When it came into its stage.
    #[prost(message, optional, tag = "3")]
    pub since: Option<Time>,
    /// What the route has been told.
    #[prost(message, optional, tag = "4")]
    pub told: Option<Notice>,
    /// The uid of the record that another alarm stood for.
    #[prost(string, tag = "5")]
    pub covered_uid: String,
    /// How often the problem has come back.
    #[prost(uint32, tag = "6")]
    pub flaps: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum Stage {
    Waiting = 0,
    Covered = 1,
    Told = 2,
    Clearing = 3,
    Quiet = 4,
}

/// The times that the rule goes by.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// The store's clock, to date a new stage.
    pub now: Time,
    /// Every signal up to this time has been taken in. A wait ends by this, so that it never ends inside a backlog.
    pub taken_in: Proof,
    /// The usual wait.
    pub wait: Duration,
}

/// A notification that is to be made.
pub(crate) struct Message {
    pub notice: Notice,
    pub resolves: bool,
}

/// The next state of one route.
#[derive(Default)]
pub(crate) struct Step {
    /// `None` if there is nothing more to remember.
    pub progress: Option<Progress>,
    pub message: Option<Message>,
    pub deadline: Option<Time>,
}

impl Progress {
    pub fn new(route: &str, now: Time) -> Self {
        Self { route: route.to_owned(), since: Some(now), ..Self::default() }
    }

    /// What the route takes to be open.
    pub fn open_notice(&self) -> Option<&Notice> {
        self.told.as_ref().filter(|_| matches!(self.stage(), Stage::Told | Stage::Clearing))
    }

    /// `is_covered` says that the route gets another alarm that stands for this one.
    pub fn step(self, alarm: Option<&Alarm>, is_covered: bool, clock: Clock) -> Step {
        let notice = alarm.and_then(|alarm| alarm.notice_for(&self.route));
        let since = self.since.unwrap_or_default();
        let enter = |stage: Stage, progress| Self { stage: stage.into(), since: Some(clock.now), ..progress };
        let stay = |progress, deadline| Step { progress: Some(progress), message: None, deadline };
        let send =
            |progress, notice, resolves| Step { message: Some(Message { notice, resolves }), ..stay(progress, None) };

        let Some((alarm, notice)) = alarm.zip(notice) else {
            let hold = clock.wait * FIRST_HOLD * 2_u32.pow(self.flaps.min(MOST_DOUBLINGS));
            return match (self.stage(), self.told.clone()) {
                (Stage::Told, _) => stay(enter(Stage::Clearing, self), None),
                (Stage::Clearing, Some(told)) if clock.taken_in.reaches(since + hold) => {
                    send(Self { told: None, ..enter(Stage::Quiet, self) }, told, true)
                }
                (Stage::Clearing, _) => stay(self, Some(since + hold)),
                (Stage::Quiet, _) if !clock.taken_in.reaches(since + clock.wait * MEMORY) => {
                    stay(self, Some(since + clock.wait * MEMORY))
                }
                _ => Step::default(),
            };
        };
        let due = since + clock.wait * alarm.patience.max(1);
        // A failure stays told by its finding after that is resolved. A problem that outlasts its finding is told itself.
        let stays_covered = is_covered || (alarm.lapse_time.is_some() && self.covered_uid == notice.uid);
        let is_worse = self.told.as_ref().is_some_and(|told| notice.severity() > told.severity());
        match self.stage() {
            Stage::Waiting | Stage::Covered if stays_covered => {
                stay(Self { stage: Stage::Covered.into(), covered_uid: notice.uid.clone(), ..self }, None)
            }
            Stage::Covered => stay(enter(Stage::Waiting, self), None),
            Stage::Waiting if clock.taken_in.reaches(due) => {
                send(Self { told: Some(notice.clone()), ..enter(Stage::Told, self) }, notice.clone(), false)
            }
            Stage::Waiting => stay(self, Some(due)),
            Stage::Told | Stage::Clearing if is_worse && !is_covered => {
                send(Self { told: Some(notice.clone()), ..enter(Stage::Told, self) }, notice.clone(), false)
            }
            // Only the words may change. Alertmanager knows an alert by all the rest.
            Stage::Told => {
                let reworded = |told| Notice { title: notice.title.clone(), cause: notice.cause.clone(), ..told };
                stay(Self { told: self.told.clone().map(reworded), ..self }, None)
            }
            Stage::Clearing => stay(Self { flaps: self.flaps + 1, ..enter(Stage::Told, self) }, None),
            Stage::Quiet => stay(Self { flaps: self.flaps + 1, ..enter(Stage::Waiting, self) }, None),
        }
    }
}
