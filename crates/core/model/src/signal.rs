//! Signals: how the findings service hears of the other services' records.
//!
//! Ended records leave memory, so no rule can read history. Instead a small signal commits with each notable change of a
//! record. A record has at most one signal, which a later change replaces. The findings service deletes a signal in the
//! commit that takes it in. Where that service has never run, the store prunes signals as it does tombstones.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::Write,
    v1::{ObjectReference, Problem, build::FailureClass, problem::Severity},
};
use muster_text::clip;

use crate::memo::Memo;

/// The kind of a signal's entry.
pub const SIGNAL: &str = "signal";
/// The kind of the feeds that the findings service keeps for itself. They say how far it has taken the signals in.
pub const SIGNAL_FEED: &str = "signal_feed";

const MESSAGE_BYTES: usize = 1500;

/// The state of one record, as far as patterns and notices need it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Signal {
    /// The record's uid.
    #[prost(string, tag = "1")]
    pub id: String,
    /// The record's kind.
    #[prost(string, tag = "2")]
    pub kind: String,
    /// The record's namespace.
    #[prost(string, tag = "3")]
    pub namespace: String,
    /// The record's name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// The record's labels, by which routes choose.
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
    /// When the record's object was created.
    #[prost(message, optional, tag = "6")]
    pub create_time: Option<Time>,
    /// The record's Node.
    #[prost(string, tag = "7")]
    pub node: String,
    /// The uid of the record's pool.
    #[prost(string, tag = "8")]
    pub pool_uid: String,
    /// A build's series.
    #[prost(string, tag = "9")]
    pub series: String,
    /// What is wrong with the record, if anything is.
    #[prost(message, optional, tag = "10")]
    pub trouble: Option<Trouble>,
    /// Set for a build that has passed or failed.
    #[prost(message, optional, tag = "11")]
    pub run: Option<Run>,
    /// What a rollout that is under way changes, in a sentence.
    #[prost(string, tag = "12")]
    pub change: String,
    /// Set in the one signal that is about no record.
    #[prost(message, optional, tag = "13")]
    pub pulse: Option<Pulse>,
    /// When Muster saw the record come into its state.
    #[prost(message, optional, tag = "14")]
    pub observe_time: Option<Time>,
}

crate::memo!(Signal, SIGNAL);

/// What is wrong with a record.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Trouble {
    /// How urgent it is.
    #[prost(enumeration = "Severity", tag = "1")]
    pub severity: i32,
    /// Words that follow the record's name, such as "is FAILED (WORKLOAD)".
    #[prost(string, tag = "2")]
    pub state: String,
    /// The cause, as a reason in the table of causes.
    #[prost(string, tag = "3")]
    pub reason: String,
    /// The cause, in sentences.
    #[prost(string, tag = "4")]
    pub message: String,
    /// The class that a failed build has stored.
    #[prost(enumeration = "FailureClass", tag = "5")]
    pub class: i32,
    /// When the trouble began.
    #[prost(message, optional, tag = "6")]
    pub start_time: Option<Time>,
    /// True if the record has ended in this trouble.
    #[prost(bool, tag = "7")]
    pub is_ending: bool,
    /// The uid of a record whose problem this one follows from.
    #[prost(string, tag = "8")]
    pub origin_uid: String,
    /// Why the Node left, if the record's pod went with it.
    #[prost(string, tag = "9")]
    pub departure: String,
    /// The pod whose log shows the failure.
    #[prost(message, optional, tag = "10")]
    pub pod: Option<ObjectReference>,
    /// The container of that pod that failed.
    #[prost(string, tag = "11")]
    pub container: String,
}

/// How a build went.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Run {
    /// When it ended.
    #[prost(message, optional, tag = "1")]
    pub end_time: Option<Time>,
    /// How long it ran.
    #[prost(uint32, optional, tag = "2")]
    pub run_seconds: Option<u32>,
    /// How long it queued.
    #[prost(uint32, optional, tag = "3")]
    pub queue_seconds: Option<u32>,
    /// The Node of an attempt that failed by its own exit, if the build then passed.
    #[prost(string, optional, tag = "4")]
    pub failed_attempt_node: Option<String>,
    /// What it ran.
    #[prost(message, optional, tag = "5")]
    pub inputs: Option<Inputs>,
    /// The uid of the build that it repeats.
    #[prost(string, tag = "6")]
    pub retry_of: String,
}

/// What a build ran. A part that Muster does not know is empty.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Inputs {
    /// The commit that an annotation or a label names.
    #[prost(string, tag = "1")]
    pub commit: String,
    /// The images of its containers.
    #[prost(string, repeated, tag = "2")]
    pub images: Vec<String>,
    /// The hash of a definition's inputs.
    #[prost(string, tag = "3")]
    pub input_hash: String,
    /// The hash of its containers' images, commands and variables.
    #[prost(string, tag = "4")]
    pub spec_hash: String,
}

/// What the findings service notes every few seconds. It queues behind the signals that were committed before it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Pulse {
    /// The store's clock.
    #[prost(message, optional, tag = "1")]
    pub time: Option<Time>,
    /// The builds and workers had been decided through this time.
    #[prost(message, optional, tag = "2")]
    pub proof: Option<Time>,
    /// What is wrong with Muster itself, by the name of each fault.
    #[prost(btree_map = "string, string", tag = "3")]
    pub faults: BTreeMap<String, String>,
}

impl Trouble {
    /// The trouble of a live record that has this problem.
    pub(crate) fn of(problem: Problem, reason: &str) -> Self {
        let Problem { severity, state, cause, start_time, origin_uid, .. } = problem;
        let (reason, message) = (reason.to_owned(), clip(cause, MESSAGE_BYTES));
        Self { severity, state, reason, message, start_time, origin_uid, ..Self::default() }
    }
}

impl Signal {
    /// What must differ for a change to be notable. A record that has ended is counted once, whatever detail follows.
    fn essence(&self) -> (Option<(i32, &str, &str)>, bool, bool) {
        let trouble = self.trouble.as_ref().map(|trouble| match trouble.is_ending {
            true => (0, "", ""),
            false => (trouble.severity, trouble.reason.as_str(), trouble.message.as_str()),
        });
        (trouble, self.run.is_some(), !self.change.is_empty())
    }

    /// Whether the change from `before` to this is notable. With `None`, nothing is known of the state before.
    pub(crate) fn is_notable_after(&self, before: Option<&Self>) -> bool {
        self.essence() != before.map(Self::essence).unwrap_or_default()
    }

    /// The write that queues the signal. Its entry is ended, so that the store may prune it.
    pub fn send(&self) -> Write {
        let mut write = self.put();
        write.entry.iter_mut().for_each(|entry| entry.ended = true);
        write
    }
}
