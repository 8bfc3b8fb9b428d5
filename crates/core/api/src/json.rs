//! Messages in protobuf's JSON form, as grpcurl spells them.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::Value;

/// The descriptors of both APIs. They take megabytes, so they are decoded on first use.
pub static DESCRIPTOR_POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).unwrap_or_default());

/// The descriptor of a message of `muster.v1`, such as `Build`.
pub fn public_message(name: &str) -> Option<MessageDescriptor> {
    DESCRIPTOR_POOL.get_message_by_name(&format!("muster.v1.{name}"))
}

/// An encoded message as JSON.
pub fn to_value(descriptor: MessageDescriptor, encoded: &[u8]) -> std::io::Result<Value> {
    let mut value = serde_json::to_value(DynamicMessage::decode(descriptor, encoded)?)?;
    restore_integers(&mut value);
    Ok(value)
}

/// A `Struct` has only doubles, and Kubernetes refuses `1.0` for an integer.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Some(float) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15) {
                *number = (float as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {}
    }
}
