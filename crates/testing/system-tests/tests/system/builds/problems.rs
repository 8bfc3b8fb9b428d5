//! The ended builds that `ListProblems` names.

use std::time::Duration;

use muster_api::{Time, store::Write};
use muster_model::{kinds::Builds, to_write};

use super::*;

/// A build that was created, and that failed, so many hours ago.
fn failed(name: &str, created: u64, ended: u64) -> Write {
    let ago = |hours: u64| Some(Time::from(jiff::Timestamp::now()) - Duration::from_secs(3600 * hours));
    let build = Build {
        uid: name.into(),
        namespace: "default".into(),
        name: name.into(),
        phase: build::Phase::Failed.into(),
        create_time: ago(created),
        end_time: ago(ended),
        ..Build::default()
    };
    to_write::<Builds>(None, &build, 0, Transition::default())
}

/// The names of the builds that are problems, sorted, and whether some were left out.
async fn listed(lab: &Lab) -> (Vec<String>, bool) {
    let response = lab.tracker().list_problems(ListProblemsRequest::default()).await.unwrap().into_inner();
    let builds = response.problems.into_iter().filter(|problem| problem.kind == "build");
    let mut names: Vec<_> = builds.map(|problem| problem.name).collect();
    names.sort();
    (names, response.truncated)
}

#[tokio::test]
async fn failures_of_the_last_day_are_listed_however_old_the_build_and_the_oldest_are_cut() {
    let lab = Lab::start().await;
    lab.backend.write([failed("long", 48, 1), failed("past", 48, 47), failed("short", 3, 2)]).await;
    assert_eq!(listed(&lab).await, (vec!["long".into(), "short".into()], false));

    lab.backend.write((0..998).map(|number| failed(&format!("new-{number}"), 2, 1))).await;
    let (names, is_cut) = listed(&lab).await;
    assert_eq!((names.len(), is_cut), (1000, false));

    for (newest, cut) in [("newer", "long"), ("newest", "short")] {
        lab.backend.write([failed(newest, 1, 0)]).await;
        let (names, is_cut) = listed(&lab).await;
        assert_eq!((names.len(), is_cut), (1000, true));
        assert!(names.contains(&newest.into()) && !names.contains(&cut.into()));
    }
}
