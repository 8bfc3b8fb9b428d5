//! `ListTimeline`: what happened to a service's records in a period.

use std::time::Duration;

use muster_api::{
    error::Fault,
    store::ListMomentsRequest,
    v1::{ListTimelineRequest, ListTimelineResponse},
};
use muster_auth::Caller;
use tonic::{Request, Status};
use uuid::Uuid;

use crate::{
    records::Reader,
    request::{check_name, page_size},
};

const DEFAULT_PERIOD: Duration = Duration::from_secs(3600);

impl Reader {
    /// The transitions and Events of the kinds that the caller may read. The call is refused if the caller may read none.
    pub async fn list_timeline(&self, request: Request<ListTimelineRequest>) -> Result<ListTimelineResponse, Status> {
        let (caller, mut wanted) = (Caller::of(&request)?, request.into_inner());
        check_name("namespace", &wanted.namespace, 63)?;
        // A list shows which records there are, and only a get shows their history.
        let (kinds, forbidden_kinds) = self.allowed_kinds(&caller, &["list", "get"], &wanted.namespace).await?;
        check(&mut wanted)?;

        let store = self.store_of(&wanted.cluster)?;
        let freshness = self.freshness(&wanted.cluster, &wanted.namespace).await?;
        let end = wanted.until.or(freshness.read_time).unwrap_or_default();
        wanted.since.get_or_insert(end - DEFAULT_PERIOD);
        let coverage_gaps = self.gaps(&store, &wanted.namespace, wanted.since, wanted.until).await?;

        let kinds = kinds.iter().map(|kind| kind.name.to_owned()).collect();
        let moments = |cluster| ListMomentsRequest { cluster, kinds, wanted: Some(wanted) };
        let page = store.call(async |mut rpc, cluster| rpc.list_moments(moments(cluster)).await).await?;
        let last = page.entries.last().filter(|_| page.more);
        Ok(ListTimelineResponse {
            next_page_token: last.map(|entry| entry.position.clone()).unwrap_or_default(),
            entries: page.entries,
            coverage_gaps,
            forbidden_kinds,
            freshness: Some(freshness),
        })
    }
}

/// Refuses a malformed request, and brings its uids and page size into the form that the store takes.
fn check(wanted: &mut ListTimelineRequest) -> Result<(), Status> {
    check_name("node", &wanted.node, 253)?;
    for (field, uid) in [("uid", &mut wanted.uid), ("pool_uid", &mut wanted.pool_uid)] {
        if !uid.is_empty() {
            let malformed = |_| Fault::InvalidField.in_field(field, "is not a UUID; take it from a record's uid field");
            *uid = Uuid::try_parse(uid).map_err(malformed)?.to_string();
        }
    }
    if wanted.until.is_some() && wanted.since > wanted.until {
        return Err(Fault::InvalidField.in_field("since", "is later than until"));
    }
    wanted.page_size = page_size(wanted.page_size)?;
    Ok(())
}
