//! Claiming and releasing hosts, with machine-health killed between the steps.

use muster_api::v1::{ExplainMachineRequest, machine::Phase};
use muster_sandbox::{
    Service, machines,
    manifests::{node, workload},
};
use serde_json::json;

use super::{Crds, on_both_crds};
use crate::harness::{Lab, Proxy, ProxyFault, until};

on_both_crds!(
    machine_claims_one_host_and_releases_it_in_order_though_killed_at_every_write,
    machine_fails_when_its_host_is_taken_away_and_other_claims_are_untouched,
    machine_waits_for_a_host_loses_a_race_and_goes_first_in_a_scale_down
);

/// Kills machine-health as it sends each write, and lets the write land after its death, until a machine matches.
async fn kill_at_every_write(lab: &mut Lab, proxy: &Proxy, filter: &str) {
    loop {
        proxy.set(ProxyFault::Hold { method: "*", after: false });
        lab.restart(Service::MachineHealth);
        let look =
            async || (proxy.has_injected(), lab.machines(filter).await.is_ok_and(|list| !list.machines.is_empty()));
        if !until(look, |(struck, done)| *struck || *done).await.0 {
            return proxy.set(ProxyFault::None);
        }
        lab.kill(Service::MachineHealth);
        proxy.release().await;
    }
}

/// What the writes that succeeded did, with repeats left out.
fn steps(proxy: &Proxy) -> Vec<&'static str> {
    let kinds = [
        ("\"consumerRef\":{", "claim"),
        ("providerID", "provider ID"),
        ("unschedulable", "cordon"),
        ("/eviction", "evict"),
        ("muster.dev/drained", "drained"),
        ("\"image\":null", "wipe"),
        ("DELETE /api/v1/nodes", "delete Node"),
        ("\"consumerRef\":null", "unclaim"),
    ];
    let writes = proxy.writes();
    let done = writes.iter().filter(|write| write.starts_with('2'));
    let mut steps: Vec<_> =
        done.map(|write| kinds.iter().find(|(words, _)| write.contains(words)).expect(write).1).collect();
    steps.dedup();
    steps
}

