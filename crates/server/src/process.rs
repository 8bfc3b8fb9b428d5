//! A service's life: its tasks, whether it is ready, and how it stops.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use muster_api::error::Fault;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::admin;

/// How long tasks get to finish after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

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

/// Whether the service can do its job, and if not, why; and whether it is in touch with the store.
#[derive(Clone)]
pub struct Readiness(watch::Sender<Result<(), String>>, Arc<AtomicBool>);

impl Default for Readiness {
    fn default() -> Self {
        Self(watch::Sender::new(Err("starting".to_owned())), Arc::default())
    }
}

impl Readiness {
    /// Sets the state, and logs it if it changed.
    pub fn set(&self, state: Result<(), String>) {
        self.0.send_if_modified(|current| {
            if *current == state {
                return false;
            }
            match &state {
                Ok(()) => tracing::info!("ready"),
                Err(reason) => tracing::warn!(reason, "not ready"),
            }
            *current = state;
            true
        });
    }

    /// Sets the state from what the store made of a call.
    pub fn hear(&self, answer: Result<(), Status>) {
        let is_in_touch = answer.as_ref().err().is_none_or(|status| Fault::of(status) == Some(Fault::StoreNotReady));
        self.1.store(is_in_touch, Ordering::Relaxed);
        self.set(answer.map_err(|status| status.message().to_owned()));
    }

    /// As [`Self::get`], except that a store which says why it is not ready is no failure. Callers are then better
    /// served by that reason than by a refused connection.
    pub(crate) fn routable(&self) -> Result<(), String> {
        if self.1.load(Ordering::Relaxed) { Ok(()) } else { self.get() }
    }

    /// The current state.
    pub fn get(&self) -> Result<(), String> {
        self.0.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Result<(), String>> {
        self.0.subscribe()
    }
}

/// The tasks of one service. When any of them ends, all do.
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
        // Every service recovers from a crash, and none can be trusted with one of its tasks missing.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(%panic, "stopping after a panic");
            std::process::exit(101);
        }));

        let mut process = Self::default();
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown = process.shutdown();
        process.spawn_until_shutdown("signal handler", async move {
            tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
            tracing::info!("shutting down");
            shutdown.cancel();
            Ok(())
        });
        let listener = bind(settings.admin_listen, "MUSTER_ADMIN_LISTEN").await?;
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

    /// Runs a task that watches [`Self::shutdown`] and tidies up by itself.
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

    /// Waits for shutdown or for a task to fail, then gives the rest a bounded time to finish, and sends the last spans.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        let first = tokio::select! {
            ended = self.tasks.join_next() => ended,
            () = self.shutdown.cancelled() => None,
        };
        self.shutdown.cancel();
        let rest = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(GRACE, rest).await.is_err() {
            tracing::warn!("some work was still under way after {GRACE:?}; stopping anyway");
        }
        muster_telemetry::flush().await;
        first.transpose()?.unwrap_or(Ok(()))
    }
}

pub(crate) async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; free it or change {setting}"))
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
