//! How a running `muster dev` lets the other verbs find it: a note in its private folder, locked for as long as it runs.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use http::Uri;
use nix::unistd::geteuid;

const FILE: &str = "dev.json";

/// Where a sandbox's services are.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Note {
    /// The URL of the API server that it tracks.
    pub api_server: String,
    /// The flag that picks it, with its value.
    pub flag: String,
    /// The URLs of its services, in the order of [`muster_model::kinds::ApiService`].
    pub services: [String; 5],
}

impl Note {
    /// Leaves the note in a sandbox's `files` folder. It counts until the returned file is closed.
    pub fn post(&self, folder: &Path) -> anyhow::Result<File> {
        let mut file = File::create(folder.join(FILE))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.lock()?;
        Ok(file)
    }

    pub(crate) fn urls(&self) -> [Option<Uri>; 5] {
        self.services.each_ref().map(|url| url.parse().ok())
    }
}

/// The sandboxes that this user is running.
pub fn running() -> Vec<Note> {
    let parents = [std::env::temp_dir(), PathBuf::from("/tmp")];
    let parents: BTreeSet<_> = parents.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let entries = parents.into_iter().filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
    let sandboxes = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("muster-"));
    sandboxes.filter_map(|entry| read(&entry.path())).collect()
}

fn read(sandbox: &Path) -> Option<Note> {
    // Anyone can make a folder of this name, so only one that nobody else can write to is believed.
    let is_ours = |path: &Path| {
        let found = path.symlink_metadata();
        found.is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0)
    };
    let folder = Some(sandbox.join("files")).filter(|folder| is_ours(sandbox) && is_ours(folder))?;
    let file = File::open(folder.join(FILE)).ok()?;
    let is_running = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    serde_json::from_reader(std::io::BufReader::new(file.take(1 << 16))).ok().filter(|_| is_running)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_note_counts_only_while_it_is_held_and_in_a_private_folder() {
        let sandbox = tempfile::tempdir().unwrap();
        let files = sandbox.path().join("files");
        fs::create_dir(&files).unwrap();
        let chmod = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        chmod(sandbox.path(), 0o711);
        let held =
            Note { api_server: "a".into(), flag: "b".into(), services: Default::default() }.post(&files).unwrap();
        for (mode, counts) in [(0o777, false), (0o700, true)] {
            chmod(&files, mode);
            assert_eq!(read(sandbox.path()).is_some(), counts);
        }
        drop(held);
        assert!(read(sandbox.path()).is_none());
    }
}
