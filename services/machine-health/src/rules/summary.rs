//! Counts and short lists, for records and messages that must stay small.

use muster_api::v1::Machine;

/// The most items that one message names.
pub(super) const MOST_NAMED: usize = 10;

/// A count as the API's integer type.
pub(super) fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// Joins the first few of `total` items, as in "a, b, and 3 more".
pub(super) fn short_list(items: impl IntoIterator<Item = String>, total: usize) -> String {
    let mut parts: Vec<_> = items.into_iter().take(MOST_NAMED).collect();
    if total > parts.len() {
        parts.push(format!("and {} more", total - parts.len()));
    }
    parts.join(", ")
}

/// A [`short_list`] of machines, each with its reason.
pub(super) fn list_machines<'a>(machines: impl IntoIterator<Item = &'a Machine>, total: usize) -> String {
    short_list(machines.into_iter().map(|machine| format!("{} ({})", machine.name, machine.reason)), total)
}
