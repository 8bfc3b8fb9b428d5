//! Karpenter launches Nodes and replaces those that have drifted. The cluster autoscaler adds one and scales it down.

use serde_json::json;

use super::actor::{Actor, custom_object};
use crate::cluster::Path;

pub(super) async fn add_and_take_nodes(mut actor: Actor) {
    let [first, second, third] = [actor.fork(), actor.fork(), actor.fork()];
    tokio::join!(claim_nodes(first, "k0"), claim_nodes(second, "k1"), scale_down(third, "elastic"));
}

fn taint(actor: &Actor, node: &Path, key: &str) {
    actor.etcd(|etcd| etcd.update(node, |node| node["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}])));
}

/// The lives of the NodeClaims of one name.
async fn claim_nodes(mut actor: Actor, name: &str) {
    let node = Path::new("Node", "", name);
    for _ in 0..2 {
        actor.wait_up_to(4).await;
        let launched = actor.condition("Launched", "True", "Launched");
        let status = json!({"providerID": format!("sandbox://{name}"), "conditions": [launched]});
        let mut claim = custom_object("NodeClaim", name, status);
        claim["metadata"]["finalizers"] = json!(["karpenter.sh/termination"]);
        actor.etcd(|etcd| etcd.create(claim.clone()));
        actor.wait_up_to(4).await;
        actor.add_node(name, false);
        actor.wait_up_to(2).await;
        actor.patch(&claim, &json!({"status": {"nodeName": name}}));
        actor.wait_up_to(9).await;
        if actor.random.u8(..4) == 0 {
            return;
        }
        let drifted = actor.condition("DisruptionReason", "True", "Drifted");
        actor.patch(&claim, &json!({"status": {"conditions": [launched, drifted]}}));
        taint(&actor, &node, "karpenter.sh/disrupted");
        actor.etcd(|etcd| etcd.delete(&Path::of(&claim)));
        actor.wait_up_to(4).await;
        actor.etcd(|etcd| [&node, &Path::of(&claim)].map(|path| etcd.remove(path)));
    }
}

async fn scale_down(mut actor: Actor, name: &str) {
    let node = Path::new("Node", "", name);
    for _ in 0..2 {
        actor.wait_up_to(5).await;
        actor.add_node(name, false);
        actor.wait_up_to(14).await;
        taint(&actor, &node, "ToBeDeletedByClusterAutoscaler");
        actor.wait_up_to(3).await;
        actor.etcd(|etcd| etcd.remove(&node));
    }
}
