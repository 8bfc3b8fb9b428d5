//! The example worker in Python, as a real process beside its simulated pod.

use muster_sandbox::{Program, Tool};

use super::{managed::managing, *};
use crate::harness::until;

/// The example, as the worker of a pod of the pool `queue`. It has not been started.
pub async fn python_worker(lab: &Lab, pod_name: &str, pod_uid: &str) -> Program {
    let python = Tool::PythonWithGrpc.path().await.unwrap();
    let (sandbox, root) = (lab.backend.wiring.sandbox.clone(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../.."));
    let mut generate = Program::new(&sandbox, "protoc", "sh");
    let script =
        r#""$0" -m grpc_tools.protoc -I proto --python_out="$1" --grpc_python_out="$1" proto/muster/v1/*.proto"#;
    generate.command.args(["-c", script]).arg(&python).arg(sandbox.files()).current_dir(root);
    generate.run().await.unwrap();

    let mut example = Program::new(&sandbox, "worker", &python);
    let command = example.command.arg(format!("{root}/examples/python-worker/worker.py")).env_clear();
    command
        .env("PYTHONPATH", sandbox.files())
        .env("MUSTER_WORKERS", lab.url(Service::WorkerRegistry).replace("http://", ""));
    command.envs([("NAMESPACE", "default"), ("POOL", "queue"), ("POD_NAME", pod_name), ("POD_UID", pod_uid)]);
    example
}

#[tokio::test]
async fn python_worker_registers_beats_works_on_while_muster_is_down_and_drains() {
    let (mut lab, _proxy, queue) = managing(1, &[("heartbeat-period", "1s")]).await;
    let pod = lab.running_pods(&queue).await.remove(0)["metadata"].take();
    let mut example = python_worker(&lab, pod["name"].as_str().unwrap(), pod["uid"].as_str().unwrap()).await;
    example.start().unwrap();
    let beat_after = async |lab: &Lab, time| {
        let is_new = |worker: &Worker| {
            worker.heartbeat.as_ref().is_some_and(|beat| beat.busy && beat.note.starts_with("task") && beat.time > time)
        };
        until_ok(async || lab.workers("").await, |list| list.workers.iter().any(is_new)).await.workers.remove(0)
    };
    let worker = beat_after(&lab, None).await;

    Service::ALL.into_iter().for_each(|service| lab.kill(service));
    let works_on = |output: &String| {
        output.split_once("cannot report").is_some_and(|(_, after)| after.matches("finished").count() >= 3)
    };
    until(async || example.output(), works_on).await;
    lab.start_all().await;
    assert_eq!(beat_after(&lab, Some(jiff::Timestamp::now().into())).await.uid, worker.uid);

    lab.registry().stop_worker(StopWorkerRequest { uid: worker.uid.clone(), ..Default::default() }).await.unwrap();
    let stopped = lab.worker(&worker, "phase = STOPPED AND reason = StopRequested").await;
    assert!(!stopped.heartbeat.unwrap().busy);
    until(async || example.output(), |output| output.contains("drained")).await;
}
