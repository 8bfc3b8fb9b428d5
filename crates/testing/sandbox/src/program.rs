//! A child process that can be stopped and started again.

use std::{
    ffi::OsStr,
    fs::{self, OpenOptions},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::sandbox::Sandbox;

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A program in a sandbox, running or not. Dropping it ends it.
pub struct Program {
    name: String,
    /// What is run at the next start.
    pub command: Command,
    child: Option<Child>,
    log: PathBuf,
    /// The signal that ends it at once and leaves nothing behind.
    pub(crate) kill_signal: Signal,
    _sandbox: Sandbox,
}

impl Program {
    /// A program that has not been started. Its output goes to `name.log`.
    pub fn new(sandbox: &Sandbox, name: &str, path: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(path);
        command.process_group(sandbox.group()).stdin(Stdio::null());
        let log = sandbox.logs().join(format!("{name}.log"));
        Self {
            name: name.to_owned(),
            command,
            child: None,
            log,
            kill_signal: Signal::SIGKILL,
            _sandbox: sandbox.clone(),
        }
    }

    /// Keeps this process's variables from the program, if their names start with any of `prefixes`.
    pub(crate) fn hide_variables(&mut self, prefixes: &[&str]) {
        for (name, _) in std::env::vars_os() {
            if prefixes.iter().any(|prefix| name.to_string_lossy().to_uppercase().starts_with(prefix)) {
                self.command.env_remove(name);
            }
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Starts it, ending it first if it is running.
    pub fn start(&mut self) -> anyhow::Result<()> {
        self.kill();
        let log = OpenOptions::new().create(true).append(true).open(&self.log)?;
        let child = self.command.stdout(log.try_clone()?).stderr(log).spawn();
        self.child = Some(child.with_context(|| format!("cannot run {}", self.command.get_program().display()))?);
        Ok(())
    }

    /// Its process id, while it runs.
    pub fn id(&mut self) -> Option<u32> {
        self.child.as_mut().and_then(|child| matches!(child.try_wait(), Ok(None)).then(|| child.id()))
    }

    /// How it ended, if it was started and has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().ok()?
    }

    /// Sends it a signal, if it is running.
    pub fn signal(&mut self, signal: Signal) {
        if let Some(id) = self.id() {
            kill(Pid::from_raw(id.cast_signed()), signal).ok();
        }
    }

    /// Ends it at once, as a crash would, and waits until it has gone.
    pub fn kill(&mut self) {
        self.signal(self.kill_signal);
        self.signal(Signal::SIGCONT);
        if let Some(mut child) = self.child.take() {
            child.wait().ok();
        }
    }

    /// All that it has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last lines that it wrote.
    pub fn log_tail(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }

    /// Waits until `ready` holds. Fails, with the program's last words, if it exits or takes too long.
    pub async fn wait_until<F: Future<Output = bool>>(&mut self, ready: impl Fn() -> F) -> anyhow::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while !ready().await {
            if let Some(status) = self.exit_status() {
                bail!("{} ended with {status}:\n{}", self.name, self.log_tail());
            }
            if Instant::now() > deadline {
                bail!("{} is not ready after {TIMEOUT:?}:\n{}", self.name, self.log_tail());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Waits until it exits.
    pub async fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            if let Some(status) = self.exit_status() {
                return Ok(status);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        bail!("{} has not ended after {TIMEOUT:?}:\n{}", self.name, self.log_tail())
    }

    /// Runs it to its end, which must be a success.
    pub async fn run(&mut self) -> anyhow::Result<()> {
        self.start()?;
        match self.wait().await? {
            status if status.success() => Ok(()),
            status => bail!("{} ended with {status}:\n{}", self.name, self.log_tail()),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
    }
}
