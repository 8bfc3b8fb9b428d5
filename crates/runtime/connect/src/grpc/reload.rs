//! A value that is made from files, and made again when they change.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Context;

const RECHECK: Duration = Duration::from_secs(1);
/// Far above any certificate bundle. It keeps a wrong path from filling memory.
const FILE_BYTES: u64 = 4 << 20;

/// A file, and the setting that names it.
pub(crate) type Source = (&'static str, PathBuf);

pub(crate) struct Reloading<T, const N: usize> {
    sources: [Source; N],
    parse: fn([&str; N]) -> anyhow::Result<T>,
    state: Mutex<State<T, N>>,
}

struct State<T, const N: usize> {
    value: T,
    /// What was last read, whether or not it could be used.
    texts: Option<[String; N]>,
    checked: Instant,
}

impl<T: Clone, const N: usize> Reloading<T, N> {
    pub(crate) fn new(sources: [Source; N], parse: fn([&str; N]) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let texts = read(&sources)?;
        let value = parse(texts.each_ref().map(String::as_str)).with_context(|| cannot_use(&sources))?;
        Ok(Self { sources, parse, state: Mutex::new(State { value, texts: Some(texts), checked: Instant::now() }) })
    }

    /// The latest value that could be made. Files that are half written, or do not fit each other, change nothing.
    pub(crate) fn get(&self) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.checked.elapsed() >= RECHECK {
            state.checked = Instant::now();
            let found = read(&self.sources);
            if found.as_ref().ok() != state.texts.as_ref() {
                state.texts = found.as_ref().ok().cloned();
                match found.and_then(|texts| (self.parse)(texts.each_ref().map(String::as_str))) {
                    Ok(value) => state.value = value,
                    Err(error) => tracing::warn!(
                        error = format!("{error:#}"),
                        "{}; keeping the earlier one",
                        cannot_use(&self.sources)
                    ),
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
            .and_then(|file| io::read_to_string(file.take(FILE_BYTES)))
            .with_context(|| format!("cannot read {}, which {setting} names", path.display()))?;
    }
    Ok(texts)
}
