//! A whole Muster on a real control plane.

use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use muster_api::{
    Time,
    v1::{
        build_tracker_client::BuildTrackerClient, machine_health_client::MachineHealthClient,
        worker_registry_client::WorkerRegistryClient, *,
    },
};
use muster_sandbox::{Replica, Sandbox, Service, demo, kubelet, manifests};
use serde_json::{Value, json};
use tokio::{process::Command, task::JoinSet};
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};

use super::{
    backend::Backend,
    binary::binary,
    shared_cluster::SharedCluster,
    wait::{until, until_ok},
};

/// The script of a pod that runs until it is told to end.
pub const FOREVER: &[(&str, &str)] = &[("run-for", "forever")];

/// The time at a JSON pointer.
pub fn time_at(object: &Value, pointer: &str) -> Option<Time> {
    Some(
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("no {pointer} in {object}"))
            .parse()
            .unwrap(),
    )
}

pub struct Lab {
    /// All but the state-store, in the order of `Service::ALL`.
    pub replicas: Vec<Replica>,
    /// It runs only in the tests that start it.
    pub findings: Replica,
    /// Whether the command line is told of it.
    pub has_findings: bool,
    pub simulators: JoinSet<()>,
    pub cluster: SharedCluster,
    pub backend: Backend,
}

impl Lab {
    /// A cluster with two Nodes, and Muster not yet started.
    pub async fn prepare() -> Self {
        Self::prepare_with(Backend::prepare).await
    }

    /// The same, with a backend that the test makes.
    pub async fn prepare_with(backend: impl AsyncFnOnce(Sandbox) -> Backend) -> Self {
        let (mut backend, cluster) = tokio::join!(backend(Sandbox::new().unwrap()), SharedCluster::borrow());
        let mut kubelet = JoinSet::new();
        kubelet.spawn(kubelet::open(&cluster).await.unwrap());
        demo::add_nodes(&cluster.client).await.unwrap();
        backend.wiring.kubeconfig = Some(cluster.kubeconfig.clone());

        let findings = backend.wiring.replica(Service::Findings, Some(&backend.replica)).unwrap();
        let mut lab =
            Self { replicas: Vec::new(), findings, has_findings: false, simulators: kubelet, cluster, backend };
        lab.replicas = Service::ALL[1..].iter().map(|service| lab.another(*service)).collect();
        lab
    }

    /// A cluster with two Nodes, and Muster in step with it.
    pub async fn start() -> Self {
        let mut lab = Self::prepare().await;
        lab.start_all().await;
        lab
    }

    /// Another replica of a service, not yet started.
    pub fn another(&self, service: Service) -> Replica {
        let mut replica = self.backend.wiring.replica(service, Some(&self.backend.replica)).unwrap();
        replica.program.command.env("MUSTER_WATCH_ROUND", "1s").env("MUSTER_LEASE_DURATION", "2s");
        replica
    }

    pub fn replica(&mut self, service: Service) -> &mut Replica {
        match service {
            Service::StateStore => &mut self.backend.replica,
            Service::Findings => &mut self.findings,
            _ => &mut self.replicas[service as usize - 1],
        }
    }

    /// Sets a variable for the next start of a service.
    pub fn set(&mut self, service: Service, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.replica(service).program.command.env(name, value);
    }

    pub fn kill(&mut self, service: Service) {
        self.replica(service).program.kill();
    }

    /// Starts a service, killing it first if it runs.
    pub fn restart(&mut self, service: Service) {
        self.replica(service).program.start().unwrap();
    }

    /// Kills a service, starts it, and waits until it is ready.
    pub async fn crash(&mut self, service: Service) {
        self.restart(service);
        self.replica(service).ready().await.unwrap();
    }

    /// Starts all five, the store last, and waits until they have caught up with the cluster.
    pub async fn start_all(&mut self) {
        Service::ALL.into_iter().rev().for_each(|service| self.restart(service));
        self.catch_up().await;
    }

    /// Waits until all that has happened in the cluster so far is in the records.
    pub async fn catch_up(&self) {
        let now = Some(Time::from(jiff::Timestamp::now()));
        let caught_up =
            |freshness: &Option<Freshness>| freshness.as_ref().is_some_and(|found| found.confirmed_through > now);
        until_ok(async || self.builds("").await, |list| caught_up(&list.freshness)).await;
        until_ok(async || self.workers("").await, |list| caught_up(&list.freshness)).await;
        until_ok(async || self.machines("").await, |list| caught_up(&list.freshness)).await;
    }

