//! Reading a period's entries at a cost that does not grow with the cluster.

use muster_api::{
    Time,
    v1::{ListTimelineRequest, ListTimelineResponse, TimelineEntry, timeline_entry::Weight},
};
use muster_model::kinds::ApiService;
use tonic::Status;

use crate::client::Client;

/// How many entries are read for each weight.
pub(super) const ENTRIES_OF_A_WEIGHT: i32 = 250;

/// The latest entries of each weight, so that routine work cannot crowd out the trouble.
pub(super) struct Reading {
    /// The page of all weights. It has the gaps and the freshness too.
    pub all: ListTimelineResponse,
    heavier: Vec<TimelineEntry>,
    /// If there was more trouble than was read: the time back to which it is complete.
    pub trouble_since: Option<Time>,
    /// The same for the notable entries.
    pub notable_since: Option<Time>,
}

impl Reading {
    pub async fn read(client: &Client, services: &[ApiService], request: ListTimelineRequest) -> Result<Self, Status> {
        let of_weight = |least: Weight| {
            client.timeline_of(services, ListTimelineRequest { least_weight: least.into(), ..request.clone() })
        };
        let all = of_weight(Weight::Routine).await?;
        if cut_at(&all).is_none() {
            return Ok(Self { all, heavier: Vec::new(), trouble_since: None, notable_since: None });
        }
        let (notable, trouble) = tokio::try_join!(of_weight(Weight::Notable), of_weight(Weight::Trouble))?;
        Ok(Self {
            all,
            trouble_since: cut_at(&trouble),
            notable_since: cut_at(&notable),
            heavier: [notable.entries, trouble.entries].concat(),
        })
    }

    /// The entries, in no set order. Some repeat.
    pub fn entries(&self) -> Vec<&TimelineEntry> {
        self.all.entries.iter().chain(&self.heavier).collect()
    }

    /// If there were more routine entries than were read: the time back to which they are complete.
    pub fn routine_since(&self) -> Option<Time> {
        cut_at(&self.all)
    }
}

fn cut_at(page: &ListTimelineResponse) -> Option<Time> {
    page.entries.last().filter(|_| !page.next_page_token.is_empty())?.time
}
