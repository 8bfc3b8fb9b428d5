//! `muster timeline`: what happened in a period, across builds, workers and machines.

use std::sync::Arc;

use anyhow::anyhow;
use muster_api::{
    Time,
    v1::{ListTimelineRequest, ListTimelineResponse, TimelineEntry, timeline_entry::Weight},
};
use muster_gateway::{ALL_CLUSTERS, Client, parse_moment};
use muster_model::{UNNAMED, kinds};
use muster_text::path;

use crate::{
    freshness,
    json::{Format, to_value},
    now,
    reach::Target,
    select::Scope,
    session::{CallError, Session},
    table::{Cell, Table},
    terminal::{Terminal, Tone, print, remark},
};

/// The arguments of `muster timeline`.
#[derive(clap::Args)]
pub struct Timeline {
    /// The start: how long ago, such as 90m; a time today in your zone, such as 10:00; or 2026-01-31T10:00:00Z
    /// [default: an hour before the end]
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    since: Option<Time>,
    /// The end, likewise [default: now]
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    until: Option<Time>,
    #[command(flatten)]
    scope: Scope,
    /// Only this Node, and the builds and workers on it
    #[arg(long)]
    node: Option<String>,
    /// Leave out the work that went as it should
    #[arg(long)]
    notable: bool,
    /// Every cluster in Muster's database that you may read
    #[arg(long, conflicts_with = "cluster")]
    all_clusters: bool,
    /// The most entries to print, from the end of the period; 0 for all
    #[arg(long, default_value_t = 500)]
    limit: usize,
    /// Print the whole answer in this format, newest first
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

fn parse_when(text: &str) -> Result<Time, String> {
    when(text, &jiff::Zoned::now())
}

/// A time of day that has not come yet means yesterday's.
fn when(text: &str, now: &jiff::Zoned) -> Result<Time, String> {
    let malformed = |rule| format!("{rule}, or a time today, such as 10:00");
    let Some((hour, rest)) = text.trim().split_once(':').filter(|(hour, _)| hour.len() <= 2) else {
        return parse_moment(text, now.timestamp().into()).map_err(malformed);
    };
    let time = format!("{hour:0>2}:{rest}").parse().map_err(|_| malformed("expected how long ago, such as 90m"))?;
    let today = now.with().time(time).build().map_err(|error| error.to_string())?;
    let latest = if today > *now { today.yesterday().map_err(|error| error.to_string())? } else { today };
    Ok(latest.timestamp().into())
}

impl Timeline {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let session = Session::open(&self.target).await?;
        let request = ListTimelineRequest {
            cluster: if self.all_clusters { ALL_CLUSTERS.to_owned() } else { session.cluster.clone() },
            namespace: self.scope.given().to_owned(),
            // The start is fixed here, so that every page has the same one.
            since: self.since.or(Some(self.until.unwrap_or_else(now) - std::time::Duration::from_secs(3600))),
            until: self.until,
            node: self.node.clone().unwrap_or_default(),
            least_weight: if self.notable { Weight::Notable } else { Weight::Routine }.into(),
            ..ListTimelineRequest::default()
        };
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let answer =
            read(&Client::new(Arc::new(session)), request, limit).await.map_err(|status| anyhow!(CallError(status)))?;

        freshness::warn(&answer.freshness);
        answer.coverage_gaps.iter().for_each(|gap| remark(Tone::Warning, &freshness::blindness(gap)));
        if !answer.forbidden_kinds.is_empty() {
            remark(Tone::Warning, &format!("You may not read these kinds: {}.", answer.forbidden_kinds.join(", ")));
        }
        match self.output {
            Some(format) => print(&format.write(&to_value("ListTimelineResponse", &answer)?))?,
            None if answer.entries.is_empty() => remark(Tone::Plain, "Nothing happened in this period."),
            None => print(&table(&answer.entries, self.all_clusters).render(Terminal::stdout()))?,
        }
        if !answer.next_page_token.is_empty() {
            remark(
                Tone::Warning,
                &format!("These are the latest {limit}. --notable shows fewer, and --limit 0 shows all."),
            );
        }
        Ok(())
    }
}

/// The latest `limit` entries, as one page.
async fn read(
    client: &Client,
    mut request: ListTimelineRequest,
    limit: usize,
) -> Result<ListTimelineResponse, tonic::Status> {
    let page_size = |read: usize| (limit - read).try_into().unwrap_or(i32::MAX);
    request.page_size = page_size(0);
    let mut all = client.timeline(request.clone()).await?;
    while !all.next_page_token.is_empty() && all.entries.len() < limit {
        (request.page_token, request.page_size) = (all.next_page_token, page_size(all.entries.len()));
        let page = client.timeline(request.clone()).await?;
        all.entries.extend(page.entries);
        all.next_page_token = page.next_page_token;
        all.freshness = muster_gateway::least_fresh([&all.freshness, &page.freshness], Vec::new());
    }
    Ok(all)
}

/// Oldest first, so that the story reads downwards.
fn table(entries: &[TimelineEntry], shows_clusters: bool) -> Table {
    let mut table = Table::new(&["TIME (UTC)", "RECORD", "PHASE", "REASON", "MESSAGE"]);
    for entry in entries.iter().rev() {
        let (phase, reason, message) = match (&entry.transition, &entry.event) {
            (Some(change), _) => (Cell::state(&change.phase), &change.reason, &change.message),
            (None, Some(event)) => (Cell::new(Tone::Faint, "Event"), &event.reason, &event.message),
            (None, None) => continue,
        };
        let time =
            entry.time.map(|time| jiff::Timestamp::from(time).strftime("%m-%d %T").to_string()).unwrap_or_default();
        let kind = kinds::named(&entry.kind).map_or(entry.kind.as_str(), |kind| kind.singular);
        let name = path(&entry.namespace, if entry.name.is_empty() { UNNAMED } else { &entry.name });
        let cluster = if shows_clusters { format!("{}: ", entry.cluster) } else { String::new() };
        let reason = Cell::new(if entry.weight() == Weight::Trouble { Tone::Bad } else { Tone::Plain }, reason);
        table.row([time.into(), format!("{cluster}{kind}/{name}").into(), phase, reason, message.into()]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_as_people_type_it() {
        let now = "2026-01-31T12:00:00+01:00[Europe/Paris]".parse().unwrap();
        for (text, expected) in [
            ("90m", "2026-01-31T09:30:00Z"),
            ("9:05", "2026-01-31T08:05:00Z"),
            (" 10:00:30", "2026-01-31T09:00:30Z"),
            ("23:00", "2026-01-30T22:00:00Z"),
            ("2026-01-02T03:04:05+02:00", "2026-01-02T01:04:05Z"),
        ] {
            assert_eq!(when(text, &now), Ok(expected.parse().unwrap()), "{text}");
        }
        for unclear in ["10", "25:00", "2026-01-02 03:04", "yesterday"] {
            assert!(when(unclear, &now).unwrap_err().contains("such as 90m"), "{unclear}");
        }
    }
}
