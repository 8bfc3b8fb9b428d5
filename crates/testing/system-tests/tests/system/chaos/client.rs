//! A client of a public watch, and whether it got exactly what the store's log holds.

use std::{
    collections::BTreeMap,
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use muster_api::{
    error::Fault,
    v1::{
        build_tracker_client::BuildTrackerClient, machine_health_client::MachineHealthClient,
        worker_registry_client::WorkerRegistryClient, *,
    },
};
use muster_sandbox::Service;
use prost::Message;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::change_log::{ChangeLogCopy, Commit};

/// A quiet watch sends a token every five seconds.
const SILENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Default)]
struct Version {
    revision: i64,
    body: Vec<u8>,
    /// For a machine in the log, the body that a client gets instead while Muster's view is stale.
    stale_body: Option<Vec<u8>>,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        let is_shown_as = |logged: &Self, shown: &Self| logged.stale_body.as_ref() == Some(&shown.body);
        let is_same_body = self.body == other.body || is_shown_as(self, other) || is_shown_as(other, self);
        self.revision == other.revision && is_same_body
    }
}

impl Version {
    fn logged(kind: &str, revision: i64, body: &[u8]) -> Self {
        let stale_body = (kind == "machine").then(|| {
            let (health, advice) = (machine::Health::Unknown.into(), String::new());
            Machine { health, advice, ..Machine::decode(body).unwrap() }.encode_to_vec()
        });
        // A stored body also has fields that the API never shows. Decoding it leaves those out.
        let body = match kind {
            "build" => Build::decode(body).unwrap().encode_to_vec(),
            "worker" => Worker::decode(body).unwrap().encode_to_vec(),
            _ => Machine::decode(body).unwrap().encode_to_vec(),
        };
        Self { revision, body, stale_body }
    }
}

/// What one response or one commit does to the records, by uid. `None` removes one.
type Change = BTreeMap<String, Option<Version>>;
type Responses = BoxStream<'static, Result<(Change, String), Status>>;
/// Opens a watch from a resume token.
type Open = fn(Channel, String) -> BoxFuture<'static, Result<Responses, Status>>;

macro_rules! open {
    ($client:ident.$method:ident($request:ident).$records:ident $(, unless $is_no_commit:ident)?) => {
        |channel, resume_token| {
            Box::pin(async move {
                let responses = $client::new(channel).$method($request { resume_token, ..Default::default() }).await?;
                let responses = responses.into_inner().map_ok(|response| {
                    $(if response.$is_no_commit {
                        return (Change::new(), response.resume_token);
                    })?
                    let written = response.$records.into_iter().map(|mut record| {
                        let revision = i64::from_str_radix(record.etag.split_once('-').unwrap().1, 16).unwrap();
                        // These are added to what is stored.
                        (record.cluster, record.update_time, record.etag) = Default::default();
                        (record.uid.clone(), Some(Version { revision, body: record.encode_to_vec(), stale_body: None }))
                    });
                    let removed = response.removed_uids.into_iter().map(|uid| (uid, None));
                    (written.chain(removed).collect(), response.resume_token)
                });
                Ok(responses.boxed())
            })
        }
    };
}

/// From one snapshot until the client is told that the store was restored.
#[derive(Clone, Default)]
struct Session {
    snapshot: Change,
    changes: Vec<Change>,
}

#[derive(Clone, Default)]
struct Received {
    sessions: Vec<Session>,
    resumptions: usize,
    /// The errors that a client who did everything right should never get.
    errors: Vec<Status>,
}

pub struct Client {
    kind: &'static str,
    /// What it calls, for messages.
    server: &'static str,
    received: Arc<Mutex<Received>>,
    _task: JoinSet<()>,
}

impl Client {
    /// Watches a domain's records through either replica of `server`, resuming after every break.
    pub fn start(service: Service, server: &'static str, urls: [String; 2]) -> Self {
        let (kind, open): (_, Open) = match service {
            Service::BuildTracker => ("build", open!(BuildTrackerClient.watch_builds(WatchBuildsRequest).builds)),
            Service::WorkerRegistry => {
                ("worker", open!(WorkerRegistryClient.watch_workers(WatchWorkersRequest).workers))
            }
            _ => (
                "machine",
                open!(MachineHealthClient.watch_machines(WatchMachinesRequest).machines, unless staleness_changed),
            ),
        };
        let (received, mut task) = (Arc::<Mutex<Received>>::default(), JoinSet::new());
        task.spawn(follow(open, urls, received.clone()));
        Self { kind, server, received, _task: task }
    }

    /// Says what it got, if that is the log up to its end, with nothing left out, repeated or out of order.
    pub fn check(&self, change_log: &ChangeLogCopy) -> Result<String, String> {
        let with_server = |text| format!("{}: {text}", self.server);
        self.compare(change_log).map(with_server).map_err(with_server)
    }

    fn compare(&self, change_log: &ChangeLogCopy) -> Result<String, String> {
        // Comparing an hour's log takes seconds. Holding the lock meanwhile would block the client's task, and with it
        // the relays on the same thread, so that Muster would meet a new outage at every look.
        let received = self.received.lock().unwrap().clone();
        let kind = self.kind;
        if let Some(error) = received.errors.first() {
            return Err(format!("the watch of {kind}s was refused: {error}"));
        }
        let logs = changes_by_era(change_log, kind);
        let (last, earlier) = received.sessions.split_last().ok_or(format!("no snapshot of {kind}s came"))?;
        let mut era = 0;
        for (number, session) in earlier.iter().enumerate() {
            let verdicts = logs[era..].iter().map(|log| session.unread_of(log));
            let Some(found) = verdicts.clone().position(|verdict| verdict.is_ok()) else {
                let verdicts: Vec<_> = verdicts.collect();
                return Err(format!("session {number} on {kind}s fits no era from {era} on: {verdicts:?}"));
            };
            era += found;
        }
        match last.unread_of(logs.last().unwrap()).map_err(|problem| format!("the watch of {kind}s {problem}"))? {
            0 => {
                let changes: usize = received.sessions.iter().map(|session| session.changes.len()).sum();
                let (resumptions, snapshots) = (received.resumptions, received.sessions.len());
                Ok(format!("watch of {kind}s: {changes} changes, {resumptions} resumptions, {snapshots} snapshots"))
            }
            unread => Err(format!("the watch of {kind}s is {unread} changes behind")),
        }
    }
}

