//! Work in all three domains, tracked and managed. Names are reused, and what is alive at once is bounded.
//!
//! Any call may fail, or take effect without an answer. The witness says what really happened.

use std::time::Duration;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use muster_api::v1::{
    build_tracker_client::BuildTrackerClient, machine_health_client::MachineHealthClient,
    worker_registry_client::WorkerRegistryClient, *,
};
use muster_sandbox::{
    Service, demo,
    machines::{self, CLUSTER_API_1, METAL3, MachineState},
    manifests::{api_of, create, job, node, workload},
    metal,
};
use prost_types::FieldMask;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use super::random::Random;
use crate::harness::{Lab, until_ok};

const HOSTS: u32 = 4;
const DEFINITIONS: [&str; 2] = ["app", "docs"];

#[derive(Clone)]
pub struct Churn {
    client: kube::Client,
    /// The Cluster API set that owns the tracked Machines.
    set: Value,
    /// In the order of `Service::ALL`, then by side.
    channels: Vec<[Channel; 2]>,
}

fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn mask(path: &str) -> Option<FieldMask> {
    Some(FieldMask { paths: vec![path.into()] })
}

fn definition(name: &str, input: u32) -> Option<BuildDefinition> {
    let job_template = muster_testkit::to_struct(&job(name, &[("run-for", "2s")]));
    let inputs = [("REF".to_owned(), input.to_string())].into();
    Some(BuildDefinition { namespace: "default".into(), name: name.into(), job_template, inputs, ..Default::default() })
}

fn pool(desired: u32) -> Option<WorkerPool> {
    let (namespace, name, desired) = ("default".into(), "crew".into(), desired.cast_signed());
    Some(WorkerPool { namespace, name, managed: true, desired, ..Default::default() })
}

impl Churn {
    /// Makes the cluster's objects. `urls` has both replicas of each service.
    pub async fn prepare(lab: &mut Lab, urls: &[[String; 2]]) -> Self {
        let client = lab.cluster.client.clone();
        tokio::try_join!(machines::install(&client, METAL3), machines::install(&client, CLUSTER_API_1)).unwrap();
        lab.simulators.spawn(metal::run(client.clone()));
        for (kind, name) in [("Deployment", "queue"), ("StatefulSet", "db"), ("Deployment", "crew")] {
            lab.create(&workload(kind, name, 1, &[])).await;
        }
        for number in 0..HOSTS {
            lab.create(&machines::host(&format!("host-{number}"), &[])).await;
        }
        let set = lab.create(&machines::machine_set(CLUSTER_API_1, "edge", 3)).await;
        let channel = |url: String| Endpoint::from_shared(url).unwrap().connect_lazy();
        Self { client, set, channels: urls.iter().map(|pair| pair.clone().map(channel)).collect() }
    }

    /// Gives Muster something to manage in each domain.
    pub async fn hand_over(&self, lab: &Lab) {
        for name in DEFINITIONS {
            let request = CreateBuildDefinitionRequest { build_definition: definition(name, 0), ..Default::default() };
            lab.tracker().create_build_definition(request).await.unwrap();
        }
        let request = UpdateWorkerPoolRequest { worker_pool: pool(2), ..Default::default() };
        until_ok(async || lab.registry().update_worker_pool(request.clone()).await, |_| true).await;
        lab.health().create_machine_set(demo::machine_set("metal", 1)).await.unwrap();
    }

    /// Changes the cluster, for ever.
    pub async fn in_cluster(&self, mut random: Random) {
        loop {
            match random.below(10) {
                0..4 => self.run_job(&mut random).await,
                4..7 => self.change_pool(&mut random).await,
                _ => self.change_machine(&mut random).await,
            }
            random.wait_up_to(1).await;
        }
    }

    /// Calls either replica of Muster's services, for ever.
    pub async fn through_api(&self, mut random: Random) {
        loop {
            timeout(Duration::from_secs(2), self.call(&mut random)).await.ok();
            random.wait_up_to(2).await;
        }
    }

