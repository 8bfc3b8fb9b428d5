//! What the rules read. Each Job is decided by itself, under its UID.

use std::convert::Infallible;

use muster_api::store::{JobState, PodState};
use muster_model::{Decision, Domain, Follow, Route, Scope, Uid, View, tracked_uid};

use crate::{record::Builds, rules};

#[derive(Default)]
pub(crate) struct BuildDomain {
    pub scope: Scope,
}

impl Domain for BuildDomain {
    type Key = Uid;
    type Effect = Infallible;

    fn follows(&self) -> Vec<Follow<Uid>> {
        vec![
            Follow::objects::<JobState>(|job| Route::to([job.uid.as_str().into()])),
            Follow::objects::<PodState>(|pod| {
                Route::default().linked(pod.owner_of_kind("Job").map(|job| job.uid.clone()))
            }),
            Follow::records::<Builds>(|build| Route::to(build.source.as_ref().map(|job| job.uid.as_str().into()))),
        ]
    }

    fn decide(&self, job_uid: &Uid, view: &mut View<'_>) -> Decision<Infallible> {
        let job = view.seen::<JobState>(job_uid).unless(|job| self.scope.exclusion(job));
        let build = view.record::<Builds>(&tracked_uid::<Builds>(job_uid));
        let pods = view.linked::<PodState>(job_uid);
        view.decision::<Builds, _, _>(rules::decide(build, &job, &pods), job.last())
    }
}
