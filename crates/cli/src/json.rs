//! Records as JSON and YAML, spelled as grpcurl spells them.

use anyhow::Context;
use prost::Message;
use prost_reflect::MessageDescriptor;
use serde_json::Value;

use crate::terminal::is_unsafe;

/// A format for programs to read.
#[derive(Clone, Copy, clap::ValueEnum)]
#[allow(missing_docs, reason = "clap would show them")]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// `value` in this format.
    pub fn write(self, value: &Value) -> String {
        match self {
            Self::Json => json_text(value),
            Self::Yaml => yaml_text(value),
        }
    }
}

pub(crate) fn descriptor(name: &str) -> anyhow::Result<MessageDescriptor> {
    muster_api::json::public_message(name).with_context(|| format!("the API has no message {name}"))
}

/// A message of `muster.v1` in protobuf's JSON form. `name` is its type, such as `Build`.
pub fn to_value(name: &str, message: &impl Message) -> anyhow::Result<Value> {
    from_bytes(name, &message.encode_to_vec())
}

pub(crate) fn from_bytes(name: &str, encoded: &[u8]) -> anyhow::Result<Value> {
    Ok(muster_api::json::to_value(descriptor(name)?, encoded)?)
}

/// Indented JSON that ends in a line feed. What could steer a terminal is written as `\uXXXX`.
pub fn json_text(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        if is_unsafe(c) && c != '\n' {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(c);
        }
    }
    text
}

/// One YAML document. If YAML's plain style would let something steer a terminal, it is in JSON's, which is YAML too.
pub fn yaml_text(value: &Value) -> String {
    let plain = serde_saphyr::to_string(value).ok();
    plain.filter(|text| !text.chars().any(|c| is_unsafe(c) && c != '\n')).unwrap_or_else(|| json_text(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_survives_both_forms_and_cannot_steer_a_terminal() {
        let long = "word  ".repeat(40);
        for text in ["a\u{1b}[2J\r", "\u{9b}\u{7f}", "x\u{202e}y", "two\n lines\n", "no", "010", "1e3", "~", "", &long]
        {
            let value = json!({"message": text});
            for written in [json_text(&value), yaml_text(&value)] {
                assert!(!written.chars().any(|c| is_unsafe(c) && c != '\n'), "{written:?}");
                assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), value);
            }
        }
    }
}
