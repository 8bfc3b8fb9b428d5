//! `muster logs`, which prints a captured log, and `muster excerpt`, which finds the failing lines of any log.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use muster_api::{
    error::Fault,
    v1::{Build, ContainerLog, GetBuildLogRequest, Worker, container_log::Stage},
};
use muster_logs::{CleanLog, EXCERPT_CHARS};
use muster_model::kinds::Record;
use prost::Message;

use crate::{
    pick::Subject,
    reach::Target,
    session::Session,
    terminal::{Tone, escape_lines, print, remark},
};

const LARGEST_FILE: u64 = 1 << 30;

/// The arguments of `muster logs`.
#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    subject: Subject,
    /// The container [default: the one that failed]
    #[arg(short, long)]
    container: Option<String>,
    /// The latest run after which the container restarted
    #[arg(short, long)]
    previous: bool,
    /// Print only this many lines from the end. -1 prints all
    #[arg(long, value_name = "LINES", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    tail: Option<i32>,
    /// Which of a build's attempts, counted from 1 [default: the one that failed the build]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Print the failing lines of the log's last MiB, instead of its end
    #[arg(long, conflicts_with = "tail")]
    excerpt: bool,
    #[command(flatten)]
    target: Target,
}

impl Logs {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let (pick, session) = (self.subject.pick()?, Session::open(&self.target).await?);
        let kinds = [Build::INFO, Worker::INFO];
        ensure!(pick.kind().is_none_or(|kind| kinds.contains(&kind)), "only builds and workers have logs");
        let record = pick.find(&kinds, &session).await?;
        let kind = record.info();
        ensure!(kind == Build::INFO || self.attempt.is_none(), "a worker has one pod, so --attempt is only for builds");
        let build = (kind == Build::INFO).then(|| Build::decode(&record.to_bytes()[..])).transpose()?;
        let named_attempt = build.and_then(|build| muster_model::kinds::attempt_of_pod(&build, &pick.name));

        // The request for a worker's log has the same fields, apart from the attempt.
        let request = GetBuildLogRequest {
            cluster: session.cluster.clone(),
            namespace: record.header().namespace.to_owned(),
            uid: record.header().uid.to_owned(),
            container: self.container.clone().unwrap_or_default(),
            previous: self.previous,
            tail_lines: self.tail.and_then(|lines| lines.try_into().ok()),
            attempt: self.attempt.or(named_attempt).unwrap_or(0),
            name: String::new(),
        };
        let log: ContainerLog = match session.call(kind.service, &format!("Get{}Log", kind.message), request).await {
            Err(error) if error.fault() == Some(Fault::PermissionDenied) => bail!(with_fix(&error.to_string())),
            answer => answer?,
        };
        if log.truncated && self.tail.is_none() && !self.excerpt {
            remark(Tone::Warning, "Only the end of the log is stored. --excerpt looks further back.");
        }
        if log.stage() == Stage::Running {
            remark(Tone::Warning, "The container was still running when its log was read.");
        }
        Ok(print(&escape_lines(if self.excerpt { &log.excerpt } else { &log.text }))?)
    }
}

/// Adds the fix to a refusal of the viewer's account, which the command borrows when the kubeconfig has no token.
pub(crate) fn with_fix(refusal: &str) -> String {
    match refusal.split_once("-viewer may not get pods/log") {
        Some(_) => "the kubeconfig has no token, as with a client certificate, so Muster was shown that of its viewer \
                    account, which may never read logs; give --account NAMESPACE/NAME with a service account that may \
                    get both this record and pods/log"
            .to_owned(),
        None => refusal.to_owned(),
    }
}

/// The arguments of `muster excerpt`.
#[derive(clap::Args)]
pub struct Excerpt {
    /// The log, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl Excerpt {
    pub(crate) fn run(&self) -> anyhow::Result<()> {
        let cannot_read = || format!("cannot read {}", self.file.display());
        let source: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.file).with_context(cannot_read)?),
        };
        let bytes = muster_text::file::read_bytes(source, LARGEST_FILE).with_context(cannot_read)?;
        // A log often has a few bytes that are no text, so only a file that is full of NULs is refused.
        let (text, _is_clean) = muster_text::file::decode(&bytes);
        if text.bytes().filter(|byte| *byte == 0).count() * 4 > text.len() || bytes.starts_with(b"\x1f\x8b") {
            bail!("{}: {}", cannot_read(), muster_text::file::NOT_TEXT);
        }
        let excerpt = escape_lines(&CleanLog::new(text.as_bytes()).excerpt());
        Ok(print(&excerpt.chars().take(EXCERPT_CHARS).collect::<String>())?)
    }
}
