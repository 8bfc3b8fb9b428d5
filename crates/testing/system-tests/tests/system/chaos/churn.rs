//! Work in all three domains, tracked and managed. Names are reused, and what is alive at once is bounded.
//!
//! Any call may fail, or take effect without an answer. The witness says what really happened.

use std::time::Duration;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use muster_api::{duration, v1::*};
use muster_sandbox::{
    demo,
    machines::{self, CLUSTER_API_1, METAL3, MachineState},
    manifests::{api_of, create, job, node, workload},
    metal,
};
use prost_types::FieldMask;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    caller::{Caller, Request},
    heartbeats,
    random::Random,
    workers::{CHANGING_POOL, HEARTBEAT_TIMEOUT, STEADY_POOL},
};
use crate::harness::{Lab, until_ok};

const HOSTS: u32 = 4;
const DEFINITIONS: [&str; 2] = ["app", "docs"];

#[derive(Clone)]
pub struct Churn {
    client: kube::Client,
    /// The Cluster API set that owns the tracked Machines.
    set: Value,
    caller: Caller,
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

/// With no mask, it sets every field.
fn update_pool(name: &str, desired: u32, update_mask: Option<FieldMask>) -> Request {
    let settings = Some(PoolSettings {
        heartbeat_period: Some(duration::to_proto(heartbeats::PERIOD)),
        heartbeat_timeout: Some(duration::to_proto(HEARTBEAT_TIMEOUT)),
        ..Default::default()
    });
    let (namespace, name, desired) = ("default".into(), name.into(), desired.cast_signed());
    let worker_pool = Some(WorkerPool { namespace, name, managed: true, desired, settings, ..Default::default() });
    Request::UpdateWorkerPool(Box::new(UpdateWorkerPoolRequest { worker_pool, update_mask, validate_only: false }))
}

impl Churn {
    /// Makes the cluster's objects.
    pub async fn prepare(lab: &mut Lab, caller: Caller) -> Self {
        let client = lab.cluster.client.clone();
        tokio::try_join!(machines::install(&client, METAL3), machines::install(&client, CLUSTER_API_1)).unwrap();
        lab.simulators.spawn(metal::run(client.clone()));
        for (kind, name) in
            [("Deployment", "queue"), ("StatefulSet", "db"), ("Deployment", CHANGING_POOL), ("Deployment", STEADY_POOL)]
        {
            lab.create(&workload(kind, name, 1, &[])).await;
        }
        for number in 0..HOSTS {
            lab.create(&machines::host(&format!("host-{number}"), &[])).await;
        }
        let set = lab.create(&machines::machine_set(CLUSTER_API_1, "edge", 3)).await;
        Self { client, set, caller }
    }

    /// Gives Muster something to manage in each domain.
    pub async fn hand_over(&self, lab: &Lab) {
        for name in DEFINITIONS {
            let request = CreateBuildDefinitionRequest { build_definition: definition(name, 0), ..Default::default() };
            lab.tracker().create_build_definition(request).await.unwrap();
        }
        for (name, desired) in [(CHANGING_POOL, 2), (STEADY_POOL, 4)] {
            until_ok(async || self.caller.send(0, update_pool(name, desired, None)).await, |()| true).await;
        }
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
            macro_rules! confirmed {
                ($client:ident.$method:ident($request:ident)) => {{
                    let request = $request { page_size: 1, ..Default::default() };
                    let page = self.caller.$client(side).$method(request).await.ok()?;
                    page.into_inner().freshness?.confirmed_through
                }};
            }
            let oldest = async {
                confirmed!(tracker.list_builds(ListBuildsRequest))
                    .min(confirmed!(registry.list_workers(ListWorkersRequest)))
                    .min(confirmed!(health.list_machines(ListMachinesRequest)))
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
                let pools = format!("app in (queue, db, {CHANGING_POOL}, {STEADY_POOL})");
                let pods = self.list(&pod(""), &ListParams::default().labels(&pools)).await;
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

    async fn call(&self, random: &mut Random) -> Option<()> {
        let (caller, side) = (&self.caller, random.pick(&[0, 1]));
        let filter = "managed = true AND NOT end_time:*".to_owned();
        let request = match random.below(12) {
            0..4 => Request::UpdateBuildDefinition(Box::new(UpdateBuildDefinitionRequest {
                build_definition: definition(random.pick(&DEFINITIONS), random.below(1000)),
                update_mask: mask("inputs"),
                validate_only: false,
            })),
            4 => {
                let live = caller.tracker(side).list_builds(ListBuildsRequest { filter, ..Default::default() }).await;
                let uid = live.ok()?.into_inner().builds.pop()?.uid;
                Request::CancelBuild(CancelBuildRequest { uid, ..Default::default() })
            }
            5..8 => update_pool(CHANGING_POOL, random.below(5), mask("desired")),
            8 => {
                let live =
                    caller.registry(side).list_workers(ListWorkersRequest { filter, ..Default::default() }).await;
                let uid = live.ok()?.into_inner().workers.pop()?.uid;
                Request::StopWorker(StopWorkerRequest { uid, ..Default::default() })
            }
            9 | 10 => Request::UpdateMachineSet(Box::new(UpdateMachineSetRequest {
                machine_set: demo::machine_set("metal", random.below(HOSTS).cast_signed()).machine_set,
                update_mask: mask("replicas"),
                validate_only: false,
            })),
            _ => {
                let live =
                    caller.health(side).list_machines(ListMachinesRequest { filter, ..Default::default() }).await;
                let uid = live.ok()?.into_inner().machines.pop()?.uid;
                Request::DeleteMachine(DeleteMachineRequest { uid, ..Default::default() })
            }
        };
        caller.send(side, request).await.ok()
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
