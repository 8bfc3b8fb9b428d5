//! Finding the files of a dump, in folders and in archives. Every file is either read or named as passed over.

mod limits;
mod unpack;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;

use self::{limits::Meter, unpack::Input};
use crate::check::dump::{Dump, Skip};

const TEXT_EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];
const ARCHIVE_EXTENSIONS: [&str; 3] = ["tar", "tgz", "zip"];
/// Ways of compressing that Muster does not read.
const OTHER_COMPRESSIONS: [&str; 4] = ["bz2", "lz4", "xz", "zst"];

/// A path that does not exist is an error. Whatever else cannot be read is noted, and the rest still is.
pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<Dump> {
    let mut dump = Dump::default();
    for path in paths {
        if path == Path::new("-") {
            let (meter, input) = (Meter::new(0), Input::outermost("standard input", None, true));
            unpack::add(&mut dump, input, &mut meter.packed(io::stdin()), &meter);
        } else if fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?.is_dir() {
            walk(&mut dump, path)?;
        } else {
            add_file(&mut dump, path, true);
        }
        limits::check_objects(&dump)?;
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
            let name = path.to_string_lossy();
            if is_hidden(&entry.file_name().to_string_lossy()) {
                dump.passed_over.add_file(&name, Skip::Hidden);
            } else if entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.push(path);
            } else if !path.is_file() {
                dump.passed_over.add_file(&name, Skip::NotAFile);
            } else if admit(dump, &name) {
                add_file(dump, &path, false);
                limits::check_objects(dump)?;
            }
        }
    }
    Ok(())
}

fn add_file(dump: &mut Dump, path: &Path, was_named: bool) {
    let name = path.to_string_lossy();
    match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
        Ok((size, file)) => add_content(dump, &name, size, file, was_named),
        Err(error) => dump.note(&name, format!("{name}: {error}"), ""),
    }
}

/// Adds the objects in the `content` of one file, which has `size` bytes.
pub(super) fn add_content(dump: &mut Dump, name: &str, size: u64, content: impl io::Read, was_named: bool) {
    let meter = Meter::new(size);
    unpack::add(dump, Input::outermost(name, Some(size), was_named), &mut meter.packed(content), &meter);
}

/// Whether a file or folder of this name is hidden. macOS adds a hidden file beside each one that it archives.
fn is_hidden(name: &str) -> bool {
    (name.starts_with('.') && name != "." && name != "..") || name == "__MACOSX"
}

/// Whether to read a file that was found in a folder or an archive, going by its name. If not, it notes why.
fn admit(dump: &mut Dump, name: &str) -> bool {
    let lower_case = name.to_lowercase();
    let mut extensions = lower_case.rsplit('.');
    let (last, before_last) = (extensions.next().unwrap_or_default(), extensions.next().unwrap_or_default());
    let is_wanted = |extension| TEXT_EXTENSIONS.contains(&extension) || ARCHIVE_EXTENSIONS.contains(&extension);
    if is_wanted(last) || (last == "gz" && is_wanted(before_last)) {
        return true;
    }
    if OTHER_COMPRESSIONS.contains(&last) && is_wanted(before_last) {
        dump.note(name, format!("{name}: {}", unpack::OTHER_COMPRESSION), "");
    } else {
        dump.passed_over.add_file(name, Skip::Extension);
    }
    false
}
