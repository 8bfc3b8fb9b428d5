//! What the rule for each kind of key reads, and what is stored of its result.

use muster_api::{
    store::{ConfigMapState, CronJobState, EventState, JobState, PodState, RunState},
    v1::{Build, BuildDefinition, retry},
};
use muster_model::{
    BUILT_IN, Decision, HasObjectUid, Kind, Loss, ObjectState, ObjectUid, Observed, RecordUid, Scope, Seen, Update,
    View, events,
    kinds::{Builds, Definitions, Schedules},
    marks::BUILD_LABEL,
    note, tracked_uid,
};

use super::{
    parents::{self, Parent},
    reads::{self, WAS_SEEN, config_map_link},
    retries::{self, RetryPolicy},
};
use crate::rules::{
    copying, definition, details,
    effect::Effect,
    inferred, managed,
    observations::{ConfigMap, Observations, Pod},
    requests, run, schedule, tracked,
};

#[derive(Default)]
pub(crate) struct BuildDomain {
    /// The Jobs, runs, runners' pods and CronJobs that are tracked.
    pub jobs: Scope,
    pub skips_runners: bool,
    /// A plain pod is a build if it is in any of these scopes.
    pub pods: Vec<Scope>,
    pub series_label: String,
    pub managed_namespaces: Vec<String>,
    pub retries: RetryPolicy,
}

impl BuildDomain {
    pub(super) fn decide_job(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let job = view.guarded_object::<JobState>(uid).unless(|job| self.jobs.exclusion(job));
        let build = view.guarded_record::<Builds>(&tracked_uid::<Builds>(uid));
        let namespace = job.last().map(|job| &job.namespace).or(build.as_ref().map(|build| &build.namespace));
        let mut events = view.linked_objects::<EventState>(&events::job_link(uid)).into_iter();
        let events = events.find(|events| namespace.is_none_or(|namespace| events.namespace == *namespace));

        if let (None, Some(last)) = (&build, job.last()) {
            if copying::is_held_copy(last) {
                return Decision::default();
            }
            let build_uid = last.labels.get(BUILD_LABEL).map(|uid| RecordUid::new(uid));
            let is_own =
                build_uid.is_some_and(|uid| managed::is_own_job(view.guarded_record::<Builds>(&uid).as_ref(), last));
            if is_own || matches!(job, Seen::Lost(_, Loss::Excluded(_))) {
                let unnoted = events.map(|events| events.object_uid()).filter(|uid| !view.guarded_note(WAS_SEEN, uid));
                let writes =
                    unnoted.filter(|_| self.jobs.is_everything()).map(|uid| note::<EventState>(WAS_SEEN, &uid));
                return Decision { writes: Vec::from_iter(writes), ..Decision::default() };
            }
        }

        // An Event has none of its Job's labels, so it can make a new record only if every Job is in scope.
        let is_unknown = build.is_none() && matches!(job, Seen::Absent) && self.jobs.is_everything();
        let mut was_missed = false;
        if let Some((events, end)) =
            events.as_ref().filter(|_| is_unknown).and_then(|it| Some((it, inferred::end_time(&it.state)?)))
        {
            if !view.proof_in_group::<JobState>(BUILT_IN, &events.namespace).reaches(end) {
                return Decision { deadline: Some(end), ..Decision::default() };
            }
            let gap = view.peek_last_gap::<JobState>(&events.namespace);
            was_missed = gap.is_some_and(|gap| inferred::ended_in_gap(end, gap))
                && !view.guarded_note(WAS_SEEN, &events.object_uid());
        }
        let inferred_job = events.and_then(|events| inferred::job(&job, build.as_ref(), &events, was_missed));
        let is_inferred = inferred_job.is_some();
        let job = inferred_job.map_or(job, |job| Seen::Lost(job, Loss::Vanished));

        let observed = job.last().map(|job| reads::around_job(job, build.as_ref(), view)).unwrap_or_default();
        let mut update = tracked::decide_job(build, &job, is_inferred, &observed, &self.series_label);
        self.link_to_run(update.as_mut(), job.last(), view);
        self.job_decision(update, job.last(), &observed, view)
    }