async fn machine_claims_one_host_and_releases_it_in_order_though_killed_at_every_write(crds: Crds) {
    let (mut lab, proxy) = Lab::on_metal(crds).await;
    let (host, spare) = (lab.add_host("h1", &[("takes", "1h")]).await, lab.add_host("h2", &[]).await);
    let untouched = lab.get(&spare).await;

    // Killed once with its choice stored and nothing sent, and then with the claim on its way.
    proxy.set(ProxyFault::RefuseAll);
    lab.create_set("metal", 1).await;
    lab.machine_where("reason = ClaimingHost AND reconcile_error != ''").await;
    lab.kill(Service::MachineHealth);
    kill_at_every_write(&mut lab, &proxy, "managed = true AND reason = Provisioning").await;
    let machine = lab.machine_where("managed = true").await;
    assert_eq!((machine.phase(), machine.provider_id.as_str()), (Phase::Provisioning, ""));
    let spec = lab.spec(&host).await;
    let claim = json!({"apiVersion": "muster.dev/v1", "kind": "Machine", "namespace": "default", "name": machine.name, "uid": machine.uid});
    assert_eq!(
        (&spec["consumerRef"], &spec["online"], &spec["userData"]["name"]),
        (&claim, &json!(true), &json!("join"))
    );
    assert_eq!(spec["image"]["url"], "https://images.example/os.qcow2");

    lab.patch(&host, json!({"metadata": {"annotations": {"sandbox.muster.dev/takes": "1s"}}})).await;
    let machine = lab.machine_where("managed = true AND phase = RUNNING AND health = HEALTHY").await;
    let provider_id = format!("baremetalhost:///default/h1/{}", host["metadata"]["uid"].as_str().unwrap());
    let its_node = lab.when_set(&node("h1", None), "/spec/providerID").await;
    assert_eq!(
        (machine.provider_id.as_str(), &its_node["spec"]["providerID"]),
        (provider_id.as_str(), &json!(provider_id))
    );
    assert_eq!(machine.addresses[0].address, its_node["status"]["addresses"][0]["address"]);
    lab.machines_where("", 3).await;

    // In a steady state nothing is written, not even by a new leader.
    lab.catch_up().await;
    let before = proxy.writes();
    lab.restart(Service::MachineHealth);
    lab.catch_up().await;
    lab.catch_up().await;
    assert_eq!(proxy.writes(), before);

    let mut guarded = workload("StatefulSet", "db", 1, &[]);
    guarded["spec"]["template"]["spec"]["nodeName"] = json!("h1");
    let pod = lab.running_pods(&lab.create(&guarded).await).await.remove(0);
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}});
    let budget = lab.create(&budget).await;
    lab.delete_machine(&machine).await;
    let blocked = lab.machine_where("reason = Draining AND reconcile_error != ''").await;
    assert!(
        blocked.message.contains("default/db-0 cannot be evicted") && blocked.message.contains("disruption budget"),
        "{blocked:?}"
    );
    assert!(
        lab.spec(&host).await["image"].is_object()
            && lab.get(&pod).await.unwrap()["metadata"]["deletionTimestamp"].is_null()
    );

    lab.kill(Service::MachineHealth);
    lab.patch(&guarded, json!({"spec": {"template": {"spec": {"nodeName": "node-1"}}, "updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}})).await;
    lab.delete(&budget).await;
    kill_at_every_write(&mut lab, &proxy, "phase = DELETED").await;
    assert_eq!(steps(&proxy), ["claim", "provider ID", "cordon", "evict", "drained", "wipe", "delete Node", "unclaim"]);
    assert_eq!(
        (lab.spec(&host).await, lab.get(&its_node).await, lab.get(&spare).await),
        (host["spec"].clone(), None, untouched)
    );
    lab.machines_where("", 3).await;

    let request = ExplainMachineRequest { uid: machine.uid, ..Default::default() };
    let history = lab.health().explain_machine(request).await.unwrap().into_inner().explanation.unwrap().transitions;
    let mut phases: Vec<_> = history.iter().map(|transition| transition.phase.as_str()).collect();
    phases.dedup();
    assert_eq!(phases, ["PROVISIONING", "PROVISIONED", "RUNNING", "DELETING", "DELETED"]);
}

async fn machine_fails_when_its_host_is_taken_away_and_other_claims_are_untouched(crds: Crds) {
    let (mut lab, proxy) = Lab::on_metal(crds).await;
    let mut hosts = Vec::new();
    for name in ["deleted", "deprovisioned", "replaced", "taken"] {
        hosts.push(lab.add_host(name, &[]).await);
    }
    let [deleted, deprovisioned, replaced, taken] = &hosts[..] else { unreachable!() };
    lab.create_set("metal", 4).await;
    lab.machines_where("managed = true AND phase = RUNNING", 4).await;
    let old_node = lab.when_set(&node("replaced", None), "/spec/providerID").await;

    let theirs = json!({"apiVersion": "other.example/v1", "kind": "Metal3Machine", "namespace": "default", "name": "theirs", "uid": "theirs"});
    lab.patch(taken, json!({"spec": {"consumerRef": theirs}})).await;
    lab.patch(deprovisioned, json!({"spec": {"image": null}})).await;
    lab.delete(deleted).await;
    lab.kill(Service::MachineHealth);
    lab.delete(replaced).await;
    lab.create(&machines::host("replaced", &[])).await;
    lab.restart(Service::MachineHealth);
    let mut failed = Vec::new();
    for (host, reason) in [
        ("deleted", "HostDeleted"),
        ("deprovisioned", "HostDeprovisioned"),
        ("replaced", "HostReplaced"),
        ("taken", "HostTaken"),
    ] {
        let machine = lab.machine_where(&format!("host.name = {host} AND phase = FAILED AND reason = {reason}")).await;
        assert_eq!((machine.addresses.len(), machine.node.as_ref().map(|node| node.name.as_str())), (0, Some(host)));
        failed.push(machine);
    }

    lab.scale_set("metal", 5, false).await.unwrap();
    let new = lab.machine_where("host.name = replaced AND phase = RUNNING").await;
    assert_eq!(json!(new.node.unwrap().uid), old_node["metadata"]["uid"]);

    let before = lab.get(taken).await;
    for machine in &failed {
        let wiped = lab.delete_machine(machine).await.affected_hosts;
        assert_eq!(wiped.len(), usize::from(machine.reason == "HostDeprovisioned"), "{machine:?}");
    }
    lab.machines_where("managed = true AND phase = DELETED", 4).await;
    assert_eq!((lab.get(taken).await, lab.spec(deprovisioned).await["consumerRef"].is_null()), (before, true));
    assert!(lab.get(&old_node).await.is_some() && lab.get(&node("taken", None)).await.is_some());
    assert_eq!(
        proxy.writes().iter().filter(|write| write.starts_with('2') && write.contains("/baremetalhosts/taken")).count(),
        1
    );
}

async fn machine_waits_for_a_host_loses_a_race_and_goes_first_in_a_scale_down(crds: Crds) {
    let (lab, proxy) = Lab::on_metal(crds).await;
    // A claim from before a restore of the database.
    let mut orphan = machines::host("orphan", &[]);
    orphan["spec"]["consumerRef"] =
        json!({"apiVersion": "muster.dev/v1", "kind": "Machine", "name": "metal-00000", "uid": "forgotten"});
    orphan["spec"]["image"] = json!({"url": "https://images.example/old.qcow2"});
    let orphan = lab.create(&orphan).await;
    lab.host_where("reason = OrphanedClaim AND state = provisioned").await;
    lab.create_set("metal", 2).await;
    lab.machines_where("phase = PROVISIONING AND reason = InsufficientResources", 2).await;

    proxy.set(ProxyFault::Hold { method: "PATCH", after: false });
    let contested = lab.add_host("contested", &[]).await;
    proxy.until_injected(1).await;
    let theirs = json!({"kind": "Metal3Machine", "name": "theirs"});
    lab.patch(&contested, json!({"spec": {"consumerRef": theirs}})).await;
    proxy.release().await;
    lab.machines_where("reason = InsufficientResources", 2).await;
    let spec = lab.spec(&contested).await;
    assert_eq!((&spec["consumerRef"], spec["image"].is_null()), (&theirs, true));

    // Its Node has a provider ID of the older form, with no UID, and no address in common.
    let mut older = node("older", None);
    older["spec"]["providerID"] = json!("baremetalhost:///default/h1");
    lab.create(&machines::host("h1", &[("no-node", "")])).await;
    lab.machine_where("host.name = h1 AND phase = PROVISIONED").await;
    lab.machine_where("reason = InsufficientResources").await;
    lab.create(&older).await;
    lab.machine_where("host.name = h1 AND node.name = older AND phase = RUNNING").await;

    let blank = lab.create(&machines::host("h2", &[("takes", "1h")])).await;
    let stuck = lab.machine_where("host.name = h2 AND reason = Provisioning").await;
    lab.scale_set("metal", 4, false).await.unwrap();
    lab.machines_where("reason = InsufficientResources", 2).await;
    assert_eq!(lab.scale_set("metal", 2, false).await.unwrap().affected_hosts, []);
    assert!(lab.machines_where("phase = DELETED", 2).await.iter().all(|machine| machine.host.is_none()));

    lab.patch(&blank, json!({"metadata": {"annotations": {"sandbox.muster.dev/hold": ""}}})).await;
    lab.patch(&blank, json!({"status": null})).await;
    lab.delete_machine(&stuck).await;
    lab.machines_where("phase = DELETED", 3).await;
    assert_eq!((lab.spec(&blank).await, lab.spec(&orphan).await), (blank["spec"].clone(), orphan["spec"].clone()));
    assert_eq!(lab.spec(&older).await["providerID"], "baremetalhost:///default/h1");
}
