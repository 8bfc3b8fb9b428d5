//! Whether the webhook got what the store's log says was to be told.
//!
//! A restore can make Muster forget a notification, and tell the same news under a new id. So each era's log is judged
//! by itself: none may hold the same news twice, and every id that arrived must be in one of them.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::v1::{Notification, notification::Phase};
use serde_json::Value;

use super::change_log::ChangeLogCopy;

/// Says what was told, or else what is amiss. `events` are the CloudEvents that arrived.
pub fn check(change_log: &ChangeLogCopy, events: &[Value]) -> Result<String, Vec<String>> {
    let eras: Vec<Vec<_>> = change_log.eras.iter().map(|era| era.versions("notification").collect()).collect();
    let problems = problems(&eras, events);
    let ids: BTreeSet<_> = events.iter().map(id_of).collect();
    if problems.is_empty() {
        Ok(format!("webhook: {} notices in {} calls", ids.len(), events.len()))
    } else {
        Err(problems)
    }
}

fn id_of(event: &Value) -> &str {
    event["id"].as_str().unwrap()
}

/// `eras` has every version of every notification in each era's log, oldest first.
fn problems(eras: &[Vec<Notification>], events: &[Value]) -> Vec<String> {
    let arrived: BTreeMap<_, _> = events.iter().map(|event| (id_of(event), event)).collect();
    let mut problems = Vec::new();

    let stored: BTreeMap<_, _> = eras.last().unwrap().iter().map(|version| (&version.uid, version)).collect();
    if stored.is_empty() {
        problems.push("no notification is stored".to_owned());
    }
    let undelivered = stored.values().filter(|it| it.phase() != Phase::Delivered);
    problems.extend(undelivered.map(|it| format!("the notification {} is not delivered: {}", it.uid, it.message)));

    let delivered = eras.iter().flatten().filter(|version| version.phase() == Phase::Delivered);
    let missing = delivered.filter(|version| !arrived.contains_key(version.uid.as_str()));
    problems.extend(missing.map(|it| format!("the notification {} is marked as delivered, and never came", it.uid)));

    let ever_stored: BTreeMap<_, _> = eras.iter().flatten().map(|version| (version.uid.as_str(), version)).collect();
    // An outage of the store is told from memory.
    for event in events.iter().filter(|event| event["data"]["problem_id"] != "store-down") {
        let resolves = event["type"] == "dev.muster.problem.resolved";
        let notification = ever_stored.get(id_of(event));
        if !notification.is_some_and(|it| event["data"]["uid"] == it.about_uid && it.resolves == resolves) {
            problems.push(format!("no such notification was stored: {event}"));
        }
    }
    problems.extend(eras.iter().flat_map(|era| repeats(era, &arrived)));
    problems
}

/// A problem may be told again once its end has been told, or if it has got worse. A failed build is told only once.
fn repeats(era: &[Notification], arrived: &BTreeMap<&str, &Value>) -> Vec<String> {
    let (mut ids, mut failures, mut latest_news) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut repeats = Vec::new();
    for notification in era.iter().filter(|version| ids.insert(&version.uid)) {
        let Some(event) = arrived.get(notification.uid.as_str()) else { continue };
        let (data, resolves) = (&event["data"], notification.resolves);
        let news = (resolves, &data["severity"]);
        let is_as_before = latest_news.insert(data["problem_id"].as_str(), news) == Some(news);
        let is_failure = data["kind"] == "build" && data["severity"] == "ERROR" && !resolves;
        // A build whose Job could not be made for a while had an error before its failure, with an earlier start.
        let failure = (&notification.about_uid, data["start_time"].as_str());
        if is_as_before || (is_failure && !failures.insert(failure)) {
            repeats.push(format!("this was told before under another id, with no restore between: {event}"));
        }
    }
    repeats
}

#[test]
fn notice_that_is_lost_made_up_or_told_under_two_ids_is_found_unless_a_restore_explains_it() {
    let stored = |id: &str, phase: Phase| Notification {
        uid: id.into(),
        about_uid: "build".into(),
        phase: phase.into(),
        ..Default::default()
    };
    let event = |id: &&str| serde_json::json!({"id": id, "data": {"uid": "build", "problem_id": "failure"}});
    let count = |eras: &[Vec<Notification>], ids: &[&str]| problems(eras, &Vec::from_iter(ids.iter().map(event))).len();
    let delivered = |ids: &[&str]| ids.iter().map(|id| stored(id, Phase::Delivered)).collect::<Vec<_>>();

    assert_eq!(count(&[delivered(&["a"])], &["a", "a"]), 0);
    assert_eq!(count(&[delivered(&["a"]), delivered(&["b"])], &["a", "b"]), 0);
    assert_eq!(count(&[delivered(&["a"]), delivered(&["a", "b"])], &["a", "b"]), 1);
    assert_eq!(count(&[delivered(&["a"])], &[]), 1);
    assert_eq!(count(&[delivered(&["a"])], &["a", "b"]), 1);
    assert_eq!(count(&[vec![stored("a", Phase::Pending)]], &["a"]), 1);
    assert_eq!(count(&[Vec::new()], &[]), 1);
}
