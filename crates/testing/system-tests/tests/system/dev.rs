//! `muster dev`, as a new user meets it.

use std::{path::Path, process::Command};

use muster_sandbox::{Program, Sandbox, manifests::job};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{FOREVER, Lab, binary, start_dev, until, until_ok};

/// Runs, in a shell, the printed line that ends with `ending`.
fn paste(sandbox: &Sandbox, printed: &str, ending: &str) -> Result<String, String> {
    let line = printed.lines().find(|line| line.starts_with("  ") && line.ends_with(ending)).expect(ending);
    let output = Command::new("sh").args(["-c", line]).env("KUBECACHEDIR", sandbox.files()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn paste_until(sandbox: &Sandbox, printed: &str, ending: &str, wanted: &[&str]) {
    let has_all = |output: &String| wanted.iter().all(|words| output.contains(words));
    until_ok(async || paste(sandbox, printed, ending), has_all).await;
}

/// Every process that runs, as its id, its parent's id and its command line.
fn processes() -> Vec<(i32, i32, String)> {
    let table = String::from_utf8(
        Command::new("ps").args(["-A", "-ww", "-o", "pid=,ppid=,stat=,args="]).output().unwrap().stdout,
    )
    .unwrap();
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let (id, parent, state) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?);
        (!state.starts_with('Z')).then(|| (id, parent, words.collect::<Vec<_>>().join(" ")))
    };
    table.lines().filter_map(row).collect()
}

fn descendants(of: i32) -> Vec<(i32, String)> {
    let children = processes().into_iter().filter(|(_, parent, _)| *parent == of);
    children.flat_map(|(id, _, line)| descendants(id).into_iter().chain([(id, line)])).collect()
}

/// Signals `muster dev`, and checks that none of its processes or files are left.
async fn end(mut dev: Program, printed: &str, signal: Signal) {
    let started = descendants(dev.id().unwrap().cast_signed());
    assert!(started.len() >= 7, "{started:?}");
    dev.signal(signal);
    assert_eq!(dev.wait().await.unwrap().success(), signal != Signal::SIGKILL);
    let left = async || {
        processes().into_iter().filter(|(id, ..)| started.iter().any(|(ours, _)| ours == id)).collect::<Vec<_>>()
    };
    until(left, Vec::is_empty).await;
    let logs = printed.split("Logs are in ").nth(1).unwrap().split(". Ctrl-C").next().unwrap();
    assert!(!Path::new(logs).parent().unwrap().exists());
}

#[tokio::test]
async fn printed_lines_work_a_killed_service_comes_back_and_ctrl_c_leaves_nothing() {
    let sandbox = Sandbox::new().unwrap();
    let (mut dev, printed) = start_dev(&sandbox, &[], Path::new("/nonexistent")).await;
    paste_until(&sandbox, &printed, "/ListBuilds", &["\"SUCCEEDED\"", "\"FAILED\""]).await;
    assert!(!paste(&sandbox, &printed, "/ListBuilds").unwrap().contains("\"LOST\""));
    paste_until(&sandbox, &printed, "/ListBuilds", &["PipelineRun", "in a spot interruption. The pod package-"]).await;
    paste_until(&sandbox, &printed, "/ListWorkers", &["\"READY\"", "\"queue\"", "web:v2-typo: not found"]).await;
    paste_until(
        &sandbox,
        &printed,
        "/ListMachines",
        &["\"HEALTHY\"", "\"UNHEALTHY\"", "InsufficientResources", "baremetalhost:///default/host-2/"],
    )
    .await;
    paste_until(&sandbox, &printed, "/GetFleetStatus", &["\"DEGRADED\"", "the quota of 8 vCPUs"]).await;
    paste_until(&sandbox, &printed, "/ExplainBuild", &["\"transitions\"", "WORKLOAD"]).await;
    let of_spot = printed.replace("explain build unit-tests-1", "explain build package");
    paste_until(&sandbox, &of_spot, "explain build package", &["off spot Nodes"]).await;
    paste_until(&sandbox, &printed, "get findings", &["FLAKY_SERIES", "checkout-tests"]).await;
    paste_until(&sandbox, &printed, "/SummarizeBuilds", &["\"consecutiveFailures\""]).await;
    paste_until(&sandbox, &printed, "get nodes,jobs,pods", &["node-3"]).await;

    for (id, _) in descendants(dev.id().unwrap().cast_signed()).iter().filter(|(_, line)| line.contains(" serve ")) {
        kill(Pid::from_raw(*id), Signal::SIGKILL).unwrap();
    }
    paste(&sandbox, &printed, "exit 3'").unwrap();
    paste_until(&sandbox, &printed, "/ListBuilds", &["\"hello\""]).await;
    assert_eq!(dev.output().matches("starting it again").count(), 7);
    end(dev, &printed, Signal::SIGINT).await;
}

#[tokio::test]
async fn empty_sandbox_has_no_records_and_leaves_nothing_even_when_killed() {
    let sandbox = Sandbox::new().unwrap();
    let (dev, printed) = start_dev(&sandbox, &["--empty"], Path::new("/nonexistent")).await;
    for ending in ["/ListBuilds", "/ListWorkers", "/ListMachines"] {
        let answer = paste(&sandbox, &printed, ending).unwrap();
        assert!(answer.contains("confirmedThrough") && !answer.contains("\"uid\""), "{answer}");
    }
    end(dev, &printed, Signal::SIGKILL).await;
}

#[tokio::test]
async fn context_tracks_the_users_own_cluster() {
    let (lab, sandbox) = (Lab::prepare().await, Sandbox::new().unwrap());
    lab.create(&job("mine", FOREVER)).await;
    let (dev, printed) = start_dev(&sandbox, &["--context", "muster"], &lab.cluster.kubeconfig).await;
    paste_until(&sandbox, &printed, "/ListBuilds", &["\"mine\"", "\"RUNNING\""]).await;
    end(dev, &printed, Signal::SIGTERM).await;

    let output = Command::new(binary())
        .args(["dev", "--context", "typo"])
        .env("KUBECONFIG", &lab.cluster.kubeconfig)
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains(r#"has no context "typo" (--context takes one of ["muster"])"#),
        "{output:?}"
    );
}

/// The shell commands of a page of the manual.
fn examples(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{}/../../../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let blocks = text.split("```sh").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(|block| block.split("\ngrpcurl").skip(1)).map(|command| format!("grpcurl{command}")).collect()
}

#[tokio::test]
async fn examples_in_the_manual_work() {
    let sandbox = Sandbox::new().unwrap();
    let (_dev, printed) = start_dev(&sandbox, &[], Path::new("/nonexistent")).await;
    let grpcurl = muster_sandbox::Tool::Grpcurl.path().await.unwrap();
    for page in ["api.md", "builds.md", "workers.md", "machines.md"] {
        assert_ne!(examples(page), [""; 0], "{page}");
        for mut example in examples(page) {
            // The manual has the default ports, and this sandbox may not.
            for (default, method) in [("7401", "/ListWorkers"), ("7402", "/ListBuilds"), ("7403", "/ListMachines")] {
                let address = printed.lines().find(|line| line.ends_with(method)).unwrap().rsplit(' ').nth(1).unwrap();
                example = example.replace(&format!("127.0.0.1:{default}"), address);
            }
            let script = format!("grpcurl() {{ \"$0\" \"$@\"; }}; {example}");
            let output = Command::new("sh").args(["-c", &script]).arg(&grpcurl).output().unwrap();
            assert!(output.status.success() && !output.stdout.is_empty(), "{example}: {output:?}");
        }
    }
}
