//! What the watcher would have stored, had it listed just what is in the dump.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::{
    Time,
    store::{Entry, Feed, Observation},
};
use muster_model::{KARPENTER, ObjectState, Observed, feed};
use muster_observe::{FoldContext, SOURCES};
use prost::Message;

use crate::check::dump::{Dump, Form, folder_of};

/// Given objects of the first kind, the second is needed, or else this follows.
const NEEDS: [(&str, &str, &str); 14] = [
    ("Job", "Pod", "why a build failed or waits is not known"),
    ("Job", "Node", "whether a build failed or waits because of a Node is not known"),
    ("Run", "Pod", "why a run failed is known only in the words of its engine"),
    ("Deployment", "Pod", "no workers are judged"),
    ("StatefulSet", "Pod", "no workers are judged"),
    ("DaemonSet", "Pod", "no workers are judged"),
    ("Rollout", "ReplicaSet", "the pods of Argo Rollouts are not judged"),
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
    /// Each kind, group and namespace of which the dump has objects, with the fullest form in which it has them.
    listed: BTreeMap<(&'static str, &'static str, String), Form>,
    /// Whether it was listed from a cluster just now, so that it is known to be whole.
    is_live: bool,
    /// The CRDs that the cluster is known not to have, by kind and group.
    absent: Vec<(&'static str, &'static str)>,
    spoiled: BTreeSet<&'static str>,
    time: Time,
}

impl Evidence {
    /// An object that is there more than once is folded from its oldest version to its newest.
    pub(crate) fn of(dump: &mut Dump, time: Time) -> Self {
        let (mut observations, mut listed) = (BTreeMap::<_, Observation>::new(), BTreeMap::new());
        dump.objects.sort_by_key(|object| object.version);
        for object in std::mem::take(&mut dump.objects) {
            let (kind, group) = (object.kind.stored_kind, object.group);
            dump.spoiled.extend(dump.doubted.contains(&folder_of(&object.file)).then_some(kind));
            let context = FoldContext {
                hash_key: &[],
                group,
                deleted: object.deleted,
                listed: true,
                now: time,
                annotations: &[],
            };
            match object.kind.fold(&object.json, context, &|uid| observations.get(&(kind, uid.to_owned())).cloned()) {
                Ok(folded) => {
                    let Observation { namespace, name, uid, unreadable, .. } = &folded.observation;
                    if !unreadable.is_empty() {
                        dump.unreadable.push(format!(
                            "{}: the {} {name} cannot be parsed: {unreadable}",
                            object.file, object.kind.kind
                        ));
                    }
                    let form = listed.entry((kind, group, namespace.clone())).or_insert(object.form);
                    *form = object.form.max(*form);
                    if folded.changed {
                        observations.insert((kind, uid.clone()), folded.observation);
                    }
                }
                Err(_) => {
                    let problem = "has no uid; Muster judges what `kubectl get` prints, not manifests";
                    dump.unreadable.push(format!("{}: a {} {problem}", object.file, object.kind.kind));
                    dump.spoiled.insert(kind);
                }
            }
        }
        dump.unreadable.dedup();
        Self { observations, listed, is_live: false, absent: Vec::new(), spoiled: dump.spoiled.clone(), time }
    }

    /// Says which kinds were listed in every namespace that matters, and whether the cluster has them at all.
    pub(crate) fn listed_whole(mut self, lists: Vec<(&'static str, &'static str, bool)>) -> Self {
        let (served, absent): (Vec<_>, Vec<_>) = lists.into_iter().partition(|list| list.2);
        self.listed =
            served.into_iter().map(|(kind, group, _)| ((kind, group, String::new()), Form::WholeList)).collect();
        self.is_live = true;
        self.absent = absent.into_iter().map(|(kind, group, _)| (kind, group)).collect();
        self
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.listed.keys().any(|(listed, ..)| *listed == kind)
    }

    pub(crate) fn has_in(&self, kind: &str, namespace: &str) -> bool {
        self.listed.keys().any(|listed| listed.0 == kind && (listed.2 == namespace || listed.2.is_empty()))
    }

