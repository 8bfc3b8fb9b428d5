//! `muster check`: the services' own rules, run over a dump of a cluster with no server. `muster audit` runs them over a
//! fresh list, and compares.
//!
//! `files` finds the text, `dump` finds the objects in it, `evidence` makes of them what the watcher would, and `judge`
//! runs the rules.

mod audit;
mod auditor;
mod drift;
mod dump;
mod evidence;
mod files;
mod findings;
mod judge;
mod narrowed;
mod selection;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;
use muster_api::Time;

use crate::{
    check::findings::Findings,
    json::Format,
    terminal::{Terminal, Tone, print_findings, remark},
};

pub use crate::check::audit::Audit;
use crate::check::{
    dump::{Dump, PassedOver, time, uids},
    evidence::Evidence,
};

/// The command whose output leaves nothing unknown, on a cluster with no machine API.
const FULL_DUMP: &str =
    "kubectl get nodes,jobs,cronjobs,deployments,statefulsets,daemonsets,replicasets,pods,events -A -o json";

/// The arguments of `muster check`.
#[derive(clap::Args)]
#[command(after_help = "It exits with 3 if it finds a problem, or else with 1 if something could not be read.")]
pub struct Check {
    /// Output of `kubectl get -o yaml`, `-o json` or `cluster-info dump`: files, folders such as a must-gather, .gz, .tar.gz or .zip, or - for standard input
    #[arg(required = true, value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// Judge as of this time, as in 2026-01-31T13:00:00Z, or `now` [default: the newest credible time in the dump]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Time>,
    /// Print the problems and every record in this format
    #[arg(short, long)]
    output: Option<Format>,
}

fn parse_time(text: &str) -> Result<Time, &'static str> {
    if text.eq_ignore_ascii_case("now") {
        return Ok(jiff::Timestamp::now().into());
    }
    text.parse().map_err(|_| "expected `now`, or a time such as 2026-01-31T13:00:00Z")
}

/// All that `muster check` says about a dump.
pub struct Report {
    findings: Findings,
    /// What the dump leaves unknown.
    unknown: Vec<String>,
    /// What could not be read, each with its file and line.
    unreadable: Vec<String>,
    passed_over: PassedOver,
}

fn examine(mut dump: Dump, as_of: Option<Time>) -> anyhow::Result<Report> {
    let mut remarks = Vec::new();
    let taken = time::taken(std::mem::take(&mut dump.stamps), jiff::Timestamp::now().into());
    if let Some(ahead) = taken.disbelieved.filter(|_| as_of.is_none()) {
        remarks.push(format!(
            "Nothing else in the dump bears out its newest time, {ahead}, so a clock may be wrong. \
             Timeouts count only up to {}; --as-of sets another time.",
            taken.time
        ));
    }
    let masked = uids::replace_masked(&mut dump.objects);
    if masked > 0 {
        remarks.push(format!("The UIDs of {masked} objects are masked, so those objects are told apart by name."));
    }

    let time = as_of.unwrap_or(taken.time);
    let evidence = Evidence::of(&mut dump, time);
    let (findings, mut unknown) = judge::judge(&evidence, time, &selection::Selection::default())?;
    unknown.extend(remarks);
    Ok(Report { findings, unknown, unreadable: dump.unreadable, passed_over: dump.passed_over })
}

impl Report {
    /// Judges the content of one file, which may be an archive.
    pub fn of_file(name: &str, content: &[u8], as_of: Option<Time>) -> anyhow::Result<Self> {
        let mut dump = Dump::default();
        files::add_content(&mut dump, name, content.len() as u64, content, true);
        examine(dump, as_of)
    }

    /// The report for programs.
    pub fn to_value(&self) -> anyhow::Result<serde_json::Value> {
        let mut value = self.findings.to_value()?;
        value["unknown"] = self.unknown.clone().into();
        value["unreadable"] = self.unreadable.clone().into();
        value["passedOver"] = self.passed_over.to_value();
        Ok(value)
    }

    /// The report for people.
    pub fn render(&self, terminal: Terminal) -> String {
        let mut text = self.findings.render(terminal);
        let passed_over = self.passed_over.sentences();
        for (lines, tone) in
            [(&self.unknown, Tone::Warning), (&passed_over, Tone::Faint), (&self.unreadable, Tone::Bad)]
        {
            text += if lines.is_empty() { "" } else { "\n" };
            text.extend(lines.iter().map(|line| terminal.wrap(0, tone, line)));
        }
        text
    }
}

impl Check {
    /// Reads, judges and prints.
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let dump = files::read(&self.paths)?;
        if dump.objects.is_empty() {
            dump.unreadable.iter().for_each(|problem| remark(Tone::Bad, problem));
            dump.passed_over.sentences().iter().for_each(|sentence| remark(Tone::Faint, sentence));
            bail!("found no object that Muster judges; give it the output of `{FULL_DUMP}`");
        }
        let report = examine(dump, self.as_of)?;
        let text = match self.output {
            Some(format) => format.write(&report.to_value()?),
            None => report.render(Terminal::stdout()),
        };
        print_findings(&text)?;
        Ok(ExitCode::from(if report.findings.has_problems() { 3 } else { u8::from(!report.unreadable.is_empty()) }))
    }
}
