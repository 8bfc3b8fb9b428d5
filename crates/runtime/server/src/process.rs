//! Starting a service's tasks, and stopping them together.

use std::{net::SocketAddr, time::Duration};

use anyhow::anyhow;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    admin,
    listener::{Listener, raise_file_limit},
    readiness::Readiness,
};

/// How long tasks get to finish after SIGTERM.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Where the probes and metrics are served.
#[derive(Clone, Debug, clap::Args)]
pub struct AdminSettings<const PORT: u16> {
    /// HTTP address for /livez, /readyz and /metrics
    #[arg(long, env = "MUSTER_ADMIN_LISTEN", default_value = format!("127.0.0.1:{PORT}"))]
    pub admin_listen: SocketAddr,
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it as the command's description")]
    pub telemetry: muster_telemetry::Settings,
}

/// The tasks of one service. When any task ends, the process shuts down.
#[derive(Default)]
pub struct Process {
    tasks: JoinSet<anyhow::Result<()>>,
    shutdown: CancellationToken,
    readiness: Readiness,
}

impl Process {
    /// Sets up telemetry, serves the probes, and shuts down on SIGTERM or SIGINT.
    pub async fn start<const PORT: u16>(service: &str, settings: &AdminSettings<PORT>) -> anyhow::Result<Self> {
        muster_telemetry::init(service, &settings.telemetry)?;
        // Exit on any panic. A restart is always safe, while running on without one of the tasks is not.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(%panic, "stopping after a panic");
            std::process::exit(101);
        }));

        if let Err(error) = raise_file_limit() {
            tracing::warn!(%error, "cannot raise the limit of open files, so fewer connections are accepted");
        }

        let mut process = Self::default();
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let shutdown = process.shutdown();
        process.spawn_until_shutdown("signal handler", async move {
            tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
            tracing::info!("shutting down");
            shutdown.cancel();
            Ok(())
        });
        let listener = Listener::admin(settings.admin_listen).await?;
        process.spawn_until_shutdown("admin server", admin::serve(listener, process.readiness()));
        Ok(process)
    }

    /// Cancelled when the process should stop.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// What `/readyz` and gRPC health report.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Runs a task that watches [`Self::shutdown`] and returns by itself.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
        let shutdown = self.shutdown();
        self.tasks.spawn(async move {
            task.await?;
            if shutdown.is_cancelled() { Ok(()) } else { Err(anyhow!("the {name} stopped")) }
        });
    }

    /// Runs a task that can simply be dropped at shutdown.
    pub fn spawn_until_shutdown(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let shutdown = self.shutdown();
        self.spawn(name, async move { shutdown.run_until_cancelled(task).await.unwrap_or(Ok(())) });
    }

    /// Waits for shutdown or for a task to fail. Then gives the other tasks five seconds to finish, and exports the
    /// remaining spans.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        let first = tokio::select! {
            ended = self.tasks.join_next() => ended,
            () = self.shutdown.cancelled() => None,
        };
        self.shutdown.cancel();
        let rest = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(GRACE_PERIOD, rest).await.is_err() {
            tracing::warn!("some work was still under way after {GRACE_PERIOD:?}; stopping anyway");
        }
        muster_telemetry::flush().await;
        first.transpose()?.unwrap_or(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_ends_stops_the_process_even_if_another_hangs() {
        let mut process = Process::default();
        process.spawn("stubborn task", pending());
        process.spawn("reconciler", async { Ok(()) });
        assert_eq!(process.finish().await.unwrap_err().to_string(), "the reconciler stopped");
    }
}
