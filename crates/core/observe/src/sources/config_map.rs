//! The ConfigMaps that are inputs of builds. Only a hash of the content is kept.

use std::collections::BTreeMap;

use muster_api::{Time, store::ConfigMapState};
use muster_model::marks::BUILD_INPUT_LABEL;
use muster_text::hex;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{
    object::{Ignored, push_recent},
    source::{Api, Context, Narrowing, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    managed_fields: Vec<ManagedFields>,
}

#[derive(Deserialize)]
struct ManagedFields {
    time: Option<Time>,
}

pub(crate) struct ConfigMaps;

impl Source for ConfigMaps {
    type State = ConfigMapState;
    type Spec = ConfigMap;
    type Status = Ignored;
    const API: Api = Api::BuiltIn("v1");
    const PLURAL: &'static str = "configmaps";
    const NARROWING: Narrowing = Narrowing::ManagedAndLabelled(BUILD_INPUT_LABEL);
    const FLAT: bool = true;

    fn reduce(map: ConfigMap, _: Ignored, mut state: ConfigMapState, context: &Context) -> ConfigMapState {
        let hash = hex(&Sha256::digest(serde_json::json!([map.data, map.binary_data]).to_string()));
        if hash != state.hash {
            // Only `managedFields` says when a ConfigMap was written. Removing a key does not update that time.
            let written = map.metadata.managed_fields.iter().filter_map(|write| write.time).max();
            let time = match state.change_times.last() {
                None => written.unwrap_or(context.create_time),
                Some(before) => written.filter(|written| written > before).unwrap_or(context.now),
            };
            push_recent(&mut state.change_times, time);
        }
        ConfigMapState { hash, ..state }
    }
}
