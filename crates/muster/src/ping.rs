//! `muster ping`: whether an installed Muster gives fresh answers to a caller with a token.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::bail;
use http::Uri;
use muster_connect::grpc::{Destination, parse_url};

use crate::first_page::{Records, first_page};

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

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let always = [("workers", Records::Workers, settings.workers), ("builds", Records::Builds, settings.builds)];
    for (name, records, url) in
        always.into_iter().chain(settings.machines.map(|url| ("machines", Records::Machines, url)))
    {
        let authorities = settings.tls_ca.clone().map(|path| ("MUSTER_TLS_CA", path));
        let token = settings.token_file.clone().map(|path| ("MUSTER_TOKEN_FILE", path));
        let destination = Destination { url, authorities, token, ..Destination::default() };
        let connection = destination.connection(|endpoint| endpoint.timeout(Duration::from_secs(10)))?;
        loop {
            let problem = match first_page(records, connection.clone(), &settings.namespace).await {
                Ok((_, freshness)) if !freshness.stale && freshness.problems.is_empty() => break,
                Ok((_, freshness)) => freshness.problems.join(" "),
                Err(status) => status.message().to_owned(),
            };
            if Instant::now() > deadline {
                bail!("the {name} are not fresh: {}", problem.replace(char::is_control, " "));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        println!("The {name} are fresh.");
    }
    Ok(())
}
