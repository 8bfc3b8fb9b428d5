//! The files of `muster check`: YAML, JSON and archives of them.

use std::{
    fs,
    io::{Cursor, Write},
};

use flate2::{Compression, write::GzEncoder};
use muster_cli::{CheckReport, terminal::Terminal};
use muster_testkit::at;
use serde_json::{Value, json};

use crate::area::{Area, assert_no_controls};

/// Dumps and archives.
pub const AREA: Area = Area {
    samples,
    words: &[
        "\n---",
        "--- ",
        "\n{",
        "&a ",
        "*a",
        "\napiVersion: v1\n",
        "\"items\":[",
        "\n==== START logs for a ====\n",
        "\n==== END logs for a ====\n",
        "\"deletionTimestamp\":\"2026-03-01T13:05:00Z\",",
        "9999-12-31T23:59:59Z",
        "2147483647",
        "-2147483648",
        "\\u001b",
    ],
    check,
};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");

fn check(input: &[u8]) -> bool {
    let report = judge(input);
    assert_no_controls(&report.render(Terminal::default()), &['\n']);
    let value = report.to_value().unwrap();
    let is_readable = value["unreadable"] == json!([]);

    // Random changes to an archive seldom pass its checksum. So the input is also packed here.
    if is_readable {
        let pack = [gzip, tar, zip][input.len() % 3];
        let packed = judge(&pack(input)).to_value().unwrap();
        let is_too_deep = packed["unreadable"].to_string().contains("layers deep");
        assert!(is_too_deep || records(&packed) == records(&value), "packed, it reads differently: {packed}");
    }
    is_readable
}

fn judge(content: &[u8]) -> CheckReport {
    CheckReport::of_file("dump", content, at("14:00:00")).unwrap()
}

/// A report without the parts that name files.
fn records(report: &Value) -> Vec<(&String, &Value)> {
    let parts = report.as_object().unwrap().iter();
    parts.filter(|(name, _)| !["unknown", "unreadable", "passedOver"].contains(&name.as_str())).collect()
}

/// The fixture of each source, the dumps of machines, and one small cluster in every form.
fn samples() -> Vec<Vec<u8>> {
    let fixture = |bytes: &Vec<u8>| serde_saphyr::from_slice::<Value>(bytes).unwrap()["object"].take();
    let objects: Vec<_> = files_in("crates/core/observe/fixtures").iter().map(fixture).collect();
    let of_kinds = |kinds: &[&str]| -> Vec<_> {
        objects.iter().filter(|object| kinds.iter().any(|kind| object["kind"] == *kind)).collect()
    };
    let mut samples = files_in("services/machine-health/src/rules/tests/dumps");
    for kinds in [
        &["Deployment", "ReplicaSet", "HorizontalPodAutoscaler", "Pod"][..],
        &["StatefulSet", "DaemonSet", "Rollout", "EphemeralRunner"],
        &["PipelineRun", "TaskRun", "Workflow", "Pod"],
        &["CronJob", "Job", "JobSet", "Workload", "Build"],
        &["Machine", "MachineSet", "MachineHealthCheck", "BareMetalHost", "Node"],
        &["NodeClaim", "Node", "CertificateSigningRequest"],
    ] {
        samples.push(of_kinds(kinds).iter().flat_map(|object| format!("{object}\n").into_bytes()).collect());
    }
    let list = json!({"apiVersion": "v1", "items": of_kinds(&["Job", "Pod", "Event", "Node"]), "kind": "List"});
    let (yaml, json) = (serde_saphyr::to_string(&list).unwrap().into_bytes(), format!("{list:#}").into_bytes());
    samples.extend([tar(&yaml), gzip(&tar(&json)), zip(&gzip(&json)), yaml, json]);
    samples
}

fn files_in(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(format!("{REPOSITORY}/{folder}")).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn tar(content: &[u8]) -> Vec<u8> {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    builder.append_data(&mut header, "all.yaml", content).unwrap();
    builder.into_inner().unwrap()
}

fn zip(content: &[u8]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    writer.start_file("all.yaml", options).unwrap();
    writer.write_all(content).unwrap();
    writer.finish().unwrap().into_inner()
}

#[test]
fn the_properties_hold_for_damaged_dumps() {
    let accepted = AREA.check_damaged(300);
    assert!((30..280).contains(&accepted), "{accepted}");
}
