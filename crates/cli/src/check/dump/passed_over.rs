//! The files and kinds in a dump that were not judged, so that none is left out in silence.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// How many files and kinds one sentence names. A must-gather has thousands of logs.
const FILES_SHOWN: usize = 20;
const KINDS_SHOWN: usize = 200;

/// Why a file was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Skip {
    Extension,
    Hidden,
    NotAFile,
    NoObjects,
}

impl Skip {
    /// It finishes the phrase "Files that …".
    fn describe(self) -> &'static str {
        match self {
            Self::Extension => "are not named as YAML, JSON or an archive",
            Self::Hidden => "are hidden",
            Self::NotAFile => "are links or special files",
            Self::NoObjects => "have no Kubernetes object",
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct PassedOver {
    files: BTreeMap<Skip, Vec<String>>,
    /// How many objects there are of each kind.
    kinds: BTreeMap<String, usize>,
}

impl PassedOver {
    pub(crate) fn add_file(&mut self, name: &str, why: Skip) {
        self.files.entry(why).or_default().push(name.to_owned());
    }

    pub(super) fn add_object(&mut self, kind: String) {
        *self.kinds.entry(kind).or_default() += 1;
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.kinds.is_empty() {
            let kinds: Vec<_> = self.kinds.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
            let kinds = enumerate(&kinds, KINDS_SHOWN);
            sentences.push(format!("Kinds that Muster does not judge were passed over: {kinds}."));
        }
        for (why, names) in &self.files {
            sentences.push(format!(
                "Files that {} were passed over: {}.",
                why.describe(),
                enumerate(names, FILES_SHOWN)
            ));
        }
        sentences
    }

    pub(crate) fn to_value(&self) -> Value {
        let files: Vec<_> = self.files.values().flatten().collect();
        json!({"files": files, "kinds": self.kinds})
    }
}

fn enumerate(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}, and {} more that `-o json` names", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
