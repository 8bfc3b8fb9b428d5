//! A build that Muster runs.
//!
//! Its Job is created [held](hold). Only once that Job's UID is stored is it released, so whatever crashes or wakes up
//! late, no second Job can ever run. The Job is removed only once the outcome is stored.

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{ConfigMapState, JobState},
    v1::{
        Build, BuildDefinition,
        build::{FailureClass, Phase},
    },
};
use muster_model::{EffectError, Kind, Observed, Seen, Target, Update};
use muster_text::sentence;

use super::{
    Evidence, Job, Reason, enter, follow_job,
    hold::{self, is_held},
    job_ending, status, track_with,
};
use crate::{record::Builds, rules::effect::Effect, template};

pub(super) const CREATING_JOB: &str = "Muster is creating its Job.";
const FAILED_JOB_RETENTION: Duration = Duration::from_secs(3600);

pub(crate) struct Situation {
    /// `None` once it has been deleted.
    pub definition: Option<BuildDefinition>,
    pub config_map: Option<Observed<ConfigMapState>>,
    /// The build's Job, or the one that is about to be.
    pub job: Seen<JobState>,
    /// Every Job that was made for the build. A leader that wakes up late can make another.
    pub made_for_it: Vec<Job>,
    pub evidence: Evidence,
    pub jobs_proven: Option<Time>,
    pub effect_error: Option<EffectError>,
    pub may_write: bool,
}

pub(crate) fn decide(build: Build, situation: &Situation) -> (Update<Build>, Vec<Effect>) {
    let mut update = advance(build, situation);
    let mut effects = Vec::from_iter(next_effect(&mut update, situation));
    let is_spare = |job: &&Job| {
        is_held(job) && job.is_present() && update.record.source.as_ref().is_some_and(|own| own.uid != job.uid)
    };
    effects.extend(situation.made_for_it.iter().filter(is_spare).map(|job| Effect::Remove(Target::version_of(job))));
    effects.retain(|_| situation.may_write);
    if situation.jobs_proven.is_none() && !std::mem::take(&mut effects).is_empty() {
        // Any proof at all will do.
        update.deadline = Some(Time::default());
    }
    if update.record.reason == Reason::CreatingJob.to_string() {
        update.record.message = match situation.jobs_proven {
            _ if !situation.may_write => "Its Job cannot be started: its namespace is not in MUSTER_MANAGE_NAMESPACES.",
            None => "Its Job waits until Jobs there are watched; is its namespace in the watcher's MUSTER_NAMESPACES?",
            Some(_) => CREATING_JOB,
        }
        .to_owned();
        update.deadline = update.deadline.or(situation.jobs_proven.is_none().then(Time::default));
    }
    (update, effects)
}

fn advance(mut build: Build, situation: &Situation) -> Update<Build> {
    let Situation { job, evidence, jobs_proven, .. } = situation;
    if !Builds::is_ended(&build) {
        build.outdate_time = outdated_since(&build, situation).map(|since| build.outdate_time.unwrap_or(since));
    }
    if let Some(outdated) = build.outdate_time.filter(|_| !Builds::is_ended(&build)) {
        // The Job may have ended before the inputs changed, unseen. Then that ending is the true one.
        let superseded = match job.last().map(|job| (job, job_ending(job))) {
            // A Job's times have no fractions, so within the same second it is what was seen first that counts.
            Some((job, Some(ending))) => {
                ending.since.map(|end| end + Duration::from_secs(1)).min(job.observe_time) > Some(outdated)
            }
            // A Job that was last seen held may have been released since. After a restore of the database, even one
            // that was never seen may have run. One that has vanished may have ended in any way.
            Some((job, None)) => job.is_present() && *jobs_proven >= Some(outdated),
            None => build.source.is_none() && *jobs_proven >= Some(outdated),
        };
        if superseded {
            build.start_time = build.start_time.or_else(|| job.last()?.state.first_start_time);
            let ending =
                status(Phase::Superseded, Reason::InputsChanged, "Its definition's inputs changed.", Some(outdated));
            return Update { since: Some(outdated), ..follow(enter(build, ending).record, job, evidence) };
        }
    }

    if let Some(error) = situation
        .effect_error
        .as_ref()
        .filter(|error| error.permanent && !Builds::is_ended(&build) && build.source.is_none())
    {
        let (message, since) = (sentence("The API server refused its Job", &error.message), build.create_time);
        let build = Build {
            failure_class: FailureClass::Configuration.into(),
            failure_reason: Reason::TemplateRejected.to_string(),
            ..build
        };
        return enter(build, status(Phase::Failed, Reason::TemplateRejected, message, since));
    }
    let mut update = follow(build, job, evidence);
    if !Builds::is_ended(&update.record) {
        update.deadline = update.record.outdate_time;
    } else if update.record.phase() != Phase::Superseded {
        update.record.outdate_time = None;
    }
    update
}

