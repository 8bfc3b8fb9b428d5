//! The RPCs that the gateway forwards: those of `muster.v1`, and no others.

use muster_api::json::DESCRIPTOR_POOL;
use muster_model::kinds::ApiService;
use prost_reflect::MethodDescriptor;

/// One RPC.
#[derive(Clone)]
pub(crate) struct Method {
    pub service: ApiService,
    pub descriptor: MethodDescriptor,
}

pub(super) fn all() -> impl Iterator<Item = Method> {
    ApiService::PUBLIC.into_iter().flat_map(of_service)
}

fn of_service(service: ApiService) -> Vec<Method> {
    let described = DESCRIPTOR_POOL.get_service_by_name(service.grpc_name());
    described.iter().flat_map(|it| it.methods()).map(|descriptor| Method { service, descriptor }).collect()
}

impl Method {
    /// A service's method of this name, if it has one.
    pub fn find(service: ApiService, name: &str) -> Option<Self> {
        of_service(service).into_iter().find(|method| method.name() == name)
    }

    pub fn name(&self) -> &str {
        self.descriptor.name()
    }

    /// The path that gRPC and JSON both use.
    pub fn path(&self) -> String {
        format!("/{}/{}", self.service.grpc_name(), self.name())
    }
}
