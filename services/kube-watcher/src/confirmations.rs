//! Committing the routine confirmations of all feeds together.
//!
//! Each feed is confirmed once a round, even if nothing has happened. One call to the store for each would be most of an
//! idle install's work, and would grow with the number of feeds. So a routine confirmation waits for the next shared tick,
//! and all that wait for it share one transaction.

use std::time::Duration;

use muster_api::{
    error::Fault,
    store::{Feed, Guard, Write, commit_response::Outcome},
};
use muster_store_client::{Term, transaction};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tonic::Status;

const TICKS_IN_A_ROUND: u32 = 5;
const LONGEST_TICK: Duration = Duration::from_secs(1);
const MOST_IN_A_TRANSACTION: usize = 400;
/// After a tick, the feeds get this long to hand in their confirmations.
const GATHERING_TIME: Duration = Duration::from_millis(5);
/// A feed whose proof moves further than this many rounds has been behind, and someone may be waiting for it.
const LONGEST_ROUTINE_STEP: u32 = 3;

/// The guard and the write of a feed, and where to send the outcome.
type Waiting = ((Guard, Write), oneshot::Sender<Result<Option<Outcome>, Status>>);

/// Where feeds hand in their confirmations.
#[derive(Clone)]
pub(crate) struct Confirmations {
    /// Each feed has at most one waiting.
    waiting: mpsc::UnboundedSender<Waiting>,
    first_tick: Instant,
    round: Duration,
}

/// The place to hand confirmations in, and the task that commits them.
pub(crate) fn open(term: Term, round: Duration) -> (Confirmations, impl Future<Output = Status>) {
    let (waiting, mut receiver) = mpsc::unbounded_channel::<Waiting>();
    let committing = async move {
        while let Some(first) = receiver.recv().await {
            sleep(GATHERING_TIME).await;
            let others = std::iter::from_fn(|| receiver.try_recv().ok()).take(MOST_IN_A_TRANSACTION - 1);
            let ((guards, writes), feeds): (_, Vec<_>) = std::iter::once(first).chain(others).unzip();
            let outcome = term.commit(vec![transaction(guards, writes)]).await.map(|mut it| it.outcomes.pop());
            for feed in feeds {
                feed.send(outcome.clone()).ok();
            }
        }
        std::future::pending().await
    };
    (Confirmations { waiting, first_tick: Instant::now(), round }, committing)
}

impl Confirmations {
    pub(crate) fn is_routine(&self, stored: &Feed, next: &Feed) -> bool {
        is_routine(stored, next, self.round)
    }

    pub(crate) fn next_tick(&self) -> Instant {
        let period = (self.round / TICKS_IN_A_ROUND).min(LONGEST_TICK).as_micros().max(1);
        let left = period - self.first_tick.elapsed().as_micros() % period;
        Instant::now() + Duration::from_micros(left.try_into().unwrap_or_default())
    }

    /// Commits a feed together with those that other feeds hand in at the same time.
    pub(crate) async fn commit(&self, guard: Guard, write: Write) -> Result<Option<Outcome>, Status> {
        let (sender, outcome) = oneshot::channel();
        self.waiting.send(((guard, write), sender)).ok();
        outcome.await.map_err(|_| Fault::Internal.status("confirmations are no longer committed"))?
    }
}

/// Whether a feed that was keeping up has only moved on. The start or the end of any trouble is not routine.
fn is_routine(stored: &Feed, next: &Feed, round: Duration) -> bool {
    let step = stored.confirmed_through.zip(next.confirmed_through).map(|(before, after)| after.since(before));
    let moved_on =
        Feed { confirmed_through: next.confirmed_through, checkpoint: next.checkpoint.clone(), ..stored.clone() };
    let has_checkpoint = !next.checkpoint.is_empty() || stored.checkpoint.is_empty();
    step.is_some_and(|step| step <= round * LONGEST_ROUTINE_STEP) && has_checkpoint && moved_on == *next
}

#[cfg(test)]
mod tests {
    use muster_api::Time;

    use super::*;

    #[test]
    fn only_a_feed_that_keeps_up_waits_for_a_tick() {
        let at = |second: i64| Feed {
            confirmed_through: Some(Time::from_micros(second * 1_000_000)),
            checkpoint: second.to_string(),
            ..Feed::default()
        };
        let failing = |feed: Feed| Feed { error: "forbidden".into(), ..feed };
        for (case, stored, next, expected) in [
            ("a round later", at(10), at(15), true),
            ("the first proof", Feed::default(), at(15), false),
            ("after a long silence", at(10), at(40), false),
            ("trouble begins", at(10), failing(at(10)), false),
            ("trouble ends", failing(at(10)), at(15), false),
            ("the checkpoint is dropped", at(10), Feed { checkpoint: String::new(), ..at(15) }, false),
        ] {
            assert_eq!(is_routine(&stored, &next, Duration::from_secs(5)), expected, "{case}");
        }
    }
}
