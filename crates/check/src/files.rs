//! Finding the files of a dump, and reading their text.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use muster_api::file::{read_text, read_text_from};

use crate::dump::Dump;

const FILE_BYTES: u64 = 1 << 30;
const MOST_OBJECTS: usize = 1_000_000;
const EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];

/// A path that does not exist is an error. Whatever else cannot be read is noted, and the rest still is.
pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<Dump> {
    let mut dump = Dump::default();
    for path in paths {
        if path == Path::new("-") {
            add(&mut dump, "standard input", read_text_from(io::stdin(), FILE_BYTES), true)?;
        } else if fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?.is_dir() {
            walk(&mut dump, path)?;
        } else {
            add(&mut dump, &path.to_string_lossy(), text_of(path), true)?;
        }
    }
    Ok(dump)
}

/// Links to files are followed, and links to folders are not, since those can loop.
fn walk(dump: &mut Dump, root: &Path) -> anyhow::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let mut entries =
            fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>).unwrap_or_else(|error| {
                dump.unreadable.push(format!("{}: {error}", folder.display()));
                Vec::new()
            });
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let is_wanted =
                path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)));
            // macOS puts a ._ file of its own beside each that it archives.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if !is_hidden && entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.push(path);
            } else if !is_hidden && is_wanted && path.is_file() {
                add(dump, &path.to_string_lossy(), text_of(&path), false)?;
            }
        }
    }
    Ok(())
}

fn text_of(path: &Path) -> io::Result<String> {
    if fs::metadata(path)?.len() > FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB; dump each namespace apart",
            FILE_BYTES >> 20
        )));
    }
    read_text(path, FILE_BYTES)
}

fn add(dump: &mut Dump, name: &str, text: io::Result<String>, was_named: bool) -> anyhow::Result<()> {
    match text {
        Ok(text) => dump.add(name, &text, was_named),
        Err(error) => dump.note(name, format!("{name}: {error}"), ""),
    }
    ensure!(dump.objects.len() <= MOST_OBJECTS, "there are over {MOST_OBJECTS} objects; check each namespace apart");
    Ok(())
}
