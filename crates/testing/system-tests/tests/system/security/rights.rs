//! What a caller's rights allow, and that nobody gains any through Muster.

use muster_api::{
    error::Fault,
    v1::{machine_health_client::MachineHealthClient, worker_registry_client::WorkerRegistryClient, *},
};
use muster_sandbox::{
    demo,
    manifests::{job, workload},
};
use muster_testkit::to_struct;

use super::*;
use crate::harness::{FOREVER, ProxyFault, assert_refused, fault, next, until};

#[tokio::test]
async fn rights_hold_in_one_namespace_and_open_calls_end_when_they_are_withdrawn() {
    let (mut lab, proxy) = Lab::secured().await;
    lab.set(Service::StateStore, "MUSTER_AUTH_CACHE", "10m");
    let boss = lab.start_secured().await;
    let mut boss = BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&boss)));
    lab.add_namespace("other").await;
    let mut theirs = job("theirs", FOREVER);
    theirs["metadata"]["namespace"] = json!("other");
    tokio::join!(lab.create(&theirs), async { lab.create(&job("ours", FOREVER)).await });
    let all = until_ok(
        async || boss.list_builds(ListBuildsRequest::default()).await,
        |list| list.get_ref().builds.len() == 2,
    )
    .await;
    let their_uid = all.into_inner().builds.into_iter().find(|build| build.name == "theirs").unwrap().uid;

    let (token, binding) = lab.user("reader", &["get", "list", "watch"]).await;
    let mut reader = BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&token)));
    let list = |cluster: &str, namespace: &str| ListBuildsRequest {
        cluster: cluster.into(),
        namespace: namespace.into(),
        ..Default::default()
    };
    assert_eq!(
        until_ok(async || reader.list_builds(list("", "default")).await, |_| true).await.get_ref().builds.len(),
        1
    );
    assert_refused(
        reader.list_builds(list("", "other")).await,
        Fault::PermissionDenied,
        "default:reader may not list builds.muster.dev in other",
    );
    assert_refused(reader.list_builds(list("", "")).await, Fault::PermissionDenied, "name a namespace");
    assert_refused(
        reader.list_builds(list("mars", "default")).await,
        Fault::PermissionDenied,
        "clusters.muster.dev named mars",
    );
    for (namespace, expected) in
        [("", Fault::NotFound), ("default", Fault::NotFound), ("other", Fault::PermissionDenied)]
    {
        assert_eq!(
            fault(
                reader
                    .get_build(GetBuildRequest {
                        namespace: namespace.into(),
                        uid: their_uid.clone(),
                        ..Default::default()
                    })
                    .await
            ),
            expected
        );
    }
    let mut health = MachineHealthClient::new(lab.connect(Service::MachineHealth, Some(&token)));
    assert_eq!(
        fault(
            health.get_fleet_status(GetFleetStatusRequest { namespace: "default".into(), ..Default::default() }).await
        ),
        Fault::InvalidField
    );

    let watch = WatchBuildsRequest { namespace: "default".into(), ..Default::default() };
    let mut stream = reader.watch_builds(watch.clone()).await.unwrap().into_inner();
    let wait =
        reader.wait_build(WaitBuildRequest { namespace: "default".into(), name: "ours".into(), ..Default::default() });
    let withdraw = async {
        // The second of these comes some seconds after the first, by when the wait has long been let in.
        for _ in 0..3 {
            next(&mut stream).await.unwrap();
        }
        lab.delete(&binding).await;
    };
    assert_eq!(fault(tokio::join!(wait, withdraw).0), Fault::PermissionDenied);
    assert_eq!(fault(until(async || next(&mut stream).await, Result::is_err).await), Fault::PermissionDenied);

    let mut stream = boss.watch_builds(watch.clone()).await.unwrap().into_inner();
    proxy.set(ProxyFault::RefuseAll);
    assert_eq!(fault(until(async || next(&mut stream).await, Result::is_err).await), Fault::AuthUnavailable);
    proxy.set(ProxyFault::None);
    let mut stream = until_ok(async || boss.watch_builds(watch.clone()).await, |_| true).await.into_inner();
    lab.delete(&lab.get(&account("default", "boss")).await.unwrap()).await;
    assert_eq!(fault(until(async || next(&mut stream).await, Result::is_err).await), Fault::Unauthenticated);
}

