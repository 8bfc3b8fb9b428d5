//! Checking the fields of requests, and turning them into queries of the store.

use std::collections::BTreeMap;

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    request::Lookup,
    store::{Filter, Query},
};
use muster_filter::is_label;
use muster_model::{Header, Kind, fields_of, kinds::AnyRecord};
use muster_text::{is_dns_name, path, quote};
use tonic::Status;
use uuid::Uuid;

const DEFAULT_PAGE: i32 = 50;

/// Refuses a name that is neither empty nor a DNS name.
pub fn check_name(field: &str, name: &str, limit: usize) -> Result<(), Status> {
    if name.is_empty() || is_dns_name(name, limit) {
        return Ok(());
    }
    let rule = format!("at most {limit} lower-case letters, digits, dashes and dots");
    Err(Fault::InvalidField.in_field(field, format!("{} is not a Kubernetes name ({rule})", quote(name))))
}

/// Refuses labels that Kubernetes would refuse.
pub fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Status> {
    let Some((key, value)) = labels.iter().find(|(key, value)| !is_label(key, value)) else { return Ok(()) };
    Err(Fault::InvalidField.in_field(field, format!("{}={} is not a Kubernetes label", quote(key), quote(value))))
}

/// Refuses a `request_id` that is too long or is not printable ASCII.
pub fn check_request_id(request_id: &str) -> Result<(), Status> {
    if request_id.len() <= 128 && request_id.chars().all(|c| c.is_ascii_graphic()) {
        Ok(())
    } else {
        Err(Fault::InvalidField
            .in_field("request_id", "give at most 128 ASCII characters with no spaces, such as a UUID"))
    }
}

/// The `request_id` that was given, or else a new one.
pub fn request_id_or_new(given: &str) -> Result<String, Status> {
    check_request_id(given)?;
    Ok(if given.is_empty() { Uuid::new_v4().to_string() } else { given.to_owned() })
}

/// The number of records in a page, for a request's `page_size`.
pub(crate) fn page_size(requested: i32) -> Result<i32, Status> {
    match requested {
        ..0 => Err(Fault::InvalidField.in_field("page_size", "cannot be negative")),
        0 => Ok(DEFAULT_PAGE),
        size => Ok(size.min(PAGE_RECORDS.try_into().unwrap_or(i32::MAX))),
    }
}

/// Narrows a filter to one namespace. If `namespace` is empty, it is narrowed by `across_namespaces` instead.
pub(crate) fn in_namespace(
    namespace: &str,
    filter: Filter,
    across_namespaces: Option<Filter>,
) -> Result<Filter, Status> {
    check_name("namespace", namespace, 63)?;
    let scope = if namespace.is_empty() { across_namespaces } else { Some(Filter::equal("namespace", namespace)) };
    Ok(match scope {
        Some(scope) => Filter::all([scope, filter]),
        None => filter,
    })
}

/// The query for the records of a kind in `namespace` that match a caller's `filter`.
pub(crate) fn query<K: Kind>(namespace: &str, filter: &str) -> Result<Query, Status> {
    let filter = muster_filter::parse(filter, &fields_of::<K>())
        .map_err(|error| Fault::InvalidFilter.in_field("filter", error.to_string()))?;
    let filter = Filter::all([filter].into_iter().chain(hide_deleted::<K>()));
    let filter = in_namespace(namespace, filter, K::listed_across_namespaces())?;
    Ok(Query { kind: K::NAME.to_owned(), filter: Some(filter) })
}

fn hide_deleted<K: Kind>() -> Option<Filter> {
    K::IS_DECLARED.then(|| Filter::equal("phase", "DELETED").negated())
}

/// The stored record that the record in an Update request names.
pub fn lookup_of(record: &impl AnyRecord) -> Lookup {
    let Header { namespace, name, uid, .. } = record.header();
    Lookup { cluster: String::new(), namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.to_owned() }
}

/// The query for the records that match everything that a lookup gives.
pub(crate) fn lookup_query<K: Kind>(Lookup { namespace, name, uid, .. }: &Lookup) -> Result<Query, Status> {
    let invalid = |field, problem: &str| Err(Fault::InvalidField.in_field(field, problem));
    check_name("namespace", namespace, 63)?;
    check_name("name", name, 253)?;
    let equal = |field, value: &str| Some(Filter::equal(field, value));
    let equal_if_given = |field, value: &str| equal(field, value).filter(|_| !value.is_empty());
    let tests = match Uuid::try_parse(uid) {
        Ok(uid) => {
            [equal("uid", &uid.to_string()), equal_if_given("name", name), equal_if_given("namespace", namespace)]
        }
        Err(_) if !uid.is_empty() => return invalid("uid", "is not a UUID; take it from the record's own uid field"),
        Err(_) if name.is_empty() => return invalid("name", "give either name or uid"),
        Err(_) if namespace.is_empty() && K::NAMESPACED => return invalid("namespace", "is needed with name"),
        Err(_) => [equal("name", name), equal("namespace", namespace), hide_deleted::<K>()],
    };
    Ok(Query { kind: K::NAME.to_owned(), filter: Some(Filter::all(tests.into_iter().flatten())) })
}

pub(crate) fn not_found<K: Kind>(Lookup { namespace, name, uid, .. }: &Lookup) -> Status {
    let kind = K::NAME.replace('_', " ");
    Fault::NotFound.status(if uid.is_empty() {
        format!("there is no {kind} named {}", path(namespace, name))
    } else {
        format!("there is no {kind} with the uid {uid}; a record's uid is not its object's Kubernetes UID")
    })
}
