//! Whether a leader may perform effects, through its term.

use std::{future::pending, sync::Arc, time::Duration};

use muster_api::error::Fault;
use muster_store_client::{Backoff, Term};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::Status;

use crate::marks::{self, CheckError, ClusterMark, MarkStorage, StoredMark};

/// How long a new leader waits for its first check before it starts to keep records, with effects paused.
const FIRST_CHECK: Duration = Duration::from_secs(5);

pub(crate) enum State {
    /// The service manages nothing, so it has no effects and keeps no mark.
    NotNeeded,
    /// Effects may be performed, each after its mark.
    Granted { stored: Box<StoredMark>, in_cluster: Arc<ClusterMark> },
    /// Effects are paused. The text says so, and why.
    Withheld(String),
}

pub(crate) struct Permission {
    pub state: State,
    term: Term,
    keeper: Option<Arc<dyn MarkStorage>>,
    /// The check of the marks, while one is under way.
    check: JoinSet<Result<(StoredMark, ClusterMark), CheckError>>,
    backoff: Backoff,
}

impl Permission {
    /// Finds out at the start of a term. With no `keeper` nothing is managed.
    pub(crate) async fn ask(term: Term, keeper: Option<Arc<dyn MarkStorage>>) -> Result<Self, Status> {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        let mut this = Self { state: State::NotNeeded, term, keeper, check: JoinSet::new(), backoff };
        if this.keeper.is_none() {
            return Ok(this);
        }
        if let Some(reason) = this.term.pause_reason() {
            this.withhold(&format!(
                "{reason}; check that the managed records are right, then run `muster store resume`"
            ));
            return Ok(this);
        }
        this.start_check(Duration::ZERO);
        match timeout(FIRST_CHECK, this.changed()).await {
            Ok(outcome) => outcome?,
            Err(_) => this.withhold("the API server has not answered yet"),
        }
        Ok(this)
    }

    /// Why effects are paused, if they are.
    pub(crate) fn pause(&self) -> Option<&str> {
        if let State::Withheld(message) = &self.state { Some(message) } else { None }
    }

    /// Waits until the state has changed. An error ends the term. Nothing is lost if this is dropped meanwhile.
    pub(crate) async fn changed(&mut self) -> Result<(), Status> {
        let outcome = if let State::Granted { in_cluster, .. } = &self.state {
            Err(in_cluster.failure().await)
        } else {
            let Some(checked) = self.check.join_next().await else { return pending().await };
            checked.map_err(|error| Fault::Internal.status(error.to_string()))?
        };
        match outcome {
            Ok((stored, in_cluster)) => {
                self.state = State::Granted { stored: Box::new(stored), in_cluster: Arc::new(in_cluster) };
                self.term.show_effects_paused(false);
            }
            Err(CheckError::Unreachable(reason)) => {
                self.withhold(&reason);
                let delay = self.backoff.delay();
                self.start_check(delay);
            }
            Err(CheckError::TermOver(status)) => return Err(status),
        }
        Ok(())
    }

    fn start_check(&mut self, delay: Duration) {
        let (term, Some(keeper)) = (self.term.clone(), self.keeper.clone()) else { return };
        self.check.spawn(async move {
            sleep(delay).await;
            marks::check(term, keeper).await
        });
    }

    fn withhold(&mut self, reason: &str) {
        let message = format!("effects are paused, because {}", reason.trim_end_matches('.'));
        if self.pause() != Some(&message) {
            tracing::warn!(reason, "effects are paused");
        }
        self.state = State::Withheld(message);
        self.term.show_effects_paused(true);
    }
}
