//! `ListTimeline`, as the gateway and the command line merge it.

use jiff::Timestamp;

use super::*;

/// Each entry as its record's name and its phase, or its Event's reason. Oldest first.
fn story(timeline: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        let what = entry.pointer("/event/reason").or(entry.pointer("/transition/phase")).unwrap();
        format!("{} {}", entry["name"].as_str().unwrap_or_default(), what.as_str().unwrap())
    };
    timeline["entries"].as_array().into_iter().flatten().rev().map(line).collect()
}

#[tokio::test]
async fn the_timeline_has_phases_rollouts_cordons_and_events_by_period_namespace_and_node() {
    let lab = Lab::start().await;
    let gateway = lab.gateway(&[]).await;
    let timeline = async |query: &str| get(&gateway, &format!("/v1/timeline?page_size=1000&{query}")).await;
    lab.add_namespace("other").await;
    let mut job = manifests::job("broken", &[("run-for", "1s"), ("exit-code", "1")]);
    job["metadata"]["namespace"] = json!("other");
    job["spec"]["template"]["spec"]["nodeName"] = json!("node-2");
    let job = lab.create(&job).await;
    lab.create(&manifests::workload("Deployment", "web", 1, &[])).await;
    lab.build("broken", "FAILED").await;
    lab.rollouts_where("phase = COMPLETE", 1).await;
    let long_ago = Timestamp::now() - std::time::Duration::from_secs(1800);
    lab.create(&manifests::event(&job, "Warning", "Omen", "it will fail", long_ago)).await;
    lab.patch(&manifests::node("node-2", None), json!({"spec": {"unschedulable": true}})).await;

    let is_whole = |all: &Value| all.to_string().contains("Omen") && all.to_string().contains("ordon");
    let all = until(async || timeline("").await, is_whole).await;
    for kind in ["build", "worker", "rollout", "machine"] {
        assert!(texts(&all["entries"], "/kind").contains(&kind), "{kind}: {:?}", story(&all));
    }
    assert!(texts(&all["entries"], "/position").is_sorted_by(|newer, older| newer > older));

    let of_other = story(&timeline("namespace=other").await);
    assert!(of_other.iter().all(|line| line.starts_with("broken ")) && of_other.contains(&"broken FAILED".into()));
    let on_node = timeline("node=node-2").await;
    assert!(texts(&on_node["entries"], "/node").iter().all(|node| *node == "node-2"));
    assert!(story(&on_node).contains(&"broken FAILED".into()) && on_node.to_string().contains("ordon"));
    let trouble = timeline("least_weight=TROUBLE").await;
    assert!(texts(&trouble["entries"], "/name").iter().all(|name| *name == "broken"), "{:?}", story(&trouble));
    let until_then = long_ago + std::time::Duration::from_secs(60);
    assert_eq!(story(&timeline(&format!("until={until_then}")).await), ["broken Omen"]);
    assert!(!story(&timeline(&format!("since={until_then}")).await).contains(&"broken Omen".into()));

    // Small pages of the three services lose nothing and repeat nothing.
    let (mut positions, mut token) = (Vec::new(), String::new());
    while positions.is_empty() || !token.is_empty() {
        let url = format!("{}/v1/timeline?page_size=3", gateway.grpc.url());
        let page = curl(&url, &["--get", "--data-urlencode", &format!("page_token={token}")]).await.json();
        positions.extend(texts(&page["entries"], "/position").into_iter().map(str::to_owned));
        token = page["nextPageToken"].as_str().unwrap_or_default().to_owned();
    }
    assert!(positions.is_sorted_by(|newer, older| newer > older));
    assert!(texts(&all["entries"], "/position").iter().all(|position| positions.iter().any(|it| it == position)));

    lab.muster("timeline -A --since 1h").await.says(0, &["broken", "FAILED", "it will fail", "web", "node-2"]);
    let early = lab.muster("timeline -A --since 1h --until 20m").await.says(0, &["it will fail"]);
    assert!(!early.out.contains("FAILED"), "{early:?}");
}

#[tokio::test]
async fn pages_show_lasting_trouble_on_a_node_and_say_what_they_could_not_ask() {
    let mut lab = Lab::start().await;
    let gateway = lab.gateway(&[]).await;
    let page = async |path: &str| curl(&format!("{}{path}", gateway.grpc.url()), &[]).await.body;
    let stuck = [("waiting", "ImagePullBackOff")];
    for mut manifest in [manifests::job("held-up", &stuck), manifests::workload("Deployment", "web", 1, &stuck)] {
        manifest["spec"]["template"]["spec"]["nodeName"] = json!("node-2");
        lab.create(&manifest).await;
    }
    let build = lab.build_where("reason = ImagePullBackOff").await.uid;
    let worker = lab.workers_where("reason = ImagePullBackOff", 1).await.remove(0).uid;
    // No entry can be in a period that is still to come.
    let [since, until] = [1, 2].map(|hours| Timestamp::now() + jiff::SignedDuration::from_hours(hours));
    for (node, expected) in [("node-2", true), ("node-1", false)] {
        let timeline = page(&format!("/timeline?node={node}&since={since}&until={until}")).await;
        assert_eq!([&build, &worker].map(|uid| timeline.contains(uid)), [expected; 2], "{timeline}");
    }

    let idle = lab.machines("name = node-1").await.unwrap().machines.remove(0).uid;
    lab.kill(Service::BuildTracker);
    let machine = page(&format!("/machines/{idle}")).await;
    assert!(machine.contains("build-tracker does not answer") && !machine.contains("No build or worker"), "{machine}");
    let action = curl(&format!("{}/builds/{build}/retry", gateway.grpc.url()), &["--data", ""]).await.body;
    assert!(action.contains("may have taken effect") && !action.contains("data-live"), "{action}");
}

#[tokio::test]
async fn clusters_that_share_a_database_are_picked_or_listed_together() {
    let mut lab = Lab::start().await;
    lab.create(&manifests::job("at-home", &[("run-for", "0s"), ("exit-code", "1")])).await;
    let build = lab.build("at-home", "FAILED").await;
    // The same API server then stands for a second cluster, in which that Job never was.
    let mut away = [Service::KubeWatcher, Service::BuildTracker].map(|service| lab.another(service));
    lab.delete(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "at-home", "uid": build.source.unwrap().uid}})).await;
    lab.kill(Service::KubeWatcher);
    lab.create(&manifests::job("on-mars", &[("run-for", "0s"), ("exit-code", "1")])).await;
    for replica in &mut away {
        replica.program.command.env("MUSTER_CLUSTER", "mars");
        replica.program.start().unwrap();
    }

    let gateway = lab.gateway(&[]).await;
    let problems = async || get(&gateway, "/v1/problems?cluster=*").await["problems"].take();
    let both = until(problems, |problems| texts(problems, "/name").contains(&"on-mars")).await;
    assert!(texts(&both, "/name").contains(&"at-home") && texts(&both, "/cluster").contains(&"mars"), "{both}");
    assert_eq!(texts(&get(&gateway, "/v1/builds?cluster=mars").await["builds"], "/name"), ["on-mars"]);
    assert_eq!(texts(&get(&gateway, "/v1/builds").await["builds"], "/name"), ["at-home"]);
    let page = curl(&format!("{}/builds?cluster=*", gateway.grpc.url()), &[]).await.body;
    assert!(page.contains("at-home") && page.contains("?cluster=mars\""), "{page}");
    lab.muster("get builds --all-clusters").await.says(0, &["CLUSTER", "at-home", "mars", "on-mars"]);
}
