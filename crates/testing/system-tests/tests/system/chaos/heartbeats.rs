//! The program that runs in a worker's pod: it registers, and then sends heartbeats whatever becomes of them.

use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use muster_api::v1::{heartbeat_worker_response::Instruction, *};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep_until, timeout},
};
use tonic::{Status, Streaming};

use super::caller::Caller;

/// A worker keeps to its period through an outage too.
pub const PERIOD: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// A call of `HeartbeatWorker` for each heartbeat.
    Calls,
    /// One call of `HeartbeatWorkers`, until it breaks.
    Stream,
}

type OpenStream = (UnboundedSender<HeartbeatWorkersRequest>, Streaming<HeartbeatWorkersResponse>);

pub struct Sender {
    caller: Caller,
    registration: RegisterWorkerRequest,
    method: Method,
    /// The replica that it talks to.
    side: usize,
    /// Its record's uid, while it is registered.
    uid: Option<String>,
    is_draining: bool,
    stream: Option<OpenStream>,
}

impl Sender {
    pub fn new(caller: Caller, registration: RegisterWorkerRequest, method: Method, side: usize) -> Self {
        Self { caller, registration, method, side, uid: None, is_draining: false, stream: None }
    }

    /// Runs for ever, and calls `on_answer` for each heartbeat that is answered. No turn begins before `held_until`.
    pub async fn run(mut self, held_until: watch::Receiver<Instant>, on_answer: impl Fn()) {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let earliest = *held_until.borrow();
            sleep_until(earliest).await;
            // One replica may be down or cut off while Muster as a whole is not, so a worker tries both.
            for _ in 0..2 {
                if let Ok(Ok(())) = timeout(PERIOD / 2, self.take_turn(&on_answer)).await {
                    break;
                }
                (self.side, self.stream) = (1 - self.side, None);
            }
        }
    }

    async fn take_turn(&mut self, on_answer: &impl Fn()) -> Result<(), Status> {
        if let Some(uid) = self.uid.clone() {
            let heartbeat = HeartbeatWorkerRequest { uid, busy: !self.is_draining, ..Default::default() };
            let answer = match self.method {
                Method::Calls => self.caller.registry(self.side).heartbeat_worker(heartbeat).await?.into_inner(),
                Method::Stream => self.send_on_stream(heartbeat).await?,
            };
            on_answer();
            self.is_draining = answer.instruction() == Instruction::Drain;
            self.uid.take_if(|_| answer.instruction() == Instruction::Ended);
        }
        if self.uid.is_none() {
            let answer = self.caller.registry(self.side).register_worker(self.registration.clone()).await?;
            self.uid = Some(answer.into_inner().worker.unwrap().uid);
        }
        Ok(())
    }

    async fn send_on_stream(&mut self, heartbeat: HeartbeatWorkerRequest) -> Result<HeartbeatWorkerResponse, Status> {
        let uid = heartbeat.uid.clone();
        let request = HeartbeatWorkersRequest { heartbeat: Some(heartbeat) };
        let (requests, mut answers) = match self.stream.take() {
            Some((requests, answers)) => {
                requests.unbounded_send(request).map_err(|_| Status::unavailable("the stream has broken"))?;
                (requests, answers)
            }
            None => {
                // The call is answered only once its first heartbeat has come.
                let (requests, queue) = unbounded();
                requests.unbounded_send(request).unwrap();
                (requests, self.caller.registry(self.side).heartbeat_workers(queue).await?.into_inner())
            }
        };
        let response = answers.message().await?.ok_or_else(|| Status::unavailable("the stream has ended"))?;
        assert_eq!(response.uid, uid, "the stream answered for another worker");
        self.stream = Some((requests, answers));
        Ok(response.answer.unwrap())
    }
}
