//! Fetching missing programs from conda-forge into a cache folder.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{IsTerminal, stderr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use nix::unistd::geteuid;
use sha2::{Digest, Sha256};
use tokio::process::Command;

const MICROMAMBA_RELEASE: &str = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0";

fn cache_folder() -> anyhow::Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // Not under root's home: Postgres runs as another user, who could not reach it there.
    let for_root = || geteuid().is_root().then(|| "/var/cache/muster".into());
    let for_user =
        || Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("muster"));
    let folder =
        variable("MUSTER_CACHE_DIR").or_else(for_root).or_else(for_user).context("set HOME or MUSTER_CACHE_DIR")?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}; set MUSTER_CACHE_DIR", folder.display()))?;
    Ok(std::path::absolute(folder)?)
}

/// The folder that holds a package, fetching it if it is not there.
pub(crate) async fn package(name: &str, version: &str) -> anyhow::Result<PathBuf> {
    let cache = cache_folder()?;
    let prefix = cache.join(format!("{name}-{version}"));
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(prefix);
    }
    let lock = File::create(cache.join("lock"))
        .with_context(|| format!("cannot write to {}; set MUSTER_CACHE_DIR", cache.display()))?;
    while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    if complete.exists() {
        return Ok(prefix);
    }

    eprintln!("Fetching {name} {version} from conda-forge into {} (only this once)", cache.display());
    let advice = || format!("cannot fetch {name}; install {name} {version} yourself and put it on the PATH");
    let micromamba = match which::which("micromamba") {
        Ok(installed) => installed,
        Err(_) => {
            let release = env::var("MUSTER_MICROMAMBA_RELEASE").unwrap_or_else(|_| MICROMAMBA_RELEASE.to_owned());
            fetch_micromamba(&release, &cache).await.with_context(|| format!("{}, or install micromamba", advice()))?
        }
    };
    // What is there is left from an attempt that was cut short.
    fs::remove_dir_all(&prefix).ok();
    let mut create = Command::new(micromamba);
    create
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge"])
        .arg(format!("{name}={version}"));
    run(create.arg("--root-prefix").arg(cache.join("mamba")).arg("--prefix").arg(&prefix))
        .await
        .with_context(advice)?;
    File::create(complete)?;
    Ok(prefix)
}

async fn fetch_micromamba(release: &str, cache: &Path) -> anyhow::Result<PathBuf> {
    let program = cache.join("micromamba");
    if program.exists() {
        return Ok(program);
    }
    let url = format!("{release}/micromamba-{}", platform()?);
    eprintln!("Fetching {url}");
    let (download, sum) = (cache.join("micromamba.part"), cache.join("micromamba.sha256"));
    for (url, file) in [(format!("{url}.sha256"), &sum), (url, &download)] {
        let mut curl = Command::new("curl");
        run(curl
            .args([
                "--fail",
                "--location",
                if stderr().is_terminal() { "--progress-bar" } else { "--no-progress-meter" },
                "--connect-timeout",
                "15",
                &url,
                "--output",
            ])
            .arg(file))
        .await?;
    }
    let actual = muster_text::hex(&Sha256::digest(fs::read(&download)?));
    ensure!(fs::read_to_string(sum)?.starts_with(&actual), "the download of micromamba does not match its checksum");
    fs::set_permissions(&download, Permissions::from_mode(0o755))?;
    fs::rename(download, &program)?;
    Ok(program)
}

fn platform() -> anyhow::Result<&'static str> {
    Ok(match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => "linux-64",
        ("linux", "aarch64") => "linux-aarch64",
        ("macos", "x86_64") => "osx-64",
        ("macos", "aarch64") => "osx-arm64",
        (os, arch) => bail!("there is no micromamba for {os} on {arch}"),
    })
}

/// Runs a program with its progress on standard error.
async fn run(command: &mut Command) -> anyhow::Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(stderr()).kill_on_drop(true).status().await;
    let status = status.with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn micromamba_is_kept_only_if_it_matches_its_checksum() {
        let (release, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (asset, url) =
            (format!("micromamba-{}", platform().unwrap()), format!("file://{}", release.path().display()));
        let sum_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\n";
        fs::write(release.path().join(format!("{asset}.sha256")), sum_of_abc).unwrap();

        fs::write(release.path().join(&asset), "ab").unwrap();
        assert!(fetch_micromamba(&url, cache.path()).await.unwrap_err().to_string().contains("checksum"));
        assert!(!cache.path().join("micromamba").exists());

        fs::write(release.path().join(&asset), "abc").unwrap();
        assert_eq!(fs::read(fetch_micromamba(&url, cache.path()).await.unwrap()).unwrap(), b"abc");
    }
}
