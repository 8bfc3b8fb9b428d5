//! A small cluster with something going on in it.

pub mod past;

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams},
};
use muster_api::v1::{CreateMachineSetRequest, HostImage, HostTemplate, MachineSet};
use serde_json::{Value, json};

use crate::{
    machines::{self, CLUSTER_API_1, METAL3, MachineState},
    manifests::{MISSING_TAG, Script, api_of, create, cron_job, job, node, workload},
    pipelines,
};

const BUILD_EVERY: Duration = Duration::from_secs(20);

const TEST_LOG: &str = "\
Fetching dependencies with NPM_TOKEN=not-a-real-token-0123456789
Running 118 tests
ok      account_can_sign_in
ok      basket_keeps_its_items
FAILED  basket_total_includes_tax: expected 12.10, got 12.00
FAILED  invoice_total_includes_tax: expected 121.00, got 120.00
ok      search_finds_a_product
116 passed, 2 failed
Uploading the report
Cleaning up
";

/// The builds, in turn: a series, its team, and what its container does.
const BUILDS: [(&str, &str, Script<'_>); 3] = [
    ("compile", "infra", &[("run-for", "3s")]),
    (
        "unit-tests",
        "web",
        &[("run-for", "1s"), ("exit-code", "3"), ("exit-message", "2 of 118 tests failed"), ("log", TEST_LOG)],
    ),
    ("link", "infra", &[("run-for", "2s"), ("exit-code", "137"), ("exit-reason", "OOMKilled")]),
];

/// Two Nodes, without which no pod would run.
pub async fn add_nodes(client: &Client) -> anyhow::Result<()> {
    create(client, &node("node-1", None)).await?;
    create(client, &node("node-2", None)).await.map(drop)
}

/// A sick Node, a pool, a build that is stuck, and one build of each series.
pub async fn populate(client: &Client) -> anyhow::Result<()> {
    let stuck = job("publish", &[("mount-error", r#"secret "registry-login" not found"#)]);
    let cluster = [node("node-3", Some(Duration::from_secs(600))), workload("Deployment", "queue", 3, &[]), stuck];
    for manifest in cluster.into_iter().chain((0..BUILDS.len()).map(build)) {
        create(client, &manifest).await?;
    }
    Ok(())
}

/// A schedule, and a pipeline whose second task fails. This returns when the pipeline has ended.
pub async fn add_pipeline(client: &Client) -> anyhow::Result<()> {
    create(client, &cron_job("backup", "*/5 * * * *", &[])).await?;
    pipelines::install(client).await?;
    let failing =
        [("run-for", "1s"), ("exit-code", "1"), ("log", "Scanning 214 packages\nERROR libxml 2.9 has a known flaw\n")];
    pipelines::run(client, "release", &[("fetch", &[("run-for", "0s")]), ("scan", &failing), ("deploy", &[])])
        .await
        .map(drop)
}

/// Plays a spot interruption and then a failed rollout. Start this once Muster runs, so that it sees them happen.
pub async fn play_trouble(client: Client) {
    if let Err(error) = interrupt_spot_node(&client).await {
        eprintln!("The demo has no spot interruption: {error:#}");
    }
    if let Err(error) = break_rollout(&client).await {
        eprintln!("The demo has no failed rollout: {error:#}");
    }
}

/// The cloud takes a spot Node back, and three running builds with it.
async fn interrupt_spot_node(client: &Client) -> anyhow::Result<()> {
    let mut spot = node("node-4", None);
    spot["spec"]["taints"] = json!([{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}]);
    let spot = create(client, &spot).await?;
    let mut jobs = Vec::new();
    for name in ["package", "sign", "upload"] {
        let mut running = job(name, &[("run-for", "forever"), ("log", "Packing 312 files\n")]);
        running["spec"]["template"]["spec"]["nodeName"] = json!("node-4");
        jobs.push(create(client, &running).await?);
    }
    for running in &jobs {
        await_count(client, running, "ready").await?;
    }

    let pods = Api::<Pod>::default_namespaced(client.clone());
    for pod in pods.list(&ListParams::default().fields("spec.nodeName=node-4")).await? {
        pods.evict(&pod.name_any(), &EvictParams::default()).await?;
    }
    for evicted in &jobs {
        await_count(client, evicted, "failed").await?;
    }
    api_of(client, &spot).delete("node-4", &DeleteParams::default()).await?;
    Ok(())
}

/// The second revision of a pool names an image that does not exist.
async fn break_rollout(client: &Client) -> anyhow::Result<()> {
    let mut web = workload("Deployment", "web", 1, &[]);
    web["spec"]["template"]["spec"]["containers"][0]["image"] = json!("registry.example/web:v1");
    let web = create(client, &web).await?;
    await_count(client, &web, "availableReplicas").await?;
    let containers = json!([{"name": "main", "image": format!("registry.example/web:v2{MISSING_TAG}")}]);
    let patch = Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    api_of(client, &web).patch("web", &PatchParams::apply("deploy-script"), &patch).await?;
    Ok(())
}

/// Waits until a count in an object's status is 1.
async fn await_count(client: &Client, object: &Value, count: &str) -> anyhow::Result<()> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    for _ in 0..600 {
        if api_of(client, object).get(name).await?.data["status"][count] == 1 {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    anyhow::bail!("the count {count} of {name} has not reached 1")
}

/// Two hosts, and a Cluster API cluster whose bootstrap has failed.
pub async fn add_machines(client: &Client) -> anyhow::Result<()> {
    tokio::try_join!(machines::install(client, METAL3), machines::install(client, CLUSTER_API_1))?;
    let set = create(client, &machines::machine_set(CLUSTER_API_1, "edge-workers", 3)).await?;
    for manifest in [
        machines::host("host-1", &[]),
        machines::host("host-2", &[]),
        machines::machine(&set, "edge-1", MachineState::Running(true)),
        machines::machine(&set, "edge-2", MachineState::Failed("CreateError", "the quota of 8 vCPUs is used up")),
        machines::machine(
            &set,
            "edge-3",
            MachineState::Failed("InvalidConfiguration", "the subnet edge-c does not exist"),
        ),
    ] {
        create(client, &manifest).await?;
    }
    Ok(())
}

/// A managed set in the namespace `default`. The demo's has one machine more than there are hosts.
pub fn machine_set(name: &str, replicas: i32) -> CreateMachineSetRequest {
    let (url, checksum) = ("https://images.example/os.qcow2".to_owned(), "https://images.example/os.sha256".to_owned());
    let image = Some(HostImage { url, checksum, ..HostImage::default() });
    let template = Some(HostTemplate { selector: String::new(), image, user_data_secret: "join".to_owned() });
    let set = MachineSet {
        namespace: "default".to_owned(),
        name: name.to_owned(),
        replicas,
        template,
        ..MachineSet::default()
    };
    CreateMachineSetRequest { machine_set: Some(set), request_id: name.to_owned(), validate_only: false }
}

/// Starts another build now and then, for ever.
pub async fn keep_building(client: Client) {
    for turn in BUILDS.len().. {
        tokio::time::sleep(BUILD_EVERY).await;
        // The API server may be restarting, or the user may have taken the name. The next one will do.
        create(&client, &build(turn)).await.ok();
    }
}

fn build(turn: usize) -> Value {
    let (series, team, script) = BUILDS[turn % BUILDS.len()];
    let mut job = job(&format!("{series}-{}", turn / BUILDS.len() + 1), script);
    job["metadata"]["labels"] = json!({"team": team, "muster.dev/series": series});
    job["spec"]["ttlSecondsAfterFinished"] = json!(120);
    job
}
