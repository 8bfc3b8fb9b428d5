//! One request for a page: what its URL asks for, and the links and calls that follow from that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequestParts, Path},
    response::Response,
};
use http::request::Parts;
use muster_api::{
    Time,
    error::Fault,
    v1::{GetBuildRequest, ListTimelineRequest},
};
use muster_model::kinds::{AnyRecord, KindInfo};
use muster_telemetry::trace;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::{charts::Period, document};
use crate::{
    app::App,
    client::{Client, ListRequest},
    merge::ALL_CLUSTERS,
    params::{Params, parse_moment},
};

/// The script sends this header when it fetches a page again.
const REFRESH_HEADER: &str = "muster-refresh";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub(super) struct Visit {
    pub app: Arc<App>,
    pub client: Client,
    pub path: String,
    /// The variable parts of the path, such as `uid`.
    pub in_path: Params,
    pub params: Params,
    pub now: Time,
    pub is_refresh: bool,
    pub is_write: bool,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let mut client = Client::of(request, app).map_err(|status| document::refusal(&status))?;
        if request.method.is_safe() {
            // A page makes several calls every few seconds. This trace is not sampled, so that they bury no other.
            let id = Uuid::new_v4();
            client.set(trace::HEADER, &format!("00-{}-{:016x}-00", id.simple(), id.as_u64_pair().1));
        }
        let in_path = Path::<BTreeMap<String, String>>::from_request_parts(request, app).await;
        Ok(Self {
            app: app.clone(),
            client,
            path: request.uri.path().to_owned(),
            in_path: Params(in_path.map(|Path(parts)| parts).unwrap_or_default()),
            params: Params::of(&request.uri),
            now: jiff::Timestamp::now().into(),
            is_refresh: request.headers.contains_key(REFRESH_HEADER),
            is_write: !request.method.is_safe(),
        })
    }
}

impl Visit {
    /// Empty for all.
    pub fn namespace(&self) -> &str {
        self.params.get("namespace")
    }

    /// Empty for the services' own. It may be [`ALL_CLUSTERS`].
    pub fn cluster(&self) -> &str {
        self.params.get("cluster")
    }

    pub fn is_of_all_clusters(&self) -> bool {
        self.cluster() == ALL_CLUSTERS
    }

    /// The parameters that follow a visitor from page to page.
    pub fn scope(&self) -> Params {
        self.scope_in(self.namespace())
    }

    /// The same, in another namespace.
    pub fn scope_in(&self, namespace: &str) -> Params {
        Params::default().with("cluster", self.cluster()).with("namespace", namespace)
    }

    /// A link to this page with one parameter changed. It leads back to the first page of a list.
    pub fn changed(&self, name: &str, value: impl ToString) -> String {
        self.params.clone().with("page_token", "").with(name, value).link(&self.path)
    }

    /// A link to a record's page. `cluster` is the record's, and matters only among several.
    pub fn link(&self, kind: &KindInfo, cluster: &str, uid: &str) -> String {
        self.in_cluster(cluster).link(&kind.page_path("", &path_segment(uid)))
    }

    pub fn link_to(&self, record: &dyn AnyRecord) -> String {
        self.link(record.info(), record.header().cluster, record.header().uid)
    }

    /// A link to a page below a record's, such as its log.
    pub fn link_below(&self, record: &dyn AnyRecord, page: &str, params: Params) -> String {
        let path = format!("{}/{page}", record.info().page_path("", &path_segment(record.header().uid)));
        params.with("cluster", self.cluster()).link(&path)
    }

    pub fn link_to_series(&self, cluster: &str, namespace: &str, name: &str) -> String {
        self.in_cluster(cluster).link(&format!("/series/{}/{}", path_segment(namespace), path_segment(name)))
    }

    /// A link to the timeline of a Node, around a time.
    pub fn link_to_node(&self, node: &str, around: Option<Time>) -> String {
        const HALF: Duration = Duration::from_secs(1800);
        let params = self.scope_in("").with("node", node);
        match around.filter(|time| *time + HALF < self.now).map(Time::whole_seconds) {
            Some(time) => params.with("since", time - HALF).with("until", time + HALF).link("/timeline"),
            None => params.link("/timeline"),
        }
    }

    fn in_cluster(&self, cluster: &str) -> Params {
        Params::default().with("cluster", if self.is_of_all_clusters() { cluster } else { self.cluster() })
    }

    /// The period that `since` and `until` give. By default it has the length `usual`, and ends now.
    pub fn period(&self, usual: Duration) -> Result<Period, Status> {
        let end = self.moment("until")?.unwrap_or(self.now);
        let start = self.moment("since")?.unwrap_or(end - usual);
        if start >= end {
            return Err(Fault::InvalidField.in_field("since", "must be earlier than until"));
        }
        Ok(Period { start, end })
    }

    pub fn moment(&self, name: &str) -> Result<Option<Time>, Status> {
        let text = Some(self.params.get(name)).filter(|text| !text.is_empty());
        text.map(|text| parse_moment(text, self.now).map_err(|rule| Fault::InvalidField.in_field(name, rule)))
            .transpose()
    }

    pub fn list_request(&self, namespace: &str, filter: impl Into<String>, page_size: i32) -> ListRequest {
        let (cluster, namespace) = (self.cluster().to_owned(), namespace.to_owned());
        ListRequest { cluster, namespace, filter: filter.into(), page_size, page_token: String::new() }
    }

    pub fn timeline_request(&self, namespace: &str, period: Period, page_size: i32) -> ListTimelineRequest {
        let (cluster, namespace) = (self.cluster().to_owned(), namespace.to_owned());
        // A clock in the cluster may be a little ahead, so a period that ends now has no end.
        let until = Some(period.end).filter(|end| *end < self.now);
        ListTimelineRequest { cluster, namespace, since: Some(period.start), until, page_size, ..Default::default() }
    }

    /// Calls a method such as `GetBuild` or `ExplainBuild` for the record in the path. All take the same fields.
    pub async fn ask<A: Message + Default>(&self, verb: &str, kind: &KindInfo) -> Result<A, Status> {
        self.client.call(kind.service, &format!("{verb}{}", kind.message), self.lookup()).await
    }

    pub fn lookup(&self) -> GetBuildRequest {
        GetBuildRequest {
            cluster: self.cluster().to_owned(),
            uid: self.in_path.get("uid").to_owned(),
            ..Default::default()
        }
    }
}

fn path_segment(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_PATH).to_string()
}

/// Text as a filter quotes it, with no meaning left in any of its characters. It has no quotes around it yet.
pub(super) fn literal(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('*', r"\*")
}

/// The filter for the records whose field is exactly this text.
pub(super) fn equals(field: &str, text: &str) -> String {
    format!("{field} = \"{}\"", literal(text))
}
