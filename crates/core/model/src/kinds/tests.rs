use muster_api::{
    store::value::Value,
    v1::{problem::Severity, *},
};

use super::*;
use crate::{PROBLEM_FIELD, to_write};

fn states(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(|problem| format!("{} {}", problem.name, problem.state)).collect()
}

fn stored_severity<R: Record>(record: &R) -> Option<Value> {
    let listing = to_write::<R::Kind>(None, record, 0, Transition::default()).entry?.listing?;
    let [severity] = listing.read_fields([PROBLEM_FIELD]);
    severity
}

fn build(name: &str, series: &str, phase: build::Phase) -> Build {
    let (uid, reason) = (name.into(), "Why".into());
    Build { name: name.into(), uid, reason, series: series.into(), phase: phase.into(), ..Build::default() }
}

#[test]
fn no_word_names_two_kinds() {
    let words: Vec<_> = all().flat_map(|kind| [&[kind.singular, kind.plural], kind.aliases].concat()).collect();
    assert_eq!(words.iter().collect::<BTreeSet<_>>().len(), words.len());
}

#[test]
fn a_live_record_is_stored_with_its_worst_problem_and_an_ended_one_with_none() {
    let severity = |severity: Severity| Some(Value::Text(severity.as_str_name().into()));
    let running = build("a", "", build::Phase::Running);
    let held_up = Build { obstacle: Some(Obstacle::default()), ..running.clone() };
    let stuck = Build { reconcile_error: "forbidden".into(), ..held_up.clone() };
    assert_eq!(stored_severity(&running), None);
    assert_eq!(stored_severity(&held_up), severity(Severity::Warning));
    assert_eq!(stored_severity(&stuck), severity(Severity::Error));
    assert_eq!(stuck.live_problems().len(), 2);
    assert_eq!(stored_severity(&build("a", "", build::Phase::Failed)), None);
}

#[test]
fn withheld_health_is_no_problem_but_a_failed_machine_still_is() {
    for (phase, remaining) in [(machine::Phase::Running, 0), (machine::Phase::Failed, 1)] {
        let mut sick = Machine { phase: phase.into(), health: machine::Health::Unhealthy.into(), ..Machine::default() };
        assert_eq!(sick.live_problems().len(), 1);
        sick.withhold();
        assert_eq!(sick.live_problems().len(), remaining);
    }
}

#[test]
fn a_series_is_one_problem_until_it_succeeds() {
    use build::Phase::*;
    let newest_first = [
        build("a-3", "a", Failed),
        build("a-2", "a", Failed),
        build("a-1", "a", Succeeded),
        build("b-3", "b", Succeeded),
        build("b-2", "b", Failed),
        build("b-1", "b", Lost),
        build("alone", "", Failed),
    ];
    assert_eq!(
        states(&failed_build_problems(&newest_first, &summarize_streaks(&newest_first))),
        ["b-1 is LOST (Why)", "alone is FAILED (Why)", "a-3 is FAILED (Why), 2 in a row"]
    );
}

#[test]
fn a_failed_definition_is_listed_only_if_its_build_is_not() {
    let definition = BuildDefinition {
        name: "app".into(),
        reason: "Why".into(),
        phase: build_definition::Phase::Failed.into(),
        current_build: Some(build_definition::BuildReference { uid: "app-1".into(), ..Default::default() }),
        conditions: vec![Condition { r#type: "Degraded".into(), status: "True".into(), ..Default::default() }],
        ..Default::default()
    };
    let mut problems = definition.live_problems();
    arrange_problems(&mut problems);
    assert_eq!(states(&problems), ["app is FAILED (Why)"]);
    problems.extend(failed_build_problems(&[build("app-1", "", build::Phase::Failed)], &[]));
    arrange_problems(&mut problems);
    assert_eq!(states(&problems), ["app-1 is FAILED (Why)"]);
}

#[test]
fn a_heading_is_its_filter_field_unless_filters_have_none_for_the_value() {
    let mut unfiltered = Vec::new();
    for kind in all() {
        let record = (kind.decode)(&[]).unwrap();
        let columns = record.columns();
        let headings = columns.usual.iter().chain(&columns.wide).map(|(heading, _)| *heading);
        unfiltered.extend(
            headings.filter(|heading| (kind.filter_fields)().iter().all(|(name, _)| *name != heading.to_lowercase())),
        );
    }
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(unfiltered)).join(" "),
        "BUILD CHANGE EXPECTED FAILURES HEALTHY HEARTBEAT MISSED POWERED READY REPLACED RUNNING SELECTOR SKIPPED"
    );
}

#[test]
fn a_finding_stands_in_for_its_members_and_for_smaller_findings() {
    let problem = |name: &str, members: &str, resolved| Problem {
        name: name.into(),
        uid: name.into(),
        member_uids: members.chars().map(String::from).collect(),
        resolved,
        ..Problem::default()
    };
    let findings = [
        ("node", "ab", false),
        ("zone", "abc", false),
        ("old", "dx", true),
        ("older", "y", true),
        ("open", "z", false),
    ];
    let mut problems: Vec<_> = findings.map(|(name, members, resolved)| problem(name, members, resolved)).into();
    problems.extend(["a", "b", "c", "d", "e"].map(|name| problem(name, "", false)));
    fold_into_findings(&mut problems);
    assert_eq!(problems.iter().map(|problem| &*problem.name).collect::<Vec<_>>(), ["e", "zone", "open", "old"]);
}

#[test]
fn a_build_signals_its_obstacle_and_its_ending_once_each() {
    let running = build("a", "", build::Phase::Running);
    let held_up = Build { obstacle: Some(Obstacle::default()), ..running.clone() };
    let failed = build("a", "", build::Phase::Failed);
    let pending = Build { details_pending: true, ..failed.clone() };
    let retry = Some(Retry { phase: retry::Phase::Started.into(), ..Retry::default() });
    let detailed = Build { message: "More.".into(), retry, ..failed.clone() };
    let life = [&running, &held_up, &held_up, &running, &pending, &failed, &detailed];
    let signals = life.windows(2).map(|pair| crate::signal_between::<Builds>(Some(pair[0]), pair[1]).is_some());
    assert_eq!(signals.collect::<Vec<_>>(), [true, false, true, false, true, false]);
    assert!(crate::signal_between::<Builds>(None, &running).is_none());
}
