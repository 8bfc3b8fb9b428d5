//! gRPC, JSON and server-sent events on the one port.

use std::process::Stdio;

use muster_api::v1::{ListBuildsRequest, build_tracker_client::BuildTrackerClient};
use muster_sandbox::Tool;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::*;
use crate::harness::curl_command;

/// Reads a watch up to the first event that has these words. Returns all that it read, and the last ID.
async fn watch_until(gateway: &Replica, last_id: &str, words: &str) -> (String, String) {
    let (url, header) = (format!("{}/v1/builds?watch=true", gateway.grpc.url()), format!("Last-Event-ID: {last_id}"));
    let mut curl = curl_command(&url, &["--no-buffer", "--header", &header]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut read) = (BufReader::new(curl.stdout.take().unwrap()).lines(), String::new());
    loop {
        let line = lines.next_line().await.unwrap().expect(&read);
        read += &format!("{line}\n");
        if let Some(id) = line.strip_prefix("id: ").filter(|_| read.contains(words)) {
            return (read, id.to_owned());
        }
    }
}

async fn grpcurl(gateway: &Replica, verb: &str) -> String {
    let mut command = Command::new(Tool::Grpcurl.path().await.unwrap());
    let output = command.args(["-plaintext", &gateway.grpc.to_string(), verb]).env_clear().output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn one_port_speaks_grpc_json_and_events_and_errors_keep_their_reasons() {
    let mut lab = Lab::start().await;
    let mut gateway = lab.gateway(&[("MUSTER_ALLOWED_HOSTS", "muster.test")]).await;
    let url = gateway.grpc.url();
    lab.create(&manifests::job("first", &[("run-for", "0s"), ("exit-code", "3"), ("log", "error: no luck\n")])).await;
    let uid = lab.build("first", "FAILED").await.uid;

    let mut tracker = BuildTrackerClient::connect(url.clone()).await.unwrap();
    assert_eq!(tracker.list_builds(ListBuildsRequest::default()).await.unwrap().get_ref().builds[0].uid, uid);
    let services = grpcurl(&gateway, "list").await;
    assert!(services.matches("muster.v1.").count() == 4 && !services.contains("store"), "{services}");
    assert!(grpcurl(&gateway, "muster.v1.MachineHealth/ListMachines").await.contains("node-2"));

    assert_eq!(texts(&get(&gateway, "/v1/builds?filter=phase%3DFAILED&page_size=1").await["builds"], "/uid"), [&uid]);
    assert_eq!(get(&gateway, &format!("/v1/builds/{uid}")).await["phase"], "FAILED");
    let explained = get(&gateway, &format!("/v1/builds/{uid}/explain")).await;
    assert!(explained["explanation"]["summary"].as_str().unwrap().contains("exited with code 3"));
    let log = format!("{url}/v1/builds/{uid}/log");
    until(async || curl(&log, &[]).await, |answer| answer.body.contains("no luck")).await;
    assert_eq!(texts(&get(&gateway, "/v1/problems").await["problems"], "/name"), ["first"]);
    let by_name = json!({"namespace": "default", "name": "first"});
    assert_eq!(post(&gateway, "BuildTracker/GetBuild", by_name).await["uid"], uid);

    let large = lab.backend.wiring.sandbox.files().join("large");
    std::fs::write(&large, " ".repeat(2 << 20)).unwrap();
    let (large, list) = (format!("@{}", large.display()), "/muster.v1.BuildTracker/ListBuilds");
    for (path, arguments, expected) in [
        ("/v1/builds?filter=colour%3Dred", &[][..], "400 INVALID_FILTER"),
        ("/v1/builds?fitler=x", &[], "400 MALFORMED_REQUEST"),
        ("/v1/builds/00000000-0000-0000-0000-000000000000", &[], "404 NOT_FOUND"),
        ("/v1/jobs", &[], "404 NOT_FOUND"),
        ("/muster.store.v1.StateStore/Get", &["--data", "{}"], "404 NOT_FOUND"),
        (list, &["--data", "{"], "400 MALFORMED_REQUEST"),
        (list, &["--data-binary", &large], "413 MESSAGE_TOO_LARGE"),
        (list, &["--data", "{}", "--header", "Origin: https://other.example"], "403 PERMISSION_DENIED"),
        ("/v1/builds", &["--header", "Host: other.example"], "403 PERMISSION_DENIED"),
    ] {
        assert_eq!(curl(&format!("{url}{path}"), arguments).await.error(), expected, "{path} {arguments:?}");
    }
    let page = curl(&url, &["--include", "--header", "Host: muster.test:80"]).await;
    assert!(page.status == 200 && page.body.contains("content-security-policy: default-src 'none';"), "{page:?}");

    let (snapshot, id) = watch_until(&gateway, "", &uid).await;
    gateway.program.kill();
    lab.running_job("second").await;
    gateway.program.start().unwrap();
    gateway.ready().await.unwrap();
    let (changes, _) = watch_until(&gateway, &id, "\"second\"").await;
    // Only a watch that starts afresh has events with no token.
    let begins_with_token = |events: &str| events.lines().next().unwrap().contains("resumeToken");
    assert!(!begins_with_token(&snapshot) && begins_with_token(&changes), "{changes}");

    lab.kill(Service::BuildTracker);
    assert_eq!(curl(&format!("{url}/v1/builds"), &[]).await.error(), "503 SERVICE_UNAVAILABLE");
    let freshness = get(&gateway, "/v1/problems").await["freshness"].take();
    assert!(freshness["stale"] == true && freshness["problems"].to_string().contains("build-tracker does not answer"));
}

#[tokio::test]
async fn no_damage_to_an_address_is_the_servers_fault() {
    let lab = Lab::start().await;
    let gateway = lab.gateway(&[]).await;
    let uid = "0af76519-16cd-43dd-8448-eb211c80319c";
    let paths = [
        "v1/builds?filter=phase=FAILED AND labels.a:*&page_size=5&page_token=AAAA&cluster=default".to_owned(),
        format!("v1/builds/{uid}/log?tail_lines=5&container=main"),
        format!("v1/timeline?since=2026-01-01T00:00:00Z&node=a&uid={uid}&page_token=0_0_a_0"),
        "timeline?since=7d&until=2026-01-01T00:00:00Z&group=node&namespace=default".to_owned(),
        "builds?phase=FAILED&name=a&labels=team=web&series=b".to_owned(),
        "series?since=30d".to_owned(),
        "series/default/nightly".to_owned(),
        "search?q=job/web".to_owned(),
    ];
    let encode = |byte: u8| match byte {
        b'/' | b'?' | b'&' | b'=' | b'%' | b'_' | b'-' | b'.' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let mut answered = 0;
    for (seed, path) in muster_testkit::damaged(&paths, &["&", "=", "..", "%ff", "-", "9999"], 600) {
        let path = format!("/{}", path.bytes().map(encode).collect::<String>());
        let answer = muster_sandbox::http_get(gateway.grpc.address(), &path).await;
        let (status, body) = answer.unwrap_or_else(|| panic!("seed {seed}: {path} has no answer"));
        assert!(status < 500, "seed {seed}: {path} gave {status}: {body}");
        answered += usize::from(status == 200);
    }
    assert!(answered > 30, "{answered}");
}
