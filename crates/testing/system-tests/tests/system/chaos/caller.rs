//! Calling either replica of a domain service.

use muster_api::v1::{
    build_tracker_client::BuildTrackerClient, machine_health_client::MachineHealthClient,
    worker_registry_client::WorkerRegistryClient, *,
};
use muster_invariants::{Event, Request as Asked};
use muster_sandbox::Service;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::journal::Journal;

/// A request that changes a record.
pub enum Request {
    CancelBuild(CancelBuildRequest),
    StopWorker(StopWorkerRequest),
    DeleteMachine(DeleteMachineRequest),
    UpdateBuildDefinition(Box<UpdateBuildDefinitionRequest>),
    UpdateWorkerPool(Box<UpdateWorkerPoolRequest>),
    UpdateMachineSet(Box<UpdateMachineSetRequest>),
}

impl Request {
    /// What it asks for, as the checker takes it.
    fn asked(&self) -> Option<Asked> {
        Some(match self {
            Self::CancelBuild(it) => Asked::CancelBuild(it.uid.clone()),
            Self::StopWorker(it) => Asked::StopWorker(it.uid.clone()),
            Self::DeleteMachine(it) => Asked::DeleteMachine { uid: it.uid.clone(), keep_host: it.keep_host },
            Self::UpdateBuildDefinition(it) => Asked::UpdateDefinition(it.build_definition.as_ref()?.name.clone()),
            Self::UpdateWorkerPool(it) => Asked::UpdatePool(it.worker_pool.as_ref()?.name.clone()),
            Self::UpdateMachineSet(it) => Asked::UpdateSet(it.machine_set.as_ref()?.name.clone()),
        })
    }
}

#[derive(Clone)]
pub struct Caller {
    /// In the order of `Service::ALL`, then by side.
    channels: Vec<[Channel; 2]>,
    pub journal: Journal,
}

impl Caller {
    /// `urls` has both replicas of each service.
    pub fn new(urls: &[[String; 2]]) -> Self {
        let channel = |url: String| Endpoint::from_shared(url).unwrap().connect_lazy();
        Self { channels: urls.iter().map(|pair| pair.clone().map(channel)).collect(), journal: Journal::default() }
    }

    /// Every cancel, stop, delete and update goes through here. One that fails may still have taken effect.
    pub async fn send(&self, side: usize, request: Request) -> Result<(), Status> {
        self.journal.note(Event::Request(request.asked().unwrap()));
        match request {
            Request::CancelBuild(it) => self.tracker(side).cancel_build(it).await.map(drop),
            Request::StopWorker(it) => self.registry(side).stop_worker(it).await.map(drop),
            Request::DeleteMachine(it) => self.health(side).delete_machine(it).await.map(drop),
            Request::UpdateBuildDefinition(it) => self.tracker(side).update_build_definition(*it).await.map(drop),
            Request::UpdateWorkerPool(it) => self.registry(side).update_worker_pool(*it).await.map(drop),
            Request::UpdateMachineSet(it) => self.health(side).update_machine_set(*it).await.map(drop),
        }
    }

    pub fn tracker(&self, side: usize) -> BuildTrackerClient<Channel> {
        BuildTrackerClient::new(self.channels[Service::BuildTracker as usize][side].clone())
    }

    pub fn registry(&self, side: usize) -> WorkerRegistryClient<Channel> {
        WorkerRegistryClient::new(self.channels[Service::WorkerRegistry as usize][side].clone())
    }

    pub fn health(&self, side: usize) -> MachineHealthClient<Channel> {
        MachineHealthClient::new(self.channels[Service::MachineHealth as usize][side].clone())
    }
}
