//! `muster wait`. It looks again and again, so it keeps no state that a restart of Muster could spoil.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use muster_api::{Time, holds, v1::*};
use muster_model::{
    Kind,
    kinds::{
        AnyRecord, Builds, Definitions, Fleets, KindInfo, Pools, Record, Rollouts, ready_count,
        with_termination_message,
    },
};
use tokio::time::{Instant, sleep};

use crate::{
    explain::sentence,
    freshness, now,
    pick::{Pick, Subject, namesakes_to_list, newest},
    reach::Target,
    session::{CallError, Session},
    terminal::{Terminal, Tone, brief, print, remark, shorten},
};

const FAILED: u8 = 3;
const TIMED_OUT: u8 = 4;
const POLL: Duration = Duration::from_millis(500);
/// How long to wait, after a build's end, for its pods' last states.
const DETAILS: Duration = Duration::from_secs(20);

/// The arguments of `muster wait`.
#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    subject: Subject,
    /// Give up after this long, such as 90s or 1h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = muster_text::parse_duration)]
    timeout: Option<Duration>,
    /// Fail a rollout that has gone on for this long while something is wrong with its pods [default: its progress deadline]
    #[arg(long, value_name = "DURATION", value_parser = muster_text::parse_duration)]
    fail_after: Option<Duration>,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Open,
    Passed,
    Failed,
}

trait Awaited: Record + AnyRecord {
    /// How it stands, and that in words.
    fn judge(&self, now: Time) -> (Verdict, String);

    /// True if later records may take its name, and its ending is final.
    const IS_ONE_OF_MANY: bool = false;

    /// The uid of the record that has taken its place in the wait, as the retry of a failed build does.
    fn successor(&self) -> Option<&str> {
        None
    }

    /// Since when something has been in its way.
    fn obstructed_since(&self) -> Option<Time> {
        None
    }

    /// The time through which Muster must have seen the whole cluster before this passes.
    fn passes_from(&self) -> Option<Time> {
        None
    }
}

impl Awaited for Rollout {
    const IS_ONE_OF_MANY: bool = true;

    fn judge(&self, _: Time) -> (Verdict, String) {
        let verdict = match self.phase() {
            rollout::Phase::Complete => Verdict::Passed,
            rollout::Phase::Progressing | rollout::Phase::Paused => Verdict::Open,
            _ => Verdict::Failed,
        };
        (verdict, sentence(self))
    }

    fn obstructed_since(&self) -> Option<Time> {
        self.obstacle.as_ref()?.start_time
    }
}

impl Awaited for Build {
    const IS_ONE_OF_MANY: bool = true;

    fn judge(&self, now: Time) -> (Verdict, String) {
        let verdict = match self.phase() {
            build::Phase::Succeeded => Verdict::Passed,
            phase if phase.is_open() || self.is_retry_open() || self.successor().is_some() => Verdict::Open,
            _ if self.details_pending && self.observe_time > Some(now - DETAILS) => Verdict::Open,
            _ => Verdict::Failed,
        };
        let mut words = sentence(self);
        let failures = self.attempts.iter().filter(|attempt| attempt.phase() == attempt::Phase::Failed).count();
        if verdict == Verdict::Open && failures > 0 {
            words += &format!(" Failed attempts: {failures}.");
        }
        if self.failure_class != 0 {
            words += &format!(" It is classed as {} ({}).", self.failure_class().as_str_name(), self.failure_reason);
        }
        words.extend(self.retry.iter().map(|retry| format!(" {}", retry.message)));
        (verdict, with_termination_message(words, self))
    }

    fn successor(&self) -> Option<&str> {
        self.successor_uid()
    }
}

impl Awaited for BuildDefinition {
    fn judge(&self, _: Time) -> (Verdict, String) {
        let verdict = match self.phase() {
            build_definition::Phase::Ready => Verdict::Passed,
            build_definition::Phase::Failed | build_definition::Phase::Deleted => Verdict::Failed,
            _ => Verdict::Open,
        };
        (verdict, sentence(self))
    }

