//! Whether a leader may perform effects. The answer can change during its term.

use std::{future::pending, sync::Arc, time::Duration};

use muster_api::error::Fault;
use muster_store_client::{Backoff, Term};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::Status;

use crate::marks::{self, CheckError, ClusterMark, MarkStorage, StoredMark};

/// How long a new leader waits for the first comparison of marks. After that, it starts deciding with effects paused.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) enum State {
    /// The service manages nothing, so it has no effects and keeps no mark.
    NotNeeded,
    /// Effects may be performed, once their mark has been copied to the cluster.
    Granted { stored: Box<StoredMark>, in_cluster: Arc<ClusterMark> },
    /// Effects are paused. The text is the message for users.
    Withheld(String),
}

pub(crate) struct Permission {
    pub state: State,
    term: Term,
    storage: Option<Arc<dyn MarkStorage>>,
    /// The comparison of the marks, while one is running.
    check: JoinSet<Result<(StoredMark, ClusterMark), CheckError>>,
    backoff: Backoff,
}

impl Permission {
    /// Determines the state at the start of a term. `storage` is `None` if the service manages nothing.
    pub(crate) async fn ask(term: Term, storage: Option<Arc<dyn MarkStorage>>) -> Result<Self, Status> {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        let mut this = Self { state: State::NotNeeded, term, storage, check: JoinSet::new(), backoff };
        if this.storage.is_none() {
            return Ok(this);
        }
        if let Some(reason) = this.term.pause_reason() {
            this.withhold(&format!(
                "{reason}; check that the managed records are right, then run `muster store resume`"
            ));
            return Ok(this);
        }
        this.start_check(Duration::ZERO);
        match timeout(FIRST_CHECK_TIMEOUT, this.changed()).await {
            Ok(outcome) => outcome?,
            Err(_) => this.withhold("the API server has not answered yet"),
        }
        Ok(this)
    }

    /// Why effects are paused, if they are.
    pub(crate) fn pause(&self) -> Option<&str> {
        if let State::Withheld(message) = &self.state { Some(message) } else { None }
    }

    /// Waits until the state changes. An error ends the term. This is safe to cancel.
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
        let (term, Some(storage)) = (self.term.clone(), self.storage.clone()) else { return };
        self.check.spawn(async move {
            sleep(delay).await;
            marks::check(term, storage).await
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
