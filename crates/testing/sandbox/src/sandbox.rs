//! The folder and the process group that hold a sandbox, and that go with it however it ends.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
};

use anyhow::Context;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid},
};
use tempfile::TempDir;

/// Leads the process group, and waits on a pipe that closes when its parent dies, even by SIGKILL.
const CLEANUP_SCRIPT: &str =
    r#"trap '' INT HUP TERM; read -r _; kill -CONT 0; kill -INT 0; sleep 1; rm -rf -- "$1"; kill -KILL 0"#;

/// Where a sandbox's files and processes live. When the last clone is dropped, none are left.
#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    cleaner: Child,
    folder: TempDir,
}

impl Sandbox {
    /// Makes an empty one.
    pub fn new() -> anyhow::Result<Self> {
        // Under root Postgres runs as another user, who must be able to pass through every folder on the way.
        let passable = |path: &Path| path.metadata().is_ok_and(|meta| meta.permissions().mode() & 1 != 0);
        let parent = Some(std::env::temp_dir()).filter(|path| !geteuid().is_root() || path.ancestors().all(passable));
        let parent = parent.unwrap_or_else(|| "/tmp".into());
        let folder = tempfile::Builder::new().prefix("muster-").tempdir_in(&parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {}; set TMPDIR", parent.display()))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;

        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEANUP_SCRIPT, "muster-sandbox"]).arg(folder.path()).process_group(0);
        let cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let sandbox = Self(Arc::new(Inner { cleaner: cleaner.context("cannot run /bin/sh")?, folder }));
        for private in [sandbox.files(), sandbox.logs()] {
            fs::create_dir(&private)?;
            fs::set_permissions(private, Permissions::from_mode(0o700))?;
        }
        Ok(sandbox)
    }

    /// A folder that only this user can enter.
    pub fn files(&self) -> std::path::PathBuf {
        self.root().join("files")
    }

    /// The folder with each program's output.
    pub fn logs(&self) -> std::path::PathBuf {
        self.root().join("logs")
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.folder.path()
    }

    pub(crate) fn group(&self) -> i32 {
        self.0.cleaner.id().cast_signed()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.cleaner.id().cast_signed()), Signal::SIGKILL).ok();
        self.cleaner.wait().ok();
    }
}
