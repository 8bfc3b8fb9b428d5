//! The list of any kind, with filters that need no syntax.

use futures::future::try_join_all;
use maud::{Markup, html};
use muster_api::error::Fault;
use muster_filter::{FieldType, Selector};
use muster_model::kinds::{AnyRecord, KindInfo};
use muster_text::as_sentence;
use tonic::{Code, Status};

use super::{
    page::{Drawn, Page},
    parts::{self, words},
    visit::{Visit, equals, literal},
};
use crate::{
    client::{ListRequest, Listed},
    merge::least_fresh,
};

const PAGE_SIZE: i32 = 50;
/// The periods on offer, as the parameter `since` and in words.
const PERIODS: [(&str, &str); 4] =
    [("1h", "In the last hour"), ("1d", "In the last day"), ("7d", "In the last week"), ("30d", "In the last 30 days")];

pub(super) type Records = Listed<Box<dyn AnyRecord>>;

pub(super) async fn draw(kind: &'static KindInfo, visit: Visit) -> Drawn {
    let listed = match list(kind, &visit).await {
        // A mistake in a filter is shown beside the form, so that it can be corrected.
        Err(status) if status.code() != Code::InvalidArgument => return Err(status),
        listed => listed,
    };
    let title = words(kind.plural);
    let body = html! {
        div #title .title { h1 { (title) } }
        (form(kind, &visit))
        div #results { @match &listed {
            Ok(listed) => (results(kind, &visit, listed)),
            Err(status) => p.notice.bad role="alert" { (as_sentence(status.message())) },
        } }
    };
    Ok(Page::live(title, body, listed.ok().and_then(|listed| listed.freshness)))
}

async fn list(kind: &KindInfo, visit: &Visit) -> Result<Records, Status> {
    let request = visit.list_request(visit.namespace(), filter(kind, visit)?, PAGE_SIZE);
    list_in_scope(kind, visit, ListRequest { page_token: visit.params.get("page_token").to_owned(), ..request }).await
}

/// One page of the visit's cluster, or the newest records among all clusters.
pub(super) async fn list_in_scope(kind: &KindInfo, visit: &Visit, request: ListRequest) -> Result<Records, Status> {
    let clusters = visit.client.clusters(visit.cluster()).await?;
    let calls: Vec<_> = clusters
        .into_iter()
        .map(|cluster| visit.client.list_any(kind, ListRequest { cluster, ..request.clone() }))
        .collect();
    let pages = try_join_all(calls).await?;
    let freshness = least_fresh(pages.iter().map(|page| &page.freshness), Vec::new());
    let next_page_token = pages.iter().map(|page| page.next_page_token.clone()).max().unwrap_or_default();
    let mut records: Vec<_> = pages.into_iter().flat_map(|page| page.records).collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.header().create_time));
    Ok(Listed { records, next_page_token, freshness })
}

/// The fields that get a control of their own: the enums, the indexed fields, and any other text that the URL gives.
fn simple_fields(kind: &KindInfo, visit: &Visit) -> Vec<(&'static str, FieldType)> {
    let is_simple = |(name, field_type): &(&str, FieldType)| match field_type {
        FieldType::Choice(_) => true,
        FieldType::Text if ["name", "namespace"].contains(name) => false,
        FieldType::Text => kind.indexed.contains(name) || !visit.params.get(name).is_empty(),
        _ => false,
    };
    (kind.filter_fields)().into_iter().filter(is_simple).collect()
}

/// All of the form as one filter. The visitor's own comes first, so that the position in an error is right.
fn filter(kind: &KindInfo, visit: &Visit) -> Result<String, Status> {
    let given = |name| Some(visit.params.get(name)).filter(|value| !value.is_empty());
    let mut tests = Vec::from_iter(given("filter").map(str::to_owned));
    tests.extend(given("name").map(|start| format!("name = \"{}*\"", literal(start))));
    tests.extend(simple_fields(kind, visit).into_iter().filter_map(|(field, _)| Some(equals(field, given(field)?))));
    if let Some(selector) = given("labels") {
        tests
            .push(selector.parse::<Selector>().map_err(|why| Fault::InvalidField.in_field("labels", why))?.to_filter());
    }
    tests.extend(visit.moment("since")?.map(|time| format!("create_time >= \"{time}\"")));
    tests.extend(visit.moment("until")?.map(|time| format!("create_time <= \"{time}\"")));
    Ok(tests.join(" AND "))
}

fn form(kind: &KindInfo, visit: &Visit) -> Markup {
    let value = |name| visit.params.get(name);
    let is_other_period = !value("since").is_empty() && PERIODS.iter().all(|(since, _)| *since != value("since"));
    let field_names: Vec<_> = (kind.filter_fields)().into_iter().map(|(name, _)| name).collect();
    html! {
        form #filters .filters data-keep data-submit-on-change {
            (parts::hidden(&visit.scope().with("until", value("until"))))
            label { "Name starts with" input name="name" value=(value("name")); }
            @for (field, field_type) in simple_fields(kind, visit) {
                label { (words(field)) @match field_type {
                    FieldType::Choice(choices) => select name=(field) {
                        option value="" { "Any" }
                        @for choice in choices { option value=(choice) selected[choice.eq_ignore_ascii_case(value(field))] { (words(choice)) } }
                    },
                    _ => { input name=(field) value=(value(field)); }
                } }
            }
            label { "Labels" input name="labels" value=(value("labels")) placeholder="team=web"; }
            label { "Created" select name="since" {
                option value="" { "At any time" }
                @for (since, text) in PERIODS { option value=(since) selected[since == value("since")] { (text) } }
                @if is_other_period { option value=(value("since")) selected { "Since " (value("since")) } }
            } }
            button { "Filter" }
            details open[!value("filter").is_empty()] {
                summary { "Filter language" }
                input name="filter" value=(value("filter")) aria-label="A filter in the filter language"
                    placeholder="phase != LOST AND create_time > \"2026-01-31T10:00:00Z\"";
                p.faint { "Fields: " (field_names.join(", ")) ", labels.KEY" }
            }
        }
    }
}

fn results(kind: &KindInfo, visit: &Visit, listed: &Records) -> Markup {
    let unfiltered = visit.scope().link(&visit.path);
    html! {
        @if !listed.records.is_empty() {
            (parts::records(visit, listed.records.iter().map(|record| &**record)))
        } @else if visit.params.link(&visit.path) == unfiltered {
            (parts::empty(format!("Muster has no {} here. They will show as soon as there are some.", kind.plural)))
        } @else {
            (parts::empty(html! { "No " (kind.plural) " match. " a href=(unfiltered) { "Clear the filters" } }))
        }
        p.pager {
            @if !visit.params.get("page_token").is_empty() { a.button href=(visit.changed("page_token", "")) { "Newest" } }
            @if listed.next_page_token.is_empty() {
            } @else if visit.is_of_all_clusters() {
                span.faint { "These are the newest " (PAGE_SIZE) " of each cluster. Pick one cluster to go further back." }
            } @else {
                a.button href=(older(visit, &listed.next_page_token)) { "Older" }
            }
        }
    }
}

/// A page token fits only the very same filter, so a period such as "the last day" is pinned to its time.
fn older(visit: &Visit, page_token: &str) -> String {
    let pinned = |params: crate::params::Params, name| match visit.moment(name) {
        Ok(Some(time)) => params.with(name, time),
        _ => params,
    };
    ["since", "until"].into_iter().fold(visit.params.clone(), pinned).with("page_token", page_token).link(&visit.path)
}