    pub(super) fn decide_pod(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let build = view.guarded_record::<Builds>(&tracked_uid::<Builds>(uid));
        let pod = view.guarded_object::<PodState>(uid).unless(|pod| self.pod_exclusion(pod, build.is_some(), view));
        let tracked = pod.last().filter(|_| build.is_some() || !matches!(pod, Seen::Lost(_, Loss::Excluded(_))));
        let observed = tracked.map(|pod| reads::around_pod(pod, build.as_ref(), view)).unwrap_or_default();
        let mut update = tracked::decide_pod(build, &pod, &observed, &self.series_label);
        self.link_to_run(update.as_mut(), pod.last(), view);
        view.decision::<Builds, _, _>(update, pod.last())
    }

    /// Why a pod is no build, if it is none. A pod of a run stays a build once it has stood for the run.
    fn pod_exclusion(&self, pod: &Pod, has_build: bool, view: &mut View<'_>) -> Option<&'static str> {
        let stands_for_run = match parents::parent(pod, view) {
            Parent::None => false,
            Parent::Hidden => true,
            Parent::Seen(_) | Parent::Awaited => has_build,
        };
        let is_runner = pod.state.runner.is_some() && !self.skips_runners;
        let scopes = self.pods.iter().chain((stands_for_run || is_runner).then_some(&self.jobs));
        // A pod is excluded only if every scope excludes it.
        let reasons: Vec<_> = scopes.map(|scope| scope.exclusion(pod)).collect::<Option<_>>()?;
        Some(reasons.first().copied().unwrap_or("does not match the selector"))
    }

    pub(super) fn decide_run(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let seen = view.guarded_object::<RunState>(uid).unless(|run| self.jobs.exclusion(run));
        let mut builds = view.linked_records::<Builds>(uid, usize::MAX);
        // A TaskRun is a step of its PipelineRun's build, and has none of its own.
        let is_step = |run| matches!(parents::parent(run, view), Parent::Seen(_) | Parent::Awaited);
        let is_held = seen.last().is_some_and(|run| copying::is_held_copy(run));
        if matches!(seen, Seen::Unknown) || (builds.is_empty() && (is_held || seen.last().is_none_or(is_step))) {
            return Decision::default();
        }

        let runs = run::with_earlier_runs(seen);
        let mut decision = Decision::default();
        for (index, seen) in runs.iter().enumerate() {
            let Some(run) = seen.last() else { continue };
            let build_uid = run::build_uid(uid, run.state.reopen_count);
            builds.retain(|build| build.uid != *build_uid);
            let build = view.guarded_record::<Builds>(&build_uid);
            let next = runs.get(index + 1).and_then(Seen::last).map(|next| &next.state);
            // An earlier run keeps few of its steps, so its build is left as it is once it has all its details.
            let is_settled = next.is_some() && build.as_ref().is_some_and(details::are_settled);
            if is_settled || (build.is_none() && matches!(seen, Seen::Lost(_, Loss::Excluded(_)))) {
                continue;
            }
            let observed = reads::around_run(run, next, build.as_ref(), view);
            let mut update = run::decide(build, seen, &observed, &self.series_label);
            self.link_to_run(update.as_mut(), Some(run), view);
            decision.join(self.job_decision(update, Some(run), &observed, view));
        }
        // The run of any other build has gone.
        for build in builds {
            let update = run::decide(Some(build), &Seen::Absent, &Observations::default(), &self.series_label);
            decision.join(view.decision::<Builds, RunState, _>(update, None));
        }
        decision
    }

    /// The decision to store the build of a Job or a run, and to go on waiting for its pods if need be.
    fn job_decision<T: ObjectState>(
        &self,
        mut update: Option<Update<Build>>,
        job: Option<&Observed<T>>,
        observed: &Observations,
        view: &mut View<'_>,
    ) -> Decision<Effect> {
        let wait = update.as_mut().zip(job).map(|(update, job)| {
            let job_proof = || view.without_awaiting(|view| view.proof_in_group::<T>(&job.group, &job.namespace));
            let wait = details::wait_for_pods(&mut update.record, job, observed.pod_proof, job_proof);
            retries::link_to_repeated(&mut update.record, job, view);
            self.retries.plan(&mut update.record, view);
            wait
        });
        let wait = wait.unwrap_or_default();
        let mut decision = view.decision::<Builds, _, _>(update, job);
        decision.keeps_tombstones = wait.keeps_job_tombstone;
        decision.wake_at(wait.deadline);
        decision
    }

    /// Notes in the build of a `source` which run that source is a part of.
    fn link_to_run<T: ObjectState>(
        &self,
        update: Option<&mut Update<Build>>,
        source: Option<&Observed<T>>,
        view: &mut View<'_>,
    ) {
        if let Some((Update { record: build, .. }, source)) = update.zip(source)
            && build.run_uid.is_empty()
        {
            build.run_uid = parents::run_uid(source, &self.jobs, view).unwrap_or_default().to_string();
        }
    }

    pub(super) fn decide_schedule(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let cron_job = view.guarded_object::<CronJobState>(uid).unless(|cron_job| self.jobs.exclusion(cron_job));
        let record = view.guarded_record::<Schedules>(&tracked_uid::<Schedules>(uid));
        let namespace = cron_job.last().map_or("", |cron_job| &cron_job.namespace);
        let events = view.linked_events(&events::uid_link(namespace, uid), None);
        let update = schedule::decide(record, &cron_job, &events, view.proof::<CronJobState>(namespace));
        view.decision::<Schedules, _, _>(update, cron_job.last())
    }

    pub(super) fn decide_managed(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(build) = view.guarded_record::<Builds>(uid).filter(|build| build.managed) else {
            return Decision::default();
        };
        let definition = live_definition(&RecordUid::new(&build.definition_uid), view);
        let mut created_jobs = view.linked_objects::<JobState>(uid);
        created_jobs.retain(|job| managed::is_named_for(&build, job));
        let stored_job_uid = build.source.as_ref().map(HasObjectUid::object_uid);
        let job_uid = stored_job_uid.or(created_jobs.first().map(|job| job.object_uid()));
        let job = job_uid.map_or(Seen::Absent, |uid| view.guarded_object::<JobState>(&uid));

        let situation = managed::Situation {
            config_map: definition.as_ref().and_then(|definition| config_map(definition, view)),
            definition,
            observed: job.last().map(|job| reads::around_job(job, Some(&build), view)).unwrap_or_default(),
            job_proof: view.proof_in_group::<JobState>(BUILT_IN, &build.namespace),
            effect_error: view.effect_error().cloned(),
            may_write: self.managed_namespaces.contains(&build.namespace),
            created_jobs,
            job,
        };
        let (update, effects) = managed::decide(build, &situation);
        Decision { effects, ..self.job_decision(Some(update), situation.job.last(), &situation.observed, view) }
    }

    pub(super) fn decide_definition(&self, uid: &RecordUid, view: &mut View<'_>) -> Decision<Effect> {
        let Some(definition) = live_definition(uid, view) else { return Decision::default() };
        let current_uid = definition.current_build.as_ref().map(|current| RecordUid::new(&current.uid));
        let situation = definition::Situation {
            current: current_uid.and_then(|uid| view.guarded_record::<Builds>(&uid)),
            config_map: config_map(&definition, view),
            config_map_proof: view.proof::<ConfigMapState>(&definition.namespace),
            may_write: self.managed_namespaces.contains(&definition.namespace),
        };
        let to_retry = situation.current.clone().filter(|build| build.retry_phase() == retry::Phase::Starting);
        let (update, builds) = match to_retry.filter(|_| situation.may_write) {
            Some(failed) => {
                let now = view.status().latest_commit.unwrap_or_default();
                let (definition, builds) = requests::start_retry(definition, failed, now);
                let since_now = |build| Update::new(build, Some(now));
                (Update::new(definition, Some(now)), builds.into_iter().map(since_now).collect())
            }
            None => definition::decide(definition, &situation, |uid| view.guarded_record::<Builds>(uid)),
        };
        let mut decision = view.decision::<Definitions, _, _>(Some(update), situation.config_map.as_ref());
        decision.writes.extend(builds.into_iter().flat_map(|build| view.write_beside::<Builds>(build)));
        decision
    }
}

fn live_definition(uid: &RecordUid, view: &mut View<'_>) -> Option<BuildDefinition> {
    view.guarded_record::<Definitions>(uid).filter(|definition| !Definitions::is_ended(definition))
}

fn config_map(definition: &BuildDefinition, view: &mut View<'_>) -> Option<ConfigMap> {
    let name = Some(&definition.input_config_map).filter(|name| !name.is_empty())?;
    view.linked_objects(&config_map_link(&definition.namespace, name)).into_iter().rfind(ConfigMap::is_present)
}