#[tokio::test]
async fn nobody_gains_rights_through_muster_and_every_change_names_its_caller() {
    let (mut lab, _proxy) = Lab::secured().await;
    lab.start_secured().await;
    lab.create(&workload("Deployment", "queue", 1, &[])).await;
    let (token, _) = lab.user("clerk", &["*"]).await;
    let tracker = || BuildTrackerClient::new(lab.connect(Service::BuildTracker, Some(&token)));
    let registry = || WorkerRegistryClient::new(lab.connect(Service::WorkerRegistry, Some(&token)));
    let health = || MachineHealthClient::new(lab.connect(Service::MachineHealth, Some(&token)));
    let (namespace, rule) = (
        || "default".to_owned(),
        |group: &str, resource: &str, verb: &str| json!([{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]),
    );
    let denied = async |call: &dyn Fn() -> futures::future::LocalBoxFuture<'static, Result<(), tonic::Status>>,
                        words: &str| {
        until(
            async || call().await,
            |answer| {
                answer.as_ref().is_err_and(|status| {
                    Fault::of(status) == Some(Fault::PermissionDenied) && status.message().contains(words)
                })
            },
        )
        .await
        .ok();
    };
    macro_rules! call {
        ($client:ident.$method:ident($request:expr)) => {
            || {
                let (mut client, request) = ($client(), $request.clone());
                futures::FutureExt::boxed_local(async move { client.$method(request).await.map(drop) })
            }
        };
    }

    let definition = BuildDefinition {
        namespace: namespace(),
        name: "app".into(),
        job_template: to_struct(&json!({"spec": job("app", FOREVER)["spec"]})),
        ..Default::default()
    };
    let pause = Some(BuildDefinition { paused: true, ..definition.clone() });
    let define = call!(tracker.create_build_definition(CreateBuildDefinitionRequest {
        build_definition: Some(definition.clone()),
        ..Default::default()
    }));
    let redefine = call!(tracker.update_build_definition(UpdateBuildDefinitionRequest {
        build_definition: pause.clone(),
        ..Default::default()
    }));
    let undefine = call!(tracker.delete_build_definition(DeleteBuildDefinitionRequest {
        namespace: namespace(),
        name: "app".into(),
        ..Default::default()
    }));
    let pool = Some(WorkerPool { namespace: namespace(), name: "queue".into(), managed: true, ..Default::default() });
    let manage =
        call!(registry.update_worker_pool(UpdateWorkerPoolRequest { worker_pool: pool.clone(), ..Default::default() }));
    let create_set = call!(health.create_machine_set(demo::machine_set("metal", 1)));
    let policy =
        Some(MachineHealthPolicy { namespace: namespace(), name: "p".into(), remediate: true, ..Default::default() });
    let remediate = call!(health.create_machine_health_policy(CreateMachineHealthPolicyRequest {
        machine_health_policy: policy.clone(),
        ..Default::default()
    }));
    let (create_jobs, scale, update_hosts) = (
        "may not create jobs.batch in default",
        "may not update deployments.apps/scale named queue",
        "may not update baremetalhosts.metal3.io",
    );
    denied(&define, create_jobs).await;
    denied(&manage, scale).await;
    denied(&create_set, update_hosts).await;
    denied(&remediate, update_hosts).await;

    let mut bindings = Vec::new();
    for rule in [
        rule("batch", "jobs", "*"),
        rule("apps", "deployments/scale", "update"),
        rule("metal3.io", "baremetalhosts", "update"),
    ] {
        bindings.push(lab.grant("clerk", Some("default"), rule).await);
    }
    until_ok(&define, |()| true).await;
    until_ok(&manage, |()| true).await;
    until_ok(&create_set, |()| true).await;
    let build = until_ok(
        async || tracker().list_builds(ListBuildsRequest { namespace: namespace(), ..Default::default() }).await,
        |list| !list.get_ref().builds.is_empty(),
    )
    .await
    .into_inner()
    .builds
    .remove(0);
    let worker = until_ok(
        async || registry().list_workers(ListWorkersRequest { namespace: namespace(), ..Default::default() }).await,
        |list| !list.get_ref().workers.is_empty(),
    )
    .await
    .into_inner()
    .workers
    .remove(0);
    let machine = until_ok(
        async || health().list_machines(ListMachinesRequest { namespace: namespace(), ..Default::default() }).await,
        |list| !list.get_ref().machines.is_empty(),
    )
    .await
    .into_inner()
    .machines
    .remove(0);

    // New inputs make Muster delete the running Job, so the right to create one is not enough.
    lab.delete(&bindings.remove(0)).await;
    bindings.push(lab.grant("clerk", Some("default"), rule("batch", "jobs", "create")).await);
    let new_inputs = call!(tracker.update_build_definition(UpdateBuildDefinitionRequest {
        build_definition: Some(BuildDefinition { inputs: [("REF".into(), "b".into())].into(), ..definition.clone() }),
        validate_only: true,
        ..Default::default()
    }));
    denied(&new_inputs, "may not delete jobs.batch in default").await;

    // What exists is guarded too. Each first call of a kind changes nothing, and shows that the right has gone.
    for binding in &bindings {
        lab.delete(binding).await;
    }
    let trial = CreateBuildDefinitionRequest {
        build_definition: Some(definition.clone()),
        validate_only: true,
        ..Default::default()
    };
    denied(&call!(tracker.create_build_definition(trial)), create_jobs).await;
    denied(&redefine, create_jobs).await;
    denied(
        &call!(tracker.retry_build(RetryBuildRequest {
            namespace: namespace(),
            uid: build.uid.clone(),
            ..Default::default()
        })),
        create_jobs,
    )
    .await;
    denied(
        &call!(tracker.cancel_build(CancelBuildRequest {
            namespace: namespace(),
            uid: build.uid.clone(),
            ..Default::default()
        })),
        "delete jobs",
    )
    .await;
    denied(&undefine, "delete jobs").await;
    denied(&manage, scale).await;
    denied(
        &call!(registry.create_worker(CreateWorkerRequest {
            namespace: namespace(),
            pool: "queue".into(),
            ..Default::default()
        })),
        scale,
    )
    .await;
    denied(
        &call!(registry.stop_worker(StopWorkerRequest {
            namespace: namespace(),
            uid: worker.uid.clone(),
            ..Default::default()
        })),
        scale,
    )
    .await;
    denied(
        &call!(registry.heartbeat_worker(HeartbeatWorkerRequest {
            namespace: namespace(),
            uid: worker.uid.clone(),
            ..Default::default()
        })),
        "delete pods",
    )
    .await;
    denied(&create_set, update_hosts).await;
    denied(
        &call!(health.update_machine_set(UpdateMachineSetRequest {
            machine_set: demo::machine_set("metal", 2).machine_set,
            ..Default::default()
        })),
        update_hosts,
    )
    .await;
    denied(
        &call!(health.delete_machine(DeleteMachineRequest {
            namespace: namespace(),
            uid: machine.uid.clone(),
            ..Default::default()
        })),
        update_hosts,
    )
    .await;
    denied(
        &call!(health.delete_machine_set(DeleteMachineSetRequest {
            namespace: namespace(),
            name: "metal".into(),
            ..Default::default()
        })),
        update_hosts,
    )
    .await;

    lab.grant("clerk", Some("default"), rule("batch", "jobs", "*")).await;
    until_ok(&redefine, |()| true).await;
    until_ok(&undefine, |()| true).await;
    let changes = "SELECT string_agg(kind || ' ' || (phase = 'DELETED'), ', ' ORDER BY revision, kind) FROM transitions WHERE caller = 'system:serviceaccount:default:clerk' AND kind <> 'build'";
    let changes: String = sqlx::query_scalar(changes).fetch_one(&mut lab.backend.sql().await).await.unwrap();
    assert_eq!(
        changes,
        "build_definition false, worker_pool false, machine_set false, build_definition false, build_definition true"
    );
}

#[tokio::test]
async fn pod_bound_token_speaks_for_its_pod_only_and_a_failing_review_counts_against_no_worker() {
    let (mut lab, proxy) = Lab::secured().await;
    let own_kubeconfig = lab.cluster.kubeconfig.clone();
    for service in [Service::StateStore, Service::KubeWatcher] {
        lab.set(service, "KUBECONFIG", &own_kubeconfig);
    }
    let boss = lab.start_secured().await;
    let mut boss = WorkerRegistryClient::new(lab.connect(Service::WorkerRegistry, Some(&boss)));
    lab.grant(
        "default",
        Some("default"),
        json!([{"apiGroups": ["muster.dev"], "resources": ["workers"], "verbs": ["register", "heartbeat"]}]),
    )
    .await;
    let mut manifest = workload("Deployment", "queue", 2, &[]);
    manifest["metadata"]["annotations"] =
        json!({"muster.dev/heartbeat-period": "1s", "muster.dev/heartbeat-timeout": "6s"});
    lab.create(&manifest).await;
    let ready = ListWorkersRequest { filter: "phase = READY".into(), ..Default::default() };
    let workers = until_ok(async || boss.list_workers(ready.clone()).await, |list| list.get_ref().workers.len() == 2)
        .await
        .into_inner()
        .workers;
    let (own, other) = (workers[0].pod.clone().unwrap(), workers[1].pod.clone().unwrap());
    let token = lab.token("default", "default", json!({"audiences": ["muster.dev"], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": own.name}})).await;
    let mut worker = WorkerRegistryClient::new(lab.connect(Service::WorkerRegistry, Some(&token)));

    let register = RegisterWorkerRequest { pool: "queue".into(), ..Default::default() };
    let beat = |uid: &str| HeartbeatWorkerRequest { uid: uid.into(), ..Default::default() };
    let as_other = RegisterWorkerRequest { pod_name: other.name, pod_uid: other.uid, ..register.clone() };
    assert_refused(worker.register_worker(as_other).await, Fault::PermissionDenied, "speaks for no other");
    assert_refused(
        worker.heartbeat_worker(beat(&workers[1].uid)).await,
        Fault::PermissionDenied,
        "speaks for no other",
    );
    assert_eq!(
        sqlx::query_scalar::<_, i64>("SELECT count(*) FROM store.beats")
            .fetch_one(&mut lab.backend.sql().await)
            .await
            .unwrap(),
        0
    );
    assert_eq!(worker.register_worker(register).await.unwrap().into_inner().worker.unwrap().uid, workers[0].uid);

    // On a stream, the first heartbeat wins no right for the later ones.
    let uids = [0, 0, 1, 0].map(|which| workers[which].uid.clone());
    let requests = uids.each_ref().map(|uid| HeartbeatWorkersRequest { heartbeat: Some(beat(uid)) });
    let mut answers = worker.heartbeat_workers(futures::stream::iter(requests)).await.unwrap().into_inner();
    for uid in &uids[..2] {
        let response = answers.message().await.unwrap().unwrap();
        let instruction = response.answer.unwrap().instruction();
        assert_eq!((&response.uid, instruction), (uid, heartbeat_worker_response::Instruction::Continue));
    }
    assert_refused(answers.message().await, Fault::PermissionDenied, "speaks for no other");

    // For well over the timeout by the Pod feed's own clock, every heartbeat is refused.
    proxy.set(ProxyFault::RefuseAll);
    let until_then = jiff::Timestamp::now() + std::time::Duration::from_secs(12);
    until(
        async || (worker.heartbeat_worker(beat(&workers[0].uid)).await.is_err(), jiff::Timestamp::now()),
        |(is_refused, now)| *is_refused && *now > until_then,
    )
    .await;
    proxy.set(ProxyFault::None);
    until_ok(async || worker.heartbeat_worker(beat(&workers[0].uid)).await, |_| true).await;
    let explained = boss
        .explain_worker(ExplainWorkerRequest { uid: workers[0].uid.clone(), ..Default::default() })
        .await
        .unwrap()
        .into_inner();
    let last = explained.explanation.unwrap().transitions.pop().unwrap();
    assert_eq!(
        (last.phase, last.caller),
        ("READY".to_owned(), format!("system:serviceaccount:default:default in the pod {}", own.name))
    );

    let mut example = crate::workers::example::python_worker(&lab, &own.name, &own.uid).await;
    example.command.env("MUSTER_TOKEN_FILE", &token).env("MUSTER_TLS_CA", lab.file("tls.crt"));
    example.start().unwrap();
    // If Python was slow to start, the first record has timed out and the pod has another.
    let request = ListWorkersRequest { filter: format!("pod.uid = '{}'", own.uid), ..Default::default() };
    let is_busy = |worker: &Worker| worker.heartbeat.as_ref().is_some_and(|beat| beat.busy);
    until_ok(async || boss.list_workers(request.clone()).await, |list| list.get_ref().workers.iter().any(is_busy))
        .await;
}