async fn follow(open: Open, urls: [String; 2], received: Arc<Mutex<Received>>) {
    let mut token = String::new();
    for url in urls.iter().cycle() {
        let channel = Endpoint::from_shared(url.clone()).unwrap().connect_lazy();
        let watch = async {
            let silent = |_| Status::unavailable("silent");
            let mut responses = timeout(SILENCE, open(channel, token.clone())).await.map_err(silent)??;
            received.lock().unwrap().resumptions += usize::from(!token.is_empty());
            // A snapshot counts only once its token has come.
            let mut snapshot = Change::new();
            while let Some((change, next)) = timeout(SILENCE, responses.try_next()).await.map_err(silent)?? {
                let sessions = &mut received.lock().unwrap().sessions;
                if next.is_empty() {
                    snapshot.extend(change);
                    continue;
                }
                if std::mem::replace(&mut token, next).is_empty() {
                    snapshot.retain(|_, version| version.is_some());
                    sessions.push(Session { snapshot: std::mem::take(&mut snapshot), changes: Vec::new() });
                }
                sessions.last_mut().unwrap().changes.extend(Some(change).filter(|change| !change.is_empty()));
                // Faults alone would try few of the tokens.
                if rand::random_ratio(1, 20) {
                    break;
                }
            }
            Ok::<_, Status>(())
        };
        if let Err(status) = watch.await {
            match Fault::of(&status) {
                Some(Fault::StoreRestored) => token.clear(),
                Some(fault) if fault.code() != tonic::Code::Unavailable => received.lock().unwrap().errors.push(status),
                _ => {}
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Each era's whole log, as changes to one kind. A commit is decoded once, however many eras inherit it.
fn changes_by_era(change_log: &ChangeLogCopy, kind: &str) -> Vec<Vec<Rc<Change>>> {
    let mut changes: Vec<(usize, Rc<Change>)> = Vec::new();
    let logs = change_log.eras.iter().map(|era| {
        changes.retain(|(index, _)| *index < era.inherited);
        for (index, commit) in era.commits.iter().enumerate().skip(era.inherited) {
            let change = change_in(commit, kind);
            if !change.is_empty() {
                changes.push((index, Rc::new(change)));
            }
        }
        changes.iter().map(|(_, change)| change.clone()).collect()
    });
    logs.collect()
}

fn change_in(commit: &Commit, kind: &str) -> Change {
    let items = commit.record.items.iter().filter_map(|item| {
        let key = Some(item.after.as_ref().or(item.before.as_ref())?.key()).filter(|key| key.kind == kind)?;
        let version = item.after.as_ref().map(|entry| Version::logged(kind, commit.revision, &entry.body));
        Some((key.id.clone(), version))
    });
    items.collect()
}

impl Session {
    /// How many changes of `log` come after this sitting, if it is the state at some point and an unbroken run from there.
    fn unread_of(&self, log: &[Rc<Change>]) -> Result<usize, String> {
        let (mut state, mut rest) = (Change::new(), log);
        while state != self.snapshot {
            let change = rest.split_off_first().ok_or("began with a snapshot that is no state of the log")?;
            for (uid, version) in change.iter() {
                match version {
                    Some(_) => state.insert(uid.clone(), version.clone()),
                    None => state.remove(uid),
                };
            }
        }
        // A record that came and went leaves the same state, so the snapshot may be from after both.
        let skipped = self.changes.first().and_then(|first| rest.iter().position(|change| **change == *first));
        let net: Change = rest[..skipped.unwrap_or(0)].iter().flat_map(|change| Change::clone(change)).collect();
        if net.iter().all(|(uid, version)| version.is_none() && !state.contains_key(uid)) {
            rest = &rest[skipped.unwrap_or(0)..];
        }
        match self.changes.iter().enumerate().find(|(at, change)| rest.get(*at).map(Rc::as_ref) != Some(change)) {
            None => Ok(rest.len() - self.changes.len()),
            Some((at, got)) => {
                Err(format!("got {:?} where the log has {:?}", brief(got), rest.get(at).map(|change| brief(change))))
            }
        }
    }
}

fn brief(change: &Change) -> Vec<(&String, Option<i64>)> {
    change.iter().map(|(uid, version)| (uid, version.as_ref().map(|version| version.revision))).collect()
}

#[test]
fn session_that_skips_repeats_or_reorders_a_change_fits_no_log() {
    let change =
        |revision: i64| Change::from([(format!("{}", revision % 2), Some(Version { revision, ..Version::default() }))]);
    let log: Vec<_> = (1..=5).map(change).map(Rc::new).collect();
    let unread = |revisions: &[i64]| {
        Session { snapshot: change(1), changes: revisions.iter().copied().map(change).collect() }.unread_of(&log).ok()
    };
    assert_eq!([unread(&[2, 3, 4, 5]), unread(&[2, 3])], [Some(0), Some(2)]);
    assert_eq!([unread(&[3, 4]), unread(&[2, 4]), unread(&[2, 2, 3]), unread(&[2, 4, 3])], [None; 4]);
}
