//! The `muster` command: the services, the sandbox, and the operator's verbs.

#[cfg(feature = "dev")]
mod dev;
mod first_page;
mod notify;
mod ping;
mod secret;
mod store;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::env::{CompleteEnv, Shells};
use muster_model::{feed::GAP, kinds};

/// The script of `muster completions` sets this to the name of its shell when it asks for completions.
const COMPLETE_VARIABLE: &str = "MUSTER_COMPLETE";

/// Two fifths of the services' time go to the system's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps true records of the workers, builds and machines of a Kubernetes cluster
#[derive(Parser)]
#[command(name = "muster", bin_name = "muster", version)]
enum Command {
    #[command(flatten)]
    Client(Box<muster_cli::Verb>),
    /// Try Muster on a private cluster, or on your own, with nothing to set up
    #[cfg(feature = "dev")]
    Dev(dev::Settings),
    /// Run one of the services
    #[command(subcommand)]
    Serve(Box<Service>),
    /// Bring the database schema up to date
    Migrate(Box<muster_state_store::MigrateSettings>),
    /// Fill a Secret with a certificate, unless it has one. The Helm chart runs this
    #[command(hide = true)]
    GenerateSecret(secret::Settings),
    /// Check that services answer with fresh records. `helm test` runs this
    #[command(hide = true)]
    Ping(ping::Settings),
    /// Tell the store about a restored database or a replaced cluster
    #[command(subcommand)]
    Store(Box<store::Command>),
    /// Try the routes of notifications
    #[command(subcommand)]
    Notify(Box<notify::Command>),
    /// Print the version of this command
    Version,
    /// Print a script that completes verbs, flags, kinds, namespaces and names in a shell
    #[command(visible_alias = "completion")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Service {
    /// Keep every record in Postgres
    StateStore(muster_state_store::Settings),
    /// Follow Kubernetes and commit what is seen
    KubeWatcher(muster_kube_watcher::Settings),
    /// Track the pods of Deployments, StatefulSets, DaemonSets and Argo Rollouts as workers
    WorkerRegistry(muster_worker_registry::Settings),
    /// Track Jobs as builds, and run builds from definitions
    BuildTracker(muster_build_tracker::Settings),
    /// Track machines, judge their health, and lease bare-metal hosts
    MachineHealth(muster_machine_health::Settings),
    /// See patterns across builds and workers, and send notifications
    Findings(muster_findings::Settings),
    /// Serve the pages, JSON over HTTP and gRPC on one port
    Gateway(muster_gateway::Settings),
}

/// The kinds of entry that `MUSTER_RETENTION` may name.
fn retained_kinds() -> Vec<&'static str> {
    kinds::all().rev().map(|kind| kind.name).chain([GAP, muster_api::format::CONTAINER_LOG]).collect()
}

/// What each service may write to the store, which itself knows no kinds.
fn writers() -> Vec<muster_state_store::Writer> {
    vec![
        (muster_kube_watcher::LEASE, muster_kube_watcher::kinds()),
        (muster_worker_registry::NAME, muster_worker_registry::kinds()),
        (muster_build_tracker::NAME, muster_build_tracker::kinds()),
        (muster_machine_health::NAME, muster_machine_health::kinds()),
        (muster_findings::NAME, muster_findings::kinds()),
    ]
}

/// Runs the command line of this process.
#[tokio::main]
pub async fn main() -> ExitCode {
    let with_completers = || muster_cli::complete::with_completers(Command::command());
    CompleteEnv::with_factory(with_completers).var(COMPLETE_VARIABLE).complete();
    let arguments = muster_cli::arguments(std::env::args_os());
    let matches = name_values_after_variables(Command::command()).get_matches_from(arguments);
    run(Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
        .await
        .unwrap_or_else(muster_cli::report)
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::Client(verb) => return verb.run().await,
        #[cfg(feature = "dev")]
        Command::Dev(settings) => dev::run(settings).await.map_err(dev::show_last_words),
        Command::Serve(service) => match *service {
            Service::StateStore(settings) => {
                settings.check_kinds(&retained_kinds())?;
                muster_state_store::run(settings, writers()).await
            }
            Service::KubeWatcher(settings) => muster_kube_watcher::run(settings).await,
            Service::WorkerRegistry(settings) => muster_worker_registry::run(settings).await,
            Service::BuildTracker(settings) => muster_build_tracker::run(settings).await,
            Service::MachineHealth(settings) => muster_machine_health::run(settings).await,
            Service::Findings(settings) => muster_findings::run(settings).await,
            Service::Gateway(settings) => muster_gateway::run(settings).await,
        },
        Command::Migrate(settings) => muster_state_store::migrate(*settings, writers()).await,
        Command::GenerateSecret(settings) => secret::run(settings).await,
        Command::Notify(command) => notify::run(*command).await,
        Command::Ping(settings) => ping::run(settings).await,
        Command::Store(command) => store::run(*command).await,
        Command::Version => Ok(muster_cli::terminal::print(&Command::command().render_version())?),
        Command::Completions { shell } => {
            let (shells, mut script) = (Shells::builtins(), Vec::new());
            let shell = shells.completer(&shell.to_string()).context("that shell has no completion")?;
            shell.write_registration(COMPLETE_VARIABLE, "muster", "muster", "muster", &mut script)?;
            Ok(muster_cli::terminal::print(&String::from_utf8_lossy(&script))?)
        }
    };
    done.map(|()| ExitCode::SUCCESS)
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
    use std::collections::BTreeSet;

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
    fn the_store_indexes_exactly_the_fields_that_the_kinds_ask_for() {
        let own = kinds::all().flat_map(|kind| kind.indexed).copied();
        let wanted: BTreeSet<_> = own.chain(["phase", muster_model::PROBLEM_FIELD]).collect();
        assert_eq!(wanted, muster_state_store::INDEXED_FIELDS.into());
    }

    #[test]
    fn the_charts_viewer_may_read_every_kind() {
        let rules: serde_json::Value =
            serde_saphyr::from_str(include_str!("../../../deploy/helm/muster/files/rules.yaml")).unwrap();
        let viewer = &rules["viewer"][0];
        let resources: BTreeSet<_> = kinds::all().map(|kind| kind.resource()).collect();
        assert_eq!(viewer["resources"], serde_json::json!(resources), "see deploy/helm/muster/files/rules.yaml");
        assert_eq!(viewer["verbs"], serde_json::json!(["get", "list", "watch"]));
    }

    #[test]
    fn every_kind_is_written_by_its_own_service() {
        for kind in kinds::all() {
            let writers: Vec<_> = writers().into_iter().filter(|(_, written)| written.contains(&kind.name)).collect();
            assert_eq!(writers.iter().map(|(service, _)| *service).collect::<Vec<_>>(), [kind.service.name()]);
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
