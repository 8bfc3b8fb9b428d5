//! What a release stored must open, whole, in every later one.
//!
//! Each folder in `released/` has a dump of a database and what the API said of it then.

use std::{fs, path::Path};

use muster_api::{
    store::{AcquireLeaseRequest, Write},
    v1::*,
};
use muster_cli::json::to_value;
use muster_model::{PROBLEM_FIELD, kinds::Builds, to_write};
use muster_sandbox::{Service, demo, manifests, metal};
use prost::Message;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use crate::harness::{FOREVER, Lab, until, until_ok};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../released");
const DOMAINS: [Service; 3] = [Service::WorkerRegistry, Service::BuildTracker, Service::MachineHealth];

impl Lab {
    /// Serves what is stored and changes none of it, since the leases are taken.
    async fn serve_frozen(&mut self) {
        self.backend.replica.program.command.env("MUSTER_RETENTION", "3650d");
        self.backend.restart().await;
        for service in DOMAINS {
            let (lease, duration) =
                (<&str>::from(service).to_owned(), Some(prost_types::Duration { seconds: 3600, nanos: 0 }));
            let bid = AcquireLeaseRequest {
                cluster: "default".into(),
                lease,
                holder: "test".into(),
                duration,
                follows: Vec::new(),
            };
            let acquire =
                async || self.backend.store.call(async |mut rpc, _| rpc.acquire_lease(bid.clone()).await).await;
            until_ok(acquire, |answer| answer.fence.is_some()).await;
            self.restart(service);
            self.replica(service).ready().await.unwrap();
        }
    }

    /// Every record as the API gives it, and every row of each SQL view.
    async fn everything(&self) -> Value {
        let mut all = json!({});
        macro_rules! list {
            ($($client:ident.$method:ident($request:ident).$field:ident as $name:literal;)*) => {$(
                let records = self.$client().$method($request::default()).await.unwrap().into_inner().$field;
                assert!(!records.is_empty(), "there is no {}", $name);
                all[$name] = records.iter().map(|record| to_value($name, record).unwrap()).collect();
                // An etag names the database that it came from.
                all[$name].as_array_mut().unwrap().iter_mut().for_each(|record| drop(record.as_object_mut().unwrap().remove("etag")));
            )*};
        }
        list! {
            tracker.list_builds(ListBuildsRequest).builds as "Build";
            tracker.list_build_definitions(ListBuildDefinitionsRequest).build_definitions as "BuildDefinition";
            tracker.summarize_builds(SummarizeBuildsRequest).coverage_gaps as "CoverageGap";
            registry.list_workers(ListWorkersRequest).workers as "Worker";
            registry.list_worker_pools(ListWorkerPoolsRequest).worker_pools as "WorkerPool";
            health.list_machines(ListMachinesRequest).machines as "Machine";
            health.list_hosts(ListHostsRequest).hosts as "Host";
            health.list_machine_sets(ListMachineSetsRequest).machine_sets as "MachineSet";
            health.list_machine_health_policies(ListMachineHealthPoliciesRequest).machine_health_policies as "MachineHealthPolicy";
            health.list_fleet_statuses(ListFleetStatusesRequest).fleet_statuses as "FleetStatus";
        }
        for (view, order) in [
            ("builds", "uid"),
            ("workers", "uid"),
            ("machines", "uid"),
            ("transitions", "revision, uid"),
            ("coverage_gaps", "start_time"),
        ] {
            let mut sql = self.backend.sql().await;
            sqlx::query("SET timezone = 'UTC'").execute(&mut sql).await.unwrap();
            let rows = AssertSqlSafe(format!("SELECT json_agg(v ORDER BY {order}) FROM {view} v"));
            all[view] = sqlx::query_scalar(rows).fetch_one(&mut sql).await.unwrap();
        }
        all["FleetStatus"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|fleet| drop(fleet.as_object_mut().unwrap().remove("freshness")));
        all
    }
}

