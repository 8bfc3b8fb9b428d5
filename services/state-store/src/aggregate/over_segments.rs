//! Grouping and measuring builds in memory, from their segments.

use std::pin::pin;

use foldhash::HashMap;
use futures::TryStreamExt;
use muster_api::{
    Time,
    store::{
        AggregateRequest, Filter, GroupKey, Value,
        aggregate_request::{Measure, Percentile, grouping::By, measure::Function},
        aggregate_response::Group,
        value,
    },
};
use tokio::sync::Semaphore;

use super::selection::{Selection, can_test};
use crate::{
    pool::Pool,
    segments::{self, Column, Segment, Span, parse_value},
};

pub(super) const MOST_GROUPINGS: usize = 4;
/// How many builds all running summaries may cover between them. Each takes about 40 bytes, for the percentiles.
const MOST_RECORDS: u32 = 1_500_000;
static RECORDS: Semaphore = Semaphore::const_new(MOST_RECORDS as usize);
const DAY_MICROS: i64 = 86_400_000_000;

/// The first `limit` groups. `None` if the request needs what segments lack, or covers too many builds.
pub(super) async fn groups(pool: &Pool, request: &AggregateRequest, limit: usize) -> sqlx::Result<Option<Vec<Group>>> {
    let Some(mut summary) = Summary::new(request) else { return Ok(None) };
    let period = |field| summary.filter.map(|filter| muster_filter::period(filter, &[field])).unwrap_or_default();
    let span = Span { cluster: &request.cluster, period: period("create_time"), ended_from: period("end_time").0 };
    let Ok(count @ ..=MOST_RECORDS) = u32::try_from(span.record_count(pool).await?) else { return Ok(None) };
    let _permits = RECORDS.acquire_many(count).await;

    let mut segments = pin!(span.read(pool));
    while let Some(segment) = segments.try_next().await? {
        summary.add(&segment);
    }
    Ok(Some(summary.finish(request.after.as_ref(), limit)))
}

#[derive(Clone, Copy)]
enum Part {
    Empty,
    Field(usize),
    Day,
}

/// What is gathered for a measure. Percentiles of the same numbers share one.
#[derive(Clone, Copy, PartialEq)]
enum Gathering<'a> {
    Count,
    Sum(usize),
    Largest(usize),
    Numbers(usize),
    CountSince(&'a Filter),
}

/// One gathering of one group.
#[derive(Clone, Default)]
struct Gathered {
    /// The count, the sum or the largest number.
    figure: Option<i64>,
    numbers: Vec<i64>,
    /// The places in list order of the records that count, and of the newest that stops the count.
    places: Vec<(i64, i64)>,
    newest_stop: Option<(i64, i64)>,
}

struct Summary<'a> {
    filter: Option<&'a Filter>,
    parts: Vec<Part>,
    gatherings: Vec<(Option<&'a Filter>, Gathering<'a>)>,
    /// For each measure, its place in `gatherings` and its percent.
    measures: Vec<(usize, u32)>,
    /// Every text that is a part of some key, and the number that stands for it.
    texts: HashMap<String, u32>,
    /// The same numbers by the values' JSON, which saves parsing it for each segment.
    values: HashMap<String, u32>,
    /// The number of each group.
    groups: HashMap<[u32; MOST_GROUPINGS], usize>,
    /// For each gathering, what each group has.
    gathered: Vec<Vec<Gathered>>,
}

impl<'a> Summary<'a> {
    fn new(request: &'a AggregateRequest) -> Option<Self> {
        let query = request.query.as_ref().filter(|query| query.kind == segments::KIND && request.ended_limit == 0)?;
        let part = |by: &Option<By>| match by {
            None => Some(Part::Empty),
            Some(By::Day(_)) => Some(Part::Day),
            Some(By::Field(field)) => match Column::of(field)? {
                Column::Coded(column) => Some(Part::Field(column)),
                Column::Numeric(_) => None,
            },
            Some(By::Label(_)) => None,
        };
        let parts = request.group_by.iter().map(|grouping| part(&grouping.by)).collect::<Option<_>>()?;
        let (gatherings, measures, texts, values, groups, gathered) = Default::default();
        let mut summary =
            Self { filter: query.filter.as_ref(), parts, gatherings, measures, texts, values, groups, gathered };
        request.measures.iter().try_for_each(|measure| summary.add_measure(measure))?;
        summary.filter.is_none_or(can_test).then_some(summary)
    }

