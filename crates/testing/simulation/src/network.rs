//! The network between one process and its peers, and what can go wrong with one request on it.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::recorder::Recorder;

/// A request that changes something, or that a list is made of. Each sort is counted by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum RequestKind {
    /// The watcher commits observations.
    Observation,
    /// It commits only how far it has seen, or the findings service only that time has passed.
    Confirmation,
    /// It asks for a page of a list.
    Page,
    /// A reconciler commits.
    Decision,
    /// An API handler commits.
    Edit,
    /// A reconciler writes its mark to the Lease.
    Mark,
    /// A reconciler writes anything else to Kubernetes, or calls a webhook.
    Effect,
}

/// What happens to a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum RequestFault {
    /// Its process is killed before it is sent.
    CrashBefore,
    /// Its process is killed once it has taken effect.
    CrashAfter,
    /// It never arrives.
    LostRequest,
    /// It takes effect, and the reply is lost or cut short.
    LostReply,
    /// Its sender is told that it failed, and it arrives later after all.
    Late,
    /// Its process is killed, and it arrives later.
    CrashAndLate,
    /// Its process is stopped just before it is sent, and sends it when it goes on.
    PauseBefore,
    /// Its process is stopped once it has taken effect.
    PauseAfter,
    /// Another controller gets to its object just before it.
    Rival,
}

/// A mishap that waits for its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultPoint {
    /// The sort of step.
    pub kind: RequestKind,
    /// How many of that sort pass first.
    pub skip: usize,
    /// What happens.
    pub fault: RequestFault,
    /// How long the process is away, or the request late.
    pub lasts: Duration,
}

/// What a process talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    Store,
    Cluster,
    Webhook,
}

/// What all lines have in common.
#[derive(Default)]
pub(crate) struct Network {
    pub fault_points: Vec<FaultPoint>,
    pub request_counts: BTreeMap<RequestKind, usize>,
    pub reached: Vec<FaultPoint>,
    /// Until when each peer refuses connections.
    pub outages: BTreeMap<Peer, Instant>,
    /// Until when the later pages of a list may be cut short.
    pub truncated_lists_until: Option<Instant>,
    /// When each fault began, and how long it lasts.
    pub faults: Vec<(Instant, Duration)>,
}

impl Network {
    pub(crate) fn extend_faults(&mut self, length: Duration) -> Instant {
        self.faults.push((Instant::now(), length));
        Instant::now() + length
    }

    /// Until when all the faults that have begun last.
    pub(crate) fn faults_end(&self) -> Option<Instant> {
        self.faults.iter().map(|(began, lasts)| *began + *lasts).max()
    }

    fn count_request(&mut self, kind: RequestKind) -> Option<FaultPoint> {
        let count = self.request_counts.entry(kind).or_default();
        let passed = std::mem::replace(count, *count + 1);
        let point = *self.fault_points.iter().find(|point| (point.kind, point.skip) == (kind, passed))?;
        self.reached.push(point);
        self.extend_faults(point.lasts);
        Some(point)
    }
}

/// A request that came to nothing for its sender. It holds the reply that was lost, if there was one.
pub(crate) struct NoReply<T>(pub Option<T>);

/// The connections of one process, from its start to its death.
pub(crate) struct Link {
    pub name: String,
    pub recorder: Arc<Recorder>,
    pub network: Arc<Mutex<Network>>,
    /// Cancelled to kill the process.
    pub killed: CancellationToken,
    /// Cancelled to ask it to stop.
    pub shutdown: CancellationToken,
    /// How long after its end it is started again.
    pub down_for: Mutex<Duration>,
    paused_until: Mutex<Instant>,
}

impl Link {
    pub(crate) fn new(name: String, recorder: Arc<Recorder>, network: Arc<Mutex<Network>>) -> Arc<Self> {
        let (killed, shutdown, paused_until) = (CancellationToken::new(), CancellationToken::new(), Instant::now());
        let (down_for, paused_until) = (Mutex::default(), Mutex::new(paused_until));
        Arc::new(Self { name, recorder, network, killed, shutdown, down_for, paused_until })
    }

    pub(crate) fn kill(&self, down_for: Duration) {
        *self.down_for.lock() = down_for;
        self.killed.cancel();
    }

    /// Nothing goes in or out for this long. Its timers run out meanwhile, as those of a stopped process do.
    pub(crate) fn pause(&self, length: Duration) {
        let mut until = self.paused_until.lock();
        *until = (Instant::now() + length).max(*until);
    }

    /// Waits while the process is paused, and for ever once it is dead.
    pub(crate) async fn until_running(&self) {
        loop {
            let until = *self.paused_until.lock();
            if self.killed.is_cancelled() {
                pending::<()>().await;
            } else if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    fn reaches(&self, peer: Peer) -> bool {
        self.network.lock().outages.get(&peer).is_none_or(|until| *until <= Instant::now())
    }

    /// Takes a request to a peer, which does `serve`. That is told whether a rival should get there first.
    pub(crate) async fn send<T: Send + 'static>(
        self: &Arc<Self>,
        peer: Peer,
        kind: Option<RequestKind>,
        serve: impl FnOnce(bool) -> T + Send + 'static,
    ) -> Result<T, NoReply<T>> {
        sleep(Duration::from_millis(fastrand::u64(1..=4))).await;
        self.until_running().await;
        if !self.reaches(peer) {
            return Err(NoReply(None));
        }
        let Some(FaultPoint { fault, lasts, .. }) = kind.and_then(|kind| self.network.lock().count_request(kind))
        else {
            return Ok(serve(false));
        };
        self.recorder.log(|| format!("FAULT {fault:?} for {lasts:?} at a {kind:?} of {}", self.name));
        match fault {
            RequestFault::CrashBefore | RequestFault::CrashAfter | RequestFault::CrashAndLate => self.kill(lasts),
            RequestFault::PauseBefore | RequestFault::PauseAfter => self.pause(lasts),
            RequestFault::LostRequest | RequestFault::LostReply | RequestFault::Late | RequestFault::Rival => {}
        }
        let answer = match fault {
            RequestFault::CrashBefore | RequestFault::LostRequest => Err(NoReply(None)),
            RequestFault::CrashAfter | RequestFault::LostReply => Err(NoReply(Some(serve(false)))),
            RequestFault::PauseAfter | RequestFault::Rival => Ok(serve(fault == RequestFault::Rival)),
            RequestFault::Late | RequestFault::CrashAndLate | RequestFault::PauseBefore => {
                // On a task of its own, so that it arrives whatever becomes of its sender.
                let link = self.clone();
                let arrival = tokio::spawn(async move {
                    sleep(lasts).await;
                    link.recorder.log(|| format!("the late request of {} arrives", link.name));
                    link.reaches(peer).then(|| serve(false))
                });
                let reply = if fault == RequestFault::PauseBefore { arrival.await.ok().flatten() } else { None };
                reply.ok_or(NoReply(None))
            }
        };
        self.until_running().await;
        answer
    }
}

/// What a server's open watches are subject to.
#[derive(Default)]
pub(crate) struct WatchFaults {
    /// Counts the times that all of them were cut.
    pub cuts: u32,
    /// Counts the times that all of them went silent for good.
    pub silences: u32,
    /// Until when they send nothing, not even their end.
    pub lag: Option<Instant>,
    /// Until when they send so slowly that they end on time with a backlog.
    pub trickle: Option<Instant>,
}

/// Whether a time is still to come.
pub(crate) fn is_in_future(time: &Instant) -> bool {
    *time > Instant::now()
}
