use muster_api::v1::{Obstacle, Rollout, TemplateChange, Worker, rollout, worker};
use muster_model::kinds::{Pools, Rollouts, Workers};
use muster_testkit::node;

use super::*;

fn evict(bench: &mut Bench, count: usize, node: &str, namespace: &str) {
    for _ in 0..count {
        let build = Build { namespace: namespace.into(), ..evicted(bench.passed("", node)) };
        bench.end(build);
    }
}

#[test]
fn twelve_evictions_are_one_finding_and_one_notice_wherever_the_service_dies() {
    for survived in 0..12 {
        let mut bench = Bench::new([route("all")]);
        evict(&mut bench, survived, "node-4", "ci");
        bench.world.stop();
        evict(&mut bench, 12 - survived, "node-4", "ci");
        bench.pass(300).world.start();
        bench.pass(60);
        assert_eq!(bench.findings(), ["OPEN SHARED_CAUSE node-4 12"]);
        assert_eq!(bench.told(), ["all: One cause has failed 12 builds"], "{survived}");

        bench.pass(700);
        assert_eq!(bench.findings(), ["RESOLVED SHARED_CAUSE node-4 12"]);
        assert_eq!(bench.told(), ["-all: One cause has failed 12 builds"]);
    }
}

#[test]
fn failures_that_are_few_or_far_apart_or_on_several_nodes_share_no_cause() {
    let mut bench = Bench::new([]);
    for node in ["a", "b", "c", "a", "b", "c"] {
        evict(&mut bench, 1, node, "ci");
    }
    evict(bench.pass(620), 1, "a", "ci");
    assert_eq!(bench.findings(), NONE);
    // Only the start, the pulse's two feeds, and nothing of the builds.
    assert_eq!(bench.pass(620).world.entry_count(), 3);
}

#[test]
fn each_namespace_and_each_route_is_told_only_of_its_own() {
    let shop = Choice { namespaces: vec!["shop".into()], ..route("shop") };
    let labelled = Choice { labels: "team=x".parse().unwrap(), ..route("x") };
    let builds_only = Choice { kinds: vec!["build"], namespaces: vec!["shop".into()], ..route("builds") };
    let mut bench = Bench::new([route("all"), shop, labelled, builds_only]);
    evict(&mut bench, 4, "n", "secret-project");
    evict(&mut bench, 1, "n", "shop");
    bench.pass(60);

    let share = bench.world.records::<Findings>().into_iter().find(|it| it.namespace == "shop").unwrap();
    assert!(!format!("{share:?}").contains("secret-project"));
    assert_eq!((share.record_count, share.figures["builds"]), (1, 1.0));
    assert!(share.message.ends_with("That failed 1 build."));
    assert_eq!(bench.delivered.iter().find(|call| call.route == "shop").unwrap().notices[0].uid, share.uid);
    assert_eq!(
        bench.told(),
        [
            "all: One cause has failed 5 builds",
            "builds: The build shop/b5 is FAILED (INFRASTRUCTURE)",
            "shop: One cause has failed 1 build"
        ]
    );
}

