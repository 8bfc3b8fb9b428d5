//! Pods.

mod clock;
mod container;
mod ending;
mod engines;
mod json;
mod placement;

use muster_api::store::{Cause, PodState};
use muster_text::clip;

use self::{
    ending::Ending,
    json::{Spec, Status},
};
use super::runner;
use crate::{
    object::{NAME_BYTES, earliest},
    source::{Api, Context, Source},
};

const CONTAINERS_KEPT: usize = 100;
const CLAIMS_KEPT: usize = 16;

pub(crate) struct Pods;

impl Source for Pods {
    type State = PodState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("v1");
    const PLURAL: &'static str = "pods";

    fn is_running_again(status: &Status, earlier: &PodState) -> bool {
        ["Pending", "Running"].contains(&status.phase.as_str())
            && (earlier.succeeded.is_some() || earlier.failed.is_some())
    }

    fn reduce(spec: Spec, mut status: Status, earlier: PodState, context: &Context) -> PodState {
        engines::remove_private_messages(&mut status, context);
        let time_corrections = clock::correct(&mut status, &earlier, context);
        let init_specs = spec.init_containers.iter().map(|spec| (spec, true));
        let main_specs = spec.containers.iter().map(|spec| (spec, false));
        let containers: Vec<_> = (init_specs.chain(main_specs).take(CONTAINERS_KEPT))
            .map(|(spec, init)| container::reduce(spec, init, &status, &earlier, context))
            .collect();
        let starts = containers.iter().flat_map(|container| {
            let ended_runs = container.terminated.iter().chain(&container.restarts);
            ended_runs.map(|run| run.start_time).chain([container.running_since])
        });
        let Ending { succeeded, failed, kill_time } = ending::reduce(&spec, &status, &containers, &earlier, context);

        // A drain sets DisruptionTarget even on pods that ended long before, so a late condition is ignored. The kubelet
        // is the exception: it marks only pods that it stops, but may mark them after their containers have exited.
        let ended = succeeded.as_ref().or(failed.as_ref()).and_then(|outcome| outcome.time);
        let caused_end =
            |cause: &Cause| ended.is_none() || cause.time <= ended || cause.reason == "TerminationByKubelet";
        let disruption = status
            .disruption()
            .filter(|cause| caused_end(cause) && !ending::follows_deletion(cause, &earlier, context));
        let ready = status.condition("Ready", "True");
        let ready_time = ready.as_ref().map(|ready| ready.time.unwrap_or(context.create_time));
        let schedule_time = status.condition("PodScheduled", "True").and_then(|scheduled| scheduled.time);
        let unscheduled = status.condition("PodScheduled", "False").filter(|_| spec.node_name.is_empty());
        let placement =
            unscheduled.as_ref().and_then(|_| placement::reduce(&spec.node_selector, spec.affinity, spec.tolerations));
        let claims = spec.volumes.into_iter().filter_map(|volume| volume.persistent_volume_claim);
        let awaited_claims = claims.filter(|_| spec.node_name.is_empty()).take(CLAIMS_KEPT);
        let step_id = context.annotations.get("workflows.argoproj.io/node-id").cloned().unwrap_or_default();
        PodState {
            runner: runner::of_pod(context),
            step_id: clip(step_id, NAME_BYTES),
            claims: awaited_claims.map(|claim| clip(claim.claim_name, NAME_BYTES)).collect(),
            time_limit_seconds: spec.active_deadline_seconds,
            succeeded,
            failed,
            kill_time,
            unscheduled,
            placement,
            schedule_time: earlier.schedule_time.or(schedule_time),
            first_start_time: earliest(starts.chain([earlier.first_start_time])),
            first_ready_time: earlier.first_ready_time.or(ready_time),
            ready: ready.is_some(),
            readiness: status.readiness(),
            disruption,
            containers,
            time_corrections,
            node: spec.node_name,
        }
    }
}
