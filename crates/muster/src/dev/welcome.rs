//! What `muster dev` prints once it is up: commands that work when pasted.

use std::{io::Write, path::Path, time::Duration};

use muster_sandbox::{Replica, Service, Tool, Wiring};

use super::{Settings, fresh};

/// A large cluster may take longer to list. The commands work meanwhile, and say that their answers are stale.
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn print(
    settings: &Settings,
    wiring: &Wiring,
    replicas: &[Replica],
    grpcurl: &Path,
    flag: &str,
    pages_url: &str,
) -> anyhow::Result<()> {
    let has_demo = settings.context.is_none() && !settings.empty;
    let problems = fresh::wait(replicas, has_demo, PATIENCE).await;

    let grpcurl = command(grpcurl);
    let call = |service: Service, data: &str, method: &str| {
        let data = if data.is_empty() { String::new() } else { format!(" -d '{data}'") };
        format!("  {grpcurl} -plaintext{data} {} muster.v1.{method}\n", replicas[service as usize].grpc)
    };
    let mut text = match &settings.context {
        Some(context) => format!("\nMuster is tracking {context:?}, read-only.\n\n"),
        None => "\nMuster is running on a private cluster.\n\n".to_owned(),
    };
    // With no flag the verbs pick this sandbox, unless there is another or KUBECONFIG names a cluster.
    let is_default = muster_cli::reach::dev::running().len() == 1 && std::env::var_os("KUBECONFIG").is_none();
    let muster = if is_default { command(&wiring.binary) } else { format!("{} {flag}", command(&wiring.binary)) };
    text += &format!("Open its pages:\n  {pages_url}\n\n");
    text += &format!("Ask it, from another terminal:\n  {muster} status\n  {muster} get builds -A\n");
    if has_demo {
        text += &format!("  {muster} explain build unit-tests-1\n  {muster} logs build unit-tests-1\n");
        text += &format!("  {muster} get findings\n");
    }
    text += "\nOr call its API:\n";
    text += &format!("  curl {pages_url}/v1/problems\n");
    text += &call(Service::BuildTracker, "", "BuildTracker/ListBuilds");
    text += &call(Service::WorkerRegistry, "", "WorkerRegistry/ListWorkers");
    text += &call(Service::MachineHealth, "", "MachineHealth/ListMachines");
    if has_demo {
        text += &call(
            Service::BuildTracker,
            r#"{"namespace":"default","name":"unit-tests-1"}"#,
            "BuildTracker/ExplainBuild",
        );
        text += &call(Service::BuildTracker, r#"{"group_by":"series"}"#, "BuildTracker/SummarizeBuilds");
        text += &call(Service::MachineHealth, r#"{"filter":"health != HEALTHY"}"#, "MachineHealth/ListMachines");
        text += &call(Service::MachineHealth, r#"{"fleet":"edge"}"#, "MachineHealth/GetFleetStatus");
    }
    if let Some(kubeconfig) = &wiring.kubeconfig {
        let kubectl = format!("  {} --kubeconfig {}", command(&Tool::Kubectl.path().await?), quoted(kubeconfig));
        text += "\nChange the cluster (its pods are simulated):\n";
        text += &format!("{kubectl} get nodes,jobs,pods\n");
        text += &format!("{kubectl} create job hello --image=busybox -- sh -c 'sleep 5; exit 3'\n");
    }
    if !problems.is_empty() {
        text += "\nNot everything can be seen yet:\n";
        text.extend(problems.iter().map(|problem| format!("  {}\n", problem.replace(char::is_control, " "))));
    }
    text += &format!(
        "\nLogs are in {}. Ctrl-C stops everything and deletes the records.\n",
        wiring.sandbox.logs().display()
    );
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// How to name a program in a shell: by its bare name if its folder is on the PATH.
fn command(program: &Path) -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).any(|folder| Some(folder.as_path()) == program.parent());
    quoted(program.file_name().filter(|_| on_path).map_or(program, Path::new))
}

pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
