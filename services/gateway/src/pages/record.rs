//! The page of a kind that has none of its own, and the history of a kind that has no Explain method.

use maud::{Markup, html};
use muster_api::{Time, json::public_message, v1::*};
use muster_model::kinds::{AnyRecord, KindInfo, Record};
use prost::Message;
use prost_reflect::DynamicMessage;
use tonic::Status;

use super::{
    charts::Period,
    page::{Drawn, Page},
    parts::{self, fact},
    visit::{Visit, equals},
};
use crate::client::unreadable;

const ENTRIES_SHOWN: i32 = 50;
const MEMBERS_SHOWN: i32 = 20;

/// The record in the path.
pub(super) async fn get(kind: &KindInfo, visit: &Visit) -> Result<Box<dyn AnyRecord>, Status> {
    let (method, request) = (format!("Get{}", kind.message), visit.lookup().encode_to_vec());
    (kind.decode)(&visit.client.call_encoded(kind.service, &method, request.into()).await?).map_err(unreadable)
}

pub(super) async fn draw(kind: &'static KindInfo, visit: Visit) -> Drawn {
    let record = get(kind, &visit).await?;
    let content = html! { (members(&visit, &*record).await) (parts::conditions(&conditions_of(&*record), record.header().message)) };
    page(&visit, &*record, Vec::new(), content).await
}

/// A page with the record's cause, `content`, its Events and its history. `more` goes under the cause.
pub(super) async fn page(visit: &Visit, record: &dyn AnyRecord, more: Vec<(String, Markup)>, content: Markup) -> Drawn {
    let header = record.header();
    let whole_life = Period { start: Time::default(), end: visit.now };
    let request = ListTimelineRequest {
        uid: header.uid.to_owned(),
        ..visit.timeline_request(header.namespace, whole_life, ENTRIES_SHOWN)
    };
    let past = visit.client.timeline_of(&[record.info().service], request).await;
    let entries = past.as_ref().map_or(&[][..], |past| &past.entries);
    let transitions: Vec<_> = entries.iter().rev().filter_map(|entry| entry.transition.clone()).collect();

    let main = html! {
        (content)
        (parts::or_excuse(&past, |past| html! {
            (parts::events(entries.iter().rev().filter_map(|entry| entry.event.as_ref())))
            (parts::history(&transitions, 0))
            @if !past.next_page_token.is_empty() { p.faint { "Only the latest " (ENTRIES_SHOWN) " changes and Events are shown." } }
        }))
    };
    let columns = record.columns();
    let own = columns
        .usual
        .into_iter()
        .chain(columns.wide)
        .map(|(name, value)| fact(parts::words(name), parts::shown(value, visit.now)));
    let body = html! {
        (parts::record_heading(visit, record, &[]))
        (parts::verdict(parts::outlook_of(record), header.message, more))
        (parts::with_facts(main, own.chain(parts::common_facts(visit, record, &transitions, ""))))
    };
    Ok(Page::live(header.shown_name(), body, past.ok().and_then(|past| past.freshness)))
}

/// The builds of a definition, or the machines of a set or a host.
async fn members(visit: &Visit, record: &dyn AnyRecord) -> Markup {
    let header = record.header();
    let (kind, filter) = match record.info() {
        owner if owner == BuildDefinition::INFO => {
            (Build::INFO, format!("{} {}", equals("series", header.name), equals("definition_uid", header.uid)))
        }
        owner if owner == MachineSet::INFO => (Machine::INFO, equals("machine_set_uid", header.uid)),
        owner if owner == Host::INFO => (Machine::INFO, equals("host.name", header.name)),
        _ => return html! {},
    };
    let all = html! { a href=(visit.scope_in(header.namespace).with("filter", &filter).link(&format!("/{}", kind.plural))) { "All of them" } };
    let listed = visit.client.list_any(kind, visit.list_request(header.namespace, filter, MEMBERS_SHOWN)).await;
    let table =
        parts::or_excuse(&listed, |listed| parts::records(visit, listed.records.iter().map(|member| &**member)));
    parts::section_with(&parts::words(kind.plural), all, table)
}

fn conditions_of(record: &dyn AnyRecord) -> Vec<Condition> {
    let read = || {
        let message = DynamicMessage::decode(public_message(record.info().message)?, &record.to_bytes()[..]).ok()?;
        let field = message.get_field_by_name("conditions")?;
        field.as_list()?.iter().map(|item| item.as_message()?.transcode_to().ok()).collect::<Option<Vec<_>>>()
    };
    read().unwrap_or_default()
}
