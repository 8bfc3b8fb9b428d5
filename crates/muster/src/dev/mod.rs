//! `muster dev`: everything running on this machine until Ctrl-C.

mod fresh;
mod history;
mod welcome;

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use muster_api::v1::machine_health_client::MachineHealthClient;
use muster_cli::reach::{Target, dev::Note};
use muster_connect::kubernetes::Cluster;
use muster_sandbox::{ControlPlane, Postgres, Program, Replica, Sandbox, Service, Tool, Wiring, demo, kubelet, metal};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

/// The first lists of the demo take a second, and far longer only on a machine that is overloaded.
const FIRST_LISTS_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Settings {
    /// Track this context of your kubeconfig, read-only, instead of a private cluster
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// Start the private cluster with no Nodes, machines, pools or builds
    #[arg(long, conflicts_with = "context")]
    empty: bool,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Dropping the sandbox is what ends its processes and removes its files.
    tokio::select! {
        failure = serve(&settings) => failure,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    }
}

async fn serve(settings: &Settings) -> anyhow::Result<()> {
    if let Some(context) = &settings.context {
        check(context).await.with_context(|| format!("cannot track the context {context:?}"))?;
    }
    let grpcurl = Tool::Grpcurl.path().await?;
    let sandbox = Sandbox::new()?;
    let (mut postgres, mut cluster) = if settings.context.is_some() {
        eprintln!("Starting Postgres");
        (Postgres::create(&sandbox).await?, None)
    } else {
        eprintln!("Starting Postgres and Kubernetes");
        let (postgres, cluster) = tokio::try_join!(Postgres::create(&sandbox), ControlPlane::create(&sandbox))?;
        (postgres, Some(cluster))
    };

    let mut simulation = JoinSet::new();
    if let Some(cluster @ ControlPlane { client, .. }) = &cluster {
        simulation.spawn(kubelet::open(cluster).await?);
        if !settings.empty {
            demo::add_nodes(client).await?;
            demo::populate(client).await?;
            tokio::try_join!(demo::add_machines(client), demo::add_pipeline(client))?;
            simulation.spawn(metal::run(client.clone()));
            simulation.spawn(demo::keep_building(client.clone()));
        }
    }

    eprintln!("Starting Muster");
    let kubeconfig = cluster.as_ref().map(|cluster| cluster.kubeconfig.clone());
    let wiring = Wiring {
        sandbox,
        binary: std::env::current_exe()?,
        database_url: postgres.url(),
        kubeconfig,
        interactive: true,
    };
    let mut replicas = wiring.replicas()?;
    let gateway = wiring.gateway(&replicas)?;
    let pages_url = gateway.grpc.url();
    replicas.push(gateway);
    for Replica { program, .. } in &mut replicas {
        program.command.env("MUSTER_PUBLIC_URL", &pages_url);
        // The sandbox never writes to a cluster that is not its own.
        match &settings.context {
            Some(context) => program.command.env("MUSTER_CONTEXT", context).env_remove("MUSTER_MANAGE_NAMESPACES"),
            None => program.command.env(
                "MUSTER_MANAGE_NAMESPACES",
                std::env::var_os("MUSTER_MANAGE_NAMESPACES").unwrap_or("default".into()),
            ),
        };
        program.start()?;
    }
    for replica in &mut replicas {
        replica.ready().await?;
    }
    if let Some(ControlPlane { client, .. }) = cluster.as_ref().filter(|_| !settings.empty) {
        // A service is ready before the watcher's first lists are in. Those would miss the pod that the demo evicts,
        // and would show that the Jobs of its made-up past do not exist.
        fresh::wait(&replicas, true, FIRST_LISTS_TIMEOUT).await;
        simulation.spawn(demo::play_trouble(client.clone()));
        history::add(&replicas).await.context("cannot give the demo its history")?;
        let mut health = MachineHealthClient::connect(replicas[Service::MachineHealth as usize].grpc.url()).await?;
        // The user may have named other namespaces to manage, and the rest of the demo is still worth seeing.
        if let Err(status) = health.create_machine_set(demo::machine_set("metal", 3)).await {
            eprintln!("The demo has no managed machines: {}", status.message());
        }
    }
    let note = note(settings, &wiring, &replicas).await?;
    let _posted = note.post(&wiring.sandbox.files())?;
    welcome::print(settings, &wiring, &replicas, &grpcurl, &note.flag, &pages_url).await?;

    let services = replicas.iter_mut().map(|replica| &mut replica.program);
    let cluster = cluster.iter_mut().flat_map(ControlPlane::programs);
    supervise(services.chain(cluster).chain([&mut postgres.program]).collect()).await
}

/// What the other verbs need to find this sandbox.
async fn note(settings: &Settings, wiring: &Wiring, replicas: &[Replica]) -> anyhow::Result<Note> {
    let target =
        Target { context: settings.context.clone(), kubeconfig: wiring.kubeconfig.clone(), ..Target::default() };
    let flag = match &wiring.kubeconfig {
        Some(path) => format!("--kubeconfig {}", welcome::quoted(path)),
        None => format!("--context {}", welcome::quoted(settings.context.as_deref().unwrap_or_default().as_ref())),
    };
    let services = [
        Service::StateStore,
        Service::WorkerRegistry,
        Service::BuildTracker,
        Service::MachineHealth,
        Service::Findings,
    ];
    let services = services.map(|service| replicas[service as usize].grpc.url());
    Ok(Note { api_server: target.api_server().await?, flag, services })
}

/// Fails at once, and not in a log, if the user's cluster cannot be reached.
async fn check(context: &str) -> anyhow::Result<()> {
    let [cluster_identity, identity_namespace] =
        ["MUSTER_CLUSTER_IDENTITY", "MUSTER_IDENTITY_NAMESPACE"].map(|name| std::env::var(name).ok());
    let cluster = Cluster::connect(&muster_connect::kubernetes::Settings {
        context: Some(context.to_owned()),
        cluster_identity,
        identity_namespace,
    })
    .await?;
    cluster.identity().await.map(drop).map_err(|problem| anyhow!(problem))
}

/// Restarts whatever dies, at most once a second each.
async fn supervise(mut programs: Vec<&mut Program>) -> anyhow::Result<()> {
    let mut not_before = vec![Instant::now(); programs.len()];
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        for (program, not_before) in programs.iter_mut().zip(&mut not_before) {
            if let Some(status) = program.exit_status().filter(|_| Instant::now() >= *not_before) {
                eprintln!("{} ended ({status}); starting it again", program.name());
                program.start()?;
                *not_before = Instant::now() + Duration::from_secs(1);
            }
        }
    }
}

/// Prints the last words of a program that has failed, which follow an error's first line, and returns that line.
pub fn show_last_words(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let Some((first, rest)) = text.split_once('\n') else { return error };
    rest.lines().for_each(|line| eprintln!("{}", muster_cli::terminal::escape(line)));
    anyhow::anyhow!("{}", first.trim_end_matches(':'))
}
