//! `HeartbeatWorker` and `HeartbeatWorkers`.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use muster_api::{
    duration,
    error::{Fault, required},
    store::put_beats_request::Sign,
    v1::{
        HeartbeatWorkerRequest, HeartbeatWorkerResponse, HeartbeatWorkersRequest, HeartbeatWorkersResponse, Worker,
        worker::Heartbeat,
    },
};
use muster_domain_service::{Caller, ManagedScope, Right};
use muster_server::Responses;
use muster_store_client::Store;
use muster_text::{clip, quote};
use parking_lot::Mutex;
use prost::Message;
use tonic::{Status, Streaming};
use uuid::Uuid;

use super::beats::{BeatBatcher, StoredBeat};
use crate::rules::heartbeat;

/// How many heartbeats of one stream are stored at once. Further ones wait in the client's buffers.
const MOST_UNANSWERED: usize = 16;
const MAX_NOTE_BYTES: usize = 256;

pub(super) fn not_callers_worker(caller: &Caller) -> Status {
    Fault::PermissionDenied.status(match caller.pod() {
        Some(pod) => format!("the token is bound to the pod {}/{}, and speaks for no other", pod.namespace, pod.name),
        None => format!("the worker is not in {}", caller.namespace()),
    })
}

/// A worker that falls silent or reports that it is idle can lose its pod. So a caller whose token is not bound to a pod
/// needs the right to delete pods.
pub(super) async fn authorize(caller: &Caller) -> Result<(), Status> {
    match caller.pod() {
        Some(_) => Ok(()),
        None => caller.require(Right::new("delete", "pods", caller.namespace(), "")).await,
    }
}

/// The uids of a stream's latest heartbeats, by their number in the stream. It covers all that may be unanswered.
#[derive(Default)]
struct RecentHeartbeats(Mutex<BTreeMap<usize, Option<Uuid>>>);

impl RecentHeartbeats {
    /// Notes a heartbeat. Returns a test of whether it is still its worker's latest.
    fn note(&self, uid: &str, number: usize) -> impl Fn() -> bool + use<'_> {
        let (uid, mut latest) = (Uuid::try_parse(uid).ok(), self.0.lock());
        latest.insert(number, uid);
        latest.retain(|earlier, _| earlier + MOST_UNANSWERED > number);
        move || self.0.lock().range(number + 1..).all(|(_, later)| *later != uid)
    }
}

/// Takes workers' heartbeats.
pub(crate) struct Heartbeats {
    beats: BeatBatcher,
    managed_scope: ManagedScope,
}

impl Heartbeats {
    pub(crate) fn new(store: Store, managed_scope: ManagedScope) -> Arc<Self> {
        Arc::new(Self { beats: BeatBatcher::start(store), managed_scope })
    }

    /// Answers each heartbeat of a stream. The caller's rights and rate apply to each, as they do to single calls.
    pub(super) fn take_stream(
        self: Arc<Self>,
        caller: Caller,
        requests: Streaming<HeartbeatWorkersRequest>,
    ) -> Responses<HeartbeatWorkersResponse> {
        let (caller, latest) = (Arc::new(caller), Arc::new(RecentHeartbeats::default()));
        let answer = move |(number, request): (usize, Result<HeartbeatWorkersRequest, Status>)| {
            let (heartbeats, caller, latest) = (self.clone(), caller.clone(), latest.clone());
            async move {
                caller.count_message()?;
                let heartbeat = required("heartbeat", request?.heartbeat)?;
                let uid = heartbeat.uid.clone();
                let is_latest = latest.note(&uid, number);
                let answer = heartbeats.take_one(&caller, heartbeat, is_latest).await?;
                Ok(HeartbeatWorkersResponse { uid, answer: Some(answer) })
            }
        };
        requests.enumerate().map(answer).buffered(MOST_UNANSWERED).boxed()
    }

    pub(super) async fn take(
        &self,
        caller: &Caller,
        request: HeartbeatWorkerRequest,
    ) -> Result<HeartbeatWorkerResponse, Status> {
        self.take_one(caller, request, || true).await
    }

    /// `is_latest` says whether the worker has sent no later heartbeat. A later one may say that it is busy again.
    async fn take_one(
        &self,
        caller: &Caller,
        request: HeartbeatWorkerRequest,
        is_latest: impl Fn() -> bool,
    ) -> Result<HeartbeatWorkerResponse, Status> {
        authorize(caller).await?;
        self.managed_scope.check_cluster(&request.cluster)?;
        let uid = Uuid::try_parse(&request.uid).map_err(|_| {
            let message = format!("{} is not the uid that RegisterWorker returned", quote(&request.uid));
            Fault::InvalidField.in_field("uid", message)
        })?;
        let sent = Heartbeat { busy: request.busy, note: clip(request.note, MAX_NOTE_BYTES), ..Default::default() };
        let StoredBeat { worker, period } = self.store_heartbeat(caller, uid, &sent).await?;
        let (instruction, reason) = heartbeat::instruction(worker.as_deref());
        if heartbeat::has_drained(&sent, instruction) && is_latest() {
            self.store_heartbeat(caller, uid, &Heartbeat { drained: true, ..sent }).await?;
        }
        let heartbeat_period = Some(duration::to_proto(period));
        Ok(HeartbeatWorkerResponse { instruction: instruction.into(), reason, heartbeat_period })
    }

    /// The store drops a heartbeat for a worker that is not the caller's. This function then refuses the call.
    async fn store_heartbeat(&self, caller: &Caller, uid: Uuid, heartbeat: &Heartbeat) -> Result<StoredBeat, Status> {
        let sign = Sign {
            id: uid.to_string(),
            body: heartbeat.encode_to_vec().into(),
            namespace: caller.namespace().to_owned(),
            subject_id: caller.pod().map(|pod| pod.uid.clone()).unwrap_or_default(),
        };
        let stored = self.beats.put(sign).await?;
        let is_callers = |worker: &Worker| {
            let is_own_pod = caller.pod().is_none_or(|own| worker.pod.as_ref().is_some_and(|pod| pod.uid == own.uid));
            is_own_pod && ["", worker.namespace.as_str()].contains(&caller.namespace())
        };
        if stored.worker.as_deref().is_none_or(is_callers) { Ok(stored) } else { Err(not_callers_worker(caller)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_is_the_latest_until_its_own_worker_sends_another() {
        let (recent, [one, other]) = (RecentHeartbeats::default(), [10, 11].map(|it| Uuid::from_u128(it).to_string()));
        let first = recent.note(&one, 0);
        let of_other = recent.note(&other, 1);
        assert!(first() && of_other());
        let second = recent.note(&one.to_uppercase(), MOST_UNANSWERED - 1);
        assert_eq!([first(), of_other(), second()], [false, true, true]);
    }
}
