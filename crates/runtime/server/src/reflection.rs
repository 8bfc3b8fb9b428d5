//! Server reflection, built on first use. The decoded descriptors take megabytes, and most replicas never need them.

use std::{
    convert::Infallible,
    future::ready,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use muster_api::error::Fault;
use tonic::{body::Body, server::NamedService};
use tonic_reflection::server::{Builder, Error};
use tower::{Service, ServiceExt};

use crate::service::GrpcService;

/// One version of the reflection service.
#[derive(Clone)]
pub(crate) struct Reflection<S> {
    /// The names of the gRPC services to describe.
    services: Arc<[&'static str]>,
    build: fn(Builder<'static>) -> Result<S, Error>,
    built: Arc<OnceLock<Result<S, Error>>>,
}

impl<S> Reflection<S> {
    pub(crate) fn new(services: &[&'static str], build: fn(Builder<'static>) -> Result<S, Error>) -> Self {
        Self { services: services.into(), build, built: Arc::default() }
    }

    fn builder(&self) -> Builder<'static> {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(muster_api::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("grpc.health.v1.Health");
        self.services.iter().fold(builder, |builder, name| builder.with_service_name(*name))
    }
}

impl<S: NamedService> NamedService for Reflection<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: GrpcService> Service<Request<Body>> for Reflection<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.built.get_or_init(|| (self.build)(self.builder())) {
            Ok(service) => service.clone().oneshot(request).boxed(),
            Err(error) => {
                ready(Ok(Fault::Internal.status(format!("reflection is broken: {error}")).into_http())).boxed()
            }
        }
    }
}