    fn add_measure(&mut self, Measure { filter, function }: &'a Measure) -> Option<()> {
        let numeric = |field: &str| match Column::of(field)? {
            Column::Numeric(column) if column != Column::CREATE_TIME => Some(column),
            _ => None,
        };
        let (gathering, percent) = match function {
            None => (Gathering::Count, 0),
            Some(Function::Sum(field)) => (Gathering::Sum(numeric(field)?), 0),
            Some(Function::Percentile(Percentile { field, percent: 100.. })) => {
                (Gathering::Largest(numeric(field)?), 0)
            }
            Some(Function::Percentile(Percentile { field, percent })) => {
                (Gathering::Numbers(numeric(field)?), *percent)
            }
            Some(Function::CountSince(stop)) => (Gathering::CountSince(Some(stop).filter(|stop| can_test(stop))?), 0),
        };
        let wanted = (filter.as_ref(), gathering);
        let place = self.gatherings.iter().position(|known| *known == wanted).unwrap_or(self.gatherings.len());
        self.gatherings.extend((place == self.gatherings.len()).then_some(wanted));
        self.measures.push((place, percent));
        filter.as_ref().is_none_or(can_test).then_some(())
    }

    fn number_of(&mut self, text: String) -> u32 {
        let next = self.texts.len() as u32;
        *self.texts.entry(text).or_insert(next)
    }

    fn number_of_value(&mut self, json: &str) -> u32 {
        if let Some(number) = self.values.get(json) {
            return *number;
        }
        let number = self.number_of(as_text(parse_value(json)));
        self.values.insert(json.to_owned(), number);
        number
    }

    /// The number that stands for one part of each record's key.
    fn part_of_keys(&mut self, part: Part, segment: &Segment) -> Vec<u32> {
        match part {
            Part::Empty => vec![self.number_of(String::new()); segment.len()],
            Part::Field(column) => {
                let by_code: Vec<_> = segment.values(column).map(|json| self.number_of_value(json)).collect();
                segment.codes(column).map(|code| by_code.get(code).copied().unwrap_or(0)).collect()
            }
            Part::Day => {
                let times = segment.numbers(Column::CREATE_TIME);
                let days = (0..segment.len()).map(|record| times.get(record).unwrap_or(0).div_euclid(DAY_MICROS));
                let date = |day| jiff::Timestamp::from(Time::from_micros(day * DAY_MICROS)).strftime("%F").to_string();
                let mut by_day = HashMap::default();
                days.map(|day| *by_day.entry(day).or_insert_with(|| self.number_of(date(day)))).collect()
            }
        }
    }

    /// The records of a segment that the query selects, each with its group.
    fn place_in_groups(&mut self, segment: &Segment) -> Vec<(usize, usize)> {
        let mut keys = vec![[0; MOST_GROUPINGS]; segment.len()];
        for (place, part) in self.parts.clone().into_iter().enumerate() {
            keys.iter_mut().zip(self.part_of_keys(part, segment)).for_each(|(key, number)| key[place] = number);
        }
        let selection = Selection::of(self.filter, segment);
        let mut records = Vec::with_capacity(segment.len());
        for (record, key) in keys.into_iter().enumerate().filter(|(record, _)| selection.has(*record)) {
            let next = self.groups.len();
            records.push((record, *self.groups.entry(key).or_insert(next)));
        }
        records
    }

    fn add(&mut self, segment: &Segment) {
        let records = self.place_in_groups(segment);
        let matching = |filter| match Selection::of(filter, segment) {
            Selection::Same(false) => Vec::new(),
            selection => records.iter().copied().filter(|(record, _)| selection.has(*record)).collect(),
        };
        // Many gatherings share a filter.
        let mut by_filter: Vec<(Option<&Filter>, Vec<_>)> = Vec::new();
        let mut place_of = |filter| {
            by_filter.iter().position(|(known, _)| *known == filter).unwrap_or_else(|| {
                by_filter.push((filter, matching(filter)));
                by_filter.len() - 1
            })
        };
        let stop_of = |gathering| if let Gathering::CountSince(stop) = gathering { Some(stop) } else { None };
        let places = self
            .gatherings
            .iter()
            .map(|&(filter, it)| (place_of(filter), stop_of(it).map(|stop| place_of(Some(stop)))));
        let places: Vec<_> = places.collect();

        self.gathered.resize_with(self.gatherings.len(), Vec::new);
        for (((_, gathering), groups), (matches, stops)) in self.gatherings.iter().zip(&mut self.gathered).zip(places) {
            groups.resize_with(self.groups.len(), Gathered::default);
            gathering.add(segment, &by_filter[matches].1, stops.map_or(&[], |stops| &by_filter[stops].1), groups);
        }
    }

