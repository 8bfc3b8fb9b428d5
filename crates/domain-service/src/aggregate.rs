//! Figures about any kind of record, computed by the store.

use muster_api::{
    Time,
    store::{
        AggregateRequest, Filter,
        aggregate_request::{Grouping, Measure},
        aggregate_response::Group,
        filter::{
            Form,
            test::{Operator, Target},
        },
    },
    v1::{CoverageGap, Freshness},
};
use muster_model::Kind;
use tonic::Status;

use crate::{Listing, Records, request::query, token::Tokens};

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
        request: Listing,
        group_by: Vec<Grouping>,
        measures: Vec<Measure>,
    ) -> Result<Aggregated, Status> {
        let (store, query) = (self.store_of(&request.cluster)?, query::<K>(&request.namespace, &request.filter)?);
        let grouping = format!("{group_by:?}");
        let tokens =
            Tokens::new("page_token", &[K::NAME, store.cluster(), &request.namespace, &request.filter, &grouping]);
        let (limit, after) = (request.limit()?, tokens.read(&request.page_token)?);
        let (start, end) = query.filter.as_ref().map(period).unwrap_or_default();

        let freshness = self.freshness(&request.cluster, &request.namespace).await?;
        let aggregate = |cluster| AggregateRequest { cluster, query: Some(query), group_by, measures, limit, after };
        let page = store.call(async |mut rpc, cluster| rpc.aggregate(aggregate(cluster)).await).await?;
        Ok(Aggregated {
            groups: page.groups,
            next_page_token: page.next.map(|next| tokens.write(&next)).unwrap_or_default(),
            coverage_gaps: self.gaps(&store, &request.namespace, start, end).await?,
            freshness,
        })
    }
}

/// The times outside which a filter matches nothing, as far as its tests of `create_time` and `end_time` say.
fn period(filter: &Filter) -> (Option<Time>, Option<Time>) {
    let all = |filters: &[Filter]| filters.iter().map(period).unzip::<_, _, Vec<_>, Vec<_>>();
    match &filter.form {
        Some(Form::Test(test)) if matches!(&test.target, Some(Target::Field(name)) if name == "create_time" || name == "end_time") =>
        {
            let time = test.value.as_ref().and_then(|value| value.number()).map(Time::from_micros);
            (time.filter(|_| test.operator() != Operator::Less), time.filter(|_| test.operator() != Operator::Greater))
        }
        Some(Form::All(group)) => {
            let (starts, ends) = all(&group.filters);
            (starts.into_iter().flatten().max(), ends.into_iter().flatten().min())
        }
        Some(Form::Any(group)) => {
            let (starts, ends) = all(&group.filters);
            (
                starts.into_iter().min().flatten(),
                ends.into_iter().collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max()),
            )
        }
        _ => (None, None),
    }
}

#[cfg(test)]
mod tests {
    use muster_filter::FieldType;

    use super::*;

    #[test]
    fn the_period_is_what_the_filter_cannot_match_outside_of() {
        let fields = [("create_time", FieldType::Time), ("end_time", FieldType::Time), ("name", FieldType::Text)];
        for (filter, start, end) in [
            ("name = a", None, None),
            ("create_time >= @1 AND name = a AND end_time <= @3 AND create_time > @2", Some(2), Some(3)),
            ("create_time > @1 OR name = a", None, None),
            ("(create_time > @1 create_time < @2) OR (create_time > @3 create_time < @4)", Some(1), Some(4)),
            ("NOT create_time > @1 AND end_time:*", None, None),
        ] {
            let time = |day: i32| format!("2026-01-0{day}T00:00:00Z");
            let text = (1..5)
                .fold(filter.to_owned(), |text, day| text.replace(&format!("@{day}"), &format!("'{}'", time(day))));
            let [start, end] = [start, end].map(|day| day.map(|day| time(day).parse().unwrap()));
            assert_eq!(period(&muster_filter::parse(&text, &fields).unwrap()), (start, end), "{filter}");
        }
    }
}
