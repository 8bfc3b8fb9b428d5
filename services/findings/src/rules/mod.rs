//! Patterns and notices, as pure functions.
//!
//! Signals are taken into *windows*: bounded memos of the latest runs of a series or a Node, and of the troubles that
//! have one cause. A rule reads a window and returns a *report*, which becomes a finding.
//!
//! A problem or a finding raises an *alarm*, which exists for as long as it does. A *telling* turns the coming and going
//! of an alarm into notifications, and each route's *outbox* delivers those in order.
//!
//! | file | rule |
//! |---|---|
//! | `series` | What is kept of a series' runs |
//! | `failing`, `flaky`, `slower` | The three findings about a series |
//! | `suspect_node` | What is kept of a Node's runs, and when the Node is suspect |
//! | `cause`, `incident` | Which cause a trouble may share, and when enough troubles share it |
//! | `chance` | How likely a pattern is by chance, and that in words |
//! | `report`, `audience` | What a rule has found, and who may see which part |
//! | `choice` | Which notices a route wants |
//! | `alarm`, `telling` | What there is to tell, and when |
//! | `outbox` | When a notification is sent, sent again or given up |

pub(crate) mod alarm;
pub(crate) mod audience;
pub(crate) mod cause;
mod chance;
pub(crate) mod choice;
pub(crate) mod failing;
pub(crate) mod flaky;
pub(crate) mod incident;
pub(crate) mod outbox;
pub(crate) mod report;
pub(crate) mod series;
pub(crate) mod slower;
pub(crate) mod suspect_node;
pub(crate) mod telling;
#[cfg(test)]
mod tests;
