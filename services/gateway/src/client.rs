//! Calling the domain services on behalf of one visitor.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderMap, Request, Response};
use muster_api::{
    error::Fault,
    limits::STORE_MESSAGE_BYTES,
    request::AnyListResponse,
    v1::{Freshness, ListBuildsRequest},
};
use muster_model::kinds::{AnyRecord, ApiService, Decode, KindInfo, Record};
use prost::Message;
use tonic::{
    Status,
    body::Body,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::transport::{Transport, no_answer};

/// The longest wait for one answer. A connection over HTTP/1.1 is closed once it has been silent for a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(50);

/// The request of any List method. They all have the same fields.
pub(crate) type ListRequest = ListBuildsRequest;

/// One page of a list.
pub(crate) struct Listed<R> {
    pub records: Vec<R>,
    pub next_page_token: String,
    pub freshness: Option<Freshness>,
}

/// Makes calls that all carry the same headers, such as a visitor's token.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    pub(crate) headers: HeaderMap,
}

impl Client {
    /// A client that adds no header.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, headers: HeaderMap::new() }
    }

    /// The services that the install has.
    pub(crate) fn services(&self) -> Vec<ApiService> {
        ApiService::PUBLIC.into_iter().filter(|service| self.transport.has(*service)).collect()
    }

    /// Sends a request that is already in gRPC's own form.
    pub(crate) async fn send(self, service: ApiService, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        request.headers_mut().extend(self.headers);
        self.transport.send(service, request).await
    }

    /// Calls a method with an encoded request, and returns its encoded responses.
    pub(crate) async fn stream(
        &self,
        service: ApiService,
        method: &str,
        request: Bytes,
    ) -> Result<BoxStream<'static, Result<Bytes, Status>>, Status> {
        let path = format!("/{}/{method}", service.grpc_name()).parse();
        let path = path.map_err(|_| Fault::UnknownMethod.status("there is no such method"))?;
        let client = self.clone();
        let channel = tower::service_fn(move |request| client.clone().send(service, request));
        let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(STORE_MESSAGE_BYTES);
        // A service gives a reason with every error. One that has a source instead comes from a broken connection.
        let with_reason = move |status: Status| match std::error::Error::source(&status) {
            Some(cause) => no_answer(service, cause),
            None => status,
        };
        let responses =
            grpc.server_streaming(tonic::Request::new(request), path, Unparsed).await.map_err(with_reason)?;
        Ok(responses.into_inner().map_err(with_reason).boxed())
    }

    /// Calls a method that has one response.
    pub(crate) async fn call_encoded(
        &self,
        service: ApiService,
        method: &str,
        request: Bytes,
    ) -> Result<Bytes, Status> {
        let call = async {
            // Reading to the end of the stream spares the connection a reset.
            let mut responses: Vec<_> = self.stream(service, method, request).await?.try_collect().await?;
            responses.pop().ok_or_else(|| Fault::ServiceUnavailable.status("the call was cut off"))
        };
        tokio::time::timeout(ANSWER_TIMEOUT, call).await.map_err(|_| {
            Fault::DeadlineExceeded.status(format!("there was no answer in {}s; call again", ANSWER_TIMEOUT.as_secs()))
        })?
    }

    /// Calls a method that has one response, of the type `A`.
    pub(crate) async fn call<A: Message + Default>(
        &self,
        service: ApiService,
        method: &str,
        request: impl Message,
    ) -> Result<A, Status> {
        A::decode(self.call_encoded(service, method, request.encode_to_vec().into()).await?).map_err(unreadable)
    }

    /// One page of records.
    pub(crate) async fn list<R: Record>(&self, request: ListRequest) -> Result<Listed<R>, Status> {
        self.list_as(R::INFO, |bytes| R::decode(bytes), request).await
    }

    /// One page of records of a kind that is known only at run time.
    pub(crate) async fn list_any(
        &self,
        kind: &KindInfo,
        request: ListRequest,
    ) -> Result<Listed<Box<dyn AnyRecord>>, Status> {
        self.list_as(kind, kind.decode, request).await
    }

    async fn list_as<R>(&self, kind: &KindInfo, decode: Decode<R>, request: ListRequest) -> Result<Listed<R>, Status> {
        let method = format!("List{}", kind.message_plural());
        let AnyListResponse { records, next_page_token, freshness } = self.call(kind.service, &method, request).await?;
        let records = records.iter().map(|record| decode(record)).collect::<Result<_, _>>().map_err(unreadable)?;
        Ok(Listed { records, next_page_token, freshness })
    }
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> Status {
    Fault::Internal.status(format!("a service's answer cannot be read: {error}"))
}

/// Passes messages through as bytes.
struct Unparsed;

impl Codec for Unparsed {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unparsed {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Unparsed {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
