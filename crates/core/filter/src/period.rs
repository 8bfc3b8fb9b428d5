//! The span of time to which a filter limits its matches.

use muster_api::{
    Time,
    store::{
        Filter,
        filter::{
            Form,
            test::{Operator, Target},
        },
    },
};

/// The earliest and latest time that a filter allows in any of these time `fields`. `None` means no bound.
pub fn period(filter: &Filter, fields: &[&str]) -> (Option<Time>, Option<Time>) {
    match &filter.form {
        Some(Form::Test(test)) if matches!(&test.target, Some(Target::Field(name)) if fields.contains(&name.as_str())) =>
        {
            let time = test.value.as_ref().and_then(|value| value.number()).map(Time::from_micros);
            match test.operator() {
                Operator::Less => (None, time),
                Operator::Greater => (time, None),
                _ => (time, time),
            }
        }
        Some(Form::All(group)) => {
            let (starts, ends): (Vec<_>, Vec<_>) = group.filters.iter().map(|filter| period(filter, fields)).unzip();
            (starts.into_iter().flatten().max(), ends.into_iter().flatten().min())
        }
        Some(Form::Any(group)) => {
            // If one alternative has no bound, the whole has none.
            let (starts, ends): (Vec<_>, Vec<_>) = group.filters.iter().map(|filter| period(filter, fields)).unzip();
            let end = if ends.contains(&None) { None } else { ends.into_iter().max().flatten() };
            (starts.into_iter().min().flatten(), end)
        }
        _ => (None, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FieldType;

    #[test]
    fn a_filter_matches_nothing_outside_its_period() {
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
            assert_eq!(
                period(&crate::parse(&text, &fields).unwrap(), &["create_time", "end_time"]),
                (start, end),
                "{filter}"
            );
        }
    }
}
