//! A finding: what was found, what to do, and the records behind it.

use maud::{Markup, html};
use muster_api::v1::*;
use muster_model::kinds::{self, NODE_SUBJECT, Record};
use muster_text::path;

use super::{
    page::Drawn,
    parts::{self, Explained, fact, section},
    visit::Visit,
};

const MEMBERS_SHOWN: usize = 100;

pub(super) async fn draw(visit: Visit) -> Drawn {
    let answer: ExplainFindingResponse = visit.ask("Explain", Finding::INFO).await?;
    let (finding, explanation) = (answer.finding.unwrap_or_default(), answer.explanation.unwrap_or_default());
    let Finding { cluster, namespace, subject, .. } = &finding;
    let subject = match finding.r#type() {
        finding::Type::FailingSeries | finding::Type::FlakySeries | finding::Type::SlowerSeries => {
            html! { a href=(visit.link_to_series(cluster, namespace, subject)) { (subject) } }
        }
        _ if finding.subject_kind == NODE_SUBJECT => parts::node_links(&visit, subject, finding.start_time),
        _ => html! { (subject) },
    };
    let facts = vec![
        fact("Pattern", parts::words(finding.r#type().as_str_name())),
        fact(&finding.subject_kind, subject),
        fact("Began", parts::time(finding.start_time)),
        fact("Ended", parts::time(finding.end_time)),
    ];
    let more = vec![fact("Whose fault", parts::fault(finding.failure_class()))];
    let content = section("The records behind it", members(&visit, &finding));
    Ok(Explained { record: &finding, explanation: &explanation, more, content, facts, trace_id: "" }.page(&visit))
}

/// The members, newest first.
fn members(visit: &Visit, finding: &Finding) -> Markup {
    html! {
        ol.moments { @for member in finding.members.iter().rev().take(MEMBERS_SHOWN) { @if let Some(kind) = kinds::named(&member.kind) {
            li id={ "member-" (member.uid) } {
                (parts::time(member.time))
                div {
                    span.faint { (parts::words(kind.singular)) " " }
                    a href=(visit.link(kind, &finding.cluster, &member.uid)) { (path(&member.namespace, &member.name)) }
                    @if !member.node.is_empty() { span.faint { " on " (member.node) } }
                }
            }
        } } }
        @if finding.members.len() > MEMBERS_SHOWN { p.faint { "Only the latest " (MEMBERS_SHOWN) " are shown. The JSON has all." } }
    }
}
