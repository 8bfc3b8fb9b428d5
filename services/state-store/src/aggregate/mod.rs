//! Grouping and measuring records. Segments answer what they can, and Postgres the rest. Both give the same answers.

mod in_postgres;
mod over_segments;
mod selection;

use muster_api::{
    error::Fault,
    limits::PAGE_RECORDS,
    store::{AggregateRequest, AggregateResponse},
};

use crate::{database::Result, pool::Pool};

pub(crate) async fn run(pool: &Pool, request: &AggregateRequest) -> Result<AggregateResponse> {
    let AggregateRequest { group_by, measures, limit, after, .. } = request;
    let limit = usize::try_from(*limit).unwrap_or(0);
    let cursor_fits = after.as_ref().is_none_or(|after| after.parts.len() == group_by.len());
    if group_by.len() > over_segments::MOST_GROUPINGS
        || measures.len() > 64
        || !(1..=PAGE_RECORDS).contains(&limit)
        || !cursor_fits
    {
        let rule = "give at most 4 groupings and 64 measures, a limit from 1 to 1000, and a part for each grouping";
        return Err(Fault::InvalidField.status(rule).into());
    }

    let mut groups = match over_segments::groups(pool, request, limit + 1).await? {
        Some(groups) => groups,
        None => in_postgres::groups(pool, request, limit + 1).await?,
    };
    let has_more = groups.len() > limit;
    groups.truncate(limit);
    let next = groups.last().filter(|_| has_more).and_then(|last| last.key.clone());
    Ok(AggregateResponse { groups, next })
}
