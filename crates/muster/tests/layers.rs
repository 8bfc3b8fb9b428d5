//! The rules for which crate may depend on which. `docs/architecture.md` explains the layers.

#![allow(clippy::unwrap_used, reason = "panicking is how a test fails")]

use std::{collections::BTreeMap, process::Command};

use serde_json::Value;

/// Crates that do I/O. The core must not use them, so that its rules run anywhere.
const IO_CRATES: [&str; 6] = ["axum", "hyper-util", "kube", "opentelemetry", "sqlx", "tokio"];

/// The layer of the crate in this folder, and the layers that it may depend on.
fn layer_of(folder: &str) -> (&'static str, &'static [&'static str]) {
    const EVERY_LAYER: &[&str] = &["core", "runtime", "services", "cli", "testing", "programs"];
    match folder.split('/').collect::<Vec<_>>()[..] {
        ["crates", "core", _] => ("core", &["core"]),
        ["crates", "runtime", _] => ("runtime", &["core", "runtime"]),
        ["services", _] => ("services", &["core", "runtime"]),
        ["crates", "cli"] => ("cli", &["core", "runtime", "services"]),
        ["crates", "muster"] => ("programs", &["core", "runtime", "services", "cli"]),
        ["crates", "testing", _] => ("testing", EVERY_LAYER),
        ["crates", "benchmark"] => ("programs", EVERY_LAYER),
        _ => ("none", &[]),
    }
}

/// The dependencies that break a rule, each as "user -> used". Tests may depend on anything.
fn broken_rules(metadata: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let root = text(&metadata["workspace_root"]) + "/";
    let packages = metadata["packages"].as_array().unwrap();
    let folder_of = |package: &Value| text(&package["manifest_path"]).replace(&root, "").replace("/Cargo.toml", "");
    let layers: BTreeMap<_, _> =
        packages.iter().map(|package| (text(&package["name"]), layer_of(&folder_of(package)))).collect();

    let mut broken = Vec::new();
    for package in packages {
        let user = text(&package["name"]);
        let (layer, allowed) = layers[&user];
        for dependency in package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"] != "dev") {
            let used = text(&dependency["name"]);
            let is_allowed = match layers.get(&used) {
                Some(_) if (user.as_str(), used.as_str()) == ("muster", "muster-sandbox") => {
                    dependency["optional"] == true
                }
                Some((used_layer, _)) => allowed.contains(used_layer),
                None if used == "sqlx" => user == "muster-state-store" || allowed.contains(&"testing"),
                None => layer != "core" || !IO_CRATES.contains(&used.as_str()),
            };
            if !is_allowed {
                broken.push(format!("{user} -> {used}"));
            }
        }
    }
    broken
}

fn metadata() -> Value {
    let output = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn dependencies_point_inward() {
    assert_eq!(broken_rules(&metadata()), Vec::<String>::new());
}

#[test]
fn a_dependency_that_breaks_a_rule_is_found() {
    for (user, used) in [
        ("muster-model", "muster-telemetry"),
        ("muster-model", "tokio"),
        ("muster-server", "muster-state-store"),
        ("muster-build-tracker", "muster-machine-health"),
        ("muster-build-tracker", "sqlx"),
        ("muster", "muster-sandbox"),
    ] {
        let mut metadata = metadata();
        let package = metadata["packages"].as_array_mut().unwrap().iter_mut().find(|package| package["name"] == user);
        package.unwrap()["dependencies"].as_array_mut().unwrap().push(serde_json::json!({"name": used}));
        assert_eq!(broken_rules(&metadata), [format!("{user} -> {used}")]);
    }
}
