//! A worker: its states over time, and its restarts with their logs.

use std::cmp::Reverse;

use maud::{Markup, html};
use muster_api::v1::*;
use muster_model::kinds::Record;

use super::{
    page::Drawn,
    parts::{self, Explained, fact, section},
    timeline,
    visit::Visit,
};
use crate::params::Params;

pub(super) async fn draw(visit: Visit) -> Drawn {
    let answer: ExplainWorkerResponse = visit.ask("Explain", Worker::INFO).await?;
    let (worker, explanation) = (answer.worker.unwrap_or_default(), answer.explanation.unwrap_or_default());
    let content = html! {
        (timeline::of_record(&visit, &worker, "Readiness over time", worker.end_time).await)
        (restarts(&visit, std::slice::from_ref(&worker), usize::MAX))
    };
    let heartbeat = html! { @if let Some(heartbeat) = &worker.heartbeat {
        (parts::ago(heartbeat.time, visit.now)) @if heartbeat.busy { ", busy" } @if !heartbeat.note.is_empty() { ": " (heartbeat.note) }
    } };
    let facts = vec![
        fact("Reason", &worker.reason),
        fact(
            "Pool",
            html! { a href=(visit.link(WorkerPool::INFO, &worker.cluster, &worker.pool_uid)) { (worker.pool) } },
        ),
        fact("Pod", worker.pod.as_ref().map_or("", |pod| &pod.name)),
        fact("Node", parts::node_links(&visit, &worker.node, worker.end_time)),
        fact("Restarts", worker.restart_count),
        fact("Last heartbeat", heartbeat),
        fact("Ended", parts::time(worker.end_time)),
    ];
    Ok(Explained { record: &worker, explanation: &explanation, more: Vec::new(), content, facts, trace_id: "" }
        .page(&visit))
}

/// The latest restarts among some workers, newest first. The latest of each container has a link to its log.
pub(super) fn restarts(visit: &Visit, workers: &[Worker], limit: usize) -> Markup {
    let mut restarts: Vec<_> =
        workers.iter().flat_map(|worker| worker.restarts.iter().map(move |restart| (worker, restart))).collect();
    restarts.sort_by_key(|(_, restart)| Reverse(restart.time));
    let content = html! { @if !restarts.is_empty() { ol.moments { @for (worker, restart) in restarts.into_iter().take(limit) {
        li {
            (parts::time(restart.time))
            div {
                @if worker.uid != visit.in_path.get("uid") { a href=(visit.link_to(worker)) { (worker.name) } ": " }
                (restart.message)
                @if worker.restarts.iter().rfind(|other| other.container == restart.container) == Some(restart) {
                    @let which = Params::default().with("container", &restart.container).with("previous", true);
                    " " a href=(visit.link_below(worker, "log", which)) { "Its log" }
                }
            }
        }
    } } } };
    section("Restarts", content)
}