    /// Until Muster has decided on the latest edit, the phase is that of the earlier inputs.
    fn passes_from(&self) -> Option<Time> {
        self.edit_time
    }
}

impl Awaited for WorkerPool {
    fn judge(&self, _: Time) -> (Verdict, String) {
        let (title, ready) = (self.title(), ready_count(self));
        let count = format!("{ready} of {} workers are ready", self.desired);
        let is_settled = self.phase_counts.keys().all(|phase| phase == "READY" || phase == "STOPPING");
        // The old workers of a rollout that has not begun, or is stuck, are all ready.
        let unfinished_rollout = updated_condition(self).filter(|updated| updated.status == "False");
        let rollout = unfinished_rollout.map_or(String::new(), |updated| format!(" {}", updated.message));
        if self.phase() != worker_pool::Phase::Active {
            (Verdict::Failed, sentence(self))
        } else if ready >= self.desired && is_settled && unfinished_rollout.is_none() && !self.halted {
            (Verdict::Passed, format!("The {title} is ready: {count}."))
        } else if self.halted || holds(&self.conditions, "Degraded") {
            (Verdict::Failed, format!("The {title} is degraded ({}): {count}. {}{rollout}", self.reason, self.message))
        } else {
            let others = if is_settled { "" } else { ", and others are not yet" };
            (Verdict::Open, format!("In the {title}, {count}{others}.{rollout}"))
        }
    }

    /// Muster may hear that a rollout is over before it hears of the pods, and would then count the old ones as ready.
    fn passes_from(&self) -> Option<Time> {
        updated_condition(self)?.last_transition_time
    }
}

