//! One box that finds a record by the name of its Job, pod or Node, also after that object is gone.

use futures::future::join_all;
use maud::html;
use muster_api::v1::{Build, Machine, Worker};
use muster_model::kinds::{self, AnyRecord, KindInfo, Record, attempt_of_pod, owner_filters, owner_names};
use muster_text::is_dns_name;
use prost::Message;
use tonic::{Code, Status};

use super::{
    list::{Records, list_in_scope},
    page::{Drawn, Page},
    parts,
    visit::{Visit, equals},
};
use crate::merge::least_fresh;

const SHOWN_OF_A_KIND: usize = 10;
/// How many builds of one name are searched for a pod.
const OWNERS_SEARCHED: i32 = 200;

type Found = Vec<Box<dyn AnyRecord>>;

pub(super) async fn draw(visit: Visit) -> Drawn {
    // People paste such things as `pod/web-1` and `shop/web-1`.
    let asked = visit.params.get("q").to_lowercase();
    let name = asked.rsplit('/').next().unwrap_or_default().trim_matches(['*', '"', '\'', ' ']);
    let may_be_name = is_dns_name(name.trim_end_matches(['-', '.']), 253);

    let services = visit.client.services();
    let kinds: Vec<_> = kinds::all().rev().filter(|kind| may_be_name && services.contains(&kind.service)).collect();
    let searches: Vec<_> = kinds.iter().map(|kind| find(kind, name, &visit)).collect();
    let (mut freshness, mut results) = (Vec::new(), Vec::new());
    for result in join_all(searches).await {
        freshness.extend(result.as_ref().ok().map(|listed| listed.freshness.clone()));
        results.push(result.map(|listed| listed.records));
    }
    if let (Some(Err(status)), true) = (results.first(), results.iter().all(Result::is_err)) {
        return Err(status.clone());
    }

    let is_forbidden =
        |result: &Result<Found, Status>| result.as_ref().is_err_and(|status| status.code() == Code::PermissionDenied);
    let forbidden: Vec<_> = kinds
        .iter()
        .zip(&results)
        .filter(|(_, result)| is_forbidden(result))
        .map(|(kind, _)| kind.name.to_owned())
        .collect();
    let body = html! {
        div #title .title { h1 { @if asked.is_empty() { "Search" } @else { "Search for " (name) } } }
        (parts::forbidden_kinds(&forbidden))
        @if results.iter().flatten().all(Vec::is_empty) {
            (parts::empty("Nothing was found. Give the name of a Job, a run, a pod, a workload or a Node, the start of one, or a record's uid."))
        }
        @for (kind, result) in kinds.iter().zip(&results).filter(|(_, result)| !is_forbidden(result)) {
            @let all = html! { a href=(visit.scope().with("name", name).link(&format!("/{}", kind.plural))) { "All whose names start like this" } };
            (parts::section_with(&parts::words(kind.plural), all, parts::or_excuse(result, |found| {
                parts::records(&visit, found.iter().map(|record| &**record))
            })))
        }
    };
    Ok(Page { freshness: least_fresh(&freshness, Vec::new()), ..Page::still(format!("Search for {name}"), body) })
}

/// The records of one kind that have the name, and then those whose names start with it.
async fn find(kind: &KindInfo, name: &str, visit: &Visit) -> Result<Records, Status> {
    let shown = SHOWN_OF_A_KIND.try_into().unwrap_or(i32::MAX);
    let field = if uuid::Uuid::try_parse(name).is_ok() { "uid" } else { "name" };
    let mut listed =
        list_in_scope(kind, visit, visit.list_request(visit.namespace(), equals(field, name), shown)).await?;
    let found = &mut listed.records;
    for record in matching(kind, format!("name = \"{name}*\""), shown, visit).await? {
        if found.iter().all(|known| known.header().uid != record.header().uid) {
            found.push(record);
        }
    }
    if found.is_empty() {
        *found = by_object(kind, name, visit).await?;
    }
    found.truncate(SHOWN_OF_A_KIND);
    Ok(listed)
}

/// The records that had a pod or a Node of this name, and are named otherwise themselves.
async fn by_object(kind: &KindInfo, name: &str, visit: &Visit) -> Result<Found, Status> {
    let filters = match kind {
        _ if kind == Build::INFO => owner_filters(name),
        _ if kind == Worker::INFO => owner_names(name)
            .take(2)
            .map(|pool| format!("{} {}", equals("pool", pool), equals("pod.name", name)))
            .collect(),
        _ if kind == Machine::INFO => vec![equals("node.name", name)],
        _ => Vec::new(),
    };
    let had_pod = |record: &dyn AnyRecord| {
        Build::decode(&record.to_bytes()[..]).is_ok_and(|build| attempt_of_pod(&build, name).is_some())
    };
    for filter in filters {
        let mut found = matching(kind, filter, OWNERS_SEARCHED, visit).await?;
        found.retain(|record| kind != Build::INFO || had_pod(&**record));
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

async fn matching(kind: &KindInfo, filter: String, limit: i32, visit: &Visit) -> Result<Found, Status> {
    Ok(list_in_scope(kind, visit, visit.list_request(visit.namespace(), filter, limit)).await?.records)
}
