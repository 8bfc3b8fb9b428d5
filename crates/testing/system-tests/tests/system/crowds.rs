//! Many watches or connections at once.

use std::time::Duration;

use futures::future::join_all;
use muster_api::v1::{WatchBuildsRequest, build_tracker_client::BuildTrackerClient};
use muster_sandbox::{Program, Sandbox, Service, http_get};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use crate::harness::{Backend, PATIENCE, next, store_at, until_ok};

#[tokio::test]
async fn three_thousand_watches_that_open_while_the_store_is_slow_cut_none() {
    let mut backend = Backend::start(&[]).await;
    let mut tracker = backend.wiring.replica(Service::BuildTracker, Some(&backend.replica)).unwrap();
    tracker.program.start().unwrap();
    tracker.ready().await.unwrap();
    let client = BuildTrackerClient::connect(tracker.grpc.url()).await.unwrap();
    let open = async || {
        let mut opened = client.clone().watch_builds(WatchBuildsRequest::default()).await;
        // On a busy machine the last calls reach the server's time limit. That is an answer, and no cut connection.
        if opened.as_ref().is_err_and(|status| status.code() == tonic::Code::DeadlineExceeded) {
            opened = client.clone().watch_builds(WatchBuildsRequest::default()).await;
        }
        let mut watch = opened?.into_inner();
        next(&mut watch).await.map(|_| watch)
    };
    let mut earlier = open().await.unwrap();

    backend.replica.program.signal(Signal::SIGSTOP);
    let wake_store = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        backend.replica.program.signal(Signal::SIGCONT);
    };
    let (watches, ()) = tokio::join!(join_all((0..3000).map(|_| open())), wake_store);
    let failures: Vec<_> = watches.iter().filter_map(|watch| watch.as_ref().err()).collect();
    assert!(failures.is_empty(), "{} failed, such as {:?}", failures.len(), failures[0]);

    // Ending them all at once must not cut the others either.
    drop(watches);
    for _ in 0..2 {
        next(&mut earlier).await.unwrap();
    }
}

#[tokio::test]
async fn idle_connections_shut_out_neither_probes_nor_callers_and_are_closed() {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(10_000), most_files).unwrap();
    let backend = Backend::prepare(Sandbox::new().unwrap()).await;
    let (grpc, admin, command) = (&backend.replica.grpc, &backend.replica.admin, &backend.replica.program.command);

    // The store may raise its soft limit, but not far enough for all of them.
    let mut store = Program::new(&backend.wiring.sandbox, "limited-store", "sh");
    store.command.args(["-c", r#"ulimit -Sn 512; ulimit -Hn 1024; exec "$0" "$@""#]);
    store.command.arg(command.get_program()).args(command.get_args());
    store.command.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    store.start().unwrap();
    store
        .wait_until(async || http_get(admin.address(), "/readyz").await.is_some_and(|(code, _)| code == 200))
        .await
        .unwrap();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", store.id().unwrap())).unwrap();
    let open_files = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
    assert_eq!(open_files.matches("1024").count(), 2, "{open_files}");

    let mut idle = Vec::new();
    for address in [grpc.address(), admin.address()] {
        for _ in 0..1050 {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
    }
    assert_eq!(http_get(admin.address(), "/livez").await.unwrap().0, 200);
    let client = store_at(grpc);
    until_ok(async || client.bind("identity".to_owned()).await, |()| true).await;
    for mut connection in idle {
        timeout(PATIENCE, connection.read_to_end(&mut Vec::new()))
            .await
            .expect("a silent connection is still open")
            .ok();
    }
    assert!(!store.output().contains("Too many open files"), "{}", store.log_tail());
}
