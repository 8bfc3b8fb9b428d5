//! Muster writes only to what is its own, and only once it has committed that it will.

use muster_api::{
    Time,
    v1::{Machine, retry},
};
use serde_json::Value;

use crate::{
    checker::Checker,
    object::{BUILD_LABEL, ObjectHistory, Version, consumer_machine, is_deleting, text},
    record::{Body, Record},
    violation::{Invariant, Violation},
};

/// One of Muster's writes, and all that was committed before it.
struct Write<'a> {
    checker: &'a Checker,
    object: &'a ObjectHistory,
    before: Option<&'a Value>,
    version: &'a Version,
}

pub(crate) fn forbidden_writes(checker: &Checker) -> Vec<Violation> {
    let mut found = Vec::new();
    for object in checker.objects.values() {
        for (index, version) in object.versions.iter().enumerate().filter(|(_, version)| version.by_muster) {
            let before = index.checked_sub(1).map(|earlier| &*object.versions[earlier].json);
            if let Err(why) = (Write { checker, object, before, version }).check() {
                found.push(
                    Invariant::WritesOnlyItsOwn.broken(format!("Muster wrote to {object} at {}: {why}", version.at)),
                );
            }
        }
    }
    found
}

impl Write<'_> {
    fn check(&self) -> Result<(), &'static str> {
        let is_managed = self.checker.setup.managed_namespaces.iter().any(|name| name == self.object.namespace());
        let (is_right, otherwise) = match self.object.kind() {
            "Node" => (self.is_own_node(self.object), "no machine of its own had that Node"),
            "Pod" if self.is_eviction() => return Ok(()),
            "Lease" => (self.is_effect_mark(), "it was not a mark on Muster's own Lease, or nothing is managed"),
            _ if !is_managed => return Err("its namespace is not managed"),
            "Job" if self.object.repeated_build().is_some() => (self.is_own_copy(), "no retry called for that"),
            "Job" => (self.is_own_job(), "no build called for that"),
            "Deployment" => (self.is_scaling(), "its pool was not managed, or more than its replicas changed"),
            "Pod" => (self.is_chosen_pod(), "its worker had not been chosen to go"),
            "BareMetalHost" if self.wipes_held_host() => {
                return Err("it was paused, detached, in servicing or offline");
            }
            "BareMetalHost" => (self.is_own_host(), "it was another's, or no machine called for that"),
            _ => return Err("it has no business with that kind"),
        };
        is_right.then_some(()).ok_or(otherwise)
    }

    fn latest(&self) -> Time {
        self.version.at + self.checker.tolerance()
    }

    fn committed(&self) -> impl Iterator<Item = &Record> {
        self.checker.records.values().flatten().filter(|record| record.at <= self.latest())
    }

    fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.committed().filter_map(|record| match &record.body {
            Body::Machine(machine) if machine.managed => Some(&**machine),
            _ => None,
        })
    }

    /// Whether the write only marks Muster's own Lease, which it may do if it manages anything.
    fn is_effect_mark(&self) -> bool {
        let lease = &self.version.json;
        let annotations = lease["metadata"]["annotations"].as_object();
        let has_only_marks = annotations.is_some_and(|all| all.keys().all(|key| key.starts_with("muster.dev/")));
        let is_own = self.object.name().contains("-effects") && lease["spec"]["holderIdentity"].is_null();
        is_own && has_only_marks && !self.checker.setup.managed_namespaces.is_empty()
    }

    fn is_own_job(&self) -> bool {
        let (job, uid) = (&self.version.json, self.object.uid());
        let versions = self.checker.versions_of("build", self.object.label(BUILD_LABEL).unwrap_or_default());
        let mut builds = versions
            .iter()
            .filter(|build| build.at <= self.latest() && build.managed && build.name == self.object.name());
        let never_ran = self.object.states().all(|json| json["spec"]["suspend"] == true);
        builds.any(|build| match () {
            () if self.version.deleted || is_deleting(job) => {
                if build.is_about(uid) {
                    !build.is_live()
                } else {
                    never_ran
                }
            }
            () if job["spec"]["suspend"] == true => self.before.is_none(),
            () => build.is_about(uid),
        })
    }

    /// A copy is made suspended, is let run only once its UID is stored, and is removed only if it never ran.
    fn is_own_copy(&self) -> bool {
        let job = &self.version.json;
        let versions = self.checker.versions_of("build", self.object.repeated_build().unwrap_or_default());
        let mut retries =
            versions.iter().filter(|build| build.at <= self.latest()).filter_map(|build| match &build.body {
                Body::Build(build) => build.retry.as_ref(),
                _ => None,
            });
        let never_ran = self.object.states().all(|json| json["spec"]["suspend"] == true);
        retries.any(|retry| match () {
            () if self.version.deleted || is_deleting(job) => never_ran,
            () if job["spec"]["suspend"] == true => self.before.is_none() && retry.phase() == retry::Phase::Starting,
            () => retry.copy.as_ref().is_some_and(|copy| copy.uid == self.object.uid()),
        })
    }

    fn is_scaling(&self) -> bool {
        let without_replicas = |json: &Value| {
            let mut spec = json["spec"].clone();
            spec["replicas"].take();
            spec
        };
        !self.version.deleted
            && self.before.map(without_replicas) == Some(without_replicas(&self.version.json))
            && self.committed().any(|pool| pool.managed && pool.is_about(self.object.uid()))
    }

    fn is_chosen_pod(&self) -> bool {
        self.committed().filter(|record| record.managed && record.is_about(self.object.uid())).any(
            |record| matches!(&record.body, Body::Worker(worker) if worker.stop.is_some() || worker.replace_time.is_some()),
        )
    }

    fn is_eviction(&self) -> bool {
        let name = text(&self.version.json, "/spec/nodeName");
        let is_drained = |machine: &Machine| {
            machine.deletion.is_some() && machine.node.as_ref().is_some_and(|node| node.name == name)
        };
        (self.version.deleted || is_deleting(&self.version.json)) && self.machines().any(is_drained)
    }

    /// A Node is Muster's own if it has the name of a host that Muster has claimed, and a machine names that very Node.
    fn is_own_node(&self, node: &ObjectHistory) -> bool {
        let hosts = self.checker.of_kind("BareMetalHost").flat_map(ObjectHistory::states);
        let mut claimed = hosts.filter(|host| consumer_machine(host).is_some());
        let sets_provider_id = self.before.is_some_and(|before| text(before, "/spec/providerID").is_empty())
            && !text(&self.version.json, "/spec/providerID").is_empty();
        claimed.any(|host| text(host, "/status/hardware/hostname") == node.name())
            && self.machines().any(|machine| {
                machine.node.as_ref().is_some_and(|own| own.uid == node.uid())
                    && (sets_provider_id || machine.deletion.is_some())
            })
    }

    /// Whether the write takes the image from a host that someone has taken out of service.
    fn wipes_held_host(&self) -> bool {
        let (Some(before), after) = (self.before, &*self.version.json) else { return false };
        let is_wipe = !before["spec"]["image"].is_null() && after["spec"]["image"].is_null();
        let is_annotated = ["baremetalhost.metal3.io/paused", "baremetalhost.metal3.io/detached"]
            .iter()
            .any(|key| !before["metadata"]["annotations"][key].is_null());
        let is_out_of_reach =
            is_annotated || ["servicing", "detached"].contains(&text(before, "/status/operationalStatus"));
        let was_asked_for = self.machines().any(|machine| {
            consumer_machine(before) == Some(&machine.uid)
                && machine.deletion.as_ref().is_some_and(|deletion| deletion.reason != "Remediated")
        });
        is_wipe && (is_out_of_reach || (before["spec"]["online"] == false && !was_asked_for))
    }

    fn is_own_host(&self) -> bool {
        let (Some(before), after) = (self.before, &*self.version.json) else { return false };
        let holds_host = |machine: &Machine, uid| {
            machine.uid == uid && machine.host.as_ref().is_some_and(|host| host.uid == self.object.uid())
        };
        match (consumer_machine(before), consumer_machine(after)) {
            _ if self.version.deleted => false,
            (None, Some(uid)) => {
                before["spec"]["consumerRef"].is_null()
                    && before["spec"]["image"].is_null()
                    && self.machines().any(|machine| holds_host(machine, uid))
            }
            (Some(uid), next) => {
                next.is_none_or(|next| next == uid)
                    && self.machines().any(|machine| holds_host(machine, uid) && machine.deletion.is_some())
            }
            (None, None) => false,
        }
    }
}
