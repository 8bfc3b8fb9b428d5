//! The index of labels and chosen fields: which rows a commit changes, and which terms can answer a query.
//!
//! A *term* is the hash of one fact, such as "the label team is infra". The table `store.terms` has a row for each fact
//! of each record. The row holds the record's place in lists and not its id, which would double the table's size.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{
        Entry, Filter, Listing, Query,
        filter::{Form, test::Target},
        value::Value,
    },
};
use muster_store_rules::Spans;
use sha2::{Digest, Sha256};

use crate::{
    filter_sql,
    job_labels::{self, Repeated},
};

/// The fields that are indexed, beside the namespace and every label. One more needs a migration that adds its rows.
pub const INDEXED_FIELDS: [&str; 8] =
    ["failure_class", "failure_node", "failure_reason", "node", "phase", "pool", "problem", "series"];
const NAMESPACE: &str = "namespace";
/// Most records of a series are in this phase. They get no row for the series alone, only that of the series in its phase.
const USUAL_PHASE: &str = "SUCCEEDED";
/// The most alternatives that are looked up one by one.
const ALTERNATIVES: usize = 16;

/// Something that is true of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fact<'a> {
    Label(&'a str, &'a str),
    Field(&'a str, &'a str),
    /// A series and a phase. Each alone can be common while the two together are rare.
    SeriesInPhase(&'a str, &'a str),
}

impl Fact<'_> {
    fn term(self, cluster: &str, kind: &str) -> i64 {
        let (sort, first, second) = match self {
            Self::Label(key, value) => ("label", key, value),
            Self::Field(name, value) => ("field", name, value),
            Self::SeriesInPhase(series, phase) => ("series", series, phase),
        };
        let mut hash = Sha256::new();
        for text in [cluster, kind, sort, first, second] {
            hash.update(text);
            hash.update([0]);
        }
        hash.finalize().first_chunk().copied().map_or(0, i64::from_be_bytes)
    }
}

/// A row of `store.terms`. Records that share a place and a fact each have a copy.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Posting {
    pub term: i64,
    pub create_time: Time,
    pub sequence: i64,
}

/// A record, with the values of its [`INDEXED_FIELDS`].
struct Indexed<'a> {
    entry: &'a Entry,
    listing: &'a Listing,
    values: [Option<Value>; INDEXED_FIELDS.len()],
}

impl<'a> Indexed<'a> {
    fn of(entry: &'a Entry) -> Option<Self> {
        let listing = entry.listing.as_ref()?;
        Some(Self { entry, listing, values: listing.read_fields(INDEXED_FIELDS) })
    }

    fn place(&self) -> (Time, i64) {
        (self.listing.create_time.unwrap_or_default(), self.listing.sequence)
    }

    /// An empty field is as good as none, and too common to be worth a row.
    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let texts = INDEXED_FIELDS.into_iter().zip(&self.values).filter_map(|(name, value)| match value {
            Some(Value::Text(text)) => Some((name, text.as_str())),
            _ => None,
        });
        texts.chain([(NAMESPACE, self.listing.namespace.as_str())]).filter(|(_, text)| !text.is_empty())
    }

    /// The facts that have a row, in order.
    fn facts(&self) -> Vec<Fact<'_>> {
        let field = |wanted| self.fields().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let (series, phase) = (field("series"), field("phase"));
        let fields = self.fields().filter(|(name, _)| *name != "series" || phase != Some(USUAL_PHASE));
        let mut facts: Vec<_> = job_labels::others(self.entry).map(|(key, value)| Fact::Label(key, value)).collect();
        facts.extend(fields.map(|(name, value)| Fact::Field(name, value)));
        facts.extend(series.zip(phase).map(|(series, phase)| Fact::SeriesInPhase(series, phase)));
        facts.sort_unstable();
        facts
    }
}

/// How many copies of each row a batch adds. A negative number removes that many.
pub(crate) fn changes(cluster: &str, spans: &Spans<'_>) -> BTreeMap<Posting, i32> {
    let mut changes = BTreeMap::new();
    for (key, span) in spans {
        let span = span.map(|entry| Indexed::of(entry?));
        let [before, after] = span.each_ref().map(|it| it.as_ref().map(|it| (it.place(), it.facts())));
        for (own, other, change) in [(&before, &after, -1), (&after, &before, 1)] {
            let Some((place @ (create_time, sequence), facts)) = own else { continue };
            let shared = other.as_ref().filter(|other| other.0 == *place).map_or(&[][..], |other| &other.1);
            for fact in facts.iter().filter(|fact| shared.binary_search(fact).is_err()) {
                let term = fact.term(cluster, &key.kind);
                *changes.entry(Posting { term, create_time: *create_time, sequence: *sequence }).or_default() += change;
            }
        }
    }
    changes
}

/// One way to find a query's records. Every record that matches has one of the terms, names or subjects.
#[derive(Default)]
pub(crate) struct Way<'a> {
    pub terms: Vec<i64>,
    pub names: Vec<&'a str>,
    pub subject_ids: Vec<&'a str>,
}

