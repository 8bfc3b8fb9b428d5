//! The ConfigMaps that are inputs of builds. Only a hash of the content is kept.

use std::collections::BTreeMap;

use muster_api::{Time, store::ConfigMapState};
use muster_model::marks::BUILD_INPUT_LABEL;
use muster_text::hex;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{
    fold::{Api, Life, Narrowing, Reduce},
    object::{Unread, push_recent},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigMap {
    metadata: Writes,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writes {
    managed_fields: Vec<Write>,
}

#[derive(Deserialize)]
struct Write {
    time: Option<Time>,
}

impl Reduce for ConfigMapState {
    const API: Api = Api::BuiltIn("/api/v1");
    const PLURAL: &'static str = "configmaps";
    const NARROWING: Narrowing = Narrowing::ManagedAndLabelled(BUILD_INPUT_LABEL);
    const FLAT: bool = true;
    type Spec = ConfigMap;
    type Status = Unread;

    fn reduce(map: ConfigMap, _: Unread, mut state: Self, life: &Life) -> Self {
        let hash = hex(&Sha256::digest(serde_json::json!([map.data, map.binary_data]).to_string()));
        if hash != state.hash {
            // The time of the latest write is the only one that a ConfigMap has, and removing a key leaves none.
            let written = map.metadata.managed_fields.iter().filter_map(|write| write.time).max();
            let time = match state.change_times.last() {
                None => written.unwrap_or(life.create_time),
                Some(before) => written.filter(|written| written > before).unwrap_or(life.now),
            };
            push_recent(&mut state.change_times, time);
        }
        Self { hash, ..state }
    }
}