fn follow(build: Build, job: &Seen<JobState>, evidence: &Evidence) -> Update<Build> {
    if build.source.is_none() && job.last().is_none() {
        return Update::new(build, None);
    }
    // It keeps the labels that it was given, not those that its Job has gathered.
    let labels = build.labels.clone();
    let follow = |build, job: &Job| {
        let build = Build { labels, ..build };
        // Being held is Muster's doing and no suspension.
        if is_held(job) && job_ending(job).is_none() && build.phase() == Phase::Pending {
            Update::new(Build { source: Some(job.reference()), ..build }, None)
        } else {
            follow_job(build, job, evidence)
        }
    };
    track_with(Some(build.clone()), job, follow).unwrap_or_else(|| Update::new(build, None))
}

/// Since when the definition has wanted something else built. A paused one lets a build that is running finish.
fn outdated_since(build: &Build, situation: &Situation) -> Option<Time> {
    let definition = situation.definition.as_ref()?;
    if definition.paused && build.source.is_some() {
        return None;
    }
    let config_map = situation.config_map.as_ref().map(|map| &map.state);
    let hash = config_map.map_or(&definition.config_map_hash, |map| &map.hash);
    // With its ConfigMap missing there is nothing else to build. If the build has no Job yet, it cannot be made either.
    if hash.is_empty() && !definition.input_config_map.is_empty() && build.source.is_some() {
        return None;
    }
    let is_current = template::input_hash(definition, hash) == build.input_hash && !saw_change(build, config_map);
    let edited = definition.input_change_time.filter(|edited| Some(*edited) > build.create_time);
    let changed =
        config_map.and_then(|map| map.change_times.iter().copied().find(|changed| Some(*changed) > build.create_time));
    edited.into_iter().chain(changed).min().or(build.create_time).filter(|_| !is_current)
}

/// Whether the ConfigMap changed while the build ran. If so, nobody knows which content it read.
pub(super) fn saw_change(build: &Build, config_map: Option<&ConfigMapState>) -> bool {
    let during = |time: &Time| {
        build.start_time.is_some_and(|start| start < *time) && build.end_time.is_none_or(|end| *time < end)
    };
    config_map.is_some_and(|map| map.change_times.iter().any(during))
}

fn next_effect(update: &mut Update<Build>, situation: &Situation) -> Option<Effect> {
    let build = &update.record;
    let job = match &situation.job {
        Seen::Present(job) if job.delete_time.is_none() => job,
        Seen::Absent if !Builds::is_ended(build) && build.outdate_time.is_none() => {
            return Some(Effect::Create(hold::hold(template::job(situation.definition.as_ref()?, build))));
        }
        _ => return None,
    };
    if !Builds::is_ended(build) {
        return (is_held(job) && build.outdate_time.is_none())
            .then(|| Effect::Release(Target::version_of(job), hold::release(job)));
    }
    let kept_until = situation
        .definition
        .as_ref()
        .filter(|_| build.phase() == Phase::Failed && !is_held(job))
        .and_then(|definition| {
            Some(
                build.end_time? + duration::from_proto(definition.failed_job_retention).unwrap_or(FAILED_JOB_RETENTION),
            )
        });
    if build.details_pending || kept_until > situation.jobs_proven {
        update.deadline = update.deadline.or(kept_until);
        return None;
    }
    Some(Effect::Remove(Target::version_of(job)))
}

/// Whether a Job that carries a build's label has the name that Muster gave it. A copy has another.
pub(crate) fn is_named_for(build: &Build, job: &Job) -> bool {
    build.managed && (&build.namespace, &build.name) == (&job.namespace, &job.name)
}

/// Whether a Job that carries a build's label needs no record of its own. Any other is tracked, and never written to.
pub(crate) fn accounts_for(build: Option<&Build>, job: &Job) -> bool {
    let is_its_job = |build: &Build| is_held(job) || build.source.as_ref().is_none_or(|source| source.uid == job.uid);
    build.is_some_and(|build| is_named_for(build, job) && is_its_job(build)) || (is_held(job) && !job.is_present())
}

/// Ends an open build because a caller said so.
pub(crate) fn cancel(build: Build, reason: Reason, message: &str, now: Time) -> Build {
    enter(build, status(Phase::Cancelled, reason, message, Some(now))).record
}
