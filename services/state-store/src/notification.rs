//! The NOTIFY message that tells other replicas of a commit.

use muster_api::store::Position;

pub(crate) const CHANNEL: &str = "muster";

pub(crate) fn encode(cluster: &str, head: Position) -> String {
    format!("{cluster} {} {}", head.incarnation, head.revision)
}

pub(crate) fn decode(payload: &str) -> Option<(&str, Position)> {
    let mut words = payload.split(' ');
    Some((words.next()?, Position { incarnation: words.next()?.parse().ok()?, revision: words.next()?.parse().ok()? }))
}
