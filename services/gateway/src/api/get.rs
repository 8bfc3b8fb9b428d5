//! The `GET` routes under `/v1`. Each is an RPC whose request comes from the URL.

use axum::{
    RequestExt,
    extract::{Path, Request},
    response::Response,
};
use muster_api::error::Fault;
use muster_model::kinds::{self, ApiService, KindInfo};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor};
use serde_json::{Map, Value};
use tonic::Status;

use super::{
    error::{ApiError, respond},
    json,
    methods::Method,
};
use crate::{
    client::{Client, unreadable},
    params::Params,
};

#[derive(Clone)]
pub(super) struct Route {
    /// The path, with `{uid}` where a record's uid goes.
    pub path: String,
    pub method: Method,
    /// The method that `?watch=true` calls instead.
    pub watch: Option<Method>,
    /// True if every service has the method, and their answers are merged.
    pub is_merged: bool,
}

pub(super) fn all() -> Vec<Route> {
    let merged = [("/v1/problems", "ListProblems"), ("/v1/timeline", "ListTimeline"), ("/v1/access", "GetAccess")];
    let merged = merged.into_iter().filter_map(|(path, name)| {
        Some(Route {
            path: path.to_owned(),
            method: Method::find(ApiService::Builds, name)?,
            watch: None,
            is_merged: true,
        })
    });
    kinds::all().rev().flat_map(of_kind).chain(merged).collect()
}

/// A route for each of a kind's methods that reads.
fn of_kind(kind: &KindInfo) -> Vec<Route> {
    let (one, many) = (kind.message, kind.message_plural());
    let routes = [
        ("", format!("List{many}"), Method::find(kind.service, &format!("Watch{many}"))),
        ("/{uid}", format!("Get{one}"), None),
        ("/{uid}/explain", format!("Explain{one}"), None),
        ("/{uid}/log", format!("Get{one}Log"), None),
    ];
    let route = |(end, name, watch): (&str, String, _)| {
        let method = Method::find(kind.service, &name)?;
        Some(Route { path: format!("/v1/{}{end}", kind.plural), method, watch, is_merged: false })
    };
    routes.into_iter().filter_map(route).collect()
}

pub(super) async fn answer(route: Route, client: Client, mut request: Request) -> Result<Response, ApiError> {
    let mut params = Params::of(request.uri());
    if route.path.contains("{uid}") {
        let uid = request.extract_parts::<Path<String>>().await;
        params = params.with("uid", uid.map_err(|_| Fault::InvalidField.in_field("uid", "is not a UUID"))?.0);
    }
    let refuse_watch = |problem| Fault::InvalidField.in_field("watch", problem);
    let method = match params.0.remove("watch").as_deref() {
        None | Some("false") => &route.method,
        Some("true") => {
            route.watch.as_ref().ok_or_else(|| refuse_watch("this route cannot be watched; get it again instead"))?
        }
        Some(_) => return Err(refuse_watch("give true or false").into()),
    };
    let fields = to_fields(&method.descriptor.input(), params);
    if !route.is_merged {
        return Ok(json::call(method, &client, fields, request.headers()).await?);
    }
    let answer = merged(&client, method.name(), &json::parse(method.descriptor.input(), fields)?).await?;
    Ok(respond(&json::to_value(method.descriptor.output(), &answer)?))
}

async fn merged(client: &Client, method: &str, request: &DynamicMessage) -> Result<Vec<u8>, Status> {
    Ok(match method {
        "ListProblems" => client.problems(request.transcode_to().map_err(unreadable)?).await?.encode_to_vec(),
        "ListTimeline" => client.timeline(request.transcode_to().map_err(unreadable)?).await?.encode_to_vec(),
        _ => client.access(request.transcode_to().map_err(unreadable)?).await?.encode_to_vec(),
    })
}

/// Parameters as the JSON of a request. Protobuf's JSON takes text for every type but `bool`.
fn to_fields(request: &MessageDescriptor, Params(params): Params) -> Value {
    let to_field = |(name, text): (String, String)| {
        let field = request.get_field_by_name(&name).or_else(|| request.get_field_by_json_name(&name));
        let flag = text.parse::<bool>().ok().filter(|_| field.is_some_and(|field| field.kind() == Kind::Bool));
        (name, flag.map_or(Value::String(text), Value::Bool))
    };
    params.into_iter().map(to_field).collect::<Map<_, _>>().into()
}
