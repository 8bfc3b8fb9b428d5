//! Objects that were captured from real clusters. They have nothing to do with each other.

use muster_api::v1::{ListMachineHealthPoliciesRequest, ListMachineSetsRequest};
use muster_sandbox::machines::OPENSHIFT;
use serde_json::{Value, json};

use super::{Crds, upstream};
use crate::harness::Lab;

fn captured(folder: &str) -> impl Iterator<Item = Value> {
    let files = std::fs::read_dir(upstream("captured").join(folder)).unwrap();
    files.map(|file| serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap())
}

#[tokio::test]
#[ignore = "needs MUSTER_UPSTREAM_DIR"]
async fn captured_objects_load_with_no_wrong_link() {
    let mut lab = Lab::prepare().await;
    lab.install(Crds::Real, OPENSHIFT).await;
    lab.add_namespace("openshift-machine-api").await;
    // It would delete the Machines, whose owners were not captured.
    lab.cluster.programs()[0].kill();
    for mut object in ["nodes", "machines", "machinesets", "machinehealthchecks"].into_iter().flat_map(captured) {
        if object["kind"].is_null() {
            (object["apiVersion"], object["kind"]) = (json!("v1"), json!("Node"));
        }
        object["metadata"].as_object_mut().unwrap().retain(|key, _| key != "resourceVersion" && key != "uid");
        lab.create(&object).await;
    }
    lab.start_all().await;

    // Each Machine names a Node that is not here, and so has that one and no other.
    let machines = lab.machines_where("source.kind = Machine AND phase = RUNNING AND reason = NodeDeleted", 6).await;
    for object in captured("machines") {
        let machine = machines.iter().find(|machine| object["metadata"]["name"] == machine.name).unwrap();
        assert_eq!(
            (json!(machine.node.as_ref().unwrap().uid), &machine.host),
            (object["status"]["nodeRef"]["uid"].clone(), &None)
        );
    }
    lab.machines_where("source.kind = Node AND health = HEALTHY", 4).await;
    let sets = lab.health().list_machine_sets(ListMachineSetsRequest::default()).await.unwrap().into_inner();
    assert_eq!(sets.machine_sets.iter().map(|set| (set.replicas, set.machine_count)).collect::<Vec<_>>(), [(1, 0); 3]);
    let checks = lab
        .health()
        .list_machine_health_policies(ListMachineHealthPoliciesRequest::default())
        .await
        .unwrap()
        .into_inner();
    let check = &checks.machine_health_policies[0];
    assert_eq!((check.selector.as_str(), check.machine_count), ("machine.openshift.io/interruptible-instance=", 0));
    assert_eq!(checks.freshness.unwrap().problems, [""; 0]);
}