#[test]
fn the_cause_is_read_from_the_words_of_kubernetes_and_never_from_a_containers_own() {
    use FailureClass::*;
    let pull = r#"Failed to pull image "quay.example:5000/a/b:1": 429 Too Many Requests"#;
    for (class, reason, message, expected) in [
        (Infrastructure, "ImagePullBackOff", pull, "The registry quay.example:5000 is failing image pulls."),
        (Infrastructure, "ImagePullBackOff", r#"Back-off pulling image "team/app""#, "The registry docker.io is"),
        (
            Configuration,
            "ImagePullBackOff",
            r#"Failed to pull image "app:typo": not found"#,
            "The image app:typo cannot",
        ),
        (
            Infrastructure,
            "FailedCreate",
            r#"failed calling webhook "policy.example": EOF"#,
            "webhook policy.example is failing",
        ),
        (Configuration, "QuotaExceeded", "exceeded quota: compute, requested: cpu=1", "The quota compute is used up."),
        (
            Configuration,
            "FailedMount",
            r#"volume "data" : secret "login" not found"#,
            "The Secret login does not exist.",
        ),
        (Configuration, "CreateContainerConfigError", r#"configmap "env" not found"#, "The ConfigMap env does not"),
        (Workload, "NonZeroExit", r#"secret "login" not found"#, ""),
        (Infrastructure, "PreemptionByScheduler", "Preempted.", ""),
    ] {
        let mut bench = Bench::new([]);
        for _ in 0..3 {
            let build = failed(bench.passed("", "n"), class, reason, message);
            bench.end(build);
        }
        let found: String = bench.wholes().into_iter().map(|finding| finding.message).collect();
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{message}: {found}");
    }
}

#[test]
fn builds_that_are_stuck_count_after_a_minute_and_the_finding_ends_when_they_go_on() {
    let mut bench = Bench::new([route("all")]);
    let message = r#"secret "login" not found"#;
    let obstacle = Some(Obstacle { reason: "FailedMount".into(), start_time: Some(bench.now), ..Obstacle::default() });
    let stuck = [(); 3].map(|()| Build {
        phase: Phase::Pending.into(),
        message: message.into(),
        obstacle: obstacle.clone(),
        ..bench.passed("", "n")
    });
    stuck.iter().for_each(|build| _ = bench.end(build.clone()));
    assert_eq!(bench.pass(40).findings(), NONE);
    assert_eq!(bench.pass(3600).findings(), ["OPEN SHARED_CAUSE login 3"]);
    for build in &stuck {
        bench.change::<Builds>(Some(build), &Build { obstacle: None, ..build.clone() });
    }
    assert_eq!(bench.pass(200).findings(), ["RESOLVED SHARED_CAUSE login 3"]);
    assert_eq!(bench.told(), ["-all: One cause has held up 3 builds", "all: One cause has held up 3 builds"]);
}

#[test]
fn a_zone_stands_for_its_nodes() {
    let mut bench = Bench::new([route("all")]);
    for (name, zone) in [("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b")] {
        bench.world.see(&node(name).label("topology.kubernetes.io/zone", zone));
    }
    evict(&mut bench, 3, "a1", "ci");
    evict(&mut bench, 1, "a2", "ci");
    assert_eq!(bench.findings(), ["OPEN SHARED_CAUSE a1 3"]);
    evict(&mut bench, 1, "a3", "ci");
    assert_eq!(bench.findings(), ["OPEN SHARED_CAUSE a 5", "OPEN SHARED_CAUSE a1 3"]);
    assert_eq!(bench.pass(60).told(), ["all: One cause has failed 5 builds"]);
}

#[test]
fn a_rollout_stands_for_its_new_workers_and_their_pool() {
    let mut bench = Bench::new([route("all")]);
    let (namespace, pool_uid, now) = (String::from("shop"), String::from("pool"), Some(bench.now));
    let rollout = Rollout {
        namespace: namespace.clone(),
        name: "web".into(),
        uid: "rollout".into(),
        pool_uid: pool_uid.clone(),
        phase: rollout::Phase::Progressing.into(),
        create_time: now,
        changes: vec![TemplateChange::default()],
        summary: "Revision 2 changed the image.".into(),
        ..Rollout::default()
    };
    bench.change::<Rollouts>(None, &rollout);
    let mut workers = Vec::new();
    for (uid, create_time) in [("old", at("12:00:00")), ("w1", now), ("w2", now), ("w3", now)] {
        let (namespace, pool_uid, uid, reason) = (namespace.clone(), pool_uid.clone(), uid.into(), "CrashLoop".into());
        let phase = worker::Phase::Unready.into();
        let worker =
            Worker { namespace, uid, pool_uid, phase, reason, create_time, observe_time: now, ..Worker::default() };
        bench.change::<Workers>(None, &worker);
        workers.push(worker);
    }
    bench.change::<Pools>(None, &WorkerPool { namespace, uid: pool_uid, ..degraded(bench.now) });
    assert_eq!(
        bench.wholes()[0].message,
        "The new pods of web are in trouble (CrashLoop) after a rollout. Revision 2 changed the image. That held up 3 workers."
    );
    assert_eq!(bench.pass(60).told(), ["all: One cause has held up 3 workers"]);

    for worker in &workers {
        bench.change::<Workers>(Some(worker), &Worker { phase: worker::Phase::Ready.into(), ..worker.clone() });
    }
    assert_eq!(bench.pass(70).findings(), ["RESOLVED SHARED_CAUSE web 3"]);
    bench.change::<Rollouts>(None, &Rollout { summary: "Revision 3 changed a variable.".into(), ..rollout });
    for worker in workers {
        bench.change::<Workers>(None, &Worker { observe_time: Some(bench.now), ..worker });
    }
    assert!(bench.wholes().iter().any(|finding| finding.end_time.is_none() && finding.message.contains("Revision 3")));
}

#[test]
fn failures_that_were_close_are_found_in_whatever_order_they_arrive() {
    let mut bench = Bench::new([]);
    for end in ["12:00:00", "12:40:00", "12:01:00", "12:02:00"] {
        let build = Build { end_time: at(end), ..evicted(bench.passed("", "n")) };
        bench.end(build);
    }
    assert_eq!(bench.wholes().len(), 1);
}
