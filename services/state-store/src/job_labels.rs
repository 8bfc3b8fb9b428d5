//! The labels that Kubernetes gives a Job, which repeat its name and its UID.
//!
//! Where such a label equals the record's name or the id of its subject, the row has one bit of `job_labels` in its place.
//! It gets no term either, because the indexes of those two columns find the record.
//!
//! The SQL function `store.all_labels` has the same table. A change to it needs a migration.

use muster_api::store::Entry;

/// A column of `store.entries` that a label can repeat.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeated {
    Name,
    SubjectId,
}

/// Each label's bit, key and column.
const JOB_LABELS: [(i16, &str, Repeated); 4] = [
    (1, "batch.kubernetes.io/job-name", Repeated::Name),
    (2, "job-name", Repeated::Name),
    (4, "batch.kubernetes.io/controller-uid", Repeated::SubjectId),
    (8, "controller-uid", Repeated::SubjectId),
];

impl Repeated {
    /// The column that a label with this key may repeat.
    pub(crate) fn by(key: &str) -> Option<Self> {
        JOB_LABELS.into_iter().find(|(_, known, _)| *known == key).map(|(.., column)| column)
    }

    fn value(self, entry: &Entry) -> Option<&String> {
        match self {
            Self::Name => Some(&entry.listing.as_ref()?.name),
            Self::SubjectId => Some(&entry.subject.as_ref()?.id),
        }
    }
}

/// The column `job_labels` of an entry.
pub(crate) fn bits(entry: &Entry) -> i16 {
    let label = |key: &str| entry.listing.as_ref()?.labels.get(key);
    let repeating =
        JOB_LABELS.into_iter().filter(|(_, key, column)| label(key).is_some_and(|it| Some(it) == column.value(entry)));
    repeating.map(|(bit, ..)| bit).sum()
}

/// The labels of an entry that repeat no column.
pub(crate) fn others(entry: &Entry) -> impl Iterator<Item = (&String, &String)> {
    let labels = entry.listing.iter().flat_map(|listing| &listing.labels);
    labels.filter(|(key, value)| Repeated::by(key).and_then(|column| column.value(entry)) != Some(value))
}

/// Gives an entry that was read from a row the labels that the row's bits stand for.
pub(crate) fn restore(entry: &mut Entry, bits: i16) {
    for (_, key, column) in JOB_LABELS.into_iter().filter(|(bit, ..)| bits & bit != 0) {
        if let Some((value, listing)) = column.value(entry).cloned().zip(entry.listing.as_mut()) {
            listing.labels.insert(key.to_owned(), value);
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_api::store::{Key, Listing};

    use super::*;

    #[test]
    fn only_the_labels_that_equal_their_column_become_bits_and_they_come_back() {
        let labels = [("job-name", "a"), ("batch.kubernetes.io/job-name", "b"), ("controller-uid", "1"), ("app", "a")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let listing = Listing { name: "a".into(), labels, ..Listing::default() };
        for (subject, expected_bits, expected_keys) in [
            (Some(Key::new("Job", "1")), 2 + 8, &["app", "batch.kubernetes.io/job-name"][..]),
            (None, 2, &["app", "batch.kubernetes.io/job-name", "controller-uid"]),
        ] {
            let entry = Entry { listing: Some(listing.clone()), subject, ..Entry::default() };
            assert_eq!(bits(&entry), expected_bits);
            assert_eq!(others(&entry).map(|(key, _)| key).collect::<Vec<_>>(), expected_keys);

            let labels = others(&entry).map(|(key, value)| (key.clone(), value.clone())).collect();
            let mut read = Entry { listing: Some(Listing { labels, ..listing.clone() }), ..entry.clone() };
            restore(&mut read, expected_bits);
            assert_eq!(read, entry);
        }
    }
}
