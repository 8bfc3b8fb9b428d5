//! `muster cancel`, `muster retry` and `muster stop`.

use std::time::Duration;

use anyhow::ensure;
use muster_api::v1::{Build, CancelBuildRequest, RetryBuildRequest, StopWorkerRequest, Worker};
use muster_model::kinds::Record;
use prost::Message;

use crate::{
    pick::Subject,
    reach::Target,
    session::Session,
    terminal::{Terminal, Tone, print},
};

const TRIES: u32 = 4;

/// The arguments of the verbs that change one record.
#[derive(clap::Args)]
pub struct Control {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    target: Target,
}

impl Control {
    pub(crate) async fn cancel(&self) -> anyhow::Result<()> {
        let request = |Build { cluster, namespace, uid, .. }| CancelBuildRequest {
            cluster,
            namespace,
            uid,
            ..Default::default()
        };
        report(&self.change("CancelBuild", request).await?)
    }

    pub(crate) async fn retry(&self) -> anyhow::Result<()> {
        let request_id = uuid::Uuid::new_v4().to_string();
        let request = |Build { cluster, namespace, uid, .. }| RetryBuildRequest {
            cluster,
            namespace,
            uid,
            request_id,
            name: String::new(),
        };
        report(&self.change("RetryBuild", request).await?)
    }

    pub(crate) async fn stop(&self) -> anyhow::Result<()> {
        let request = |Worker { cluster, namespace, uid, .. }| StopWorkerRequest {
            cluster,
            namespace,
            uid,
            ..Default::default()
        };
        report(&self.change("StopWorker", request).await?)
    }

    /// Each of these methods is safe to repeat with the same request, which names the record by its uid.
    async fn change<R: Record, Q: Message + Clone + 'static>(
        &self,
        method: &str,
        request: impl FnOnce(R) -> Q,
    ) -> anyhow::Result<R> {
        let pick = self.subject.pick()?;
        ensure!(pick.kind().is_none_or(|kind| kind == R::INFO), "this verb is only for {}", R::INFO.plural);
        let session = Session::open(&self.target).await?;
        let record = pick.find(&[R::INFO], &session).await?;
        ensure!(
            record.info() == R::INFO,
            "this verb is only for {}, and that is the {}",
            R::INFO.plural,
            record.title()
        );
        let (request, mut tries) = (request(R::decode(&record.to_bytes()[..])?), 1);
        loop {
            match session.call(R::INFO.service, method, request.clone()).await {
                Err(error) if error.is_transient() && tries < TRIES => tokio::time::sleep(Duration::from_secs(1)).await,
                answer => return Ok(answer?),
            }
            tries += 1;
        }
    }
}

fn report(record: &impl Record) -> anyhow::Result<()> {
    Ok(print(&Terminal::stdout().wrap(0, Tone::Plain, &crate::explain::sentence(record)))?)
}