    pub fn url(&self, service: Service) -> String {
        match service {
            Service::StateStore => self.backend.replica.grpc.url(),
            Service::Findings => self.findings.grpc.url(),
            _ => self.replicas[service as usize - 1].grpc.url(),
        }
    }

    /// The variables that point the command line at the domain services.
    pub fn urls(&self) -> Vec<(&'static str, String)> {
        let findings = self.has_findings.then(|| ("MUSTER_FINDINGS_URL", self.url(Service::Findings)));
        let needed = [
            ("MUSTER_BUILDS_URL", self.url(Service::BuildTracker)),
            ("MUSTER_WORKERS_URL", self.url(Service::WorkerRegistry)),
            ("MUSTER_MACHINES_URL", self.url(Service::MachineHealth)),
        ];
        needed.into_iter().chain(findings).collect()
    }

    /// The problems that `muster status` shows, in its order.
    pub async fn problems(&self) -> Vec<Value> {
        let mut status = Command::new(binary());
        status.args(["status", "--output=json"]).env_clear().envs(self.urls());
        let printed: Value = serde_json::from_slice(&status.output().await.unwrap().stdout).unwrap_or_default();
        printed["problems"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until the first problem in `muster status` is Muster's own and has these words. Returns all the problems.
    pub async fn own_problem(&self, words: &str) -> Vec<Value> {
        let is_it = |problem: &Value| problem["kind"] == "muster" && problem["cause"].as_str().unwrap().contains(words);
        until(async || self.problems().await, |problems| problems.first().is_some_and(is_it)).await
    }

    /// Runs `muster store VERB`, and returns what it printed.
    pub async fn tell_store(&self, verb: &str) -> String {
        let mut command = Command::new(binary());
        command.args(["store", verb, "--store", &self.url(Service::StateStore)]).env_clear();
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn channel(&self, service: Service) -> Channel {
        Endpoint::from_shared(self.url(service)).unwrap().connect_lazy()
    }

    pub fn tracker(&self) -> BuildTrackerClient<Channel> {
        BuildTrackerClient::new(self.channel(Service::BuildTracker))
    }

    pub fn registry(&self) -> WorkerRegistryClient<Channel> {
        WorkerRegistryClient::new(self.channel(Service::WorkerRegistry))
    }

    pub fn health(&self) -> MachineHealthClient<Channel> {
        MachineHealthClient::new(self.channel(Service::MachineHealth))
    }

    pub async fn builds(&self, filter: &str) -> Result<ListBuildsResponse, Status> {
        let request = ListBuildsRequest { filter: filter.into(), page_size: 1000, ..Default::default() };
        self.tracker().list_builds(request).await.map(Response::into_inner)
    }

    pub async fn workers(&self, filter: &str) -> Result<ListWorkersResponse, Status> {
        let request = ListWorkersRequest { filter: filter.into(), page_size: 1000, ..Default::default() };
        self.registry().list_workers(request).await.map(Response::into_inner)
    }

    pub async fn machines(&self, filter: &str) -> Result<ListMachinesResponse, Status> {
        let request = ListMachinesRequest { filter: filter.into(), ..Default::default() };
        self.health().list_machines(request).await.map(Response::into_inner)
    }

    /// Waits until exactly one build matches, and returns it.
    pub async fn build_where(&self, filter: &str) -> Build {
        let all = async || Ok::<_, Status>((self.builds(filter).await?.builds, self.builds("").await?.builds));
        until_ok(all, |(matching, _all)| matching.len() == 1).await.0.remove(0)
    }

    /// Waits until the build of this name is in a phase.
    pub async fn build(&self, name: &str, phase: &str) -> Build {
        self.build_where(&format!("name = {name} AND phase = {phase} AND details_pending = false")).await
    }

    /// Waits until exactly `count` workers match, and returns them.
    pub async fn workers_where(&self, filter: &str, count: usize) -> Vec<Worker> {
        until_ok(async || self.workers(filter).await, |list| list.workers.len() == count).await.workers
    }

    /// Waits until exactly `count` rollouts match, and returns them, newest first.
    pub async fn rollouts_where(&self, filter: &str, count: usize) -> Vec<Rollout> {
        let list = async |filter: &str| {
            let request = ListRolloutsRequest { filter: filter.into(), ..Default::default() };
            Ok::<_, Status>(self.registry().list_rollouts(request).await?.into_inner().rollouts)
        };
        let all = async || Ok::<_, Status>((list(filter).await?, list("").await?));
        until_ok(all, |(matching, _all)| matching.len() == count).await.0
    }

    pub async fn explain(&self, build: &Build) -> Explanation {
        let request = ExplainBuildRequest { uid: build.uid.clone(), ..Default::default() };
        self.tracker().explain_build(request).await.unwrap().into_inner().explanation.unwrap()
    }

    pub async fn create(&self, manifest: &Value) -> Value {
        manifests::create(&self.cluster.client, manifest).await.unwrap()
    }

    /// Makes a namespace, and waits until pods can be made in it.
    pub async fn add_namespace(&self, name: &str) {
        self.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": name, "name": "default"}});
        until(async || self.get(&account).await, Option::is_some).await;
    }

    /// Creates a Job that runs until it is told to end, and waits until its build is RUNNING.
    pub async fn running_job(&self, name: &str) -> Value {
        let job = self.create(&manifests::job(name, FOREVER)).await;
        self.build(name, "RUNNING").await;
        job
    }

    /// The object as it is now.
    pub async fn get(&self, object: &Value) -> Option<Value> {
        let found = manifests::api_of(&self.cluster.client, object).get_opt(name_of(object)).await.unwrap();
        found.map(|found| serde_json::to_value(found).unwrap())
    }

    /// Waits until the object has a value at a JSON pointer, and returns the object.
    pub async fn when_set(&self, object: &Value, pointer: &str) -> Value {
        until(
            async || self.get(object).await,
            |found| found.as_ref().is_some_and(|found| found.pointer(pointer).is_some()),
        )
        .await
        .unwrap()
    }

    pub async fn patch(&self, object: &Value, patch: Value) {
        let (api, params) = (manifests::api_of(&self.cluster.client, object), PatchParams::default());
        if patch.get("status").is_some() {
            let is_custom = object["apiVersion"].as_str().unwrap().contains(".io/");
            let patch = if is_custom { Patch::Merge(patch) } else { Patch::Strategic(patch) };
            api.patch_status(name_of(object), &params, &patch).await.unwrap();
        } else {
            api.patch(name_of(object), &params, &Patch::Merge(patch)).await.unwrap();
        }
    }

    /// Deletes an object and what it owns, and waits until it has gone.
    pub async fn delete(&self, object: &Value) {
        manifests::api_of(&self.cluster.client, object)
            .delete(name_of(object), &DeleteParams::background())
            .await
            .unwrap();
        self.gone(object).await;
    }

    /// Waits until an object has gone. Another may have taken its name.
    pub async fn gone(&self, object: &Value) {
        let is_other = |found: &Value| found["metadata"]["uid"] != object["metadata"]["uid"];
        until(async || self.get(object).await, |found| found.as_ref().is_none_or(is_other)).await;
    }

    /// Waits until `owner`, a Job or a workload, has running pods, and returns them.
    pub async fn running_pods(&self, owner: &Value) -> Vec<Value> {
        let kind =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": owner["metadata"]["namespace"]}});
        let labels = owner["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        let selector: Vec<_> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
        let params = ListParams::default().labels(&selector.join(",")).fields("status.phase=Running");
        let pods = until_ok(
            async || manifests::api_of(&self.cluster.client, &kind).list(&params).await,
            |pods| !pods.items.is_empty(),
        )
        .await;
        let typed = |pod| {
            let mut pod = serde_json::to_value(pod).unwrap();
            (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
            pod
        };
        pods.items.into_iter().map(typed).collect()
    }

    /// Evicts a pod, as a drain does.
    pub async fn evict(&self, pod: &Value) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}});
        let pods = manifests::api_of(&self.cluster.client, pod);
        let _: Value = pods.create_subresource("eviction", name_of(pod), &Default::default(), &eviction).await.unwrap();
    }

    /// Tells a Job's running pod to exit with a code.
    pub async fn finish(&self, job: &Value, code: &str) {
        let script = json!({"sandbox.muster.dev/run-for": "0s", "sandbox.muster.dev/exit-code": code});
        self.patch(&self.running_pods(job).await[0], json!({"metadata": {"annotations": script}})).await;
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
