//! `muster ping`: whether an installed Muster gives fresh answers to a caller with a token.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::bail;
use http::Uri;
use muster_api::v1::{
    Freshness, ListBuildsRequest, ListMachinesRequest, ListWorkersRequest, build_tracker_client::BuildTrackerClient,
    machine_health_client::MachineHealthClient, worker_registry_client::WorkerRegistryClient,
};
use muster_transport::{Connection, Destination, parse_url};
use tonic::Status;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Settings {
    /// The worker-registry's URL
    #[arg(long, value_parser = parse_url)]
    workers: Uri,
    /// The build-tracker's URL
    #[arg(long, value_parser = parse_url)]
    builds: Uri,
    /// The machine-health's URL, if there is one
    #[arg(long, value_parser = parse_url)]
    machines: Option<Uri>,
    /// The namespace to ask about [default: all]
    #[arg(long, default_value = "", hide_default_value = true)]
    namespace: String,
    /// The authorities that may have signed the services' certificates, in PEM
    #[arg(long, env = "MUSTER_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// A file with the token to show
    #[arg(long, env = "MUSTER_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

async fn freshness(records: &str, connection: Connection, namespace: String) -> Result<Option<Freshness>, Status> {
    Ok(match records {
        "workers" => {
            let request = ListWorkersRequest { namespace, page_size: 1, ..Default::default() };
            WorkerRegistryClient::new(connection).list_workers(request).await?.into_inner().freshness
        }
        "builds" => {
            let request = ListBuildsRequest { namespace, page_size: 1, ..Default::default() };
            BuildTrackerClient::new(connection).list_builds(request).await?.into_inner().freshness
        }
        _ => {
            let request = ListMachinesRequest { namespace, page_size: 1, ..Default::default() };
            MachineHealthClient::new(connection).list_machines(request).await?.into_inner().freshness
        }
    })
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (deadline, machines) = (Instant::now() + PATIENCE, settings.machines.map(|url| ("machines", url)));
    for (records, url) in [("workers", settings.workers), ("builds", settings.builds)].into_iter().chain(machines) {
        let authorities = settings.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path));
        let token = settings.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path));
        let destination = Destination { url, authorities, token, ..Destination::default() };
        let connection = destination.connection(|endpoint| endpoint.timeout(Duration::from_secs(10)))?;
        loop {
            let problem = match freshness(records, connection.clone(), settings.namespace.clone()).await {
                Ok(Some(freshness)) if !freshness.stale && freshness.problems.is_empty() => break,
                Ok(freshness) => freshness.unwrap_or_default().problems.join(" "),
                Err(status) => status.message().to_owned(),
            };
            if Instant::now() > deadline {
                bail!("the {records} are not fresh: {}", problem.replace(char::is_control, " "));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        println!("The {records} are fresh.");
    }
    Ok(())
}
