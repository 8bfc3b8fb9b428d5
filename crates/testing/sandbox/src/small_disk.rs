//! A small filesystem that can really be filled. It needs Linux and user namespaces, but not root.
//!
//! It is a tmpfs that one process has mounted in namespaces of its own. That process does nothing but keep it as its
//! working folder, so other processes reach it as `/proc/PID/cwd`. Nothing is mounted outside those namespaces, and the
//! filesystem goes when the process does.

use std::{
    fs::OpenOptions,
    io::{self, ErrorKind, Read},
    path::PathBuf,
};

use anyhow::Context;

use crate::program::Program;

/// The files are made here, because only the user who made the namespaces can own a file in them.
const MOUNT_SCRIPT: &str = r#"
    mkdir disk
    mount -t tmpfs -o "size=$1,mode=700" tmpfs disk
    cd disk
    mkdir -m 700 data
    : >ballast
    exec sleep infinity"#;

/// An empty folder on a filesystem of its own, and a ballast file that can take all the room that is left.
pub struct SmallDisk {
    _holder: Program,
    root: PathBuf,
    pub(crate) bytes: u64,
}

impl SmallDisk {
    /// `unshare` is that program, with the user and the working folder that the disk is to have.
    pub(crate) async fn mount(mut unshare: Program, bytes: u64) -> anyhow::Result<Self> {
        unshare.command.args(["--user", "--map-root-user", "--mount", "--propagation=private"]);
        unshare.command.args(["sh", "-ec", MOUNT_SCRIPT, "muster-disk", &bytes.to_string()]);
        unshare.start()?;
        let root = PathBuf::from(format!("/proc/{}/cwd", unshare.id().unwrap_or_default()));
        let mounted = unshare.wait_until(async || root.join("ballast").exists()).await;
        mounted.context("cannot mount a tmpfs in a user namespace")?;
        Ok(Self { _holder: unshare, root, bytes })
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Takes all the room that is left. Call it again to take what has been freed since.
    pub fn fill(&self) -> io::Result<()> {
        let mut ballast = OpenOptions::new().append(true).open(self.root.join("ballast"))?;
        // The limit keeps a mistake from filling any other disk.
        match io::copy(&mut io::repeat(0).take(self.bytes), &mut ballast) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(io::Error::other("the disk took more than its size")),
        }
    }

    /// Gives that room back, and returns how many bytes it was.
    pub fn free(&self) -> io::Result<u64> {
        let ballast = OpenOptions::new().write(true).open(self.root.join("ballast"))?;
        let bytes = ballast.metadata()?.len();
        ballast.set_len(0)?;
        Ok(bytes)
    }
}
