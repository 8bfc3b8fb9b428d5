//! `muster status`: the whole cluster on one screen, problems first.

mod answer;
pub(crate) mod problem;
mod screen;

use std::{process::ExitCode, time::Duration};

use muster_model::kinds::ApiService;

#[cfg(test)]
pub(crate) use self::answer::Answer;
pub(crate) use self::{
    answer::{health, phases},
    screen::Survey,
};
use crate::{
    json::Format,
    now,
    reach::Target,
    select::Scope,
    session::Session,
    terminal::{Terminal, print},
};

/// The arguments of `muster status`.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only this namespace [default: all]")))]
pub struct Status {
    #[command(flatten)]
    scope: Scope,
    /// How far back to count builds
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = muster_text::parse_duration)]
    since: Duration,
    /// Show every problem in full, instead of what fits on a screen
    #[arg(long)]
    all: bool,
    /// Print every problem in this format
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub(crate) async fn run(&self) -> anyhow::Result<ExitCode> {
        let (session, namespace) = (Session::open(&self.target).await?, self.scope.given());
        let mut answers = answer::ask_all(&session, namespace, now(), self.since).await;
        // The picture is whole without findings.
        let failures =
            answers.iter().filter(|(service, answer)| *service != ApiService::Findings && answer.is_err()).count();
        if answers.iter().all(|(_, answer)| answer.is_err()) {
            answers.remove(0).1?;
        }
        let within = if namespace.is_empty() { String::new() } else { format!(", namespace {namespace}") };
        let survey = Survey { place: format!("{}{within}", session.found.place), now: now(), answers };
        print(&match self.output {
            Some(format) => format.write(&survey.to_value()?),
            None => survey.render(Terminal::stdout(), self.all),
        })?;
        Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
