//! The index of labels and chosen fields: which rows a commit changes, and which terms can answer a query.

use muster_api::{
    Time,
    store::{
        Filter, Listing, Query,
        filter::{
            Form,
            test::{Operator, Target},
        },
        value::Value,
    },
};
use muster_store_rules::Plan;
use sha2::{Digest, Sha256};

use crate::filter_sql;

/// The fields that are indexed, beside the namespace and every label. One more needs a migration that adds its rows.
pub const INDEXED_FIELDS: [&str; 5] = ["failure_node", "phase", "pool", "problem", "series"];
const NAMESPACE: &str = "namespace";
/// The most alternatives that are looked up one by one.
const ALTERNATIVES: usize = 16;

/// Whether it is a label or a field, its name, and its value.
type Fact<'a> = [&'a str; 3];

/// A row of `store.terms`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row<'a> {
    pub term: i64,
    pub create_time: Time,
    pub sequence: i64,
    pub id: &'a str,
}

fn term(cluster: &str, kind: &str, fact: Fact<'_>) -> i64 {
    let mut hash = Sha256::new();
    for text in [cluster, kind].iter().chain(&fact) {
        hash.update(text);
        hash.update([0]);
    }
    hash.finalize().first_chunk().copied().map_or(0, i64::from_be_bytes)
}

/// An empty field is as good as none, and too common to be worth a row.
fn text(value: &Option<Value>) -> Option<&str> {
    match value {
        Some(Value::Text(text)) if !text.is_empty() => Some(text),
        _ => None,
    }
}

/// A listing, with the values of its [`INDEXED_FIELDS`].
struct Indexed<'a>(&'a Listing, [Option<Value>; INDEXED_FIELDS.len()]);

impl Indexed<'_> {
    fn place(&self) -> (Time, i64) {
        (self.0.create_time.unwrap_or_default(), self.0.sequence)
    }

    fn facts(&self) -> Vec<Fact<'_>> {
        let Self(listing, values) = self;
        let namespace = Some(["field", NAMESPACE, &listing.namespace]).filter(|_| !listing.namespace.is_empty());
        let fields =
            INDEXED_FIELDS.into_iter().zip(values).filter_map(|(name, value)| Some(["field", name, text(value)?]));
        let mut facts: Vec<_> = listing.labels.iter().map(|(key, value)| ["label", key, value]).collect();
        facts.extend(fields.chain(namespace));
        facts.sort_unstable();
        facts
    }
}

/// The rows that a plan removes, and those that it adds. Each are in the order of the index.
pub(crate) fn changes<'a>(cluster: &str, plan: &'a Plan) -> [Vec<Row<'a>>; 2] {
    let mut changes = [Vec::new(), Vec::new()];
    for (key, span) in plan.spans() {
        let span = span
            .map(|entry| entry?.listing.as_ref().map(|listing| Indexed(listing, listing.read_fields(INDEXED_FIELDS))));
        let [before, after] = span.each_ref().map(|it| it.as_ref().map(|it| (it.place(), it.facts())));
        for (rows, (own, other)) in changes.iter_mut().zip([(&before, &after), (&after, &before)]) {
            let Some((place @ (create_time, sequence), facts)) = own else { continue };
            let shared = other.as_ref().filter(|other| other.0 == *place).map_or(&[][..], |other| &other.1);
            let (create_time, sequence) = (*create_time, *sequence);
            let row =
                |fact: &Fact<'_>| Row { term: term(cluster, &key.kind, *fact), create_time, sequence, id: &key.id };
            rows.extend(facts.iter().filter(|fact| shared.binary_search(fact).is_err()).map(row));
        }
    }
    changes.iter_mut().for_each(|rows| rows.sort_unstable());
    changes
}

/// The ways to find a query's records by term. Every record that matches has one of the terms of each way.
pub(crate) fn ways(cluster: &str, query: &Query) -> Vec<Vec<i64>> {
    let has_better_index = |filter: &Filter| names_one(filter) || filter_sql::ended_after(query).is_some();
    let ways = query.filter.as_ref().filter(|filter| !has_better_index(filter)).map(implied).unwrap_or_default();
    ways.into_iter().map(|way| way.into_iter().map(|fact| term(cluster, &query.kind, fact)).collect()).collect()
}

/// Whether a filter gives a uid or a name. Those have better indexes.
fn names_one(filter: &Filter) -> bool {
    ["uid", "name"].into_iter().any(|field| filter_sql::required_text(filter, field).is_some())
}

fn implied(filter: &Filter) -> Vec<Vec<Fact<'_>>> {
    match &filter.form {
        Some(Form::All(group)) => group.filters.iter().flat_map(implied).take(ALTERNATIVES).collect(),
        Some(Form::Any(group)) => {
            let each: Option<Vec<_>> = group.filters.iter().map(|filter| implied(filter).pop()).collect();
            each.map(|each| each.concat()).into_iter().filter(|way| way.len() <= ALTERNATIVES).collect()
        }
        Some(Form::Test(test)) if test.operator() == Operator::Equal => {
            let fact = test.target.as_ref().zip(test.value.as_ref().and_then(|it| text(&it.value))).and_then(
                |(target, value)| match target {
                    Target::Label(key) => Some(["label", key, value]),
                    Target::Field(name) => {
                        (name == NAMESPACE || INDEXED_FIELDS.contains(&name.as_str())).then_some(["field", name, value])
                    }
                },
            );
            fact.into_iter().map(|fact| vec![fact]).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use muster_filter::FieldType;

    use super::*;

    #[test]
    fn a_term_is_what_the_migration_says_so_that_sql_can_compute_it() {
        assert_eq!(term("default", "build", ["label", "team", "infra"]), -2_903_932_910_090_266_500);
    }

    #[test]
    fn a_filter_implies_the_terms_that_every_match_must_have() {
        let fields = ["name", "namespace", "phase", "reason"].map(|name| (name, FieldType::Text));
        for (text, expected) in [
            ("phase = A AND labels.team = b", "A; b"),
            ("(phase = A OR phase = B) AND reason = C", "A B"),
            ("phase = A OR reason = C", ""),
            ("phase != A AND labels.team = 'b*' AND namespace = ''", ""),
            ("namespace = n AND name = x", ""),
        ] {
            let filter = muster_filter::parse(text, &fields).unwrap();
            let ways = if names_one(&filter) { Vec::new() } else { implied(&filter) };
            let ways = ways.iter().map(|way| way.iter().map(|fact| fact[2]).collect::<Vec<_>>().join(" "));
            assert_eq!(ways.collect::<Vec<_>>().join("; "), expected, "{text}");
        }
    }
}
