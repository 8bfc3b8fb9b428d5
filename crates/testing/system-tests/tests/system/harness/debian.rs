//! Programs that conda-forge lacks, from Debian's or Ubuntu's packages.

use std::path::{Path, PathBuf};

use muster_sandbox::{Program, Sandbox};

use super::wait::lock;

/// Unpacks a package, and those that it needs and this machine lacks, into the current folder. It needs no root.
const FETCH: &str = r#"
    mkdir -p lists/partial cache/archives/partial
    apt="-qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/cache -o APT::Sandbox::User=$(id -un) -o Debug::NoLocking=1"
    apt-get $apt update
    apt-get $apt install --download-only --no-install-recommends "$0"
    for package in cache/archives/*.deb; do dpkg-deb --extract "$package" unpacked; done
    mkdir -p unpacked/libraries
    find "$PWD/unpacked" -name 'lib*.so*' -path '*-linux-*' -exec cp -nP {} unpacked/libraries ';'
    mv unpacked ready"#;

/// A program, and what `LD_LIBRARY_PATH` must be for it.
pub struct Found {
    pub path: PathBuf,
    pub libraries: PathBuf,
}

/// The installed program of a package's name, or else the file `in_package` of that package, which is fetched once.
pub async fn find(sandbox: &Sandbox, package: &str, in_package: &str) -> Found {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(package);
    let (fetched, libraries) = (folder.join("ready").join(in_package), folder.join("ready/libraries"));
    let installed = ["/usr/sbin", "/usr/bin", "/usr/local/bin"].map(|place| Path::new(place).join(package));
    if let Some(path) = installed.into_iter().find(|path| path.exists()) {
        return Found { path, libraries };
    }
    let _lock = lock(package).await;
    if !fetched.exists() {
        std::fs::create_dir_all(&folder).unwrap();
        let mut fetch = Program::new(sandbox, &format!("fetch-{package}"), "sh");
        fetch.command.current_dir(&folder).args(["-ec", FETCH, package]);
        let outcome = fetch.run().await;
        assert!(fetched.exists(), "install {package}: it is missing, and apt could not fetch it: {outcome:?}");
    }
    Found { path: fetched, libraries }
}
