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
    pub problem: Option<String>,
    /// True if calls should reach it all the same.
    takes_calls: bool,
}

impl Default for Readiness {
    fn default() -> Self {
        Self(watch::Sender::new(State { problem: Some("starting".to_owned()), takes_calls: false }))
    }
}

impl Readiness {
    /// Says that the service is ready, or why it cannot take calls.
    pub fn set(&self, state: Result<(), String>) {
        self.update(State { takes_calls: state.is_ok(), problem: state.err() });
    }

    /// Says that the service cannot do all of its job, but that its callers are better served by what it can still
    /// answer than by a refused connection.
    pub fn set_impaired(&self, problem: String) {
        self.update(State { problem: Some(problem), takes_calls: true });
    }

    /// Sets the state from what the store made of a call. A store that says why it is not ready only impairs the
    /// service, which can pass that reason on.
    pub fn set_from_store(&self, answer: Result<(), Status>) {
        match answer {
            Err(status) if Fault::of(&status) == Some(Fault::StoreNotReady) => {
                self.set_impaired(status.message().to_owned());
            }
            answer => self.set(answer.map_err(|status| status.message().to_owned())),
        }
    }

    /// Logs the state if it is new.
    fn update(&self, state: State) {
        self.0.send_if_modified(|current| {
            if *current == state {
                return false;
            }
            match &state.problem {
                None => tracing::info!("ready"),
                Some(reason) => tracing::warn!(reason, "not ready"),
            }
            *current = state;
            true
        });
    }

    /// Why the service is not ready, if it is not.
    pub fn get(&self) -> Result<(), String> {
        self.0.borrow().problem.clone().map_or(Ok(()), Err)
    }

    /// Why the service cannot take calls, if it cannot.
    pub fn routable(&self) -> Result<(), String> {
        let takes_calls = self.0.borrow().takes_calls;
        if takes_calls { Ok(()) } else { self.get() }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<State> {
        self.0.subscribe()
    }
}
