//! Comparing the two copies of a mark.

use muster_api::store::EffectMark;

/// Commits that led to effects have been lost, or may have been.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Loss {
    /// It finishes the sentence "Effects are paused, because ...".
    pub reason: String,
    /// True if the store has not noticed the loss by itself, as after restoring a disk snapshot.
    pub needs_new_incarnation: bool,
}

/// Compares the database's copy, `stored`, with the cluster's. `was_resumed` is true if an operator has run `muster
/// store resume` in the current `incarnation`.
pub(super) fn find_loss(
    stored: Option<EffectMark>,
    in_cluster: Option<EffectMark>,
    incarnation: i64,
    was_resumed: bool,
) -> Option<Loss> {
    let is_current = |mark: Option<EffectMark>| mark.is_some_and(|mark| mark.incarnation == incarnation);
    // Resuming accepts any loss until the service has stored a mark in this incarnation. A later loss is a new one.
    if was_resumed && !is_current(stored) {
        return None;
    }
    let stored_time = stored.and_then(|mark| mark.time);
    match in_cluster.and_then(|mark| mark.time) {
        Some(cluster_time) if stored_time < Some(cluster_time) => Some(Loss {
            reason: format!("the database has lost changes that Muster had acted on, the latest at {cluster_time}"),
            needs_new_incarnation: stored.is_none() || is_current(stored) || is_current(in_cluster),
        }),
        None if stored.is_some() && !is_current(stored) => Some(Loss {
            reason: "the database was restored or failed over, and the Lease that would show whether it lost anything \
                     is gone"
                .to_owned(),
            needs_new_incarnation: false,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use muster_api::Time;

    use super::*;

    const OLD: i64 = 1;
    const NOW: i64 = 2;

    fn mark(second: i64, incarnation: i64) -> Option<EffectMark> {
        Some(EffectMark { time: Some(Time::from_micros(second * 1_000_000)), incarnation })
    }

    #[test]
    fn effects_pause_only_if_the_database_may_be_behind_the_cluster() {
        let (goes_on, pauses, also_ends_incarnation) = (None, Some(false), Some(true));
        for (case, stored, in_cluster, was_resumed, expected) in [
            ("a first start", None, None, false, goes_on),
            ("a change of leader", mark(5, NOW), mark(5, NOW), false, goes_on),
            ("a crash between the commit and the Lease", mark(6, NOW), mark(5, NOW), false, goes_on),
            ("a clean switchover", mark(5, OLD), mark(5, OLD), false, goes_on),
            ("a deleted Lease", mark(5, NOW), None, false, goes_on),
            ("a failover that lost commits", mark(4, OLD), mark(5, OLD), false, pauses),
            ("a dump loaded where the Lease is gone", mark(4, OLD), None, false, pauses),
            ("a restored disk", mark(4, NOW), mark(5, NOW), false, also_ends_incarnation),
            ("a database from before the first mark", None, mark(5, OLD), false, also_ends_incarnation),
            ("a loss that an operator accepted", mark(4, OLD), mark(5, OLD), true, goes_on),
            ("an empty database that an operator accepted", None, mark(5, OLD), true, goes_on),
            ("a second loss after that", mark(5, NOW), mark(6, NOW), true, also_ends_incarnation),
        ] {
            let loss = find_loss(stored, in_cluster, NOW, was_resumed);
            assert_eq!(loss.map(|loss| loss.needs_new_incarnation), expected, "{case}");
        }
    }
}