    /// Whether the objects of a kind in a namespace came in a list, and not one by one.
    pub(crate) fn has_list_in(&self, kind: &str, namespace: &str) -> bool {
        let mut lists = self.listed.iter().filter(|(_, form)| **form != Form::Bare).map(|(list, _)| list);
        lists.any(|list| list.0 == kind && (list.2 == namespace || list.2.is_empty()))
    }

    /// The form of a kind's objects, in the namespace where that says least. `None` if the dump has none.
    pub(crate) fn form(&self, kind: &str) -> Option<Form> {
        self.listed.iter().filter(|(list, _)| list.0 == kind).map(|(_, form)| *form).min()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_live
    }

    pub(crate) fn objects<T: ObjectState>(&self) -> impl Iterator<Item = Observed<T>> {
        let of_kind = self.observations.iter().filter(|((kind, _), _)| *kind == T::KIND);
        of_kind.filter_map(|(_, observation)| Observed::decode(&observation.encode_to_vec()))
    }

    pub(crate) fn names<T: ObjectState>(&self) -> BTreeSet<String> {
        self.objects::<T>().map(|object| object.name.clone()).collect()
    }

    /// The observations, and a feed for each list but those of the `unproven` kinds. What has no feed is unknown to
    /// the rules, as it is when they are blind.
    pub(crate) fn entries(&self, unproven: &[&str]) -> Vec<Entry> {
        let feed = |kind: &str, group: &str, namespace: &str, version: &str| {
            let confirmed_through = Some(self.time).filter(|_| !self.spoiled.contains(kind));
            let [kind, group, namespace, version] = [kind, group, namespace, version].map(str::to_owned);
            feed::entry(&Feed { kind, group, namespace, version, confirmed_through, ..Feed::default() })
        };
        let proven = self.listed.keys().filter(|(kind, ..)| !unproven.contains(kind));
        let feeds = proven.map(|(kind, group, namespace)| feed(kind, group, namespace, "v1"));
        // With no Machine at all, Nodes are judged by themselves instead of waiting for their Machines.
        let machine_groups = SOURCES.iter().filter(|kind| kind.stored_kind == "Machine").flat_map(|kind| kind.groups);
        let unused = machine_groups
            .filter(|group| self.listed.keys().all(|listed| (listed.0, listed.1) != ("Machine", **group)));
        let observations =
            self.observations.iter().map(|((kind, _), observation)| feed::observation_entry(kind, observation));
        // A pod whose run is not in a dump is judged by itself.
        let run_groups =
            SOURCES.iter().filter(|kind| kind.stored_kind == "Run" && !self.is_live).flat_map(|kind| kind.groups);
        let absent = unused.map(|group| ("Machine", *group)).chain(run_groups.map(|group| ("Run", *group)));
        let absent: BTreeSet<_> = absent.chain(self.absent.iter().copied()).collect();
        feeds.chain(absent.into_iter().map(|(kind, group)| feed(kind, group, "", ""))).chain(observations).collect()
    }

    /// What is missing that matters, in sentences.
    pub(crate) fn unknown(&self) -> Vec<String> {
        // NodeClaims are stored as Machines, but have no sets and no health checks.
        let is_given = |kind| self.listed.keys().any(|(listed, group, _)| *listed == kind && *group != KARPENTER);
        let missing = NEEDS.iter().filter(|(given, needed, _)| is_given(*given) && !self.has(needed));
        let mut lines: Vec<_> =
            missing.map(|(_, needed, result)| format!("The dump has no {needed}s, so {result}.")).collect();
        lines.dedup();

        let pods = self.observations.iter().filter(|((kind, _), _)| *kind == "Pod");
        let mut orphans = BTreeMap::<_, usize>::new();
        for (_, pod) in pods {
            for (group, kind) in
                [("batch", "Job"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("apps", "DaemonSet")]
            {
                if let Some(owner) = pod.owner_in(group, kind)
                    && !self.observations.contains_key(&(kind, owner.uid.clone()))
                {
                    *orphans.entry(kind).or_default() += 1;
                }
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
