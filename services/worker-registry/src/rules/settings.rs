//! A pool's thresholds: their defaults, their bounds, and reading them from annotations.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use muster_api::{
    duration,
    v1::{PoolSettings, WorkerPool},
};
use muster_text::{parse_duration, quote, show_duration};

const DURATION_BOUNDS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 86_400);

/// The type of a setting, and the function that finds its field.
enum Setting {
    /// A duration, and its default in seconds.
    Duration(fn(&mut PoolSettings) -> &mut Option<prost_types::Duration>, u64),
    /// A count, its default and its bounds.
    Count(fn(&mut PoolSettings) -> &mut Option<i32>, i32, RangeInclusive<i32>),
    /// A flag that is off by default.
    Flag(fn(&mut PoolSettings) -> &mut Option<bool>),
}

const SETTINGS: [(&str, Setting); 8] = [
    ("start_timeout", Setting::Duration(|settings| &mut settings.start_timeout, 600)),
    ("heartbeat_period", Setting::Duration(|settings| &mut settings.heartbeat_period, 10)),
    ("heartbeat_timeout", Setting::Duration(|settings| &mut settings.heartbeat_timeout, 120)),
    ("stop_grace", Setting::Duration(|settings| &mut settings.stop_grace, 600)),
    // A record keeps 16 restarts, so it could not show that a higher threshold was exceeded.
    ("crash_loop_restarts", Setting::Count(|settings| &mut settings.crash_loop_restarts, 5, 0..=15)),
    ("crash_loop_window", Setting::Duration(|settings| &mut settings.crash_loop_window, 600)),
    ("max_replacements", Setting::Count(|settings| &mut settings.max_replacements, 2, 1..=100)),
    ("halt_on_crash_loop", Setting::Flag(|settings| &mut settings.halt_on_crash_loop)),
];

impl Setting {
    fn fill_default(&self, settings: &mut PoolSettings) {
        match self {
            Self::Duration(field, seconds) => {
                *field(settings) = field(settings).or(Some(duration::to_proto(Duration::from_secs(*seconds))))
            }
            Self::Count(field, default, _) => *field(settings) = field(settings).or(Some(*default)),
            Self::Flag(field) => *field(settings) = field(settings).or(Some(false)),
        }
    }

    fn expected(&self) -> String {
        match self {
            Self::Duration(..) => "a duration from 1s to 30d".to_owned(),
            Self::Count(.., bounds) => format!("a count from {} to {}", bounds.start(), bounds.end()),
            Self::Flag(_) => "true or false".to_owned(),
        }
    }

    fn is_within_bounds(&self, mut settings: PoolSettings) -> bool {
        match self {
            Self::Duration(field, _) => field(&mut settings).is_none_or(|given| {
                duration::from_proto(Some(given)).is_some_and(|given| DURATION_BOUNDS.contains(&given))
            }),
            Self::Count(field, _, bounds) => field(&mut settings).is_none_or(|given| bounds.contains(&given)),
            Self::Flag(_) => true,
        }
    }

    /// `settings` with this setting taken from `text`. `None` if the text is malformed or out of bounds.
    fn parse_into(&self, mut settings: PoolSettings, text: &str) -> Option<PoolSettings> {
        match self {
            Self::Duration(field, _) => *field(&mut settings) = Some(duration::to_proto(parse_duration(text).ok()?)),
            Self::Count(field, ..) => *field(&mut settings) = Some(text.trim().parse().ok()?),
            Self::Flag(field) => *field(&mut settings) = Some(text.trim().to_lowercase().parse().ok()?),
        }
        self.is_within_bounds(settings).then_some(settings)
    }
}

fn with_defaults(mut settings: PoolSettings) -> PoolSettings {
    SETTINGS.iter().for_each(|(_, setting)| setting.fill_default(&mut settings));
    settings
}

/// Says what is wrong with settings, if anything is.
pub(super) fn check(settings: &PoolSettings) -> Result<(), String> {
    if let Some((name, setting)) = SETTINGS.iter().find(|(_, setting)| !setting.is_within_bounds(*settings)) {
        return Err(format!("{name} must be {}", setting.expected()));
    }
    let Limits { heartbeat_period: period, heartbeat_timeout: timeout, .. } = Limits::from(*settings);
    if timeout <= period {
        let [timeout, period] = [timeout, period].map(show_duration);
        return Err(format!("heartbeat_timeout ({timeout}) must be longer than heartbeat_period ({period})"));
    }
    Ok(())
}

/// The settings in force, and an error for each annotation that was ignored.
/// An annotation overrides the setting that a caller `set`, which overrides the default.
pub(super) fn effective(set: PoolSettings, annotations: &BTreeMap<String, String>) -> (PoolSettings, Vec<String>) {
    let mut settings = set;
    let mut errors = Vec::new();
    for (name, setting) in &SETTINGS {
        let key = format!("muster.dev/{}", name.replace('_', "-"));
        let Some(text) = annotations.get(&key) else { continue };
        match setting.parse_into(settings, text) {
            Some(parsed) => settings = parsed,
            None => errors.push(format!("{key} is {}, not {}.", quote(text), setting.expected())),
        }
    }
    if let Err(error) = check(&settings) {
        settings.heartbeat_period = set.heartbeat_period;
        settings.heartbeat_timeout = set.heartbeat_timeout;
        errors.push(format!("With the annotations, {error}."));
    }
    (with_defaults(settings), errors)
}

/// Settings with the defaults filled in, in the types that rules compute with.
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
    /// A pool's effective settings, or the defaults if there is no pool.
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
