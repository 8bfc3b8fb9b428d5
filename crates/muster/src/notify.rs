//! `muster notify test`: sends a test notice, with the routes that are given here or else with those of an installed Muster.

use anyhow::{bail, ensure};
use muster_cli::{
    reach::{Route, Target},
    terminal::{escape_lines, print},
};
use muster_connect::grpc::parse_public_url;
use muster_findings::{RouteSettings, try_routes};
use muster_model::kinds::ApiService;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a test notice. With no route given here, it is sent from the findings service's pod, by its routes
    Test(Test),
}

#[derive(clap::Args)]
pub struct Test {
    /// The name of the route [default: every route]
    route: Option<String>,
    /// Use only the routes that are given here
    #[arg(long, hide = true)]
    here: bool,
    /// Where people reach the pages
    #[arg(long, env = "MUSTER_PUBLIC_URL", value_parser = parse_public_url)]
    public_url: Option<String>,
    #[command(flatten)]
    routes: RouteSettings,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Command::Test(test): Command) -> anyhow::Result<()> {
    if !test.here && !test.routes.has_routes() {
        let Ok(Route::Installed(installed)) = test.target.find().await.map(|found| found.route) else {
            bail!(
                "there is no route; set MUSTER_WEBHOOK_URL or MUSTER_NOTIFY_FILE, or KUBECONFIG for an installed Muster"
            );
        };
        let arguments: Vec<_> = ["notify", "test", "--here", "--"].into_iter().chain(test.route.as_deref()).collect();
        let printed = installed.run_in(ApiService::Findings, &arguments).await?;
        return Ok(print(&format!("{}\n", escape_lines(&printed)))?);
    }
    let cluster = test.target.cluster.as_deref().unwrap_or("default");
    let mut failures = Vec::new();
    for (route, error) in
        try_routes(&test.routes, test.route.as_deref(), cluster, &test.public_url.unwrap_or_default()).await?
    {
        match error {
            None => print(&format!("The route {route} has taken the test notice.\n"))?,
            Some(error) => failures.push(format!("the route {route} did not take the test notice: {error}")),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}
