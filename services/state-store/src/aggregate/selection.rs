//! Applying a filter to all the records of a segment at once.

use muster_api::store::{
    Filter,
    filter::{Form, Test, test::Target},
    value::Value,
};

use crate::segments::{Column, Segment, parse_value};

/// Whether segments have every field that a filter tests.
pub(super) fn can_test(filter: &Filter) -> bool {
    match &filter.form {
        None => true,
        Some(Form::All(group) | Form::Any(group) | Form::None(group)) => group.filters.iter().all(can_test),
        Some(Form::Test(test)) => column_of(test).is_some(),
    }
}

fn column_of(test: &Test) -> Option<Column> {
    if let Some(Target::Field(name)) = &test.target { Column::of(name) } else { None }
}

/// The records of a segment that match a filter.
pub(super) enum Selection {
    /// All match, or none does. Most tests end this way, and then need no look at single records.
    Same(bool),
    Each(Vec<bool>),
}

impl Selection {
    pub(super) fn of(filter: Option<&Filter>, segment: &Segment) -> Self {
        let joined = |filters: &[Filter], start, join: fn(bool, bool) -> bool| {
            filters.iter().fold(Self::Same(start), |so_far, filter| so_far.join(Self::of(Some(filter), segment), join))
        };
        match filter.and_then(|filter| filter.form.as_ref()) {
            None => Self::Same(true),
            Some(Form::All(group)) => joined(&group.filters, true, |all, this| all && this),
            Some(Form::Any(group)) => joined(&group.filters, false, |any, this| any || this),
            Some(Form::None(group)) => joined(&group.filters, true, |none, this| none && !this),
            Some(Form::Test(test)) => Self::of_test(test, segment),
        }
    }

    fn of_test(test: &Test, segment: &Segment) -> Self {
        match column_of(test) {
            Some(Column::Coded(column)) => {
                let holds = |json| muster_filter::holds(test, parse_value(json).as_ref());
                let by_code: Vec<_> = segment.values(column).map(holds).collect();
                if by_code.contains(&true) && by_code.contains(&false) {
                    Self::Each(segment.codes(column).map(|code| by_code.get(code) == Some(&true)).collect())
                } else {
                    Self::Same(by_code.contains(&true))
                }
            }
            Some(Column::Numeric(column)) => {
                let holds = |number: Option<i64>| muster_filter::holds(test, number.map(Value::Number).as_ref());
                let numbers = segment.numbers(column);
                let operand = test.value.as_ref().and_then(|value| value.number());
                let is_outside =
                    |&[low, high]: &[i64; 2]| operand.is_none_or(|operand| operand < low || operand > high);
                match numbers.bounds().filter(is_outside) {
                    Some([low, _]) => Self::Same(holds(Some(low))),
                    None => Self::Each((0..segment.len()).map(|record| holds(numbers.get(record))).collect()),
                }
            }
            None => Self::Same(false),
        }
    }

    fn join(self, other: Self, join: fn(bool, bool) -> bool) -> Self {
        match (&self, &other) {
            (Self::Same(one), Self::Same(other)) => Self::Same(join(*one, *other)),
            (Self::Each(each), _) | (_, Self::Each(each)) => {
                Self::Each((0..each.len()).map(|record| join(self.has(record), other.has(record))).collect())
            }
        }
    }

    pub(super) fn has(&self, record: usize) -> bool {
        match self {
            Self::Same(all) => *all,
            Self::Each(each) => each.get(record) == Some(&true),
        }
    }
}
