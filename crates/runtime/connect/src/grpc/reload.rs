//! A value that is parsed from files, and parsed again when they change.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use parking_lot::Mutex;

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Far larger than any certificate bundle. The limit keeps a wrong path from filling memory.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The name of a setting, and the path that it gives.
pub(crate) type Source = (&'static str, PathBuf);

pub(crate) struct Reloading<T, const N: usize> {
    sources: [Source; N],
    parse: fn([&str; N]) -> anyhow::Result<T>,
    state: Mutex<State<T, N>>,
}

struct State<T, const N: usize> {
    value: T,
    /// The files' contents at the last check, even if they could not be parsed. `None` if they could not be read.
    texts: Option<[String; N]>,
    checked: Instant,
}

impl<T: Clone, const N: usize> Reloading<T, N> {
    pub(crate) fn new(sources: [Source; N], parse: fn([&str; N]) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let texts = read(&sources)?;
        let value = parse(texts.each_ref().map(String::as_str)).with_context(|| cannot_use(&sources))?;
        Ok(Self { sources, parse, state: Mutex::new(State { value, texts: Some(texts), checked: Instant::now() }) })
    }

    /// The latest valid value. Files that are half written, or a key that does not match its certificate, leave the
    /// value unchanged.
    pub(crate) fn get(&self) -> T {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= RECHECK_INTERVAL {
            state.checked = Instant::now();
            let found = read(&self.sources);
            if found.as_ref().ok() != state.texts.as_ref() {
                state.texts = found.as_ref().ok().cloned();
                match found.and_then(|texts| (self.parse)(texts.each_ref().map(String::as_str))) {
                    Ok(value) => state.value = value,
                    Err(error) => {
                        let what = cannot_use(&self.sources);
                        tracing::warn!(error = format!("{error:#}"), "{what}; keeping the earlier one");
                    }
                }
            }
        }
        state.value.clone()
    }
}

fn cannot_use(sources: &[Source]) -> String {
    format!("cannot use {}", sources.iter().map(|(setting, _)| *setting).collect::<Vec<_>>().join(" and "))
}

fn read<const N: usize>(sources: &[Source; N]) -> anyhow::Result<[String; N]> {
    let mut texts = [const { String::new() }; N];
    for (text, (setting, path)) in texts.iter_mut().zip(sources) {
        *text = File::open(path)
            .and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES)))
            .with_context(|| format!("cannot read {}, which {setting} names", path.display()))?;
    }
    Ok(texts)
}
