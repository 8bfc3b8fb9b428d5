//! What `apply` and `delete` share: Muster checks every change, all are shown, and none wipes a host unasked.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::LocalBoxFuture;
use muster_api::{error::Fault, v1::MachineHealthPolicy};
use muster_model::kinds::{AnyRecord, Record};
use similar::{ChangeTag, TextDiff};

use crate::{
    kind::record_value,
    session::CallError,
    terminal::{Terminal, Tone, print},
};

const TRIES: u32 = 6;

/// How far the user lets changes go.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub(super) struct Consent {
    /// Have Muster check the changes, show them, and make none
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_parser = ["server", "client"], hide_possible_values = true, value_name = "server")]
    dry_run: Option<String>,
    /// Go ahead with changes that wipe hosts, or let remediation wipe them
    #[arg(long)]
    allow_wipe: bool,
}

/// A change to one record, which Muster has checked.
pub(super) struct Change<'a> {
    pub title: String,
    /// The record as YAML. `None` if it does not exist.
    pub before: Option<String>,
    pub after: Option<String>,
    /// The hosts at risk, in a sentence.
    pub wipe: Option<String>,
    /// Makes it, and returns which hosts that put at risk.
    pub make: LocalBoxFuture<'a, anyhow::Result<Option<String>>>,
}

impl Consent {
    /// Shows the changes in order, and makes them unless one of them lacks consent.
    pub async fn carry_out(&self, changes: Vec<Change<'_>>) -> anyhow::Result<()> {
        let terminal = Terminal::stdout();
        let is_refused =
            !self.allow_wipe && self.dry_run.is_none() && changes.iter().any(|change| change.wipe.is_some());
        for Change { title, before, after, mut wipe, make } in changes {
            let is_made = before != after && !is_refused && self.dry_run.is_none();
            if is_made {
                wipe =
                    make.await.with_context(|| format!("stopped at the {title}, and it is safe to run this again"))?;
            }
            let tense = if is_made { "was" } else { "would be" };
            let outcome = match (&before, &after) {
                _ if before == after => "is unchanged".to_owned(),
                (None, _) => format!("{tense} created"),
                (_, None) => format!("{tense} deleted"),
                _ => format!("{tense} updated"),
            };
            let mut text = format!("{} {outcome}\n", terminal.paint(Tone::Strong, &title));
            text.extend(after.map(|after| diff(&before.unwrap_or_default(), &after, terminal)));
            text.extend(wipe.map(|wipe| terminal.wrap(2, Tone::Bad, &wipe)));
            print(&text)?;
        }
        ensure!(!is_refused, "nothing was changed, because hosts would be wiped; give --allow-wipe to go ahead");
        Ok(())
    }

    /// Refuses a wipe that the last check before a change has found.
    pub fn check(&self, wipe: Option<&String>) -> anyhow::Result<()> {
        match wipe {
            Some(wipe) if !self.allow_wipe => bail!("it now needs --allow-wipe. {wipe}"),
            _ => Ok(()),
        }
    }
}

/// Repeats an attempt that fails in a way that may pass. An etag also moves with a record's status, so that is one.
pub(super) async fn persist<T>(mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let is_transient = |error: &CallError| error.is_transient() || error.fault() == Some(Fault::StaleEtag);
    for _ in 1..TRIES {
        match attempt().await {
            Err(error) if error.downcast_ref().is_some_and(is_transient) => {
                tokio::time::sleep(Duration::from_millis(300)).await
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

/// The hosts that a call puts at risk, in a sentence, from the record that it answered with.
pub(super) fn wiping(answer: &dyn AnyRecord) -> anyhow::Result<Option<String>> {
    let value = record_value(answer)?;
    let hosts = value["affectedHosts"].as_array().into_iter().flatten();
    let names: Vec<_> = hosts.map(|host| host["name"].as_str().unwrap_or_default()).collect();
    let is_policy = answer.info() == MachineHealthPolicy::INFO;
    let lead = if is_policy { "This lets remediation wipe the hosts" } else { "This wipes the hosts" };
    Ok((!names.is_empty()).then(|| format!("{lead}: {}", names.join(", "))))
}

fn diff(before: &str, after: &str, terminal: Terminal) -> String {
    let (diff, mut hunks) =
        (TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after), Vec::new());
    for group in diff.grouped_ops(2) {
        let lines = group.iter().flat_map(|operation| diff.iter_changes(operation)).map(|change| {
            let tone = match change.tag() {
                ChangeTag::Delete => Tone::Bad,
                ChangeTag::Insert => Tone::Good,
                ChangeTag::Equal => Tone::Faint,
            };
            format!(
                "  {}\n",
                terminal.paint(tone, &format!("{} {}", change.tag(), change.value().trim_end_matches('\n')))
            )
        });
        hunks.push(lines.collect::<String>());
    }
    hunks.join("    …\n")
}
