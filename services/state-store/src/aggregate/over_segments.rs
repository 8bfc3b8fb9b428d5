//! Grouping and measuring builds in memory, from their segments.

use std::{collections::HashMap, pin::pin};

use futures::TryStreamExt;
use muster_api::{
    Time,
    store::{
        AggregateRequest, Filter, GroupKey, Value,
        aggregate_request::{Measure, Percentile, grouping::By, measure::Function},
        aggregate_response::Group,
        filter::{Form, test::Target},
        value,
    },
};
use tokio::sync::Semaphore;

use crate::{
    pool::Pool,
    segments::{self, Column, Segment, Span},
};

pub(super) const MOST_GROUPINGS: usize = 4;
/// How many builds all running summaries may cover between them. Each takes about 40 bytes, for the percentiles.
const MOST_RECORDS: u32 = 1_500_000;
static RECORDS: Semaphore = Semaphore::const_new(MOST_RECORDS as usize);
const DAY_MICROS: i64 = 86_400_000_000;

/// The first `limit` groups. `None` if the request needs what segments lack, or covers too many builds.
pub(super) async fn groups(pool: &Pool, request: &AggregateRequest, limit: usize) -> sqlx::Result<Option<Vec<Group>>> {
    let Some(mut summary) = Summary::new(request) else { return Ok(None) };
    let period = summary.filter.map(|filter| muster_filter::period(filter, &["create_time"]));
    let span = Span { cluster: &request.cluster, period: period.unwrap_or_default() };
    let Ok(count @ ..=MOST_RECORDS) = u32::try_from(span.record_count(pool).await?) else { return Ok(None) };
    let _permits = RECORDS.acquire_many(count).await;

    let mut segments = pin!(span.read(pool));
    while let Some(segment) = segments.try_next().await? {
        summary.add(&segment);
    }
    Ok(Some(summary.finish(request.after.as_ref(), limit)))
}

/// Whether segments have every field that a filter tests.
fn can_test(filter: &Filter) -> bool {
    match &filter.form {
        None => true,
        Some(Form::All(group) | Form::Any(group) | Form::None(group)) => group.filters.iter().all(can_test),
        Some(Form::Test(test)) => matches!(&test.target, Some(Target::Field(name)) if Column::of(name).is_some()),
    }
}

