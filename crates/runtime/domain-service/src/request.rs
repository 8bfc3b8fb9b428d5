//! The shapes that the services' read requests share, and checking them.

use std::collections::BTreeMap;

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    store::{Filter, Query},
    v1::*,
};
use muster_filter::is_label;
use muster_model::{Header, Kind, fields_of};
use muster_text::{is_dns_name, path, quote};
use tonic::Status;
use uuid::Uuid;

const DEFAULT_PAGE: i32 = 50;

/// A request to list.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Listing {
    pub cluster: String,
    pub namespace: String,
    pub filter: String,
    pub page_size: i32,
    pub page_token: String,
}

/// A request about one record.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Lookup {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// A request to watch.
#[derive(Clone, Default)]
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Watching {
    pub cluster: String,
    pub namespace: String,
    pub filter: String,
    pub resume_token: String,
    pub changes_only: bool,
}

macro_rules! same_fields {
    ($shape:ident $fields:tt: $($request:ty),*) => { $(same_fields!(@one $shape $fields $request);)* };
    (@one $shape:ident { $($field:ident),* } $request:ty) => {
        impl From<$request> for $shape {
            fn from(request: $request) -> Self {
                Self { $($field: request.$field),* }
            }
        }
    };
}

same_fields!(Listing { cluster, namespace, filter, page_size, page_token }:
    ListBuildDefinitionsRequest, ListBuildsRequest, ListFleetStatusesRequest, ListHostsRequest,
    ListMachineHealthPoliciesRequest, ListMachineSetsRequest, ListMachinesRequest, ListWorkerPoolsRequest, ListWorkersRequest);
same_fields!(Lookup { cluster, namespace, name, uid }:
    CancelBuildRequest, DeleteBuildDefinitionRequest, GetBuildDefinitionRequest, RetryBuildRequest, WaitBuildRequest,
    ExplainBuildRequest, ExplainMachineRequest, ExplainWorkerRequest, GetBuildRequest, GetMachineRequest, GetWorkerRequest,
    GetWorkerPoolRequest, StopWorkerRequest, DeleteMachineRequest, DeleteMachineSetRequest, GetMachineSetRequest,
    DeleteMachineHealthPolicyRequest, GetMachineHealthPolicyRequest);
same_fields!(Watching { cluster, namespace, filter, resume_token, changes_only }:
    WatchBuildsRequest, WatchMachinesRequest, WatchWorkersRequest);

/// Refuses what is neither empty nor a DNS name.
pub fn check_name(field: &str, name: &str, limit: usize) -> Result<(), Status> {
    if name.is_empty() || is_dns_name(name, limit) {
        return Ok(());
    }
    let rule = format!("at most {limit} lower-case letters, digits, dashes and dots");
    Err(Fault::InvalidField.in_field(field, format!("{} is not a Kubernetes name ({rule})", quote(name))))
}

/// Refuses what Kubernetes would not take as labels.
pub fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<(), Status> {
    let Some((key, value)) = labels.iter().find(|(key, value)| !is_label(key, value)) else { return Ok(()) };
    Err(Fault::InvalidField.in_field(field, format!("{}={} is not a Kubernetes label", quote(key), quote(value))))
}

/// The records of a kind in `namespace` that match `filter`.
pub(crate) fn query<K: Kind>(namespace: &str, filter: &str) -> Result<Query, Status> {
    check_name("namespace", namespace, 63)?;
    let filter = muster_filter::parse(filter, &fields_of::<K>())
        .map_err(|error| Fault::InvalidFilter.in_field("filter", error.to_string()))?;
    let in_namespace = (!namespace.is_empty()).then(|| Filter::equal("namespace", namespace));
    Ok(Query {
        kind: K::NAME.to_owned(),
        filter: Some(Filter::all(in_namespace.into_iter().chain([filter]).chain(undeleted::<K>()))),
    })
}

fn undeleted<K: Kind>() -> Option<Filter> {
    K::IS_DECLARED.then(|| Filter::equal("phase", "DELETED").negated())
}

impl Listing {
    pub(crate) fn limit(&self) -> Result<i32, Status> {
        match self.page_size {
            ..0 => Err(Fault::InvalidField.in_field("page_size", "cannot be negative")),
            0 => Ok(DEFAULT_PAGE),
            size => Ok(size.min(PAGE_RECORDS.try_into().unwrap_or(i32::MAX))),
        }
    }
}

impl Lookup {
    /// What a record in a request names: itself.
    pub fn of<K: Kind>(record: &K::Record) -> Self {
        let Header { namespace, name, uid, .. } = K::header(record);
        Self { cluster: String::new(), namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.to_owned() }
    }

    /// The records that fit all that was given.
    pub(crate) fn query<K: Kind>(&self) -> Result<Query, Status> {
        let invalid = |field, problem: &str| Err(Fault::InvalidField.in_field(field, problem));
        check_name("namespace", &self.namespace, 63)?;
        check_name("name", &self.name, 253)?;
        let uid = match Uuid::try_parse(&self.uid) {
            Ok(uid) => uid.to_string(),
            Err(_) if !self.uid.is_empty() => {
                return invalid("uid", "is not a UUID; take it from the record's own uid field");
            }
            Err(_) if self.name.is_empty() => return invalid("name", "give either name or uid"),
            Err(_) if self.namespace.is_empty() && K::NAMESPACED => return invalid("namespace", "is needed with name"),
            Err(_) => String::new(),
        };
        let given = [("uid", &uid), ("name", &self.name), ("namespace", &self.namespace)];
        let tests =
            given.into_iter().filter(|(field, value)| !value.is_empty() || (*field == "namespace" && uid.is_empty()));
        let filter = Filter::all(
            tests
                .map(|(field, value)| Filter::equal(field, value.as_str()))
                .chain(undeleted::<K>().filter(|_| uid.is_empty())),
        );
        Ok(Query { kind: K::NAME.to_owned(), filter: Some(filter) })
    }

    pub(crate) fn not_found<K: Kind>(&self) -> Status {
        let (kind, Self { namespace, name, uid, .. }) = (K::NAME.replace('_', " "), self);
        Fault::NotFound.status(if uid.is_empty() {
            format!("there is no {kind} named {}", path(namespace, name))
        } else {
            format!("there is no {kind} with the uid {uid}; a record's uid is not its object's Kubernetes UID")
        })
    }
}
