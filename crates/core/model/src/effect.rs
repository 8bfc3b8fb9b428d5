//! How working on a key can fail.

/// Why an effect failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EffectError {
    /// What went wrong, for people.
    pub message: String,
    /// True if trying again cannot help.
    pub permanent: bool,
}

/// What went wrong the last time that a key was worked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The store refused the key's writes.
    Commit(String),
    /// One of the key's effects failed.
    Effect(EffectError),
}

impl Failure {
    /// What went wrong, for people.
    pub fn message(&self) -> &str {
        match self {
            Self::Commit(message) | Self::Effect(EffectError { message, .. }) => message,
        }
    }
}
