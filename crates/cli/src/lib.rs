//! The verbs of `muster` that people type, and what any verb needs to write to a terminal.
//!
//! It may depend on core and runtime crates. It also depends on the domain services, whose rules `check` runs, and
//! on the gateway, whose pages `ui` serves.

mod check;
mod columns;
pub mod complete;
mod control;
mod explain;
mod freshness;
mod get;
pub mod json;
mod kind;
mod kubectl;
mod logs;
mod manifest;
mod pick;
pub mod reach;
mod select;
mod session;
#[cfg(test)]
mod snapshots;
mod status;
mod summary;
pub mod table;
pub mod terminal;
mod timeline;
mod ui;
mod wait;

use std::{ffi::OsString, io, process::ExitCode};

pub use check::Report as CheckReport;
use terminal::{Terminal, Tone};

/// The verbs that read or change records.
#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the whole cluster on one screen, problems first
    Status(status::Status),
    /// List records, or watch them change
    Get(get::Get),
    /// Say why a record is in its state, with its timeline and trace
    #[command(visible_alias = "describe")]
    Explain(explain::Explain),
    /// List what happened in a period, in order
    Timeline(timeline::Timeline),
    /// Open the pages in a browser, through your kubeconfig
    Ui(ui::Ui),
    /// Print the log that was captured when a container of a build or a worker failed
    Logs(logs::Logs),
    /// Print the failing lines of any log, with no server
    Excerpt(logs::Excerpt),
    /// Count and time builds, by series, Node, cause or day
    Summary(summary::Summary),
    /// Wait for a build or a rollout to succeed, a pool to be ready or a fleet to be available
    #[command(
        after_help = "It exits with 0 if that happens, 3 if it fails, 4 if time runs out, and 1 on any other error."
    )]
    Wait(wait::Wait),
    /// Create or update the definitions, sets, policies and pools in files
    Apply(manifest::Apply),
    /// Print definitions, sets and policies as files for `muster apply`
    Export(manifest::Export),
    /// Delete a definition, a set, a policy or a managed machine
    Delete(manifest::Delete),
    /// Cancel a managed build
    Cancel(control::Control),
    /// Run an ended build again: a definition's, or a tracked Job, PipelineRun or Workflow
    Retry(control::Control),
    /// Drain a worker of a managed pool, and replace it
    Stop(control::Control),
    /// Say what is wrong in a dump from kubectl or a must-gather, with no server
    Check(check::Check),
    /// Compare the records with a fresh list of the cluster, and print any drift
    Audit(check::Audit),
}

impl Verb {
    /// Runs the verb.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let done = |()| ExitCode::SUCCESS;
        match self {
            Self::Status(status) => status.run().await,
            Self::Get(get) => get.run().await.map(done),
            Self::Explain(explain) => explain.run().await.map(done),
            Self::Timeline(timeline) => timeline.run().await.map(done),
            Self::Ui(ui) => ui.run().await.map(done),
            Self::Logs(logs) => logs.run().await.map(done),
            Self::Excerpt(excerpt) => excerpt.run().map(done),
            Self::Summary(summary) => summary.run().await.map(done),
            Self::Wait(wait) => wait.run().await,
            Self::Apply(apply) => apply.run().await.map(done),
            Self::Export(export) => export.run().await.map(done),
            Self::Delete(delete) => delete.run().await.map(done),
            Self::Cancel(control) => control.cancel().await.map(done),
            Self::Retry(control) => control.retry().await.map(done),
            Self::Stop(control) => control.stop().await.map(done),
            Self::Check(check) => check.run(),
            Self::Audit(audit) => audit.run().await,
        }
    }
}

/// Prints the error that ends the command, as plain text, and returns the code to exit with.
pub fn report(error: anyhow::Error) -> ExitCode {
    // As after `| head`. This is the code of a program that SIGPIPE ends.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(141);
    }
    let terminal = Terminal::stderr();
    let line = format!("{} {}\n", terminal.paint(Tone::Bad, "error:"), terminal::escape(&format!("{error:#}")));
    io::Write::write_all(&mut io::stderr(), line.as_bytes()).ok();
    ExitCode::FAILURE
}

/// The command line with the flags that kubectl takes before its verb, as in `-n ci get builds`, moved after it.
pub fn arguments(given: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 5] = ["-n", "--namespace", "--context", "--kubeconfig", "--install-namespace"];
    let (mut arguments, mut verb): (Vec<_>, _) = (given.into_iter().collect(), 1);
    while let Some(word) = arguments.get(verb).and_then(|word| word.to_str()) {
        verb += match word.split_once('=') {
            None if WITH_VALUE.contains(&word) => 2,
            None if word == "-A" || word == "--all-namespaces" => 1,
            Some((flag, _)) if WITH_VALUE.contains(&flag) => 1,
            _ => break,
        };
    }
    if verb < arguments.len() {
        arguments[1..].rotate_left(verb - 1);
    }
    arguments
}

fn now() -> muster_api::Time {
    jiff::Timestamp::now().into()
}
