//! Filling a real cluster with pods.
//!
//! The API server would take minutes to make them all. So it makes one, and copies of what it stored go straight to etcd.

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, Config};
use muster_sandbox::{ControlPlane, manifests::create};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    objects::{self, POOL},
    watching::patch_status,
};

/// The pods are made by hand, so this stops the controllers.
pub async fn populate(cluster: &mut ControlPlane, pods: usize, nodes: usize) -> anyhow::Result<()> {
    cluster.programs()[0].kill();
    let (client, etcd) = (&cluster.client, Client::try_from(Config::new(cluster.etcd_url().parse()?))?);
    let node = async |number| create(client, &objects::node(number)).await.map(drop);
    stream::iter(0..nodes).map(node).buffer_unordered(16).try_collect::<()>().await?;
    let pool = async |number| {
        create(client, &objects::replica_set(&create(client, &objects::deployment(number)).await?)).await
    };
    let sets: Vec<_> = stream::iter(0..pods / POOL).map(pool).buffered(16).try_collect().await?;

    let first = objects::pod(0, &sets[0]);
    let made = create(client, &first).await?;
    patch_status(client, 0, &first["status"]).await?;
    let found = call_etcd(&etcd, "range", json!({"key": key_of(0)})).await?;
    let stored = STANDARD.decode(found["kvs"][0]["value"].as_str().context("etcd does not have the first pod")?)?;
    let offsets = offsets(&stored, &distinct_texts(&first, &made["metadata"]["uid"]));

    let copy = |number: usize| {
        let (mut bytes, uid) = (stored.clone(), json!(Uuid::new_v4().to_string()));
        let own = distinct_texts(&objects::pod(number, &sets[number / POOL]), &uid);
        for (at, which) in &offsets {
            bytes[*at..][..own[*which].len()].copy_from_slice(own[*which].as_bytes());
        }
        json!({"key": key_of(number), "value": STANDARD.encode(bytes)})
    };
    let put = async |number| call_etcd(&etcd, "put", copy(number)).await.map(drop);
    stream::iter(1..pods).map(put).buffer_unordered(32).try_collect().await
}

/// What differs between pods. Each is as long in all of them, so it can be written over in protobuf.
fn distinct_texts(pod: &Value, uid: &Value) -> Vec<String> {
    let (metadata, owner) = (&pod["metadata"], &pod["metadata"]["ownerReferences"][0]);
    let labels = &metadata["labels"];
    let texts = [&labels["app"], &labels["team"], &metadata["name"], &owner["uid"], &pod["spec"]["nodeName"], uid];
    texts.map(|text| text.as_str().unwrap_or_default().to_owned()).into()
}

/// Where each of some texts stands, with its number.
fn offsets(bytes: &[u8], texts: &[String]) -> Vec<(usize, usize)> {
    let pairs = (0..bytes.len()).flat_map(|at| (0..texts.len()).map(move |which| (at, which)));
    pairs.filter(|(at, which)| bytes[*at..].starts_with(texts[*which].as_bytes())).collect()
}

fn key_of(pod: usize) -> String {
    STANDARD.encode(format!("/registry/pods/default/{}", objects::pod_name(pod)))
}

pub async fn call_etcd(etcd: &Client, method: &str, body: Value) -> anyhow::Result<Value> {
    Ok(etcd.request(http::Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes())?).await?)
}
