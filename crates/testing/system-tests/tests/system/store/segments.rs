//! A summary of builds is the same from segments as from Postgres, whether or not its hours are packed.

use muster_api::store::{
    AggregateRequest, Filter,
    aggregate_request::{Grouping, Measure, Percentile, grouping::By, measure::Function},
    filter::test::Operator,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::harness::until;

/// A third of an hour. Builds share these times, so that their order has ties.
const STEP_MICROS: i64 = 1_200_000_000;

fn time(step: i64) -> Time {
    Time::from_micros(1_767_222_000_000_000 + step * STEP_MICROS)
}

fn build(number: i64, random: &mut StdRng) -> Write {
    let (namespace, create_time) = (format!("team-{}", number % 2), Some(time(number % 9)));
    let mut listing =
        Listing { namespace, name: number.to_string(), create_time, sequence: number % 4, ..Listing::default() };
    let fields = [
        ("series", (*["a", "é\"", "B"].choose(random).unwrap()).into()),
        ("phase", (*["SUCCEEDED", "FAILED", "FAILED"].choose(random).unwrap()).into()),
        ("in_run", random.random_bool(0.2).into()),
        ("end_time", time(number % 9 + random.random_range(0..3)).into()),
        ("duration", random.random_range(-5..500_i64).into()),
    ];
    listing.add_fields(fields.into_iter().filter(|_| random.random_bool(0.9)));
    Write::put(Entry { key: Some(Key::new("build", &number.to_string())), listing: Some(listing), ..Entry::default() })
}

async fn assert_same_answers(backend: &Backend) {
    let phase = |phase: &str| Filter::equal("phase", phase);
    let percentile = |percent| Some(Function::Percentile(Percentile { field: "duration".into(), percent }));
    let functions = [None, Some(Function::Sum("duration".into())), Some(Function::CountSince(phase("SUCCEEDED")))];
    let functions = functions.into_iter().chain([0, 50, 95, 100].map(percentile));
    let filters = || [None, Some(phase("FAILED")), Some(phase("LOST"))];
    let measures: Vec<_> =
        functions.flat_map(|function| filters().map(|filter| Measure { filter, function: function.clone() })).collect();
    let field = |name: &str| Some(By::Field(name.into()));
    let period = [(Operator::Greater, 1), (Operator::Less, 7)]
        .map(|(test, step)| Filter::field("create_time", test, time(step)));
    for filter in [
        None,
        Some(Filter::all(period.into_iter().chain([Filter::equal("in_run", true).negated()]))),
        Some(Filter::any([
            Filter::field("series", Operator::Prefix, "é"),
            Filter::field("duration", Operator::Less, 90),
        ])),
        Some(Filter::all([Filter::field("end_time", Operator::Greater, time(6)), Filter::equal("in_run", false)])),
        Some(phase("LOST")),
    ] {
        for by in [vec![], vec![field("namespace"), field("series"), None], vec![Some(By::Day(true)), field("in_run")]]
        {
            let mut request = AggregateRequest {
                cluster: "default".into(),
                query: Some(Query { kind: "build".into(), filter: filter.clone() }),
                group_by: by.into_iter().map(|by| Grouping { by }).collect(),
                measures: measures.clone(),
                limit: 5,
                ..AggregateRequest::default()
            };
            loop {
                // Only Postgres answers a request that has a limit on ended records.
                let ask = async |ended_limit| {
                    let request = AggregateRequest { ended_limit, ..request.clone() };
                    backend.store.call(async |mut rpc, _| rpc.aggregate(request).await).await.unwrap()
                };
                let answer = ask(0).await;
                assert_eq!(answer, ask(10_000).await, "{filter:?} by {:?}", request.group_by);
                assert_eq!(answer.groups.is_empty(), filter == Some(phase("LOST")));
                let Some(next) = answer.next else { break };
                request.after = Some(next);
            }
        }
    }
}

#[tokio::test]
async fn segments_answer_as_postgres_does_before_and_after_they_are_packed_and_changed() {
    let (backend, random) = (Backend::start(&[("MUSTER_CLUSTER", "default")]).await, &mut StdRng::seed_from_u64(7));
    let mut sql = backend.sql().await;
    let mut until_packed = async |hours: i64, builds: i64| {
        let select = "SELECT count(*), count(body), sum(record_count)::bigint FROM store.segments";
        let look = async || sqlx::query_as(select).fetch_one(&mut sql).await.unwrap();
        until(look, |counts: &(i64, i64, i64)| *counts == (hours, hours, builds)).await
    };
    backend.write((0..270).map(|number| build(number, random)).collect::<Vec<_>>()).await;
    assert_same_answers(&backend).await;
    until_packed(3, 270).await;
    assert_same_answers(&backend).await;

    // The first hour loses all its builds, and some of the second are changed.
    let deletes =
        (0..270).filter(|number| number % 9 < 3).map(|number| Write::delete(Key::new("build", &number.to_string())));
    backend.write(deletes.chain((3..270).step_by(9).map(|number| build(number, random))).collect::<Vec<_>>()).await;
    assert_same_answers(&backend).await;
    until_packed(2, 180).await;
    assert_same_answers(&backend).await;
}
