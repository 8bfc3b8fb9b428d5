//! The API server omits a field that has no value, but some clients write `null` instead. This removes the difference.

use serde_json::Value;

/// Removes every field whose value is `null`, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
