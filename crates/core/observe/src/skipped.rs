//! `MUSTER_SKIP_SOURCES`: the optional sources that are turned off.

use std::{collections::BTreeSet, str::FromStr};

use muster_text::quote;

use crate::{source_info::SourceInfo, sources::SOURCES};

/// The word for the pods of CI runners, which are no source of their own.
const RUNNERS: &str = "runners";

/// Optional sources, by their plurals.
#[derive(Clone, Debug, Default)]
pub struct Skipped(BTreeSet<&'static str>);

impl Skipped {
    /// Whether a source is turned off.
    pub fn has(&self, source: &SourceInfo) -> bool {
        self.0.contains(source.plural)
    }

    /// Whether the pods of CI runners get no builds.
    pub fn has_runners(&self) -> bool {
        self.0.contains(RUNNERS)
    }

    /// The words that were given.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|name| (*name).to_owned()).collect()
    }
}

impl FromStr for Skipped {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let optional = SOURCES.iter().filter(|source| source.optional).map(|source| source.plural);
        let known: Vec<_> = optional.chain([RUNNERS]).collect();
        let find = |word: &str| {
            let found = known.iter().copied().find(|name| name.eq_ignore_ascii_case(word));
            found.ok_or_else(|| format!("{} cannot be skipped; choose from {}", quote(word), known.join(", ")))
        };
        text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(find).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_optional_sources_can_be_skipped() {
        assert_eq!(" Workflows, runners,".parse::<Skipped>().unwrap().names(), ["runners", "workflows"]);
        assert!("pods".parse::<Skipped>().unwrap_err().starts_with(r#""pods" cannot be skipped; choose from "#));
    }
}