/// Asserts that `now` has all that `then` has. A later release may add fields.
fn assert_kept(then: &Value, now: &Value, path: &str) {
    match (then, now) {
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(key, field)| assert_kept(field, &now[key], &format!("{path}/{key}")))
        }
        (Value::Array(items), Value::Array(same)) if items.len() == same.len() => {
            items
                .iter()
                .zip(same)
                .enumerate()
                .for_each(|(index, (item, same))| assert_kept(item, same, &format!("{path}/{index}")));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    if let Ok(version) = std::env::var("MUSTER_RECORD_RELEASE") {
        record(&Path::new(RELEASED).join(version)).await;
    }
    let folders: Vec<_> =
        fs::read_dir(RELEASED).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let mut lab = Lab::prepare().await;
        let dump = format!("CREATE ROLE muster_reader;\n{}", fs::read_to_string(folder.join("database.sql")).unwrap());
        sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut lab.backend.sql().await).await.unwrap();
        lab.serve_frozen().await;
        let then = serde_json::from_slice(&fs::read(folder.join("records.json")).unwrap()).unwrap();
        assert_kept(&then, &lab.everything().await, &folder.to_string_lossy());
        assert_indexes_agree_with_a_walk(&lab).await;
        // Its history is on the timeline too.
        lab.muster("timeline -A --since 3650d").await.says(0, &["FAILED", "SUCCEEDED", "READY"]);
    }
}

/// An upgrade has to fill the index of labels and fields. A doubly negated filter means the same, and uses no index.
async fn assert_indexes_agree_with_a_walk(lab: &Lab) {
    let mut filters = vec!["failure_node = node-2".to_owned(), "node = node-2".to_owned()];
    for build in lab.builds("").await.unwrap().builds {
        let phase = build.phase().as_str_name();
        filters.extend(build.labels.iter().map(|(key, value)| format!("labels.\"{key}\" = '{value}'")));
        filters.push(format!("namespace = '{}'", build.namespace));
        filters.push(format!("series = '{}' AND phase = {phase}", build.series));
        filters.push(format!("failure_reason = '{}' AND managed = {}", build.failure_reason, build.managed));
    }
    for filter in filters {
        let indexed = lab.builds(&filter).await.unwrap().builds;
        let walked = lab.builds(&format!("NOT (NOT ({filter}))")).await.unwrap().builds;
        assert!(!indexed.is_empty() && indexed == walked, "{filter}: {indexed:?}");
    }
}

/// 0.1.0 did not mark the records that have a problem. An upgrade must, though nothing about those records changes.
#[tokio::test]
async fn a_problem_from_before_an_upgrade_is_listed_after_it() {
    let mut lab = Lab::start().await;
    lab.create(&manifests::job("held-up", &[("waiting", "ImagePullBackOff")])).await;
    let build = lab.build_where("reason = ImagePullBackOff").await;
    lab.kill(Service::BuildTracker);

    // The body that 0.1.0 stored is the public message alone.
    let mut entry = to_write::<Builds>(None, &build, 0, Transition::default()).entry.unwrap();
    entry.body = Build { etag: String::new(), ..build }.encode_to_vec().into();
    let listing = entry.listing.as_mut().unwrap();
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(&listing.fields).unwrap();
    fields.remove(PROBLEM_FIELD).unwrap();
    listing.fields = Value::Object(fields).to_string();
    lab.backend.write([Write::put(entry)]).await;
    let listed = async |lab: &Lab| -> Vec<String> {
        sqlx::query_scalar("SELECT name FROM problems").fetch_all(&mut lab.backend.sql().await).await.unwrap()
    };
    assert_eq!(listed(&lab).await, [""; 0]);

    lab.restart(Service::BuildTracker);
    until(async || listed(&lab).await, |names| names == &["held-up"]).await;
    until(
        async || lab.problems().await,
        |problems| problems.iter().any(|problem| problem["name"] == "default/held-up"),
    )
    .await;
}

/// Fills a database with every kind of record, and saves it.
async fn record(folder: &Path) {
    let mut lab = Lab::prepare().await;
    lab.simulators.spawn(metal::run(lab.cluster.client.clone()));
    demo::add_machines(&lab.cluster.client).await.unwrap();
    demo::populate(&lab.cluster.client).await.unwrap();
    Service::ALL.into_iter().for_each(|service| lab.set(service, "MUSTER_MANAGE_NAMESPACES", "default"));
    lab.start_all().await;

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
    Service::ALL[1..].iter().for_each(|service| lab.kill(*service));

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
    sqlx::query("DELETE FROM store.leases").execute(&mut lab.backend.sql().await).await.unwrap();
    lab.serve_frozen().await;
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("database.sql"), lines.map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    fs::write(folder.join("records.json"), format!("{:#}\n", lab.everything().await)).unwrap();
}
