//! A pool: its readiness over time, its rollouts and its workers. And a rollout: what it changed.

use std::time::Duration;

use maud::{Markup, html};
use muster_api::{Time, v1::*};
use muster_model::{
    Kind,
    kinds::{ApiService, Record, Workers, ready_count},
};

use super::{
    charts::{self, Mark, Period, Shape},
    page::Drawn,
    parts::{self, Explained, fact, or_excuse, section, section_with},
    record,
    visit::{Visit, equals},
    worker,
};

const DAY: Duration = Duration::from_secs(86_400);
const CHANGES_PLOTTED: i32 = 600;
const ROLLOUTS_MARKED: i32 = 50;
const ROLLOUTS_SHOWN: usize = 10;
const WORKERS_SHOWN: i32 = 25;
const RESTARTS_SHOWN: usize = 10;

pub(super) async fn draw(visit: Visit) -> Drawn {
    let pool: WorkerPool = visit.ask("Get", WorkerPool::INFO).await?;
    let period = visit.period(DAY)?;
    // The plot is worked out backwards from the present count, so it always ends now.
    let period = Period { start: period.start.max(pool.create_time.unwrap_or_default()), end: visit.now };
    let of_pool = |name_field| format!("{} AND {}", equals(name_field, &pool.name), equals("pool_uid", &pool.uid));
    let changes = ListTimelineRequest {
        pool_uid: pool.uid.clone(),
        ..visit.timeline_request(&pool.namespace, period, CHANGES_PLOTTED)
    };
    let has_restarted = format!("{} AND restart_count > 0", of_pool("pool"));
    let (changes, rollouts, restarted, workers) = tokio::join!(
        visit.client.timeline_of(&[ApiService::Workers], changes),
        visit.client.list::<Rollout>(visit.list_request(&pool.namespace, of_pool("name"), ROLLOUTS_MARKED)),
        visit.client.list::<Worker>(visit.list_request(&pool.namespace, has_restarted, WORKERS_SHOWN)),
        visit.client.list::<Worker>(visit.list_request(&pool.namespace, of_pool("pool"), WORKERS_SHOWN)),
    );

    let rollouts_known = rollouts.as_ref().map_or(&[][..], |rollouts| &rollouts.records);
    let periods = parts::period_choices(&visit.params, &visit.path, &["1h", "6h", "1d", "7d"], "1d");
    let all = |path: &str, text: &str| html! { a href=(visit.scope_in(&pool.namespace).with("pool", &pool.name).link(path)) { (text) } };
    let content = html! {
        (section_with("Ready workers", periods, or_excuse(&changes, |changes| readiness(&pool, changes, rollouts_known, period))))
        (section_with("Rollouts", all("/rollouts", "All its rollouts"), or_excuse(&rollouts, |it| rollout_list(&visit, &it.records))))
        @if let Ok(restarted) = &restarted { (worker::restarts(&visit, &restarted.records, RESTARTS_SHOWN)) }
        (section_with("Workers", all("/workers", "All its workers"), or_excuse(&workers, |it| parts::typed_records(&visit, &it.records))))
        (parts::conditions(&pool.conditions, &pool.message))
    };
    record::page(&visit, &pool, vec![fact("Just before", &pool.preceding_rollout)], content).await
}

/// The count of READY workers after each change, oldest first. `entries` are newest first, and reach back to `start`.
fn ready_counts(ready_now: i32, entries: &[TimelineEntry], start: Time) -> Vec<(Time, i32)> {
    let (mut count, mut counts) = (ready_now, Vec::new());
    let is_ready = |phase: &str| i32::from(phase == muster_api::v1::worker::Phase::Ready.as_str_name());
    for entry in entries.iter().filter(|entry| entry.kind == Workers::NAME) {
        let Some((change, time)) = entry.transition.as_ref().zip(entry.time) else { continue };
        let step = is_ready(&change.phase) - is_ready(&change.previous_phase);
        if step != 0 {
            counts.push((time, count.max(0)));
            count -= step;
        }
    }
    counts.push((start, count.max(0)));
    counts.reverse();
    counts
}

