//! Which run an object is a part of, found by following its owners.

use std::time::Duration;

use muster_api::store::RunState;
use muster_model::{HasObjectUid, ObjectState, Observed, RecordUid, Scope, View};
use muster_observe::{find_source, owner_with_state};

use crate::rules::{observations::Run, run};

/// Pipelines can be nested in pipelines. Deeper ones are not followed.
pub(super) const DEEPEST_NESTING: usize = 4;
/// How far the API server's times may lag behind the store's clock.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// The run that owns an object.
pub(super) enum Parent {
    /// No run owns the object.
    None,
    Seen(Box<Run>),
    /// The run has not been seen, but its feed may only be behind. Or the run has gone, and the object is following.
    Awaited,
    /// The watcher may not read the run, or a complete list lacks it. The object then stands for the run.
    Hidden,
}

pub(super) fn parent<T: ObjectState>(child: &Observed<T>, view: &mut View<'_>) -> Parent {
    let Some(owner) = owner_with_state::<RunState>(child) else { return Parent::None };
    let run = view.object_summary::<RunState>(&owner.object_uid());
    if let Some(run) = run.filter(|run| run.namespace == child.namespace) {
        return Parent::Seen(Box::new(run));
    }
    let Some((_, group)) = find_source(&child.owner_api_version, &owner.kind) else { return Parent::Awaited };
    let proof = view.without_awaiting(|view| view.proof_in_group::<RunState>(group, &child.namespace));
    let is_staying = child.is_present() && child.delete_time.is_none();
    let is_unlisted = is_staying && child.create_time.is_some_and(|created| proof.reaches(created + CLOCK_TOLERANCE));
    let is_forbidden = view.peek_is_forbidden::<RunState>(&owner.kind, &child.namespace);
    if is_unlisted || is_forbidden { Parent::Hidden } else { Parent::Awaited }
}

/// The uid of the build of the outermost run that an object is a part of. `None` if there is no such build.
pub(super) fn run_uid<T: ObjectState>(child: &Observed<T>, scope: &Scope, view: &mut View<'_>) -> Option<RecordUid> {
    let Parent::Seen(mut run) = parent(child, view) else { return None };
    for _ in 0..DEEPEST_NESTING {
        match parent(&run, view) {
            Parent::Seen(outer) => run = outer,
            Parent::Awaited => return None,
            Parent::None | Parent::Hidden => break,
        }
    }
    scope.exclusion(&run).is_none().then(|| run::build_uid(&run.object_uid(), run.state.reopen_count))
}
