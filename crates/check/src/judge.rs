//! Running each domain's rules in the real engine until they want nothing more.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use muster_api::{
    Time, holds,
    store::{Entry, Key, Position, WatchResponse, commit_response::Outcome, watch_response::Change},
    v1::WorkerPool,
};
use muster_build_tracker::Builds;
use muster_cli::Findings;
use muster_machine_health::{Fleets, Hosts, Machines, Policies, Sets};
use muster_model::{Domain, Kind};
use muster_reconcile::Engine;
use muster_worker_registry::{Pools, Workers};
use prost::Message;
use tokio::time::Instant;

use crate::evidence::Evidence;

type Records = BTreeMap<Key, Entry>;

/// The records, and in sentences what the evidence leaves unknown.
pub(crate) fn judge(evidence: &Evidence, time: Time) -> anyhow::Result<(Findings, Vec<String>)> {
    let stamped = |entry| Entry { revision: 1, update_time: Some(time), ..entry };
    let entries: Vec<_> = evidence.entries().into_iter().map(stamped).collect();
    let mut records = settle(muster_build_tracker::rules(), &entries, time)?;
    records.extend(settle(muster_worker_registry::rules(), &entries, time)?);
    records.extend(settle(muster_machine_health::rules(), &entries, time)?);

    // A live cluster's pods are about to be listed, so the rules do not tell unlisted ones from none.
    let (mut builds, mut pools) = (of_kind::<Builds>(&records), of_kind::<Pools>(&records));
    for build in builds.iter_mut().filter(|it| it.reason == "WaitingForPod" && !evidence.has_in("Pod", &it.namespace)) {
        (build.reason, build.message) = ("PodsUnknown".to_owned(), "The dump has no pods of its namespace.".to_owned());
    }
    let mut unknown = evidence.unknown();
    pools.retain(|pool| {
        let is_deployment = pool.workload.as_ref().is_some_and(|workload| workload.kind == "Deployment");
        let is_known = |kind| evidence.has_in(kind, &pool.namespace);
        let (is_degraded, pods) = (holds(&pool.conditions, "Degraded"), pool.phase_counts.values().sum::<i32>());
        if !is_degraded && pods < pool.replicas && evidence.has("Pod") && (!is_deployment || evidence.has("ReplicaSet"))
        {
            let WorkerPool { namespace, name, replicas, .. } = pool;
            unknown.push(format!(
                "The dump has {pods} of the {replicas} pods of {namespace}/{name}, and no Event that says why."
            ));
        }
        is_degraded || (is_known("Pod") && (!is_deployment || is_known("ReplicaSet")))
    });
    // The rules were told that there are no Machines, so that Nodes are judged. That is not known of a set.
    records.retain(|key, _| evidence.has("Machine") || ![Fleets::NAME, Sets::NAME].contains(&key.kind.as_str()));
    let findings = Findings {
        time,
        builds,
        pools,
        workers: of_kind::<Workers>(&records),
        fleets: of_kind::<Fleets>(&records),
        machines: of_kind::<Machines>(&records),
        sets: of_kind::<Sets>(&records),
        policies: of_kind::<Policies>(&records),
        hosts: of_kind::<Hosts>(&records),
    };
    Ok((findings, unknown))
}

/// By namespace and name.
fn of_kind<K: Kind>(records: &Records) -> Vec<K::Record> {
    let mut entries: Vec<_> = records.values().filter(|entry| entry.key().kind == K::NAME).collect();
    entries.sort_by_key(|entry| entry.listing.as_ref().map(|listing| (&listing.namespace, &listing.name)));
    entries.into_iter().filter_map(|entry| K::Record::decode(&entry.body[..]).ok()).collect()
}

/// Nothing else writes, so no guard can fail and every proposal is accepted.
fn settle(domain: impl Domain, entries: &[Entry], time: Time) -> anyhow::Result<Records> {
    let (mut engine, mut records, mut revision, now) =
        (Engine::new(Arc::new(domain)), Records::new(), 1, Instant::now());
    let response = |change: Change| WatchResponse {
        position: Some(Position { incarnation: 1, revision: change.revision }),
        changes: vec![change],
        synced: true,
    };
    engine.ingest(response(Change { revision, entries: entries.to_vec(), ..Change::default() }));
    for _ in 0..1000 * (entries.len() + 1) {
        if !engine.has_work() {
            return Ok(records);
        }
        let Some(proposal) = engine.propose(now) else { continue };
        revision += 1;
        let mut change = Change { revision, ..Change::default() };
        for write in &proposal.writes {
            let entry = Entry { revision, update_time: Some(time), ..write.entry.clone().unwrap_or_default() };
            if write.delete {
                records.remove(entry.key());
                change.removed.push(entry.key().clone());
            } else {
                records.insert(entry.key().clone(), entry.clone());
                change.entries.push(entry);
            }
        }
        engine.ingest(response(change));
        engine.conclude(&proposal, &Outcome::default(), now);
    }
    bail!("the rules do not settle on this dump, which is a fault in Muster")
}