/// Whether each record of a segment matches a filter.
fn test(filter: Option<&Filter>, segment: &Segment) -> Vec<bool> {
    let joined = |filters: &[Filter], start: bool, join: fn(bool, bool) -> bool| {
        filters.iter().fold(vec![start; segment.len()], |so_far, filter| {
            so_far.into_iter().zip(test(Some(filter), segment)).map(|(a, b)| join(a, b)).collect()
        })
    };
    let single = match filter.and_then(|filter| filter.form.as_ref()) {
        None => return vec![true; segment.len()],
        Some(Form::All(group)) => return joined(&group.filters, true, |all, this| all && this),
        Some(Form::Any(group)) => return joined(&group.filters, false, |any, this| any || this),
        Some(Form::None(group)) => return joined(&group.filters, true, |none, this| none && !this),
        Some(Form::Test(single)) => single,
    };
    let holds = |value: Option<value::Value>| value.is_some_and(|value| muster_filter::holds(single, &value));
    let field = if let Some(Target::Field(name)) = &single.target { name } else { "" };
    match Column::of(field) {
        Some(Column::Coded(column)) => {
            let by_code: Vec<_> = segment.values(column).map(holds).collect();
            segment.codes(column).iter().map(|code| by_code.get(*code as usize) == Some(&true)).collect()
        }
        Some(Column::Numeric(column)) => {
            (0..segment.len()).map(|record| holds(segment.number(column, record).map(value::Value::Number))).collect()
        }
        None => vec![false; segment.len()],
    }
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
    texts: HashMap<String, usize>,
    /// Each group's place in `gathered`.
    groups: HashMap<[usize; MOST_GROUPINGS], usize>,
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
        let (gatherings, measures, texts, groups, gathered) = Default::default();
        let mut summary = Self { filter: query.filter.as_ref(), parts, gatherings, measures, texts, groups, gathered };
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

    fn number_of(&mut self, text: String) -> usize {
        let next = self.texts.len();
        *self.texts.entry(text).or_insert(next)
    }

    /// The number that stands for one part of each record's key.
    fn part_of_keys(&mut self, part: Part, segment: &Segment) -> Vec<usize> {
        match part {
            Part::Empty => vec![self.number_of(String::new()); segment.len()],
            Part::Field(column) => {
                let by_code: Vec<_> = segment.values(column).map(|value| self.number_of(as_text(value))).collect();
                segment.codes(column).iter().map(|code| by_code.get(*code as usize).copied().unwrap_or(0)).collect()
            }
            Part::Day => {
                let day_of = |record| segment.number(Column::CREATE_TIME, record).unwrap_or(0).div_euclid(DAY_MICROS);
                let date = |day| jiff::Timestamp::from(Time::from_micros(day * DAY_MICROS)).strftime("%F").to_string();
                let mut by_day = HashMap::new();
                let days = (0..segment.len()).map(day_of);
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
        let selected = keys.into_iter().enumerate().zip(test(self.filter, segment)).filter(|(_, matches)| *matches);
        let mut group_of = |key| {
            *self.groups.entry(key).or_insert_with(|| {
                self.gathered.push(vec![Gathered::default(); self.gatherings.len()]);
                self.gathered.len() - 1
            })
        };
        selected.map(|((record, key), _)| (record, group_of(key))).collect()
    }

    fn add(&mut self, segment: &Segment) {
        let records = self.place_in_groups(segment);
        let list_place =
            |record| [Column::CREATE_TIME, Column::SEQUENCE].map(|it| segment.number(it, record).unwrap_or(0));
        for (place, (filter, gathering)) in self.gatherings.iter().enumerate() {
            let matches = test(*filter, segment);
            let stops =
                if let Gathering::CountSince(stop) = gathering { test(Some(stop), segment) } else { Vec::new() };
            for &(record, group) in &records {
                let is_stop = stops.get(record) == Some(&true);
                if !is_stop && matches.get(record) != Some(&true) {
                    continue;
                }
                let Gathered { figure, numbers, places, newest_stop } = &mut self.gathered[group][place];
                match *gathering {
                    Gathering::Count => *figure = Some(figure.unwrap_or(0) + 1),
                    Gathering::Sum(column) => {
                        let sum = segment.number(column, record).map(|it| it.saturating_add(figure.unwrap_or(0)));
                        *figure = sum.or(*figure);
                    }
                    Gathering::Largest(column) => *figure = segment.number(column, record).max(*figure),
                    Gathering::Numbers(column) => numbers.extend(segment.number(column, record)),
                    Gathering::CountSince(_) if is_stop => {
                        *newest_stop = Some(list_place(record).into()).max(*newest_stop)
                    }
                    Gathering::CountSince(_) => places.push(list_place(record).into()),
                }
            }
        }
    }

    fn finish(mut self, after: Option<&GroupKey>, limit: usize) -> Vec<Group> {
        let mut texts = vec![""; self.texts.len()];
        self.texts.iter().for_each(|(text, number)| texts[*number] = text);
        let parts_of = |key: &[usize]| key.iter().take(self.parts.len()).map(|part| texts[*part].to_owned()).collect();
        let mut keys: Vec<(Vec<_>, _)> = self.groups.iter().map(|(key, group)| (parts_of(key), *group)).collect();
        keys.retain(|(parts, _)| after.is_none_or(|after| *parts > after.parts));
        keys.sort_unstable();

        let finish = |(parts, group): (_, usize)| {
            let figure = |&(place, percent): &(usize, u32)| {
                self.gathered[group][place]
                    .figure(self.gatherings[place].1, percent)
                    .map(Value::from)
                    .unwrap_or_default()
            };
            Group { key: Some(GroupKey { parts }), figures: self.measures.iter().map(figure).collect() }
        };
        keys.into_iter().take(limit).map(finish).collect()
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