    /// Waits until each domain has recorded all that has happened so far.
    pub async fn until_recorded(&self) {
        let now = Some(jiff::Timestamp::now().into());
        for side in [0, 1].into_iter().cycle() {
            let channel = |service: Service| self.channels[service as usize][side].clone();
            macro_rules! confirmed {
                ($client:ident($service:ident).$method:ident($request:ident)) => {{
                    let request = $request { page_size: 1, ..Default::default() };
                    let page = $client::new(channel(Service::$service)).$method(request).await.ok()?;
                    page.into_inner().freshness?.confirmed_through
                }};
            }
            let oldest = async {
                confirmed!(BuildTrackerClient(BuildTracker).list_builds(ListBuildsRequest))
                    .min(confirmed!(WorkerRegistryClient(WorkerRegistry).list_workers(ListWorkersRequest)))
                    .min(confirmed!(MachineHealthClient(MachineHealth).list_machines(ListMachinesRequest)))
            };
            if timeout(Duration::from_secs(2), oldest).await.is_ok_and(|oldest| oldest > now) {
                return;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn run_job(&self, random: &mut Random) {
        let script = [("run-for", random.pick(&["0s", "2s", "5s"])), ("exit-code", random.pick(&["0", "0", "1"]))];
        let mut manifest = job(&format!("job-{}", random.below(10)), &script);
        manifest["spec"]["ttlSecondsAfterFinished"] = json!(random.one_in(3).then_some(0));
        self.replace(&manifest).await;
    }

    async fn change_pool(&self, random: &mut Random) {
        let (kind, name) = random.pick(&[("Deployment", "queue"), ("StatefulSet", "db")]);
        let pool = workload(kind, name, 0, &[]);
        match random.below(6) {
            0 => {
                let template = json!({"metadata": {"annotations": {"release": random.below(3).to_string()}}});
                self.patch(&pool, json!({"spec": {"template": template}})).await;
            }
            1 | 2 => {
                let pods = self.list(&pod(""), &ListParams::default().labels("app in (queue, db, crew)")).await;
                if let Some(pods) = pods.filter(|pods| !pods.is_empty()) {
                    self.delete(&pod(name_of(&random.pick(&pods)))).await;
                }
            }
            _ => self.patch(&pool, json!({"spec": {"replicas": random.below(4)}})).await,
        }
    }

    async fn change_machine(&self, random: &mut Random) {
        let spare = format!("spare-{}", random.below(3));
        let mut spare = node(&spare, random.pick(&[None, None, Some(Duration::ZERO), Some(Duration::from_secs(600))]));
        spare["spec"]["unschedulable"] = json!(true);
        let state = random.pick(&[
            MachineState::Provisioned,
            MachineState::Running(true),
            MachineState::Running(false),
            MachineState::Failed("CreateError", ""),
        ]);
        let machine = machines::machine(&self.set, &format!("edge-{}", random.below(3)), state);
        match random.below(12) {
            0..3 => self.replace(&spare).await,
            3..6 => {
                let status = Patch::Strategic(json!({"status": spare["status"]}));
                api_of(&self.client, &spare).patch_status(name_of(&spare), &PatchParams::default(), &status).await.ok();
            }
            6..9 => self.replace(&machine).await,
            9 => self.delete(&spare).await,
            10 => self.delete(&machine).await,
            // This also frees the hosts whose claims a restore has orphaned.
            _ => {
                let name = format!("host-{}", random.below(HOSTS));
                self.replace(&machines::host(&name, &[])).await;
                self.delete(&node(&name, None)).await;
            }
        }
        self.collect_orphans().await;
    }

    /// Removes the pods whose Node has gone, which Kubernetes does only after a minute.
    pub async fn collect_orphans(&self) {
        let all = ListParams::default();
        let Some((pods, nodes)) = self.list(&pod(""), &all).await.zip(self.list(&node("", None), &all).await) else {
            return;
        };
        let is_gone = |name: &str| nodes.iter().all(|node| name_of(node) != name);
        for orphan in pods.iter().filter(|pod| pod["spec"]["nodeName"].as_str().is_some_and(is_gone)) {
            api_of(&self.client, &pod("")).delete(name_of(orphan), &DeleteParams::default().grace_period(0)).await.ok();
        }
    }

    async fn call(&self, random: &mut Random) -> Result<(), tonic::Status> {
        let side = random.pick(&[0, 1]);
        let channel = |service: Service| self.channels[service as usize][side].clone();
        let mut tracker = BuildTrackerClient::new(channel(Service::BuildTracker));
        let mut registry = WorkerRegistryClient::new(channel(Service::WorkerRegistry));
        let mut health = MachineHealthClient::new(channel(Service::MachineHealth));
        let live = "managed = true AND NOT end_time:*".to_owned();
        match random.below(12) {
            0..4 => {
                let build_definition = definition(random.pick(&DEFINITIONS), random.below(1000));
                let request = UpdateBuildDefinitionRequest {
                    build_definition,
                    update_mask: mask("inputs"),
                    validate_only: false,
                };
                tracker.update_build_definition(request).await?;
            }
            4 => {
                let open = tracker.list_builds(ListBuildsRequest { filter: live, ..Default::default() }).await?;
                if let Some(Build { uid, .. }) = open.into_inner().builds.pop() {
                    tracker.cancel_build(CancelBuildRequest { uid, ..Default::default() }).await?;
                }
            }
            5..8 => {
                let (worker_pool, update_mask) = (pool(random.below(5)), mask("desired"));
                registry
                    .update_worker_pool(UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only: false })
                    .await?;
            }
            8 => {
                let crew = registry.list_workers(ListWorkersRequest { filter: live, ..Default::default() }).await?;
                if let Some(Worker { uid, .. }) = crew.into_inner().workers.pop() {
                    registry.stop_worker(StopWorkerRequest { uid, ..Default::default() }).await?;
                }
            }
            9 | 10 => {
                let machine_set = demo::machine_set("metal", random.below(HOSTS).cast_signed()).machine_set;
                let request =
                    UpdateMachineSetRequest { machine_set, update_mask: mask("replicas"), validate_only: false };
                health.update_machine_set(request).await?;
            }
            _ => {
                let set = health.list_machines(ListMachinesRequest { filter: live, ..Default::default() }).await?;
                if let Some(Machine { uid, .. }) = set.into_inner().machines.pop() {
                    health.delete_machine(DeleteMachineRequest { uid, ..Default::default() }).await?;
                }
            }
        }
        Ok(())
    }

    async fn list(&self, kind: &Value, params: &ListParams) -> Option<Vec<Value>> {
        Some(api_of(&self.client, kind).list(params).await.ok()?.items.iter().map(|object| json!(object)).collect())
    }

    async fn patch(&self, object: &Value, patch: Value) {
        api_of(&self.client, object).patch(name_of(object), &PatchParams::default(), &Patch::Merge(patch)).await.ok();
    }

    async fn delete(&self, object: &Value) {
        api_of(&self.client, object).delete(name_of(object), &DeleteParams::background()).await.ok();
    }

    /// Deletes what has the name, whatever state it is in, and makes another.
    async fn replace(&self, manifest: &Value) {
        self.delete(manifest).await;
        create(&self.client, manifest).await.ok();
    }
}
