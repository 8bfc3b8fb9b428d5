//! A managed build: a build whose Job Muster creates and removes.
//!
//! Muster creates the Job [held](hold), and releases it only after storing the Job's UID in the build. So no crash or
//! late request can make a second Job run. Muster removes the Job only after storing the build's outcome.

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::JobState,
    v1::{
        Build, BuildDefinition,
        build::{FailureClass, Phase},
    },
};
use muster_model::{EffectError, Kind, Proof, Seen, Target, Update, kinds::Builds};
use muster_text::sentence;

use super::{
    effect::Effect,
    hold::{self, is_held},
    job_ending,
    observations::{ConfigMap, Job, Observations},
    status::{Reason, enter, status},
    tracked::{follow_job, track_job},
};
use crate::template;

pub(super) const CREATING_JOB: &str = "Muster is creating its Job.";
const DEFAULT_FAILED_JOB_RETENTION: Duration = Duration::from_secs(3600);

/// What the rule for a managed build reads.
pub(crate) struct Situation {
    /// `None` once the definition has been deleted.
    pub definition: Option<BuildDefinition>,
    pub config_map: Option<ConfigMap>,
    /// The build's Job. Until the build has stored a Job's UID, this is the oldest of `created_jobs`.
    pub job: Seen<JobState>,
    /// Every Job that was created for the build. A former leader's late request can create a duplicate.
    pub created_jobs: Vec<Job>,
    pub observed: Observations,
    pub job_proof: Proof,
    pub effect_error: Option<EffectError>,
    /// Whether the build's namespace is managed.
    pub may_write: bool,
}

pub(crate) fn decide(build: Build, situation: &Situation) -> (Update<Build>, Vec<Effect>) {
    let mut update = advance(build, situation);
    let mut effects = Vec::from_iter(next_effect(&mut update, situation));
    let is_duplicate = |job: &&Job| {
        is_held(job) && job.is_present() && update.record.source.as_ref().is_some_and(|own| own.uid != job.uid)
    };
    effects
        .extend(situation.created_jobs.iter().filter(is_duplicate).map(|job| Effect::Remove(Target::version_of(job))));

    // Muster must not touch Jobs that it cannot see. The default time is a deadline that the first proof reaches.
    let are_jobs_watched = situation.job_proof.exists();
    if !situation.may_write {
        effects.clear();
    } else if !are_jobs_watched && !effects.is_empty() {
        effects.clear();
        update.deadline = Some(Time::default());
    }
    if update.record.reason == Reason::CreatingJob {
        update.record.message = creating_message(situation.may_write, are_jobs_watched).to_owned();
        if !are_jobs_watched {
            update.deadline.get_or_insert_default();
        }
    }
    (update, effects)
}

fn creating_message(may_write: bool, are_jobs_watched: bool) -> &'static str {
    match (may_write, are_jobs_watched) {
        (false, _) => "Its Job cannot be started: its namespace is not in MUSTER_MANAGE_NAMESPACES.",
        (_, false) => {
            "Its Job waits until Jobs there are watched; is its namespace in the watcher's MUSTER_NAMESPACES?"
        }
        _ => CREATING_JOB,
    }
}

/// Decides the record. A managed build follows its Job, unless the build is superseded or its template is rejected.
fn advance(mut build: Build, situation: &Situation) -> Update<Build> {
    if !Builds::is_ended(&build) {
        build.outdate_time = outdated_since(&build, situation).map(|since| build.outdate_time.unwrap_or(since));
        if let Some(outdated) = build.outdate_time.filter(|outdated| was_open_at(*outdated, &build, situation)) {
            build.start_time = build.start_time.or_else(|| situation.job.last()?.state.first_start_time);
            let ending =
                status(Phase::Superseded, Reason::InputsChanged, "Its definition's inputs changed.", Some(outdated));
            return Update { since: Some(outdated), ..follow(enter(build, ending).record, situation) };
        }
        if let Some(error) = situation.effect_error.as_ref().filter(|error| error.permanent && build.source.is_none()) {
            build.failure_class = FailureClass::Configuration.into();
            build.failure_reason = Reason::TemplateRejected.to_string();
            let message = sentence("The API server refused its Job", &error.message);
            let ending = status(Phase::Failed, Reason::TemplateRejected, message, build.create_time);
            return enter(build, ending);
        }
    }
    let mut update = follow(build, situation);
    if !Builds::is_ended(&update.record) {
        update.deadline = update.deadline.into_iter().chain(update.record.outdate_time).min();
    } else if update.record.phase() != Phase::Superseded {
        update.record.outdate_time = None;
    }
    update
}

/// Whether the build's Job is known not to have ended by `time`. An earlier ending wins over SUPERSEDED.
fn was_open_at(time: Time, build: &Build, situation: &Situation) -> bool {
    // After a restore of the database, even a Job that the record does not know of may have run.
    let Some(job) = situation.job.last() else { return build.source.is_none() && situation.job_proof.reaches(time) };
    match job_ending::of(job) {
        Some(ending) => {
            // A Job's times are whole seconds. It ended within a second of its own time, and before Muster saw the end.
            let end_of_second = ending.since.map(|end| end + Duration::from_secs(1));
            end_of_second.min(job.observe_time) > Some(time)
        }
        // Even a Job that was last seen held may have run since. A Job that has vanished may have ended at any time.
        None => job.is_present() && situation.job_proof.reaches(time),
    }
}

