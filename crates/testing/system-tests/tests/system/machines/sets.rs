//! The calls that can wipe a host, and remediation.

use muster_api::{error::Fault, v1::*};
use muster_sandbox::{demo, manifests::node};
use serde_json::json;
use tonic::Response;

use super::{Crds, names, on_both_crds};
use crate::harness::{Lab, assert_refused, until_ok};

on_both_crds!(calls_list_the_hosts_that_they_wipe_and_a_set_can_be_let_go);

async fn calls_list_the_hosts_that_they_wipe_and_a_set_can_be_let_go(crds: Crds) {
    let (lab, proxy) = Lab::on_metal(crds).await;
    let mut hosts = Vec::new();
    for name in ["h1", "h2", "h3"] {
        hosts.push(lab.add_host(name, &[]).await);
    }
    let create = async |change: fn(&mut CreateMachineSetRequest, &mut MachineSet)| {
        let mut request = demo::machine_set("metal", 3);
        let mut set = request.machine_set.take().unwrap();
        change(&mut request, &mut set);
        lab.health()
            .create_machine_set(CreateMachineSetRequest { machine_set: Some(set), ..request })
            .await
            .map(Response::into_inner)
    };
    assert_refused(create(|_, set| set.template = None).await, Fault::InvalidField, "machine_set.template.image.url");
    assert_refused(
        create(|_, set| set.namespace = "other".into()).await,
        Fault::NotManaged,
        "MUSTER_MANAGE_NAMESPACES",
    );
    create(|request, _| (request.validate_only, request.request_id) = (true, "trial".into())).await.unwrap();
    assert_eq!(create(|_, _| ()).await.unwrap().uid, create(|_, _| ()).await.unwrap().uid);
    assert_refused(create(|request, _| request.request_id.clear()).await, Fault::AlreadyExists, "default/metal");
    lab.machines_where("managed = true AND health = HEALTHY", 3).await;
    lab.fleet("", |fleet| fleet.latched).await;

    lab.patch(&hosts[1], json!({"metadata": {"annotations": {"muster.dev/delete-machine": ""}}})).await;
    until_ok(async || lab.scale_set("metal", 2, true).await, |set| names(&set.affected_hosts) == ["h2"]).await;
    let (first, writes) = (lab.machine_where("host.name = h1").await, proxy.writes().len());
    let trial = DeleteMachineRequest { uid: first.uid.clone(), validate_only: true, ..Default::default() };
    assert_eq!(names(&lab.health().delete_machine(trial).await.unwrap().get_ref().affected_hosts), ["h1"]);
    let tracked = DeleteMachineRequest { name: "node-1".into(), ..Default::default() };
    assert_refused(lab.health().delete_machine(tracked).await, Fault::NotManaged, "only tracks");
    let delete = async |force, keep_hosts, validate_only| {
        let request = DeleteMachineSetRequest {
            namespace: "default".into(),
            name: "metal".into(),
            force,
            keep_hosts,
            validate_only,
            ..Default::default()
        };
        lab.health().delete_machine_set(request).await.map(Response::into_inner)
    };
    assert_refused(delete(false, false, false).await, Fault::WrongState, "set force to wipe their hosts");
    assert_eq!(names(&delete(true, false, true).await.unwrap().affected_hosts), ["h1", "h2", "h3"]);
    assert_eq!(delete(false, true, true).await.unwrap().affected_hosts, []);

    let condition = machine_health_policy::NodeCondition {
        r#type: "Ready".into(),
        status: "False".into(),
        timeout: Some(prost_types::Duration { seconds: 2, nanos: 0 }),
    };
    let policy = MachineHealthPolicy {
        namespace: "default".into(),
        name: "strict".into(),
        node_conditions: vec![condition],
        remediate: true,
        ..Default::default()
    };
    let create_policy = async |max_unhealthy: &str, validate_only| {
        let machine_health_policy = Some(MachineHealthPolicy { max_unhealthy: max_unhealthy.into(), ..policy.clone() });
        lab.health()
            .create_machine_health_policy(CreateMachineHealthPolicyRequest {
                machine_health_policy,
                validate_only,
                ..Default::default()
            })
            .await
    };
    assert_refused(create_policy("140%", false).await, Fault::InvalidField, "machine_health_policy.max_unhealthy");
    assert_eq!(names(&create_policy("1", true).await.unwrap().get_ref().affected_hosts), ["h1", "h2", "h3"]);
    lab.catch_up().await;
    assert!(proxy.writes()[writes..].iter().all(|write| write.contains("providerID")));
    lab.machines_where("managed = true AND phase = RUNNING", 3).await;

    // The first host is paused when its Node fails, and its operator would refuse to power it off.
    let paused = |value| json!({"metadata": {"annotations": {"baremetalhost.metal3.io/paused": value}}});
    lab.patch(&hosts[0], json!({"spec": {"disablePowerOff": true}})).await;
    lab.patch(&hosts[0], paused(json!(""))).await;
    create_policy("1", false).await.unwrap();
    lab.patch(&node("h1", None), json!({"status": node("h1", Some(Default::default()))["status"]["conditions"].as_array().map(|conditions| json!({"conditions": conditions}))})).await;
    let request = GetMachineSetRequest { uid: first.machine_set_uid.clone(), ..Default::default() };
    let is_held =
        |set: &Response<MachineSet>| set.get_ref().conditions.iter().any(|found| found.reason == "HostOnHold");
    until_ok(async || lab.health().get_machine_set(request.clone()).await, is_held).await;
    lab.patch(&hosts[0], paused(json!(null))).await;
    assert_eq!(lab.machine_where("phase = DELETED AND reason = Remediated").await.uid, first.uid);
    let wipe = proxy.writes().into_iter().find(|write| write.contains("\"image\":null")).unwrap();
    assert!(!wipe.contains("online"), "{wipe}");
    lab.machines_where("managed = true AND health = HEALTHY", 3).await;
    assert_eq!(lab.host_where("name = h1").await.failures[0].machine, first.name);
    let request =
        DeleteMachineHealthPolicyRequest { namespace: "default".into(), name: "strict".into(), ..Default::default() };
    assert_eq!(
        lab.health().delete_machine_health_policy(request).await.unwrap().get_ref().phase(),
        machine_health_policy::Phase::Deleted
    );

    assert_eq!(names(&lab.scale_set("metal", 2, false).await.unwrap().affected_hosts), ["h2"]);
    lab.machine_where("phase = DELETED AND reason = ScaledDown AND host.name = h2").await;
    delete(false, true, false).await.unwrap();
    lab.machines_where("phase = LOST", 2).await;
    lab.machines_where("source.kind = Node AND health = HEALTHY", 4).await;
    for host in [&hosts[0], &hosts[2]] {
        let spec = lab.spec(host).await;
        assert!(spec["consumerRef"].is_null() && spec["image"].is_object() && spec["online"] == true, "{spec}");
    }

    // Its name is free again, and the hosts that were left running are not.
    let request = GetMachineSetRequest { uid: first.machine_set_uid.clone(), ..Default::default() };
    until_ok(async || lab.health().get_machine_set(request.clone()).await, |set| set.get_ref().end_time.is_some())
        .await;
    create(|request, _| request.request_id.clear()).await.unwrap();
    lab.machines_where("reason = InsufficientResources", 2).await;
    assert_eq!(names(&delete(true, false, false).await.unwrap().affected_hosts), ["h2"]);
    lab.machines_where("reason = SetDeleted AND phase = DELETED", 3).await;
}
