//! Whether a service can do its job, and if not, why.

use muster_api::error::Fault;
use tokio::sync::watch;
use tonic::Status;

/// What `/readyz`, `/routez` and gRPC health report.
#[derive(Clone)]
pub struct Readiness(watch::Sender<State>);

#[derive(PartialEq)]
pub(crate) struct State {
    /// Why the service is not ready. `None` if it is.
    pub unready_reason: Option<String>,
    /// True if calls should be routed to the service, even if it is not ready.
    takes_calls: bool,
}

impl Default for Readiness {
    fn default() -> Self {
        Self(watch::Sender::new(State { unready_reason: Some("starting".to_owned()), takes_calls: false }))
    }
}

impl Readiness {
    /// Marks the service as ready, or as unable to take calls for the given reason.
    pub fn set(&self, state: Result<(), String>) {
        self.update(State { takes_calls: state.is_ok(), unready_reason: state.err() });
    }

    /// Marks the service as not ready, but keeps it taking calls. Use this when a partial answer, or an error that
    /// explains itself, helps callers more than a refused connection.
    pub fn set_impaired(&self, reason: String) {
        self.update(State { unready_reason: Some(reason), takes_calls: true });
    }

    /// Sets the state from the result of a call to the store. If the store answers that it is not ready, the service
    /// keeps taking calls, so that it can pass the store's reason on.
    pub fn set_from_store(&self, answer: Result<(), Status>) {
        match answer {
            Err(status) if Fault::of(&status) == Some(Fault::StoreNotReady) => {
                self.set_impaired(status.message().to_owned());
            }
            answer => self.set(answer.map_err(|status| status.message().to_owned())),
        }
    }

    /// Stores the state, and logs it if it has changed.
    fn update(&self, state: State) {
        self.0.send_if_modified(|current| {
            if *current == state {
                return false;
            }
            match &state.unready_reason {
                None => tracing::info!("ready"),
                Some(reason) => tracing::warn!(reason, "not ready"),
            }
            *current = state;
            true
        });
    }

    /// Why the service is not ready, if it is not.
    pub fn get(&self) -> Result<(), String> {
        self.0.borrow().unready_reason.clone().map_or(Ok(()), Err)
    }

    /// Why the service cannot take calls, if it cannot.
    pub fn routable(&self) -> Result<(), String> {
        let state = self.0.borrow();
        state.unready_reason.as_ref().filter(|_| !state.takes_calls).cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<State> {
        self.0.subscribe()
    }
}
