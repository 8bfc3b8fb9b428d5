//! The Machines of other controllers, whose CRDs come, change and go while Muster runs.

use muster_api::{
    error::Fault,
    v1::{fleet_status::Phase, *},
};
use muster_sandbox::{
    Service,
    machines::{CLUSTER_API_1, CLUSTER_API_2, MachineState, OPENSHIFT, health_check, machine, machine_set},
    manifests::crd,
    manifests::node,
};
use serde_json::json;

use super::{Crds, on_both_crds};
use crate::harness::{Lab, assert_refused, until_ok};

on_both_crds!(
    stuck_installs_are_explained_with_cluster_api_v1beta1,
    stuck_installs_are_explained_with_cluster_api_v1beta2
);

async fn stuck_installs_are_explained_with_cluster_api_v1beta1(crds: Crds) {
    stuck_installs_are_explained(crds, CLUSTER_API_1).await;
}

async fn stuck_installs_are_explained_with_cluster_api_v1beta2(crds: Crds) {
    stuck_installs_are_explained(crds, CLUSTER_API_2).await;
}

fn status_of<'a>(fleet: &'a FleetStatus, name: &str) -> &'a str {
    &fleet.conditions.iter().find(|condition| condition.r#type == name).unwrap().status
}

async fn stuck_installs_are_explained(crds: Crds, cluster_api: &'static str) {
    let mut lab = Lab::prepare().await;
    lab.set(Service::MachineHealth, "MUSTER_BOOTSTRAP_GRACE", "3s");
    lab.set(Service::MachineHealth, "MUSTER_STALE_AFTER", "8s");
    lab.start_all().await;
    assert_eq!(lab.fleet("", |fleet| fleet.phase() == Phase::Available).await.reason, "NoMachineSets");
    let unknown = GetFleetStatusRequest { fleet: "edge".into(), ..Default::default() };
    assert_refused(lab.health().get_fleet_status(unknown).await, Fault::NotFound, "Cluster API cluster edge");

    for (api, fleet, prefix) in [(OPENSHIFT, "", "here"), (cluster_api, "edge", "there")] {
        lab.install(crds, api).await;
        let (set, name) = (lab.create(&machine_set(api, prefix, 3)).await, |suffix: &str| format!("{prefix}-{suffix}"));
        let add_node =
            async |suffix| if api == OPENSHIFT { Some(lab.create(&node(&name(suffix), None)).await) } else { None };
        lab.create(&machine(&set, &name("up"), MachineState::Running(true))).await;
        let its_node = add_node("up").await;
        let slow = lab.create(&machine(&set, &name("slow"), MachineState::Provisioned)).await;
        lab.create(&machine(&set, &name("failed"), MachineState::Failed("CreateError", "no quota"))).await;

        let stuck = lab
            .fleet(fleet, |fleet| {
                fleet.phase() == Phase::Degraded && fleet.not_running.len() == 2 && fleet.unhealthy_count == 1
            })
            .await;
        let causes: Vec<_> =
            stuck.not_running.iter().map(|machine| format!("{} {}", machine.name, machine.reason)).collect();
        assert_eq!(causes, [name("failed CreateError"), name("slow AwaitingNode")]);
        assert!(stuck.message.contains("no quota") && stuck.message.contains(&name("slow")), "{}", stuck.message);
        assert_eq!(
            ["Available", "Progressing", "Degraded", "Upgradeable", "MachinesHealthy"]
                .map(|name| status_of(&stuck, name)),
            ["False", "True", "True", "False", "False"]
        );

        lab.patch(&slow, json!({"status": machine(&set, &name("slow"), MachineState::Running(false))["status"]})).await;
        add_node("slow").await;
        lab.fleet(fleet, |fleet| fleet.latched).await;
        lab.create(&health_check(api, prefix, 2)).await;
        if let Some(its_node) = its_node {
            lab.delete(&its_node).await;
            lab.machine_where("name = here-up AND phase = RUNNING AND health = UNHEALTHY AND reason = NodeDeleted")
                .await;
        } else {
            assert_eq!(
                lab.machine_where("name = there-slow AND health = UNHEALTHY AND fleet = edge").await.policies,
                [prefix]
            );
        }
        let request =
            GetMachineHealthPolicyRequest { namespace: "default".into(), name: prefix.into(), ..Default::default() };
        let check = until_ok(
            async || lab.health().get_machine_health_policy(request.clone()).await,
            |check| check.get_ref().machine_count == 3,
        )
        .await
        .into_inner();
        assert!(check.warnings[0].starts_with("20% of 3") && !check.managed, "{check:?}");
    }
    // Two Nodes of the sandbox, and six Machines.
    lab.machines_where("", 8).await;
    // Once is enough, since it takes a while.
    if crds == Crds::Minimal && cluster_api == CLUSTER_API_2 {
        super::stale::check_reads_agree(&mut lab, 8).await;
    }

    lab.kill(Service::KubeWatcher);
    lab.restart(Service::MachineHealth);
    let stale = lab.fleet("edge", |fleet| fleet.freshness.as_ref().unwrap().stale).await;
    assert_eq!([status_of(&stale, "Available"), status_of(&stale, "MachinesHealthy")], ["True", "Unknown"]);
    assert!(
        lab.machines("")
            .await
            .unwrap()
            .machines
            .iter()
            .all(|machine| machine.health() == muster_api::v1::machine::Health::Unknown)
    );
}

