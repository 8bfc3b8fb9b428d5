//! What the watcher would have stored, had it listed just what is in the dump.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Entry, Feed, Observation},
};
use muster_model::feed;
use muster_observe::{KINDS, Sighting};

use crate::dump::{Dump, folder_of};

/// Given objects of the first kind, the second is needed, or else this follows.
const NEEDS: [(&str, &str, &str); 10] = [
    ("Job", "Pod", "why a build failed or waits is not known"),
    ("Deployment", "Pod", "no workers are judged"),
    ("StatefulSet", "Pod", "no workers are judged"),
    ("Deployment", "ReplicaSet", "the pods of Deployments are not judged"),
    ("ReplicaSet", "Deployment", "the pods of Deployments are not judged"),
    ("Machine", "Node", "whether a machine's Node is well is not known"),
    ("Machine", "MachineHealthCheck", "no Machine is found to be past a timeout, or to have lost its Node"),
    ("Machine", "MachineSet", "no fleet is judged"),
    ("MachineSet", "Machine", "no fleet is judged"),
    ("BareMetalHost", "Machine", "what runs on a host is not known"),
];

pub(crate) struct Evidence {
    observations: BTreeMap<(&'static str, String), Observation>,
    /// Each kind, group and namespace of which the dump has a whole list, as far as can be told.
    listed: BTreeSet<(&'static str, &'static str, String)>,
    /// The CRDs that the cluster is known not to have, by kind and group.
    absent: Vec<(&'static str, &'static str)>,
    spoiled: BTreeSet<&'static str>,
    time: Time,
}

impl Evidence {
    /// An object that is there more than once is folded from its oldest version to its newest.
    pub(crate) fn of(dump: &mut Dump, time: Time) -> Self {
        let (mut observations, mut listed) = (BTreeMap::<_, Observation>::new(), BTreeSet::new());
        dump.objects.sort_by_key(|object| object.version);
        for object in std::mem::take(&mut dump.objects) {
            let (kind, group) = (object.kind.kind, object.group);
            dump.spoiled.extend(dump.doubted.contains(&folder_of(&object.file)).then_some(kind));
            let sighting = Sighting { group, deleted: object.deleted, listed: true, now: time, annotations: &[] };
            match object.kind.fold(&object.json, sighting, &|uid| observations.get(&(kind, uid.to_owned())).cloned()) {
                Ok(folded) => {
                    let Observation { namespace, name, uid, unreadable, .. } = &folded.observation;
                    if !unreadable.is_empty() {
                        dump.unreadable
                            .push(format!("{}: the {kind} {name} cannot be parsed: {unreadable}", object.file));
                    }
                    listed.insert((kind, group, namespace.clone()));
                    observations.insert((kind, uid.clone()), folded.observation);
                }
                Err(_) => {
                    let problem = "has no uid; Muster judges what `kubectl get` prints, not manifests";
                    dump.unreadable.push(format!("{}: a {kind} {problem}", object.file));
                    dump.spoiled.insert(kind);
                }
            }
        }
        dump.unreadable.dedup();
        Self { observations, listed, absent: Vec::new(), spoiled: dump.spoiled.clone(), time }
    }

    /// Says which kinds were listed in every namespace, and whether the cluster has them at all.
    pub(crate) fn listed_whole(mut self, lists: Vec<(&'static str, &'static str, bool)>) -> Self {
        let (served, absent): (Vec<_>, Vec<_>) = lists.into_iter().partition(|list| list.2);
        self.listed = served.into_iter().map(|(kind, group, _)| (kind, group, String::new())).collect();
        self.absent = absent.into_iter().map(|(kind, group, _)| (kind, group)).collect();
        self
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.listed.iter().any(|(listed, ..)| *listed == kind)
    }

    pub(crate) fn has_in(&self, kind: &str, namespace: &str) -> bool {
        self.listed.iter().any(|listed| listed.0 == kind && (listed.2 == namespace || listed.2.is_empty()))
    }

    /// The observations, and a feed for each list. What has no feed is unknown to the rules, as it is when they are blind.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let feed = |kind: &str, group: &str, namespace: &str, version: &str| {
            let confirmed_through = Some(self.time).filter(|_| !self.spoiled.contains(kind));
            let [kind, group, namespace, version] = [kind, group, namespace, version].map(str::to_owned);
            feed::entry(&Feed { kind, group, namespace, version, confirmed_through, ..Feed::default() })
        };
        let feeds = self.listed.iter().map(|(kind, group, namespace)| feed(kind, group, namespace, "v1"));
        // With no Machine at all, Nodes are judged by themselves instead of waiting for their Machines.
        let machine_groups = KINDS.iter().filter(|kind| kind.kind == "Machine").flat_map(|kind| kind.groups);
        let unused = machine_groups
            .filter(|group| self.listed.iter().all(|listed| (listed.0, listed.1) != ("Machine", **group)));
        let observations =
            self.observations.iter().map(|((kind, _), observation)| feed::observation_entry(kind, observation));
        let absent =
            unused.map(|group| ("Machine", *group)).chain(self.absent.iter().copied()).collect::<BTreeSet<_>>();
        feeds.chain(absent.into_iter().map(|(kind, group)| feed(kind, group, "", ""))).chain(observations).collect()
    }

    /// What is missing that matters, in sentences.
    pub(crate) fn unknown(&self) -> Vec<String> {
        let missing = NEEDS.iter().filter(|(given, needed, _)| self.has(given) && !self.has(needed));
        let mut lines: Vec<_> =
            missing.map(|(_, needed, result)| format!("The dump has no {needed}s, so {result}.")).collect();
        lines.dedup();

        let pods = self.observations.iter().filter(|((kind, _), _)| *kind == "Pod");
        let mut orphans = BTreeMap::<_, usize>::new();
        for owner in pods.filter_map(|(_, pod)| pod.owner.as_ref()) {
            if let Some(kind) = ["Job", "ReplicaSet", "StatefulSet"].into_iter().find(|kind| *kind == owner.kind)
                && !self.observations.contains_key(&(kind, owner.uid.clone()))
            {
                *orphans.entry(kind).or_default() += 1;
            }
        }
        lines.extend(
            orphans
                .iter()
                .map(|(kind, count)| format!("Pods whose {kind} is not in the dump are not judged: {count}.")),
        );
        let spoiled = self.spoiled.iter().filter(|kind| self.has(kind));
        lines.extend(
            spoiled.map(|kind| format!("Some {kind}s may be unreadable, so none counts as absent or timed out.")),
        );
        lines
    }
}
