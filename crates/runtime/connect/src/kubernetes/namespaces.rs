//! Settings that list namespaces.

use muster_text::{parse_namespace, quote};

/// Where Muster may write.
#[derive(Clone, Debug, clap::Args)]
pub struct ManageSettings {
    /// Namespaces in which Muster may write, comma-separated [default: none]
    #[arg(long, env = "MUSTER_MANAGE_NAMESPACES", default_value = "", hide_default_value = true)]
    pub manage_namespaces: Namespaces,
}

/// A sorted list of distinct namespaces, parsed from comma-separated names.
#[derive(Clone, Debug, Default)]
pub struct Namespaces(pub Vec<String>);

impl std::str::FromStr for Namespaces {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_NAMESPACES: usize = 200;
        let mut names: Vec<_> =
            text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        match names.iter().find(|name| parse_namespace(name).is_err()) {
            Some(name) => Err(format!("{} is not the name of a namespace; separate names with commas", quote(name))),
            None if names.len() > MAX_NAMESPACES => Err(format!("at most {MAX_NAMESPACES} namespaces can be named")),
            None => Ok(Self(names)),
        }
    }
}