fn readiness(pool: &WorkerPool, changes: &ListTimelineResponse, rollouts: &[Rollout], mut period: Period) -> Markup {
    if changes.forbidden_kinds.iter().any(|kind| kind == Workers::NAME) {
        return parts::forbidden_kinds(&changes.forbidden_kinds);
    }
    let is_cut = !changes.next_page_token.is_empty();
    if let Some(earliest) = changes.entries.last().and_then(|entry| entry.time).filter(|_| is_cut) {
        period.start = earliest;
    }
    let mark = |rollout: &Rollout| {
        let time = rollout.create_time.filter(|time| *time >= period.start)?;
        Some(Mark { time, shape: Shape::Rollout, text: format!("Revision {}: {}", rollout.revision, rollout.summary) })
    };
    let marks: Vec<_> = rollouts.iter().filter_map(mark).collect();
    let counts = ready_counts(ready_count(pool), &changes.entries, period.start);
    let fewest = counts.iter().map(|(_, count)| *count).min().unwrap_or(0);
    let description = format!(
        "{} of {} workers are ready now. The fewest in this period was {fewest}.",
        ready_count(pool),
        pool.desired
    );
    html! {
        (charts::counts_over_time(period, &counts, pool.desired, &marks, &description))
        (charts::legend(&[(Shape::Rollout, "Rollout")], html! { li { span.dashes {} "Wanted now" } }))
        @if is_cut { p.faint { "The plot goes back only " (CHANGES_PLOTTED) " changes." } }
        (parts::blind_periods(&changes.coverage_gaps))
    }
}

fn rollout_list(visit: &Visit, rollouts: &[Rollout]) -> Markup {
    html! { @if !rollouts.is_empty() { ol.moments { @for rollout in rollouts.iter().take(ROLLOUTS_SHOWN) {
        li id={ "rollout-" (rollout.uid) } {
            (parts::time(rollout.create_time))
            div {
                (parts::state(rollout.phase().as_str_name())) " " a href=(visit.link_to(rollout)) { "Revision " (rollout.revision) }
                p { (rollout.summary) }
            }
        }
    } } } }
}

pub(super) async fn draw_rollout(visit: Visit) -> Drawn {
    let answer: ExplainRolloutResponse = visit.ask("Explain", Rollout::INFO).await?;
    let (rollout, explanation) = (answer.rollout.unwrap_or_default(), answer.explanation.unwrap_or_default());
    let changes = html! { @if !rollout.changes.is_empty() {
        ul.plain { @for change in &rollout.changes { li {
            (muster_text::as_sentence(&change.description))
            @if !change.before.is_empty() && !change.after.is_empty() {
                p.faint { del { (change.before) } " → " ins { (change.after) } }
            }
        } } }
        @if rollout.omitted_change_count > 0 { p.faint { (rollout.omitted_change_count) " more changes are not kept." } }
    } };
    let content = section("What changed", changes);
    let author = rollout.author.clone().unwrap_or_default();
    let facts = vec![
        fact(
            "Pool",
            html! { a href=(visit.link(WorkerPool::INFO, &rollout.cluster, &rollout.pool_uid)) { (rollout.pool) } },
        ),
        fact("Revision", rollout.revision),
        fact("Goes back to", html! { @if rollout.rollback_to > 0 { "Revision " (rollout.rollback_to) } }),
        fact("Made by", &author.field_manager),
        fact("Change cause", &author.change_cause),
        fact("Ended", parts::time(rollout.end_time)),
    ];
    Ok(Explained { record: &rollout, explanation: &explanation, more: Vec::new(), content, facts, trace_id: "" }
        .page(&visit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_counts_are_worked_out_backwards_from_the_present_one() {
        let change = |(second, kind, from, to): (i64, &str, &str, &str)| TimelineEntry {
            time: Some(Time::from_micros(second)),
            kind: kind.into(),
            transition: Some(Transition { previous_phase: from.into(), phase: to.into(), ..Transition::default() }),
            ..TimelineEntry::default()
        };
        let newest_first = [
            (9, "worker", "STARTING", "READY"),
            (8, "rollout", "", "READY"),
            (7, "worker", "UNREADY", "FAILED"),
            (5, "worker", "READY", "UNREADY"),
        ];
        let counts = ready_counts(3, &newest_first.map(change), Time::from_micros(1));
        assert_eq!(
            counts.iter().map(|(time, count)| (time.micros(), *count)).collect::<Vec<_>>(),
            [(1, 3), (5, 2), (9, 3)]
        );
    }
}
