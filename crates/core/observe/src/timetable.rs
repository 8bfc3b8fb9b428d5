//! When a CronJob is due, as the CronJob controller reckons it.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, Zoned, tz::TimeZone};
use muster_api::{
    Time,
    store::CronJobState,
    v1::{
        Lapses,
        lapses::{Kind, Run},
    },
};
use muster_text::{parse_duration, quote};

use crate::object::push_recent;

/// The most runs in a row that are counted as missed or skipped.
const MOST_LAPSES: usize = 1000;

/// The times at which a CronJob is due.
pub struct Timetable {
    rule: Rule,
    /// `None` if the CronJob names no zone. The controller then uses its own, which is nearly always UTC.
    zone: Option<TimeZone>,
}

enum Rule {
    Cron(Box<Cron>),
    Every(Duration),
}

impl Timetable {
    /// Reads a CronJob's schedule and time zone. The error says which of them cannot be read.
    pub fn of(cron_job: &CronJobState) -> Result<Self, String> {
        let text = cron_job.schedule.trim();
        let with_zone = ["CRON_TZ=", "TZ="].iter().find_map(|prefix| text.strip_prefix(prefix)?.split_once(' '));
        let (zone, text) = with_zone.unwrap_or((&cron_job.time_zone, text));
        let zone = Some(zone).filter(|zone| !zone.is_empty());
        let read_zone = |zone| TimeZone::get(zone).map_err(|_| format!("Muster knows no time zone {}", quote(zone)));

        let rule = match text.trim().strip_prefix("@every ") {
            Some(period) => parse_duration(period.trim()).ok().filter(|period| !period.is_zero()).map(Rule::Every),
            None => {
                let parser =
                    CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
                let pattern = text.trim().replace("@midnight", "@daily").replace('?', "*");
                parser.build().parse(&pattern).ok().map(|cron| Rule::Cron(Box::new(cron)))
            }
        };
        let rule = rule.ok_or_else(|| format!("Muster cannot read the schedule {}", quote(text)))?;
        Ok(Self { rule, zone: zone.map(read_zone).transpose()? })
    }

    /// The due times after `time`, in order.
    pub fn after(&self, time: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next(time), |due| self.next(*due))
    }

    fn next(&self, time: Time) -> Option<Time> {
        let cron = match &self.rule {
            Rule::Every(period) => return Some(time + *period),
            Rule::Cron(cron) => cron,
        };
        // The library moves a time that daylight saving leaves out, but the controller drops that run.
        let exists = |due: &Zoned| cron.is_time_matching(due).unwrap_or(false);
        let mut candidates = cron.iter_after(self.local(time)).take(100).filter(exists);
        candidates.find(|due| Time::from(due.timestamp()) > time).map(|due| due.timestamp().into())
    }

    /// Whether the controller seems to use another time zone, because its latest run was not due in UTC.
    pub fn is_zone_in_doubt(&self, cron_job: &CronJobState) -> bool {
        match (&self.rule, &self.zone, cron_job.last_run_time) {
            (Rule::Cron(cron), None, Some(last)) => !cron.is_time_matching(&self.local(last)).unwrap_or(false),
            _ => false,
        }
    }

    fn local(&self, time: Time) -> Zoned {
        Timestamp::from(time).to_zoned(self.zone.clone().unwrap_or(TimeZone::UTC))
    }

    /// The runs since a CronJob's latest, for as long as `is_past` holds. No Job was started for any of them.
    pub fn lapsed_runs(&self, cron_job: &CronJobState, create_time: Time, is_past: impl Fn(Time) -> bool) -> Vec<Run> {
        let was_busy =
            |due| cron_job.active_count > 0 || Some(due) <= cron_job.busy_until.max(cron_job.last_success_time);
        let lapse = |due| {
            let kind =
                if cron_job.concurrency_policy == "Forbid" && was_busy(due) { Kind::Skipped } else { Kind::Missed };
            Run { kind: kind.into(), due_time: Some(due) }
        };
        let due_times = self.after(Self::start(cron_job, create_time)).take_while(|due| is_past(*due));
        due_times.take(if cron_job.suspended { 0 } else { MOST_LAPSES }).map(lapse).collect()
    }

    /// The time after which a CronJob's next run is due. Runs that were due under an earlier spec do not count.
    pub fn start(cron_job: &CronJobState, create_time: Time) -> Time {
        cron_job.last_run_time.max(cron_job.change_time).unwrap_or(create_time)
    }

    /// Adds runs to the lapses of a CronJob.
    pub fn count(lapses: &mut Lapses, runs: impl IntoIterator<Item = Run>) {
        for run in runs {
            let count = match run.kind() {
                Kind::Skipped => &mut lapses.skipped_count,
                Kind::Replaced => &mut lapses.replaced_count,
                _ => &mut lapses.missed_count,
            };
            *count = count.saturating_add(1);
            push_recent(&mut lapses.latest, run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timetable(schedule: &str, zone: &str) -> Result<Timetable, String> {
        Timetable::of(&CronJobState { schedule: schedule.into(), time_zone: zone.into(), ..CronJobState::default() })
    }

    #[test]
    fn the_next_run_is_the_one_that_the_controller_would_start() {
        for (schedule, zone, after, next) in [
            ("0 * * * *", "", "2026-03-01T13:00:00Z", "2026-03-01T14:00:00Z"),
            ("5/20 * ? * *", "", "2026-03-01T13:06:00.5Z", "2026-03-01T13:25:00Z"),
            ("@midnight", "Asia/Tokyo", "2026-03-01T13:00:00Z", "2026-03-01T15:00:00Z"),
            ("CRON_TZ=Europe/Paris 0 9 * * mon-FRI", "", "2026-03-01T13:00:00Z", "2026-03-02T08:00:00Z"),
            ("@every 1h30m", "", "2026-03-01T13:00:10Z", "2026-03-01T14:30:10Z"),
            // Either the day of the month or the day of the week must fit.
            ("0 0 20 * 3", "", "2026-03-01T13:00:00Z", "2026-03-04T00:00:00Z"),
            // There is no 02:30 on 8 March.
            ("30 2 * * *", "America/New_York", "2026-03-07T08:00:00Z", "2026-03-09T06:30:00Z"),
        ] {
            let found = timetable(schedule, zone).unwrap().after(after.parse().unwrap()).next();
            assert_eq!(found, Some(next.parse().unwrap()), "{schedule}");
        }
        assert_eq!(timetable("0 0 30 2 *", "").unwrap().after(Time::default()).next(), None);
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        assert_eq!(timetable("daily", "").err().unwrap(), r#"Muster cannot read the schedule "daily""#);
        assert_eq!(timetable("@daily", "Mars/Base").err().unwrap(), r#"Muster knows no time zone "Mars/Base""#);
    }
}
