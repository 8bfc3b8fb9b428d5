//! Running each domain's rules in the real engine until they want nothing more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::bail;
use muster_api::{
    Time, holds,
    store::{Entry, Key, Position, WatchResponse, commit_response::Outcome, watch_response::Change},
    v1::WorkerPool,
};
use muster_model::{
    Domain, Kind,
    kinds::{Builds, Fleets, Hosts, Machines, Policies, Pools, Rollouts, Schedules, Sets, Workers},
};
use muster_reconcile::Engine;
use prost::Message;
use tokio::time::Instant;

use crate::check::{
    evidence::Evidence,
    findings::Findings,
    narrowed::{Missing, has_only_some_machines},
    selection::Selection,
};

type Records = BTreeMap<Key, Entry>;

/// The records, and in sentences what the evidence leaves unknown. `selection` says which pods are builds.
pub(crate) fn judge(evidence: &Evidence, time: Time, selection: &Selection) -> anyhow::Result<(Findings, Vec<String>)> {
    let entries_without_proof_of = |kinds: &[&str]| -> Vec<_> {
        let stamped = |entry| Entry { revision: 1, update_time: Some(time), ..entry };
        evidence.entries(kinds).into_iter().map(stamped).collect()
    };
    let mut entries = entries_without_proof_of(&[]);
    let mut records = settle(muster_machine_health::rules(), &entries, time)?;

    let (mut unknown, mut unproven) = (evidence.unknown(), Vec::new());
    let machines = of_kind::<Machines>(&records);
    let (hosts, nodes) = (Missing::hosts(evidence, &machines), Missing::nodes(evidence, &machines));
    for (kind, missing) in [("BareMetalHost", hosts), ("Node", nodes)] {
        unknown.extend(missing.sentence(evidence, kind));
        if missing.is_narrowed {
            unproven.push(kind);
            entries = entries_without_proof_of(&unproven);
            if !missing.machines.is_empty() {
                rejudge_machines(&mut records, &missing.machines, &entries, time)?;
            }
        }
    }
    records.extend(settle(
        muster_build_tracker::rules_with_pods(&selection.build_pods, &selection.skipped),
        &entries,
        time,
    )?);
    records.extend(settle(muster_worker_registry::rules(), &entries, time)?);

    // A live cluster's pods are about to be listed, so the rules do not tell unlisted ones from none.
    let (mut builds, mut pools) = (of_kind::<Builds>(&records), of_kind::<Pools>(&records));
    for build in &mut builds {
        if build.reason == "WaitingForPod" && !evidence.has_list_in("Pod", &build.namespace) {
            build.reason = "PodsUnknown".to_owned();
            build.message = "The dump has no list of the pods of its namespace.".to_owned();
        }
    }
    pools.retain(|pool| {
        let has_replica_sets =
            pool.workload.as_ref().is_some_and(|workload| ["Deployment", "Rollout"].contains(&&*workload.kind));
        let is_known = |kind| evidence.has_in(kind, &pool.namespace);
        let (is_degraded, pods) = (holds(&pool.conditions, "Degraded"), pool.phase_counts.values().sum::<i32>());
        if !is_degraded
            && pods < pool.replicas
            && evidence.has("Pod")
            && (!has_replica_sets || evidence.has("ReplicaSet"))
        {
            let WorkerPool { namespace, name, replicas, .. } = pool;
            unknown.push(format!(
                "The dump has {pods} of the {replicas} pods of {namespace}/{name}, and no Event that says why."
            ));
        }
        is_degraded || (is_known("Pod") && (!has_replica_sets || is_known("ReplicaSet")))
    });
    let lacks_machines = has_only_some_machines(evidence, &of_kind::<Sets>(&records));
    if lacks_machines {
        unknown.push("The dump seems to have only some of the Machines, so no fleet is judged.".to_owned());
    }
    // With no Machines, the rules were told that there are none, so that Nodes are judged. That is not known of a set.
    if lacks_machines || !evidence.has("Machine") {
        records.retain(|key, _| ![Fleets::NAME, Sets::NAME].contains(&key.kind.as_str()));
    }
    let findings = Findings {
        time,
        builds,
        schedules: of_kind::<Schedules>(&records),
        rollouts: of_kind::<Rollouts>(&records),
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

/// Judges again from `entries` that lack some proof, and takes from that the `machines` and all that counts them.
///
/// The other machines keep their verdicts, because with no proof no timeout of theirs would pass.
fn rejudge_machines(
    records: &mut Records,
    machines: &BTreeSet<String>,
    entries: &[Entry],
    time: Time,
) -> anyhow::Result<()> {
    let is_affected = |key: &Key| match key.kind.as_str() {
        Machines::NAME => machines.contains(&key.id),
        kind => [Fleets::NAME, Sets::NAME, Policies::NAME].contains(&kind),
    };
    let cautious = settle(muster_machine_health::rules(), entries, time)?;
    records.retain(|key, _| !is_affected(key));
    records.extend(cautious.into_iter().filter(|(key, _)| is_affected(key)));
    Ok(())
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
