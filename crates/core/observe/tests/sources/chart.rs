//! The Helm chart must let the watcher read every source, and nothing else.

use std::collections::BTreeSet;

use muster_observe::{Api, Family, Narrowing, SOURCES, SourceInfo};
use serde_json::Value;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../deploy/helm/muster/files/rules.yaml");
/// The parts of the file that give the watcher its rights, as JSON pointers.
const SECTIONS: [&str; 7] = [
    "/watch",
    "/watchOptional",
    "/watchOptionalMachines",
    "/watchOptionalNodes",
    "/watchMachines",
    "/watchNodes",
    "/managed/kube-watcher",
];

/// The section that the chart grants in just the places where the watcher reads a source.
fn section_of(source: &SourceInfo) -> &'static str {
    match (source.narrowing, source.family, source.namespaced) {
        (Narrowing::Managed | Narrowing::ManagedAndLabelled(_), ..) => "/managed/kube-watcher",
        (_, Family::Machine, true) if source.optional => "/watchOptionalMachines",
        (_, Family::Machine, false) if source.optional => "/watchOptionalNodes",
        _ if source.optional => "/watchOptional",
        (_, Family::Machine, true) => "/watchMachines",
        (_, Family::Machine, false) => "/watchNodes",
        (_, _, true) => "/watch",
        (_, _, false) => panic!("the chart has no section for {}, which has no namespace", source.kind),
    }
}

fn needed_rights() -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for source in SOURCES {
        let groups = match source.api {
            Api::BuiltIn(api_version) => vec![api_version.split_once('/').map_or("", |(group, _)| group)],
            Api::Custom { groups, .. } => groups.to_vec(),
        };
        let plural = if source.kind_suffix.is_some() { "*" } else { source.plural };
        for group in groups {
            rights.extend(["list", "watch"].map(|verb| right(section_of(source), verb, plural, group)));
        }
    }
    rights
}

fn granted_rights() -> BTreeSet<String> {
    let file: Value = serde_saphyr::from_str(&std::fs::read_to_string(RULES).unwrap()).unwrap();
    let mut rights = BTreeSet::new();
    for section in SECTIONS {
        for rule in file.pointer(section).unwrap().as_array().unwrap() {
            let names = |field: &str| rule[field].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
            for group in names("apiGroups") {
                for plural in names("resources") {
                    rights.extend(names("verbs").map(|verb| right(section, verb, plural, group)));
                }
            }
        }
    }
    rights
}

fn right(section: &str, verb: &str, plural: &str, group: &str) -> String {
    format!("{section}: {verb} {plural} in the group {group:?}")
}

#[test]
fn the_chart_grants_exactly_what_the_sources_need() {
    let (needed, granted) = (needed_rights(), granted_rights());
    let missing: Vec<_> = needed.difference(&granted).collect();
    let needless: Vec<_> = granted.difference(&needed).collect();
    assert!(missing.is_empty() && needless.is_empty(), "{RULES} lacks {missing:#?}, and need not have {needless:#?}");
}
