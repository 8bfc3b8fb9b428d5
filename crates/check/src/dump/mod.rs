//! The Kubernetes objects in some files, and what could not be read.

mod documents;
mod items;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_api::Time;
use muster_observe::{KINDS, WatchedKind};

use self::{
    documents::{Broken, documents},
    items::Document,
};

/// An object of a kind that Muster watches.
pub(crate) struct Object {
    pub kind: &'static WatchedKind,
    /// As in a feed: empty unless it is a CRD's.
    pub group: &'static str,
    pub file: Arc<str>,
    pub version: u64,
    pub deleted: bool,
    pub json: String,
}

#[derive(Default)]
pub(crate) struct Dump {
    pub objects: Vec<Object>,
    pub newest: Option<Time>,
    pub unreadable: Vec<String>,
    /// The kinds that broken text speaks of. What is left of them does not show what is absent.
    pub spoiled: BTreeSet<&'static str>,
    /// The folders with broken text that speaks of no kind. It may have been of any that is found beside it.
    pub doubted: BTreeSet<PathBuf>,
}

pub(crate) fn folder_of(file: &str) -> PathBuf {
    Path::new(file).parent().unwrap_or(Path::new("")).to_owned()
}

impl Dump {
    /// A file that `was_named` by the user must have objects. One in a folder may be about anything.
    pub(crate) fn add(&mut self, name: &str, text: &str, was_named: bool) {
        let (file, mut is_kubernetes, unreadable_before) = (Arc::from(name), false, self.unreadable.len());
        for document in documents(text) {
            match document {
                Ok(Document(items)) => {
                    for item in items {
                        is_kubernetes |= !item.kind.is_empty();
                        self.newest = self.newest.max(item.newest);
                        self.objects.extend(item.into_object(&file));
                    }
                }
                Err(Broken { line, problem, text }) => {
                    self.note(name, format!("{name}:{line}: {problem}"), text);
                }
            }
        }
        if (was_named || text.trim().is_empty()) && !is_kubernetes && self.unreadable.len() == unreadable_before {
            self.note(
                name,
                format!("{name}: it has no Kubernetes object with a kind; save one with `kubectl get -o yaml`"),
                "",
            );
        }
    }

    /// Notes that some `text` of a file could not be read.
    pub(crate) fn note(&mut self, file: &str, problem: String, text: &str) {
        self.unreadable.push(problem);
        self.spoiled.extend(kinds_in(text));
        self.doubted.extend((!text.contains("kind")).then(|| folder_of(file)));
    }
}

fn kinds_in(text: &str) -> BTreeSet<&'static str> {
    let words = text.split("kind").skip(1).filter_map(|rest| {
        rest.trim_start_matches(['"', '\'', ':', ' ']).split(|c: char| !c.is_ascii_alphabetic()).next()
    });
    words.filter_map(|word| Some(watched(word.trim_end_matches("List"))?.kind)).collect()
}

/// Letter case is ignored, or else an object whose kind was retyped would seem to be absent.
fn watched(name: &str) -> Option<&'static WatchedKind> {
    KINDS.iter().find(|kind| kind.kind.eq_ignore_ascii_case(name))
}