#[tokio::test]
async fn crd_that_changes_version_is_followed_and_one_that_goes_ends_its_machines() {
    let mut lab = Lab::prepare().await;
    lab.install(Crds::Minimal, CLUSTER_API_1).await;
    let set = lab.create(&machine_set(CLUSTER_API_1, "workers", 1)).await;
    lab.create(&machine(&set, "first", MachineState::Running(true))).await;
    lab.start_all().await;
    let first = lab.machine_where("name = first AND health = HEALTHY").await;

    let definition = crd(CLUSTER_API_1, "Machine");
    let serving = |version: &str| {
        let (mut old, mut new) = (definition["spec"]["versions"][0].clone(), definition["spec"]["versions"][0].clone());
        (old["served"], new["storage"], new["name"]) = (json!(false), json!(false), json!(version));
        json!({"spec": {"versions": [old, new]}})
    };
    lab.patch(&definition, serving("v9")).await;
    let says_so = |list: &ListMachinesResponse| {
        list.freshness.as_ref().unwrap().problems.iter().any(|problem| problem.contains("serves v9"))
    };
    until_ok(async || lab.machines("").await, says_so).await;

    lab.patch(&definition, serving("v1beta2")).await;
    let mut second = machine(&set, "second", MachineState::Provisioned);
    second["apiVersion"] = json!(CLUSTER_API_2);
    until_ok(async || muster_sandbox::manifests::create(&lab.cluster.client, &second).await, |_| true).await;
    lab.machine_where("name = second AND phase = PROVISIONED").await;
    assert_eq!(lab.machine_where("name = first").await, first);

    lab.kill(Service::KubeWatcher);
    lab.delete(&lab.get(&definition).await.unwrap()).await;
    lab.restart(Service::KubeWatcher);
    lab.machines_where("phase = LOST AND reason = MachineVanished", 2).await;
    lab.catch_up().await;
    let request = ExplainMachineRequest { uid: first.uid, ..Default::default() };
    let explanation = lab.health().explain_machine(request).await.unwrap().into_inner().explanation.unwrap();
    let gaps: Vec<_> =
        explanation.coverage_gaps.iter().map(|gap| (gap.reason.as_str(), gap.end_time.is_some())).collect();
    assert_eq!(
        (gaps, explanation.freshness.unwrap().problems),
        (vec![("VersionChanged", true), ("KindRemoved", true)], vec![])
    );
}
