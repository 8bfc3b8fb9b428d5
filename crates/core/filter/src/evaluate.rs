//! Applying a filter in memory. The store translates filters to SQL, and both must give the same answers.

use muster_api::store::{
    Entry, Filter,
    filter::{
        Form, Test,
        test::{Operator, Target},
    },
    value::Value,
};

/// Whether a record matches. An entry that has no listing, and so is not a record, never matches.
pub fn matches(filter: &Filter, entry: &Entry) -> bool {
    let Some(listing) = &entry.listing else { return false };
    let text = |text: &str| Some(Value::Text(text.to_owned()));
    evaluate(filter, &|target| match target {
        Target::Label(key) => text(listing.labels.get(key)?),
        Target::Field(name) => match name.as_str() {
            "uid" => text(&entry.key().id),
            "namespace" => text(&listing.namespace),
            "name" => text(&listing.name),
            "create_time" => Some(Value::Number(listing.create_time?.micros())),
            "update_time" => Some(Value::Number(entry.update_time?.micros())),
            _ => listing.read_fields([name]).into_iter().next()?,
        },
    })
}

fn evaluate(filter: &Filter, look_up: &dyn Fn(&Target) -> Option<Value>) -> bool {
    match &filter.form {
        None => true,
        Some(Form::All(group)) => group.filters.iter().all(|filter| evaluate(filter, look_up)),
        Some(Form::Any(group)) => group.filters.iter().any(|filter| evaluate(filter, look_up)),
        Some(Form::None(group)) => !group.filters.iter().any(|filter| evaluate(filter, look_up)),
        Some(Form::Test(test)) => holds(test, test.target.as_ref().and_then(look_up).as_ref()),
    }
}

/// Whether a test holds for a value. An unset field counts as empty text or as false, but an unset label does not.
pub fn holds(test: &Test, actual: Option<&Value>) -> bool {
    let operand = test.value.as_ref().and_then(|value| value.value.as_ref());
    let blank = operand.filter(|operand| operand.is_blank() && matches!(test.target, Some(Target::Field(_))));
    let Some(actual) = actual.or(blank) else { return false };
    match (test.operator(), actual, operand) {
        (Operator::Present, ..) => true,
        (Operator::Equal, _, Some(wanted)) => actual == wanted,
        (Operator::Less, Value::Number(actual), Some(Value::Number(bound))) => actual < bound,
        (Operator::Greater, Value::Number(actual), Some(Value::Number(bound))) => actual > bound,
        (Operator::Prefix, Value::Text(actual), Some(Value::Text(start))) => actual.starts_with(start),
        _ => false,
    }
}
