//! Making a folder of `released/` from this version.

use std::{fs, path::Path};

use futures::future::join_all;
use muster_api::{store::Write, v1::*};
use muster_model::kinds;
use muster_sandbox::{Service, demo, manifests, metal};

use crate::harness::{FOREVER, Lab, Webhook, until};

/// Fills a database with every kind of record, and saves it with what the API says of it.
pub(super) async fn record(folder: &Path) {
    let mut lab = Lab::prepare().await;
    fill(&mut lab).await;
    Service::with_findings().skip(1).for_each(|service| lab.kill(service));

    let mut pg_dump = lab.backend.postgres.tool("pg_dump");
    pg_dump.command.args([
        "--inserts",
        "--no-owner",
        "--exclude-table-data=store.leases",
        "--file=dump.sql",
        &lab.backend.postgres.url(),
    ]);
    pg_dump.run().await.unwrap();
    let dump = fs::read_to_string(lab.backend.postgres.data().with_file_name("dump.sql")).unwrap();
    // Those are for psql alone, or for one version of Postgres.
    let lines = dump.lines().filter(|line| !line.starts_with('\\') && !line.starts_with("SET transaction_timeout"));
    lab.free_leases().await;
    lab.serve_frozen().await;
    let records = lab.everything().await;
    for name in kinds::all().map(|kind| kind.message).chain(["CoverageGap", "ContainerLog"]) {
        assert!(records[name].as_array().is_some_and(|found| !found.is_empty()), "the recording has no {name}");
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("database.sql"), lines.map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    fs::write(folder.join("records.json"), format!("{records:#}\n")).unwrap();
}

async fn fill(lab: &mut Lab) {
    lab.simulators.spawn(metal::run(lab.cluster.client.clone()));
    demo::add_machines(&lab.cluster.client).await.unwrap();
    demo::populate(&lab.cluster.client).await.unwrap();
    Service::ALL.into_iter().for_each(|service| lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default"));
    lab.start_all().await;
    add_finding_and_notification(lab).await;
    lab.create(&manifests::cron_job("leap-day", "0 0 29 2 *", &[])).await;
    lab.muster_until("get schedules", "leap-day").await;
    lab.rollouts_where("phase = COMPLETE", 1).await;
    lab.muster_until("logs build unit-tests-1", "116 passed, 2 failed").await;

    let (namespace, name) = (|| "default".to_owned(), || "kept".to_owned());
    let job_template = muster_testkit::to_struct(&manifests::job("kept", FOREVER));
    let build_definition =
        Some(BuildDefinition { namespace: namespace(), name: name(), job_template, ..Default::default() });
    lab.tracker()
        .create_build_definition(CreateBuildDefinitionRequest { build_definition, ..Default::default() })
        .await
        .unwrap();
    let machine_health_policy =
        Some(MachineHealthPolicy { namespace: namespace(), name: name(), ..Default::default() });
    let request = CreateMachineHealthPolicyRequest { machine_health_policy, ..Default::default() };
    lab.health().create_machine_health_policy(request).await.unwrap();
    lab.health().create_machine_set(demo::machine_set("metal", 1)).await.unwrap();
    until(
        async || lab.machines("managed = true AND health = HEALTHY").await.unwrap().machines.len(),
        |count| *count == 1,
    )
    .await;
    lab.build_where("failure_reason = OOMKilled AND details_pending = false").await;
    let build = lab.build_where("managed = true AND phase = RUNNING").await;
    let gap = CoverageGap {
        kind: "Job".into(),
        start_time: build.create_time,
        end_time: build.update_time,
        reason: "Expired".into(),
        ..Default::default()
    };
    lab.backend.write([Write::put(muster_model::feed::gap_entry(&gap))]).await;
    lab.catch_up().await;
}

/// Evicts three builds from one Node, which is a finding, and waits until a webhook has been told.
async fn add_finding_and_notification(lab: &mut Lab) {
    let webhook = Webhook::start().await;
    lab.set(Service::Findings, "MUSTER_WEBHOOK_URL", &webhook.url);
    lab.set(Service::Findings, "MUSTER_NOTIFY_DELAY", "1s");
    lab.start_findings().await;
    let names = ["evicted-1", "evicted-2", "evicted-3"];
    for (_, pod) in join_all(names.map(|name| lab.job_on_first_node("default", name))).await {
        lab.evict(&pod).await;
    }
    join_all(names.map(|name| lab.build(name, "FAILED"))).await;
    lab.muster_until("get findings", "node-1").await;
    lab.muster_until("get notifications", "DELIVERED").await;
}
