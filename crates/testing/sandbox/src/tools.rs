//! Finding the programs that a sandbox runs.

use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::ensure;
use nix::unistd::{User, geteuid};

use crate::install;

/// A program from outside Muster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs, reason = "each is the name of a program")]
pub enum Tool {
    Postgres,
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    Kubectl,
    Grpcurl,
    /// The command line of Argo Workflows, for the tests.
    Argo,
    /// Node.js with npm, for the tests of the pages.
    Node,
    /// Python with gRPC and its code generator, for the example worker.
    #[strum(serialize = "python3")]
    PythonWithGrpc,
}

impl Tool {
    /// Its conda-forge package and pinned version, and the oldest installed version that will do.
    fn source(self) -> (&'static str, &'static str, [u32; 2]) {
        match self {
            Self::Postgres => ("postgresql", "18.6", [14, 0]),
            Self::Etcd => ("etcd", "3.4.16", [3, 4]),
            Self::KubeApiserver | Self::KubeControllerManager => ("kubernetes-server", "1.34.3", [1, 31]),
            Self::Kubectl => ("kubernetes-client", "1.34.3", [0, 0]),
            Self::PythonWithGrpc => ("grpcio-tools", "1.78.1", [0, 0]),
            Self::Grpcurl => ("grpcurl", "1.9.3", [0, 0]),
            Self::Node => ("nodejs", "24.16.0", [22, 0]),
            Self::Argo => ("argo-cli", "4.0.4", [0, 0]),
        }
    }

    /// Its path: an installed copy if one will do, or else the pinned version, which is fetched once.
    /// With `MUSTER_TOOLS=pinned`, installed copies are passed over.
    pub async fn path(self) -> anyhow::Result<PathBuf> {
        let pinned_only = match std::env::var("MUSTER_TOOLS").unwrap_or_default().to_lowercase().as_str() {
            "pinned" => true,
            "" | "installed" => false,
            _ => anyhow::bail!("MUSTER_TOOLS must be `installed` or `pinned`"),
        };
        if !pinned_only && let Some(path) = self.installed().into_iter().find(|path| self.is_usable(path)) {
            return Ok(path);
        }
        let (package, version, _) = self.source();
        let path = install::package(package, version).await?.join("bin").join(<&str>::from(self));
        ensure!(
            self.is_usable(&path),
            "{} does not run (as `nobody`, if it is Postgres and you are root); \
             delete its folder to fetch it again, or set MUSTER_CACHE_DIR to a folder that every user can read",
            path.display()
        );
        Ok(path)
    }

    fn installed(self) -> Vec<PathBuf> {
        let mut found: Vec<_> = which::which_all(<&str>::from(self)).into_iter().flatten().collect();
        if self == Self::Postgres {
            // Debian keeps the server off the PATH. Follow links, because initdb must be beside it.
            let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
            found.extend(versions.map(|version| version.path().join("bin/postgres")));
            found = found.iter().filter_map(|path| path.canonicalize().ok()).collect();
            found.retain(|path| path.with_file_name("initdb").exists());
        }
        found
    }

    fn is_usable(self, path: &Path) -> bool {
        let (_, _, oldest) = self.source();
        if self == Self::PythonWithGrpc {
            return Command::new(path)
                .args(["-c", "import grpc_tools.protoc"])
                .output()
                .is_ok_and(|output| output.status.success());
        }
        if oldest == [0, 0] {
            return path.exists();
        }
        let mut command = Command::new(path);
        if let Some((user, group)) = postgres_user().filter(|_| self == Self::Postgres) {
            command.uid(user).gid(group).current_dir("/");
        }
        let output = command.arg("--version").stdin(Stdio::null()).output();
        output.is_ok_and(|output| version_in(&String::from_utf8_lossy(&output.stdout)) >= Some(oldest))
    }
}

/// The user and group that Postgres must run as, if this process is root. Postgres refuses to run as root.
pub(crate) fn postgres_user() -> Option<(u32, u32)> {
    if !geteuid().is_root() {
        return None;
    }
    let nobody = User::from_name("nobody").ok().flatten();
    Some(nobody.map_or((65_534, 65_534), |user| (user.uid.as_raw(), user.gid.as_raw())))
}

/// The major and minor version in what `--version` printed.
fn version_in(text: &str) -> Option<[u32; 2]> {
    text.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
        Some([numbers.next()?.parse().ok()?, numbers.next()?.parse().unwrap_or(0)])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_programs_version() {
        assert_eq!(version_in("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)"), Some([15, 18]));
        assert_eq!(version_in("postgres (PostgreSQL) 19beta1"), Some([19, 0]));
        assert_eq!(version_in("etcd Version: 3.4.16\nGo Version: go1.15"), Some([3, 4]));
        assert_eq!(version_in("Kubernetes v1.34.3-dirty"), Some([1, 34]));
        assert_eq!(version_in("no such flag"), None);
    }
}
