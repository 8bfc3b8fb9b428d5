//! `/openapi.json`: the HTTP API in OpenAPI 3.0, with the protos' own comments.

use std::sync::LazyLock;

use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use muster_api::json::DESCRIPTOR_POOL;
use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

use super::{
    get::{self, Route},
    methods::{self, Method},
};

const PACKAGE: &str = "muster.v1";

pub(super) async fn serve() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

fn document() -> Value {
    let gets = get::all().into_iter().map(|route| (route.path.clone(), json!({"get": get_operation(&route)})));
    let posts = methods::all().map(|method| (method.path(), json!({"post": post_operation(&method)})));
    let messages = DESCRIPTOR_POOL.all_messages().filter(|it| it.package_name() == PACKAGE && !it.is_map_entry());
    let mut schemas: Map<_, _> = messages.map(|message| (schema_name(&message), message_schema(&message))).collect();
    schemas.insert("ErrorResponse".to_owned(), error_schema());
    json!({
        "openapi": "3.0.3",
        "info": {
            "title": "Muster",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "True records of the builds, workers and machines of a Kubernetes cluster. \
                            A field that is empty, zero or false is left out.",
        },
        "servers": [{"url": "/"}],
        "paths": gets.chain(posts).collect::<Map<_, _>>(),
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    })
}

fn get_operation(route: &Route) -> Value {
    let has_uid = route.path.contains("{uid}");
    let mut fields: Vec<_> = route.method.descriptor.input().fields().collect();
    fields.retain(|field| !has_uid || !["name", "fleet"].contains(&field.name()));
    for field in route.watch.iter().flat_map(|watch| watch.descriptor.input().fields().collect::<Vec<_>>()) {
        if fields.iter().all(|known| known.name() != field.name()) {
            fields.push(field);
        }
    }
    let parameter = |field: &FieldDescriptor| {
        let is_in_path = has_uid && field.name() == "uid";
        json!({
            "name": field.name(),
            "in": if is_in_path { "path" } else { "query" },
            "required": is_in_path,
            "description": comment(&field.parent_file(), field.path()),
            "schema": type_schema(&field.kind()),
        })
    };
    let mut parameters: Vec<_> = fields.iter().map(parameter).collect();
    let mut operation = operation(&route.method, "Reading", route.method.name());
    if let Some(watch) = &route.watch {
        let description = format!("Answers with server-sent events, each a {}.", watch.descriptor.output().name());
        parameters
            .push(json!({"name": "watch", "in": "query", "description": description, "schema": {"type": "boolean"}}));
        operation["responses"]["200"]["content"]["text/event-stream"] = json!({"schema": {"type": "string"}});
    }
    operation["parameters"] = parameters.into();
    operation
}

fn post_operation(method: &Method) -> Value {
    let service = method.descriptor.parent_service().name();
    let mut operation = operation(method, service, &format!("{service}_{}", method.name()));
    let schema = type_schema(&Kind::Message(method.descriptor.input()));
    operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
    operation
}

fn operation(Method { descriptor, .. }: &Method, tag: &str, id: &str) -> Value {
    let media_type = if descriptor.is_server_streaming() { "text/event-stream" } else { "application/json" };
    let error = json!({"schema": {"$ref": "#/components/schemas/ErrorResponse"}});
    json!({
        "operationId": id,
        "tags": [tag],
        "description": comment(&descriptor.parent_file(), descriptor.path()),
        "responses": {
            "200": {"description": "The answer.", "content": {media_type: {"schema": type_schema(&Kind::Message(descriptor.output()))}}},
            "default": {"description": "An error.", "content": {"application/json": error}},
        },
    })
}

/// Such as `WorkerRestart` for `muster.v1.Worker.Restart`.
fn schema_name(message: &MessageDescriptor) -> String {
    message.full_name().trim_start_matches(PACKAGE).replace('.', "")
}

fn message_schema(message: &MessageDescriptor) -> Value {
    let property = |field: FieldDescriptor| {
        let mut schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"type": "object", "additionalProperties": type_schema(&entry.map_entry_value_field().kind())})
            }
            kind if field.is_list() => json!({"type": "array", "items": type_schema(&kind)}),
            kind => type_schema(&kind),
        };
        // OpenAPI 3.0 ignores whatever stands beside a reference.
        if schema.get("$ref").is_some() {
            schema = json!({"allOf": [schema]});
        }
        schema["description"] = comment(&field.parent_file(), field.path()).into();
        (field.json_name().to_owned(), schema)
    };
    let properties: Map<_, _> = message.fields().map(property).collect();
    json!({"type": "object", "description": comment(&message.parent_file(), message.path()), "properties": properties})
}

/// A type as protobuf's JSON writes it.
fn type_schema(kind: &Kind) -> Value {
    match kind {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::String => json!({"type": "string"}),
        Kind::Bytes => json!({"type": "string", "format": "byte"}),
        Kind::Float | Kind::Double => json!({"type": "number"}),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 | Kind::Uint32 | Kind::Fixed32 => json!({"type": "integer"}),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint64 | Kind::Fixed64 => {
            json!({"type": "string", "pattern": "^-?[0-9]+$"})
        }
        Kind::Enum(values) => {
            json!({"type": "string", "enum": values.values().map(|value| value.name().to_owned()).collect::<Vec<_>>()})
        }
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Timestamp" => json!({"type": "string", "format": "date-time"}),
            "google.protobuf.Duration" => json!({"type": "string", "example": "90s"}),
            "google.protobuf.FieldMask" => json!({"type": "string", "example": "paused,desired"}),
            "google.protobuf.Struct" => json!({"type": "object", "additionalProperties": true}),
            _ => json!({"$ref": format!("#/components/schemas/{}", schema_name(message))}),
        },
    }
}

fn error_schema() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let properties = json!({
        "code": {"type": "integer", "description": "The HTTP status."},
        "status": text("The name of the gRPC code, such as NOT_FOUND."),
        "reason": text("The reason for programs to match on, such as INVALID_FILTER."),
        "message": text("The cause and the fix, for people."),
        "field": text("The field of the request that is at fault, if one is."),
    });
    json!({"type": "object", "properties": {"error": {"type": "object", "properties": properties}}})
}

/// The comment above a definition, on one line.
fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let comment = locations.find(|location| location.path == path).map_or("", |location| location.leading_comments());
    comment.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_leads_somewhere_and_only_the_public_api_is_described() {
        let document = document();
        let text = document.to_string();
        let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(references.len() > 200);
        assert_eq!(references.iter().find(|pointer| document.pointer(pointer).is_none()), None);
        assert!(!text.contains("muster.store"));
        for kind in muster_model::kinds::all() {
            assert!(document["paths"][format!("/v1/{}/{{uid}}", kind.plural)].is_object(), "{}", kind.name);
        }
        let series = &document["components"]["schemas"]["Build"]["properties"]["series"];
        assert!(series["description"].as_str().unwrap().starts_with("What repeated builds share"));
    }
}
