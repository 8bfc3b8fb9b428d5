//! The checker of Muster's promise. It is told all that happened in a cluster and all that was committed to the store,
//! and says where the two disagree.
//!
//! Put [`Event`]s into a [`Checker`]. Once faults have stopped, wait until [`Checker::drift`] is empty and
//! [`Checker::last_write`] stands still. Then [`Checker::violations`] must be empty, and [`Checker::outcomes`] must
//! be those of a run with no faults.
//!
//! It reads Kubernetes objects as plain JSON and shares no code with the rules, so it may depend only on `muster-api`.

mod causes;
mod checker;
mod coverage;
mod drift;
mod duplicates;
mod endings;
mod event;
mod history;
mod object;
mod outcomes;
mod record;
mod requests;
mod rollouts;
mod runs;
#[cfg(test)]
mod tests;
mod violation;
mod writes;

pub use causes::Harm;
pub use checker::Checker;
pub use event::{Event, Setup};
pub use history::check_history_order;
pub use outcomes::Outcomes;
pub use record::Point;
pub use requests::Request;
pub use violation::{Invariant, Violation};

impl Checker {
    /// What must never happen, and did. Ask once the records have caught up with the cluster.
    pub fn violations(&self) -> Vec<Violation> {
        let checks = [
            endings::untrue_endings,
            causes::untrue_causes,
            coverage::unexplained_losses,
            requests::unasked_actions,
            duplicates::builds_run_twice,
            writes::forbidden_writes,
        ];
        self.commit_violations.iter().cloned().chain(checks.into_iter().flat_map(|check| check(self))).collect()
    }
}
