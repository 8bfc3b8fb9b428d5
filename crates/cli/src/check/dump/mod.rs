//! The Kubernetes objects in some files, and what could not be read.

mod documents;
mod items;
pub(crate) mod logs;
mod passed_over;
pub(crate) mod time;
pub(crate) mod uids;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_observe::{SOURCES, SourceInfo};

pub(crate) use self::passed_over::{PassedOver, Skip};
use self::{
    documents::{Broken, documents},
    items::{Document, Item},
    time::Stamp,
};

/// How an object was saved, from the form that says least about the others of its kind to the one that says most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    /// By itself, or on one page of a longer list.
    Bare,
    /// In an array, a folder of its kind, or a List of kubectl, which looks the same when it is narrowed by name.
    List,
    /// In a typed list such as a NodeList, as the API server gave it.
    WholeList,
}

/// An object of a kind that Muster watches.
pub(crate) struct Object {
    pub kind: &'static SourceInfo,
    /// As in a feed: empty unless it is a CRD's.
    pub group: &'static str,
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub file: Arc<str>,
    pub form: Form,
    pub version: u64,
    pub deleted: bool,
    pub json: String,
}

#[derive(Default)]
pub(crate) struct Dump {
    pub objects: Vec<Object>,
    /// The size of the JSON of all the objects.
    pub object_bytes: u64,
    pub stamps: Vec<Stamp>,
    pub passed_over: PassedOver,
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
        let (text, unreadable_before) = (&*muster_text::pasted::tidy(text), self.unreadable.len());
        let without_logs = logs::has_any(text).then(|| logs::remove(text));
        let has_objects = self.add_documents(name, without_logs.as_ref().map_or(text, |rest| &rest.text));
        if let Some(line) = without_logs.as_ref().and_then(|rest| rest.unfinished).filter(|_| has_objects) {
            self.unreadable.push(format!("{name}:{line}: this log has no end, so the dump seems to be cut short"));
        }
        if has_objects || self.unreadable.len() > unreadable_before {
            return;
        }
        // An empty file is what a command that failed leaves behind.
        if (was_named && without_logs.is_none()) || text.trim().is_empty() {
            let problem = "it has no Kubernetes object with a kind; save one with `kubectl get -o yaml`";
            self.note(name, format!("{name}: {problem}"), "");
        } else {
            self.passed_over.add_file(name, Skip::NoObjects);
        }
    }

    /// Returns whether any document has a kind.
    fn add_documents(&mut self, name: &str, text: &str) -> bool {
        let (file, mut has_objects) = (Arc::from(name), false);
        for document in documents(text) {
            match document {
                Ok(Document(items)) => {
                    for item in items.into_iter().filter(|item| !item.kind.is_empty()) {
                        has_objects = true;
                        self.add_item(item, &file);
                    }
                }
                Err(Broken { line, problem, text }) => self.note(name, format!("{name}:{line}: {problem}"), text),
            }
        }
        has_objects
    }

    fn add_item(&mut self, mut item: Item, file: &Arc<str>) {
        if item.is_list {
            return;
        }
        self.stamps.append(&mut item.stamps);
        let kind_name = item.kind_name();
        match item.into_object(file) {
            Some(object) => {
                self.object_bytes += object.json.len() as u64;
                self.objects.push(object);
            }
            None => self.passed_over.add_object(kind_name),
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
    words.filter_map(|word| Some(watched(word.trim_end_matches("List"))?.stored_kind)).collect()
}

/// Letter case is ignored, or else an object whose kind was retyped would seem to be absent.
fn watched(name: &str) -> Option<&'static SourceInfo> {
    SOURCES.iter().find(|kind| kind.reads(name))
}