/// Brings a build up to date with its Job, if it has one yet.
fn follow(build: Build, situation: &Situation) -> Update<Build> {
    if build.source.is_none() && situation.job.last().is_none() {
        return Update::new(build, None);
    }
    // A managed build keeps its definition's labels. Tracking would replace them with the Job's.
    let labels = build.labels.clone();
    let follow = |build, job: &Job| {
        let build = Build { labels, ..build };
        // A held Job is suspended, but Muster did that itself, so the build does not become SUSPENDED.
        if is_held(job) && job_ending::of(job).is_none() && build.phase() == Phase::Pending {
            Update::new(Build { source: Some(job.reference()), ..build }, None)
        } else {
            follow_job(build, job, &situation.observed)
        }
    };
    track_job(Some(build.clone()), &situation.job, follow).unwrap_or_else(|| Update::new(build, None))
}

/// Since when the definition's inputs have differed from the build's, if they do.
fn outdated_since(build: &Build, situation: &Situation) -> Option<Time> {
    let definition = situation.definition.as_ref()?;
    let config_map = situation.config_map.as_ref();
    let hash = config_map.map_or(&definition.config_map_hash, |map| &map.state.hash);
    // No successor can start while the definition is paused or its ConfigMap is missing. So let an existing Job finish.
    let is_config_map_missing = hash.is_empty() && !definition.input_config_map.is_empty();
    if build.source.is_some() && (definition.paused || is_config_map_missing) {
        return None;
    }
    if template::input_hash(definition, hash) == build.input_hash && !config_map_changed_during(build, config_map) {
        return None;
    }
    let is_after_creation = |time: &Time| Some(*time) > build.create_time;
    let edited = definition.input_change_time.filter(is_after_creation);
    let map_changed = config_map.and_then(|map| map.state.change_times.iter().copied().find(is_after_creation));
    edited.into_iter().chain(map_changed).min().or(build.create_time)
}

/// Whether the ConfigMap changed while the build ran. If so, nobody knows which content the build read.
pub(super) fn config_map_changed_during(build: &Build, config_map: Option<&ConfigMap>) -> bool {
    let is_during = |time: &Time| {
        build.start_time.is_some_and(|start| start < *time) && build.end_time.is_none_or(|end| *time < end)
    };
    config_map.is_some_and(|map| map.state.change_times.iter().any(is_during))
}

/// The next step for the build's Job: create, release or remove. Sets a deadline if the removal has to wait.
fn next_effect(update: &mut Update<Build>, situation: &Situation) -> Option<Effect> {
    let build = &update.record;
    let should_run = !Builds::is_ended(build) && build.outdate_time.is_none();
    match &situation.job {
        Seen::Absent if should_run => {
            Some(Effect::Create(hold::hold(template::job(situation.definition.as_ref()?, build))))
        }
        Seen::Present(job) if job.delete_time.is_some() => None,
        Seen::Present(job) if should_run && is_held(job) => {
            Some(Effect::Release(Target::version_of(job), hold::release(job)))
        }
        Seen::Present(job) if Builds::is_ended(build) => {
            let kept_until = situation.definition.as_ref().and_then(|definition| retention_end(definition, build, job));
            if build.details_pending || kept_until.is_some_and(|time| !situation.job_proof.reaches(time)) {
                update.deadline = update.deadline.or(kept_until);
                return None;
            }
            Some(Effect::Remove(Target::version_of(job)))
        }
        _ => None,
    }
}

/// Until when a Job that ran and failed is kept for people to inspect. `None` for any other Job.
fn retention_end(definition: &BuildDefinition, build: &Build, job: &Job) -> Option<Time> {
    let failure_time = build.end_time.filter(|_| build.phase() == Phase::Failed && !is_held(job))?;
    Some(failure_time + duration::from_proto(definition.failed_job_retention).unwrap_or(DEFAULT_FAILED_JOB_RETENTION))
}

/// Whether a Job with a build's label also has the name that Muster chose. A user's copy of the Job has another name.
pub(crate) fn is_named_for(build: &Build, job: &Job) -> bool {
    build.managed && build.namespace == job.namespace && build.name == job.name
}

/// Whether a Job with a build's label is Muster's own, and so needs no tracked build. Muster never writes to other Jobs.
pub(crate) fn is_own_job(build: Option<&Build>, job: &Job) -> bool {
    let was_removed_while_held = is_held(job) && !job.is_present();
    let is_source = |build: &Build| build.source.as_ref().is_none_or(|source| source.uid == job.uid);
    was_removed_while_held || build.is_some_and(|build| is_named_for(build, job) && (is_held(job) || is_source(build)))
}
