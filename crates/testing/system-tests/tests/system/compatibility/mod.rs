//! What a release stored must open, whole, in every later one.
//!
//! Each folder in `released/` has a dump of a database and what the API said of it then. This file checks the records.
//! `observations` and `resuming` check what the watcher stored, and `recording` makes such a folder.

mod observations;
mod quiet_cluster;
mod recording;
mod resuming;

use std::{fs, path::Path};

use muster_api::{
    store::{AcquireLeaseRequest, Write},
    v1::{findings_client::FindingsClient, *},
};
use muster_cli::json::to_value;
use muster_model::{PROBLEM_FIELD, kinds::Builds, to_write};
use muster_sandbox::{Sandbox, Service, manifests};
use prost::Message;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use crate::harness::{Lab, until, until_ok};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../released");
const DOMAINS: [Service; 4] =
    [Service::WorkerRegistry, Service::BuildTracker, Service::MachineHealth, Service::Findings];

impl Lab {
    /// Muster not yet started, on the database of a release.
    async fn with_database_of(release: &Path) -> Self {
        let mut lab = Self::prepare().await;
        lab.set(Service::StateStore, "MUSTER_RETENTION", "3650d,container_log=3650d");
        let dump = fs::read_to_string(release.join("database.sql")).unwrap();
        let dump = AssertSqlSafe(format!("CREATE ROLE muster_reader;\n{dump}"));
        sqlx::raw_sql(dump).execute(&mut lab.backend.sql().await).await.unwrap();
        lab
    }

    fn findings_client(&self) -> FindingsClient<tonic::transport::Channel> {
        FindingsClient::new(self.channel(Service::Findings))
    }

    /// Serves what is stored and changes none of it, since the leases are taken.
    async fn serve_frozen(&mut self) {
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

    /// Frees every lease, whoever holds it.
    async fn free_leases(&self) {
        sqlx::query("DELETE FROM store.leases").execute(&mut self.backend.sql().await).await.unwrap();
    }

    /// The bodies of the stored entries of a kind.
    async fn stored_bodies(&self, kind: &str) -> Vec<Vec<u8>> {
        let select = sqlx::query_scalar("SELECT body FROM store.entries WHERE kind = $1").bind(kind);
        select.fetch_all(&mut self.backend.sql().await).await.unwrap()
    }

    /// Every record and captured log as the API gives it, and every row of each SQL view.
    async fn everything(&self) -> Value {
        let mut all = json!({});
        macro_rules! list {
            ($($client:ident.$method:ident($request:ident).$field:ident as $name:literal;)*) => {$(
                let records = self.$client().$method($request::default()).await.unwrap().into_inner().$field;
                all[$name] = records.iter().map(|record| to_value($name, record).unwrap()).collect();
                // An etag names the database that it came from.
                all[$name].as_array_mut().unwrap().iter_mut().for_each(|record| drop(record.as_object_mut().unwrap().remove("etag")));
            )*};
        }
        list! {
            tracker.list_builds(ListBuildsRequest).builds as "Build";
            tracker.list_build_definitions(ListBuildDefinitionsRequest).build_definitions as "BuildDefinition";
            tracker.summarize_builds(SummarizeBuildsRequest).coverage_gaps as "CoverageGap";
            tracker.list_schedules(ListSchedulesRequest).schedules as "Schedule";
            registry.list_rollouts(ListRolloutsRequest).rollouts as "Rollout";
            registry.list_workers(ListWorkersRequest).workers as "Worker";
            registry.list_worker_pools(ListWorkerPoolsRequest).worker_pools as "WorkerPool";
            health.list_machines(ListMachinesRequest).machines as "Machine";
            health.list_hosts(ListHostsRequest).hosts as "Host";
            health.list_machine_sets(ListMachineSetsRequest).machine_sets as "MachineSet";
            health.list_machine_health_policies(ListMachineHealthPoliciesRequest).machine_health_policies as "MachineHealthPolicy";
            health.list_fleet_statuses(ListFleetStatusesRequest).fleet_statuses as "FleetStatus";
            findings_client.list_findings(ListFindingsRequest).findings as "Finding";
            findings_client.list_notifications(ListNotificationsRequest).notifications as "Notification";
        }
        all["ContainerLog"] = self.logs_of_failed_builds().await;
        for (view, order) in [
            ("builds", "uid"),
            ("workers", "uid"),
            ("machines", "uid"),
            ("transitions", "revision, uid"),
            ("coverage_gaps", "start_time"),
            ("problems", "uid"),
            ("findings", "uid"),
            ("notifications", "uid"),
        ] {
            let mut sql = self.backend.sql().await;
            sqlx::query("SET timezone = 'UTC'").execute(&mut sql).await.unwrap();
            let rows = AssertSqlSafe(format!("SELECT coalesce(json_agg(v ORDER BY {order}), '[]') FROM {view} v"));
            all[view] = sqlx::query_scalar(rows).fetch_one(&mut sql).await.unwrap();
        }
        all["FleetStatus"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|fleet| drop(fleet.as_object_mut().unwrap().remove("freshness")));
        all
    }

    /// The captured logs of the failed builds that have one.
    async fn logs_of_failed_builds(&self) -> Value {
        let mut logs = Vec::new();
        for build in self.builds("phase = FAILED").await.unwrap().builds {
            match self.tracker().get_build_log(GetBuildLogRequest { uid: build.uid, ..Default::default() }).await {
                Ok(log) => logs.push(to_value("ContainerLog", log.get_ref()).unwrap()),
                Err(status) => assert_eq!(status.code(), tonic::Code::NotFound, "{status:?}"),
            }
        }
        logs.into()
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
        recording::record(&Path::new(RELEASED).join(version)).await;
    }
    let folders: Vec<_> =
        fs::read_dir(RELEASED).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        assert_opens_whole(&folder).await;
    }
}

/// Otherwise a fault in the recording would show only on the day of a release.
#[tokio::test]
async fn this_version_can_be_recorded_as_a_release() {
    let sandbox = Sandbox::new().unwrap();
    let folder = sandbox.files().join("release");
    recording::record(&folder).await;
    assert_opens_whole(&folder).await;
}

async fn assert_opens_whole(release: &Path) {
    let mut lab = Lab::with_database_of(release).await;
    observations::assert_all_decode_whole(&lab).await;
    lab.serve_frozen().await;
    let then = serde_json::from_slice(&fs::read(release.join("records.json")).unwrap()).unwrap();
    assert_kept(&then, &lab.everything().await, &release.to_string_lossy());
    assert_indexes_agree_with_a_walk(&lab).await;
    // Its history is on the timeline too.
    lab.muster("timeline -A --since 3650d").await.says(0, &["FAILED", "SUCCEEDED", "READY"]);
    resuming::assert_goes_on_from_the_checkpoints(&mut lab, &then).await;
}

/// An upgrade has to fill the index of labels and fields. A doubly negated filter means the same, and uses no index.
async fn assert_indexes_agree_with_a_walk(lab: &Lab) {
    let builds = lab.builds("").await.unwrap().builds;
    let failed_on = &builds.iter().find(|build| !build.failure_node.is_empty()).unwrap().failure_node;
    let mut filters = vec![format!("failure_node = {failed_on}"), format!("node = {failed_on}")];
    for build in builds {
        let phase = build.phase().as_str_name();
        filters.extend(build.labels.iter().map(|(key, value)| format!("labels.\"{key}\" = '{value}'")));
        filters.push(format!("namespace = '{}'", build.namespace));
        filters.push(format!("series = '{}'", build.series));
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