/// The ways that a query's filter allows.
pub(crate) fn ways<'a>(cluster: &str, query: &'a Query) -> Vec<Way<'a>> {
    let has_better_index = |filter: &Filter| names_one(filter) || filter_sql::ended_after(query).is_some();
    let implied = query.filter.as_ref().filter(|filter| !has_better_index(filter)).map(implied).unwrap_or_default();
    let to_way = |facts: Vec<Fact<'a>>| {
        let mut way = Way::default();
        for fact in facts {
            way.terms.push(fact.term(cluster, &query.kind));
            match fact {
                Fact::Label(key, name) if Repeated::by(key) == Some(Repeated::Name) => way.names.push(name),
                Fact::Label(key, id) if Repeated::by(key) == Some(Repeated::SubjectId) => way.subject_ids.push(id),
                Fact::Field("series", series) => {
                    way.terms.push(Fact::SeriesInPhase(series, USUAL_PHASE).term(cluster, &query.kind));
                }
                _ => {}
            }
        }
        way
    };
    with_series_in_phase(implied).into_iter().map(to_way).collect()
}

/// Whether a filter gives a uid or a name. Those have better indexes.
fn names_one(filter: &Filter) -> bool {
    ["uid", "name"].into_iter().any(|field| filter_sql::required_text(filter, field).is_some())
}

/// Lists of facts. Every record that matches has a fact of each list.
fn implied(filter: &Filter) -> Vec<Vec<Fact<'_>>> {
    match &filter.form {
        Some(Form::All(group)) => group.filters.iter().flat_map(implied).take(ALTERNATIVES).collect(),
        Some(Form::Any(group)) => {
            let each: Option<Vec<_>> = group.filters.iter().map(|filter| implied(filter).pop()).collect();
            each.map(|each| each.concat()).into_iter().filter(|facts| facts.len() <= ALTERNATIVES).collect()
        }
        _ => match filter_sql::text_equality(filter) {
            Some((_, "")) | None => Vec::new(),
            Some((Target::Label(key), value)) => vec![vec![Fact::Label(key, value)]],
            Some((Target::Field(name), value)) if name == NAMESPACE || INDEXED_FIELDS.contains(&name.as_str()) => {
                vec![vec![Fact::Field(name, value)]]
            }
            Some(_) => Vec::new(),
        },
    }
}

/// Replaces a list of series and a list of phases by the list of their pairs.
fn with_series_in_phase(mut lists: Vec<Vec<Fact<'_>>>) -> Vec<Vec<Fact<'_>>> {
    fn values_of<'a>(field: &str, facts: &[Fact<'a>]) -> Option<Vec<&'a str>> {
        let value = |fact: &Fact<'a>| match *fact {
            Fact::Field(name, value) if name == field => Some(value),
            _ => None,
        };
        facts.iter().map(value).collect()
    }
    let first_of = |field| lists.iter().find_map(|facts| values_of(field, facts));
    let Some((series, phases)) = first_of("series").zip(first_of("phase")) else { return lists };
    if series.len() * phases.len() <= ALTERNATIVES {
        lists.retain(|facts| values_of("series", facts).or(values_of("phase", facts)).is_none());
        let pairs = series.iter().flat_map(|series| phases.iter().map(|phase| Fact::SeriesInPhase(series, phase)));
        lists.push(pairs.collect());
    }
    lists
}

#[cfg(test)]
mod tests {
    use muster_filter::FieldType;

    use super::*;

    #[test]
    fn a_term_is_what_the_migration_says_so_that_sql_can_compute_it() {
        assert_eq!(Fact::Label("team", "infra").term("default", "build"), -2_903_932_910_090_266_500);
    }

    #[test]
    fn a_filter_implies_the_terms_that_every_match_must_have() {
        let fields = ["name", "namespace", "phase", "reason", "series"].map(|name| (name, FieldType::Text));
        let show = |fact: &Fact<'_>| match fact {
            Fact::Label(_, value) | Fact::Field(_, value) => (*value).to_owned(),
            Fact::SeriesInPhase(series, phase) => format!("{series}+{phase}"),
        };
        for (text, expected) in [
            ("phase = A AND labels.team = b", "A; b"),
            ("(phase = A OR phase = B) AND reason = C", "A B"),
            ("(phase = A OR phase = B) AND series = s AND namespace = n", "n; s+A s+B"),
            ("phase = A OR series = s", "A s"),
            ("phase = A OR reason = C", ""),
            ("phase != A AND labels.team = 'b*' AND namespace = ''", ""),
            ("namespace = n AND name = x", ""),
        ] {
            let filter = muster_filter::parse(text, &fields).unwrap();
            let ways = if names_one(&filter) { Vec::new() } else { with_series_in_phase(implied(&filter)) };
            let ways = ways.iter().map(|way| way.iter().map(show).collect::<Vec<_>>().join(" "));
            assert_eq!(ways.collect::<Vec<_>>().join("; "), expected, "{text}");
        }
    }

    #[test]
    fn a_series_is_found_by_one_of_two_terms_and_a_label_that_repeats_the_name_by_none() {
        let query = Query { kind: "build".into(), filter: Some(Filter::equal("series", "s")) };
        let wanted = ways("default", &query).remove(0).terms;
        for (phase, fact_count) in [("SUCCEEDED", 2), ("FAILED", 3), ("", 1)] {
            let labels = [("job-name".into(), "a".into())].into();
            let mut listing = Listing { name: "a".into(), labels, ..Listing::default() };
            listing.add_fields([("series", "s".into()), ("phase", phase.into())]);
            let entry = Entry { listing: Some(listing), ..Entry::default() };
            let indexed = Indexed::of(&entry).unwrap();
            let terms: Vec<_> = indexed.facts().iter().map(|fact| fact.term("default", "build")).collect();
            assert_eq!(terms.len(), fact_count, "{phase}");
            assert_eq!(terms.iter().filter(|term| wanted.contains(term)).count(), 1, "{phase}");
        }
    }
}
