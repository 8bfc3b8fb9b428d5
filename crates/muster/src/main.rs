//! The `muster` command: the five services, the sandbox, and the operator's verbs.

mod dev;
mod store;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Keeps true records of the workers, builds and machines of a Kubernetes cluster
#[derive(Parser)]
#[command(name = "muster", version)]
enum Command {
    /// Try Muster on a private cluster, or on your own, with nothing to set up
    Dev(dev::Settings),
    /// Run one of the five services
    #[command(subcommand)]
    Serve(Box<Service>),
    /// Bring the database schema up to date
    Migrate {
        #[command(flatten)]
        database: muster_state_store::DatabaseSettings,
        #[command(flatten)]
        telemetry: muster_telemetry::Settings,
    },
    /// Tell the store about a restored database or a replaced cluster
    #[command(subcommand)]
    Store(store::Command),
}

#[derive(Subcommand)]
enum Service {
    /// Keep every record in Postgres
    StateStore(muster_state_store::Settings),
    /// Follow Kubernetes and commit what is seen
    KubeWatcher(muster_kube_watcher::Settings),
    /// Track the pods of Deployments and StatefulSets as workers
    WorkerRegistry(muster_worker_registry::Settings),
    /// Track Jobs as builds, and run builds from definitions
    BuildTracker(muster_build_tracker::Settings),
    /// Track Nodes as machines, and judge their health
    MachineHealth(muster_machine_health::Settings),
}

/// The kinds of record that `MUSTER_RETENTION` may name.
const KINDS: [&str; 5] = ["build", "worker", "worker_pool", "machine", "gap"];

#[tokio::main]
async fn main() -> ExitCode {
    let matches = name_values_after_variables(Command::command()).get_matches();
    match run(Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(settings) => dev::run(settings).await,
        Command::Serve(service) => match *service {
            Service::StateStore(settings) => {
                settings.check_kinds(&KINDS)?;
                muster_state_store::run(settings).await
            }
            Service::KubeWatcher(settings) => muster_kube_watcher::run(settings).await,
            Service::WorkerRegistry(settings) => muster_worker_registry::run(settings).await,
            Service::BuildTracker(settings) => muster_build_tracker::run(settings).await,
            Service::MachineHealth(settings) => muster_machine_health::run(settings).await,
        },
        Command::Migrate { database, telemetry } => {
            muster_telemetry::init(&telemetry);
            muster_state_store::migrate(&database).await
        }
        Command::Store(command) => store::run(command).await,
    }
}

/// Makes an error about a setting name its variable as well as its flag, since either may be at fault.
fn name_values_after_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(name_values_after_variables).mut_args(|arg| match arg.get_env() {
        Some(variable) => {
            let name = variable.to_string_lossy().into_owned();
            arg.value_name(name).hide_env(true)
        }
        None => arg,
    })
}

#[cfg(test)]
mod tests {
    use muster_api::error::Fault;
    use strum::VariantArray;

    use super::*;

    fn page(name: &str) -> String {
        std::fs::read_to_string(format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn every_setting_of_a_service_is_a_flag_and_a_documented_variable() {
        let (command, page) = (Command::command(), page("settings.md"));
        command.clone().debug_assert();
        let services = command.find_subcommand("serve").unwrap().get_subcommands();
        for setting in services.flat_map(clap::Command::get_arguments) {
            let (flag, variable) = (setting.get_long().unwrap(), setting.get_env().unwrap().to_str().unwrap());
            assert_eq!(variable.trim_start_matches("MUSTER_").to_lowercase().replace('_', "-"), flag);
            assert!(page.contains(&format!("| `{variable}` |")), "{variable} is not in docs/settings.md");
        }
    }

    #[test]
    fn every_reason_of_an_error_is_documented() {
        let page = page("api.md");
        for reason in Fault::VARIANTS.iter().map(<&str>::from) {
            assert!(page.contains(&format!("`{reason}`")), "{reason} is not in docs/api.md");
        }
    }
}
