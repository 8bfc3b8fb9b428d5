//! Figures about any kind of record, computed by the store.

use muster_api::{
    request::ListOptions,
    store::{
        AggregateRequest, Filter,
        aggregate_request::{Grouping, Measure},
        aggregate_response::Group,
    },
    v1::{CoverageGap, Freshness},
};
use muster_model::Kind;
use tonic::Status;

use crate::{
    records::Records,
    request::{page_size, query},
    token::Tokens,
};

/// One page of groups.
#[allow(missing_docs, reason = "the protos describe them")]
pub struct Aggregated {
    pub groups: Vec<Group>,
    pub next_page_token: String,
    pub coverage_gaps: Vec<CoverageGap>,
    pub freshness: Freshness,
}

impl<K: Kind> Records<K> {
    /// Groups and measures the records that `request` would list.
    pub async fn aggregate(
        &self,
        request: ListOptions,
        group_by: Vec<Grouping>,
        measures: Vec<Measure>,
    ) -> Result<Aggregated, Status> {
        let (store, mut query) = (self.store_of(&request.cluster)?, query::<K>(&request.namespace, &request.filter)?);
        query.filter = Some(Filter::all(query.filter.into_iter().chain([K::counted()])));
        let grouping = format!("{group_by:?}");
        let tokens =
            Tokens::new("page_token", &[K::NAME, store.cluster(), &request.namespace, &request.filter, &grouping]);
        let (limit, after) = (page_size(request.page_size)?, tokens.read(&request.page_token)?);
        let (start, end) = query
            .filter
            .as_ref()
            .map(|filter| muster_filter::period(filter, &["create_time", "end_time"]))
            .unwrap_or_default();

        let freshness = self.freshness(&request.cluster, &request.namespace).await?;
        let aggregate = |cluster| AggregateRequest {
            cluster,
            query: Some(query),
            group_by,
            measures,
            limit,
            after,
            ended_limit: 0,
        };
        let page = store.call(async |mut rpc, cluster| rpc.aggregate(aggregate(cluster)).await).await?;
        Ok(Aggregated {
            groups: page.groups,
            next_page_token: page.next.map(|next| tokens.write(&next)).unwrap_or_default(),
            coverage_gaps: self.gaps(&store, &request.namespace, start, end).await?,
            freshness,
        })
    }
}