    fn finish(mut self, after: Option<&GroupKey>, limit: usize) -> Vec<Group> {
        let mut texts = vec![""; self.texts.len()];
        self.texts.iter().for_each(|(text, number)| texts[*number as usize] = text);
        let parts_of =
            |key: &[u32]| key.iter().take(self.parts.len()).map(|part| texts[*part as usize].to_owned()).collect();
        let mut keys: Vec<(Vec<_>, _)> = self.groups.iter().map(|(key, group)| (parts_of(key), *group)).collect();
        keys.retain(|(parts, _)| after.is_none_or(|after| *parts > after.parts));
        keys.sort_unstable();

        let finish = |(parts, group): (_, usize)| {
            let figure = |&(place, percent): &(usize, u32)| {
                self.gathered[place][group]
                    .figure(self.gatherings[place].1, percent)
                    .map(Value::from)
                    .unwrap_or_default()
            };
            Group { key: Some(GroupKey { parts }), figures: self.measures.iter().map(figure).collect() }
        };
        keys.into_iter().take(limit).map(finish).collect()
    }
}

impl Gathering<'_> {
    /// Adds records to their groups. Each is given as `(record, group)`. `stops` are those that stop a count.
    fn add(self, segment: &Segment, records: &[(usize, usize)], stops: &[(usize, usize)], groups: &mut [Gathered]) {
        let numbers_in = |column| {
            let numbers = segment.numbers(column);
            records.iter().filter_map(move |&(record, group)| Some((numbers.get(record)?, group)))
        };
        match self {
            Self::Count => records.iter().for_each(|&(_, group)| *groups[group].figure.get_or_insert(0) += 1),
            Self::Sum(column) => numbers_in(column).for_each(|(number, group)| {
                let sum = groups[group].figure.get_or_insert(0);
                *sum = sum.saturating_add(number);
            }),
            Self::Largest(column) => numbers_in(column).for_each(|(number, group)| {
                groups[group].figure = groups[group].figure.max(Some(number));
            }),
            Self::Numbers(column) => numbers_in(column).for_each(|(number, group)| groups[group].numbers.push(number)),
            Self::CountSince(_) => {
                let [times, sequences] = [Column::CREATE_TIME, Column::SEQUENCE].map(|column| segment.numbers(column));
                let place_of = |record| (times.get(record).unwrap_or(0), sequences.get(record).unwrap_or(0));
                for &(record, group) in stops {
                    groups[group].newest_stop = groups[group].newest_stop.max(Some(place_of(record)));
                }
                records.iter().for_each(|&(record, group)| groups[group].places.push(place_of(record)));
            }
        }
    }
}

impl Gathered {
    fn figure(&mut self, gathering: Gathering<'_>, percent: u32) -> Option<i64> {
        match gathering {
            Gathering::Count => Some(self.figure.unwrap_or(0)),
            Gathering::Sum(_) | Gathering::Largest(_) => self.figure,
            Gathering::Numbers(_) if self.numbers.is_empty() => None,
            Gathering::Numbers(_) => {
                // Rounded as Postgres' percentile_disc does.
                let rank = (f64::from(percent) / 100.0 * self.numbers.len() as f64).ceil() as usize;
                Some(*self.numbers.select_nth_unstable(rank.saturating_sub(1)).1)
            }
            Gathering::CountSince(_) => {
                self.places.iter().filter(|place| Some(**place) > self.newest_stop).count().try_into().ok()
            }
        }
    }
}

fn as_text(value: Option<value::Value>) -> String {
    match value {
        None => String::new(),
        Some(value::Value::Text(text)) => text,
        Some(value::Value::Number(number)) => number.to_string(),
        Some(value::Value::Flag(flag)) => flag.to_string(),
    }
}