fn updated_condition(pool: &WorkerPool) -> Option<&Condition> {
    pool.conditions.iter().find(|condition| condition.r#type == "Updated")
}

impl Awaited for FleetStatus {
    fn judge(&self, _: Time) -> (Verdict, String) {
        let verdict = match self.phase() {
            fleet_status::Phase::Available => Verdict::Passed,
            fleet_status::Phase::Degraded => Verdict::Failed,
            _ => Verdict::Open,
        };
        (verdict, sentence(self))
    }
}

/// Whether answers include all that happened before the wait began. Until then, a verdict may be about the Job that
/// had the name before, or the pool as it was before it was scaled.
#[derive(Default)]
struct Proof {
    /// By Muster's clock, since ours may differ.
    began: Option<Time>,
}

impl Proof {
    fn is_given(&mut self, freshness: &Option<Freshness>) -> bool {
        let Some(Freshness { confirmed_through, stale, read_time, .. }) = *freshness else { return false };
        self.began = self.began.or(read_time);
        !stale && confirmed_through >= self.began
    }
}

/// One line that is redrawn on a terminal; elsewhere a line for each change.
struct Progress {
    terminal: Terminal,
    began: Instant,
    quiet: bool,
    latest: String,
}

impl Progress {
    fn show(&mut self, words: String) {
        let line = format!("[{}] {words}", brief(self.began.elapsed()));
        match self.terminal.width {
            _ if self.quiet => {}
            Some(width) => _ = write!(io::stderr(), "\r{}\x1b[K", shorten(&line, width.saturating_sub(1))),
            None if words != self.latest => remark(Tone::Plain, &line),
            None => {}
        }
        self.latest = words;
    }

    fn clear(&self) {
        if !self.quiet && self.terminal.width.is_some() {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }
}

impl Wait {
    pub(crate) async fn run(&self) -> anyhow::Result<ExitCode> {
        let (pick, session) = (self.subject.pick()?, Session::open(&self.target).await?);
        ensure!(
            self.fail_after.is_none() || pick.kind() == Some(Rollout::INFO),
            "--fail-after is only for `wait rollout`; use --timeout"
        );
        let latest = "Muster has not answered.".to_owned();
        let mut progress = Progress { terminal: Terminal::stderr(), began: Instant::now(), quiet: self.quiet, latest };
        let waiting = async {
            let kind = awaited_kind(&pick, &session, &mut progress).await;
            let (pick, session, fail_after, progress) = (&pick, &session, self.fail_after, &mut progress);
            match kind.name {
                Builds::NAME => until_decided::<Build>(pick, session, fail_after, progress).await,
                Definitions::NAME => until_decided::<BuildDefinition>(pick, session, fail_after, progress).await,
                Pools::NAME => until_decided::<WorkerPool>(pick, session, fail_after, progress).await,
                Rollouts::NAME => until_decided::<Rollout>(pick, session, fail_after, progress).await,
                Fleets::NAME => until_decided::<FleetStatus>(pick, session, fail_after, progress).await,
                _ => bail!(
                    "wait for `build NAME`, `definition NAME`, `pool NAME`, `rollout POOL`, `fleet` or `fleet NAME`"
                ),
            }
        };
        let limit = self.timeout.unwrap_or(Duration::MAX);
        ensure!(!limit.is_zero(), "--timeout must be more than 0s; leave it out to wait for ever");
        let outcome = tokio::time::timeout(limit, waiting).await.ok();
        progress.clear();
        let (code, words) = match outcome.transpose()? {
            Some((Verdict::Passed, words)) => {
                print(&Terminal::stdout().wrap(0, Tone::Good, &words))?;
                return Ok(ExitCode::SUCCESS);
            }
            Some((_, words)) => (FAILED, words),
            None => (TIMED_OUT, format!("Gave up after {}. {}", brief(limit), progress.latest)),
        };
        remark(Tone::Bad, &words);
        Ok(ExitCode::from(code))
    }
}

/// The kind that was named, or else a build. A name that only a definition has means that definition.
async fn awaited_kind(pick: &Pick, session: &Session, progress: &mut Progress) -> &'static KindInfo {
    let named = pick.noun.filter(|noun| noun.kind != Build::INFO || noun.object.is_some());
    if let Some(noun) = named {
        return noun.kind;
    }
    loop {
        match pick.look(Build::INFO, session).await {
            Err(error) if error.downcast_ref().is_some_and(CallError::is_transient) => {
                progress.show(format!("Trying again: {error}"));
                sleep(POLL).await;
            }
            Ok(None) if matches!(pick.look(BuildDefinition::INFO, session).await, Ok(Some(_))) => {
                return BuildDefinition::INFO;
            }
            _ => return Build::INFO,
        }
    }
}

async fn until_decided<R: Awaited>(
    pick: &Pick,
    session: &Session,
    fail_after: Option<Duration>,
    progress: &mut Progress,
) -> anyhow::Result<(Verdict, String)> {
    let (namespace, mut filter) = pick.query(R::INFO, session)?;
    let (mut proof, mut is_pinned) = (Proof::default(), pick.uid.is_some() && R::IS_ONE_OF_MANY);
    loop {
        let words = match session.list_any(R::INFO, namespace, &filter, namesakes_to_list(namespace)).await {
            Err(error) if error.is_transient() => format!("Trying again: {error}"),
            Err(error) => return Err(error.into()),
            Ok(page) => {
                let is_proven = proof.is_given(&page.freshness) || is_pinned;
                let confirmed_through = page.freshness.as_ref().and_then(|freshness| freshness.confirmed_through);
                let record = newest(page.records)?.map(|record| R::decode(&record.to_bytes()[..])).transpose()?;
                let words = match record.map(|record| (record.judge(now()), record)) {
                    None if is_proven && R::INFO != FleetStatus::INFO => {
                        return Err(anyhow!(pick.missing(R::INFO.singular, namespace)));
                    }
                    // A fleet has no record until its first set or machine exists, which an installer may be about to make.
                    None => format!("Muster has not seen that {} yet.", R::INFO.singular),
                    Some(((Verdict::Open, words), record)) => {
                        let given_up = record.obstructed_since().zip(fail_after).map(|(since, wait)| since + wait);
                        if is_proven && given_up.is_some() && confirmed_through >= given_up {
                            return Ok((Verdict::Failed, words));
                        }
                        // From here on it is this record, whatever later takes its name, and its ending is final.
                        if R::IS_ONE_OF_MANY && is_proven {
                            (filter, is_pinned) = (format!("uid = \"{}\"", record.header().uid), true);
                        }
                        // The new build is made a moment later, so only a new proof can show that it is missing.
                        if let Some(uid) = record.successor().filter(|_| is_proven) {
                            (filter, is_pinned, proof) = (format!("uid = \"{uid}\""), false, Proof::default());
                        }
                        words
                    }
                    Some((decided @ (Verdict::Failed, _), _)) if is_proven => return Ok(decided),
                    Some((decided, record)) if is_proven && confirmed_through >= record.passes_from() => {
                        return Ok(decided);
                    }
                    Some(((_, words), _)) => format!("Making sure that this is still so: {words}"),
                };
                freshness::doubt(&page.freshness).map_or(words.clone(), |doubt| format!("{doubt} {words}"))
            }
        };
        progress.show(words);
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_is_ready_only_when_enough_workers_are_and_none_is_on_its_way() {
        for (counts, is_degraded, halted, verdict) in [
            (&[("READY", 2)][..], false, false, Verdict::Passed),
            (&[("READY", 2), ("STOPPING", 1)], false, false, Verdict::Passed),
            (&[("READY", 1)], false, false, Verdict::Open),
            (&[("READY", 2), ("STARTING", 1)], false, false, Verdict::Open),
            (&[("READY", 2), ("UNREADY", 1)], true, false, Verdict::Failed),
            (&[("READY", 2)], false, true, Verdict::Failed),
        ] {
            let status = if is_degraded { "True" } else { "False" }.into();
            let pool = WorkerPool {
                phase: worker_pool::Phase::Active.into(),
                desired: 2,
                halted,
                phase_counts: counts.iter().map(|(phase, count)| (phase.to_string(), *count)).collect(),
                conditions: vec![Condition { r#type: "Degraded".into(), status, ..Default::default() }],
                ..Default::default()
            };
            assert_eq!(pool.judge(now()).0, verdict, "{counts:?}");
        }
    }

    #[test]
    fn a_pool_whose_old_workers_are_all_ready_does_not_pass_until_they_are_updated() {
        for (updated, degraded, verdict) in [
            ("True", "False", Verdict::Passed),
            ("Unknown", "False", Verdict::Passed),
            ("False", "False", Verdict::Open),
            ("False", "True", Verdict::Failed),
        ] {
            let condition = |(name, status): (&str, &str)| Condition {
                r#type: name.into(),
                status: status.into(),
                ..Default::default()
            };
            let pool = WorkerPool {
                phase: worker_pool::Phase::Active.into(),
                desired: 2,
                phase_counts: [("READY".to_owned(), 2)].into(),
                conditions: [("Degraded", degraded), ("Updated", updated)].map(condition).into(),
                ..Default::default()
            };
            assert_eq!(pool.judge(now()).0, verdict, "{updated} {degraded}");
        }
    }

    #[test]
    fn proof_comes_when_the_view_passes_the_first_answer_by_musters_clock_however_far_behind_is_still_fresh() {
        let at = |seconds: i64| Some(Time::from_micros(seconds * 1_000_000));
        let mut proof = Proof::default();
        let given = [(10, 1000, true), (900, 1020, false), (999, 1119, false), (1000, 1120, false)].map(|view| {
            let (confirmed_through, read_time) = (at(view.0), at(view.1));
            proof.is_given(&Some(Freshness { confirmed_through, read_time, stale: view.2, ..Default::default() }))
        });
        assert_eq!(given, [false, false, false, true]);
    }
}
