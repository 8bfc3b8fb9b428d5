//! A pool's thresholds: their defaults, their bounds, and reading them from annotations.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use muster_api::{
    duration,
    v1::{PoolSettings, WorkerPool},
};
use muster_text::{parse_duration, quote, show_duration};

const LENGTHS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 86_400);

enum Slot {
    /// A duration, and its default in seconds.
    Length(fn(&mut PoolSettings) -> &mut Option<prost_types::Duration>, u64),
    /// A count, its default and its bounds.
    Count(fn(&mut PoolSettings) -> &mut Option<i32>, i32, RangeInclusive<i32>),
    /// A switch that is off by default.
    Switch(fn(&mut PoolSettings) -> &mut Option<bool>),
}

const SLOTS: [(&str, Slot); 8] = [
    ("start_timeout", Slot::Length(|settings| &mut settings.start_timeout, 600)),
    ("heartbeat_period", Slot::Length(|settings| &mut settings.heartbeat_period, 10)),
    ("heartbeat_timeout", Slot::Length(|settings| &mut settings.heartbeat_timeout, 120)),
    ("stop_grace", Slot::Length(|settings| &mut settings.stop_grace, 600)),
    // A worker keeps sixteen restarts.
    ("crash_loop_restarts", Slot::Count(|settings| &mut settings.crash_loop_restarts, 5, 0..=15)),
    ("crash_loop_window", Slot::Length(|settings| &mut settings.crash_loop_window, 600)),
    ("max_replacements", Slot::Count(|settings| &mut settings.max_replacements, 2, 1..=100)),
    ("halt_on_crash_loop", Slot::Switch(|settings| &mut settings.halt_on_crash_loop)),
];

impl Slot {
    fn fill_default(&self, settings: &mut PoolSettings) {
        match self {
            Self::Length(at, seconds) => {
                *at(settings) = at(settings).or(Some(duration::to_proto(Duration::from_secs(*seconds))))
            }
            Self::Count(at, default, _) => *at(settings) = at(settings).or(Some(*default)),
            Self::Switch(at) => *at(settings) = at(settings).or(Some(false)),
        }
    }

    fn expected(&self) -> String {
        match self {
            Self::Length(..) => "a duration from 1s to 30d".to_owned(),
            Self::Count(.., bounds) => format!("a count from {} to {}", bounds.start(), bounds.end()),
            Self::Switch(_) => "true or false".to_owned(),
        }
    }

    fn is_within_bounds(&self, mut settings: PoolSettings) -> bool {
        match self {
            Self::Length(at, _) => at(&mut settings)
                .is_none_or(|given| duration::from_proto(Some(given)).is_some_and(|given| LENGTHS.contains(&given))),
            Self::Count(at, _, bounds) => at(&mut settings).is_none_or(|given| bounds.contains(&given)),
            Self::Switch(_) => true,
        }
    }

    fn read(&self, mut settings: PoolSettings, text: &str) -> Option<PoolSettings> {
        match self {
            Self::Length(at, _) => *at(&mut settings) = Some(duration::to_proto(parse_duration(text).ok()?)),
            Self::Count(at, ..) => *at(&mut settings) = Some(text.trim().parse().ok()?),
            Self::Switch(at) => *at(&mut settings) = Some(text.trim().to_lowercase().parse().ok()?),
        }
        self.is_within_bounds(settings).then_some(settings)
    }
}

fn with_defaults(mut settings: PoolSettings) -> PoolSettings {
    SLOTS.iter().for_each(|(_, slot)| slot.fill_default(&mut settings));
    settings
}

/// Says what is wrong with settings, if anything is.
pub(crate) fn check(settings: &PoolSettings) -> Result<(), String> {
    if let Some((name, slot)) = SLOTS.iter().find(|(_, slot)| !slot.is_within_bounds(*settings)) {
        return Err(format!("{name} must be {}", slot.expected()));
    }
    let Limits { heartbeat_period: period, heartbeat_timeout: timeout, .. } = Limits::from(*settings);
    if timeout > period {
        Ok(())
    } else {
        Err(format!(
            "heartbeat_timeout ({}) must be longer than heartbeat_period ({})",
            show_duration(timeout),
            show_duration(period)
        ))
    }
}

/// The settings in force, and what is wrong with the annotations that were passed over.
pub(super) fn effective(set: PoolSettings, annotations: &BTreeMap<String, String>) -> (PoolSettings, Vec<String>) {
    let (mut settings, mut problems) = (set, Vec::new());
    for (name, slot) in &SLOTS {
        let key = format!("muster.dev/{}", name.replace('_', "-"));
        let Some(text) = annotations.get(&key) else { continue };
        match slot.read(settings, text) {
            Some(read) => settings = read,
            None => problems.push(format!("{key} is {}, not {}.", quote(text), slot.expected())),
        }
    }
    if let Err(problem) = check(&settings) {
        (settings.heartbeat_period, settings.heartbeat_timeout) = (set.heartbeat_period, set.heartbeat_timeout);
        problems.push(format!("With the annotations, {problem}."));
    }
    (with_defaults(settings), problems)
}

/// Settings as rules use them.
pub(crate) struct Limits {
    pub start_timeout: Duration,
    pub heartbeat_period: Duration,
    pub heartbeat_timeout: Duration,
    pub stop_grace: Duration,
    pub crash_loop_restarts: usize,
    pub crash_loop_window: Duration,
    pub max_replacements: usize,
    pub halt_on_crash_loop: bool,
}

impl Limits {
    /// Those of a pool, or the defaults.
    pub(crate) fn of(pool: Option<&WorkerPool>) -> Self {
        pool.and_then(|pool| pool.effective_settings).unwrap_or_default().into()
    }
}

impl From<PoolSettings> for Limits {
    fn from(settings: PoolSettings) -> Self {
        let settings = with_defaults(settings);
        let length = |length| duration::from_proto(length).unwrap_or_default();
        let count = |count: Option<i32>| count.and_then(|count| count.try_into().ok()).unwrap_or_default();
        Self {
            start_timeout: length(settings.start_timeout),
            heartbeat_period: length(settings.heartbeat_period),
            heartbeat_timeout: length(settings.heartbeat_timeout),
            stop_grace: length(settings.stop_grace),
            crash_loop_restarts: count(settings.crash_loop_restarts),
            crash_loop_window: length(settings.crash_loop_window),
            max_replacements: count(settings.max_replacements),
            halt_on_crash_loop: settings.halt_on_crash_loop(),
        }
    }
}
