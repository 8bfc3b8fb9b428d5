//! The two ways to apply a batch: with no lock, which is quick, and under the cluster's lock, which always works.

use std::sync::Arc;

use muster_api::{
    error::Fault,
    store::{Position, commit_response::Outcome},
};
use muster_store_rules::{CheckedTransaction, Plan, errors, plan};
use parking_lot::Mutex;
use sqlx::{Connection, Postgres, pool::PoolConnection};
use tokio::sync::Notify;

use super::{
    batch::Batch,
    state::{self, Snapshot},
    write::{self, Statement},
};
use crate::{
    change_log::ChangeLog,
    database::{Error, Result, is_data_error, timed, with_timeout},
    incarnation,
    pool::Pool,
};

/// What applies one cluster's batches.
pub(super) struct Writer {
    pub pool: Pool,
    pub cluster: String,
    pub log: Arc<ChangeLog>,
    /// Notified after each batch, so that other replicas can be told.
    pub news: Arc<Notify>,
    /// Connections that are kept for the next batch. Returning one to the pool costs a round trip.
    pub spare: Mutex<Vec<PoolConnection<Postgres>>>,
}

/// A batch's plan, made with no lock.
pub(super) struct Prepared {
    pub plan: Arc<Plan>,
    /// `None` if the plan writes nothing.
    statement: Option<Statement>,
    /// The version of the cluster's row that was read.
    pub read_version: String,
}

impl Writer {
    async fn connection(&self) -> Result<PoolConnection<Postgres>> {
        let spare = self.spare.lock().pop();
        if let Some(connection) = spare { Ok(connection) } else { timed("connect", self.pool.acquire()).await }
    }

    /// One store can serve more clusters than it has connections, and a busy cluster must not starve the others.
    fn keep(&self, connection: PoolConnection<Postgres>) {
        if !self.pool.has_waiters() {
            self.spare.lock().push(connection);
        }
    }

    /// Reads and plans, on top of the `previous` plan if that may not be written yet. `None` if the lock is needed.
    pub(super) async fn prepare(
        &self,
        transactions: &[CheckedTransaction],
        previous: Option<&Plan>,
    ) -> Result<Option<Prepared>> {
        let (known, wanted, mut connection) = (self.log.head(), state::wanted(transactions), self.connection().await?);
        let read = state::read(&mut connection, &self.cluster, transactions, &wanted);
        let Snapshot { mut state, row_version } = timed("read state", read).await?;
        self.keep(connection);
        if incarnation::went_back(known, state.head) {
            return Ok(None);
        }
        if let Some(previous) = previous {
            if state.head.incarnation != previous.head.incarnation || state.head.revision > previous.head.revision {
                return Ok(None);
            }
            state.apply(previous, |key| wanted.contains_key(key));
        }
        let plan = plan(state, transactions);
        let statement = (!plan.log.is_empty()).then(|| Statement::new(&self.cluster, &plan));
        Ok(Some(Prepared { plan: Arc::new(plan), statement, read_version: row_version }))
    }

    /// Writes a prepared batch if the cluster's row has `row_version`, and answers its calls. Returns the row's version
    /// after that. `None` means that the plan was not what was written, or may not have been.
    pub(super) async fn finish(&self, batch: Batch, prepared: Prepared, row_version: String) -> Option<String> {
        let Prepared { plan, statement, .. } = prepared;
        let write = async {
            let Some(statement) = statement else { return Ok(Some(row_version)) };
            let mut connection = self.connection().await?;
            let version = timed("write entries", statement.run(&mut connection, &row_version)).await?;
            self.keep(connection);
            Ok::<_, Error>(version)
        };
        match with_timeout(write).await {
            Ok(Some(version)) => {
                self.publish(&plan);
                batch.reply(plan.results.iter().cloned(), plan.head);
                return Some(version);
            }
            Ok(None) => self.apply_with_lock(batch).await,
            Err(Error::Postgres(error)) if is_data_error(&error) => self.apply_with_lock(batch).await,
            Err(error) => self.fail(batch, error),
        }
        None
    }

    pub(super) fn fail(&self, batch: Batch, error: Error) {
        self.spare.lock().clear();
        batch.reply(std::iter::repeat(Err(error.into())), self.log.head());
    }

    fn publish(&self, plan: &Plan) {
        self.log.append(plan.head, plan.log.iter().map(|row| row.logged.clone()));
        self.news.notify_one();
    }

    /// Applies a batch and answers its calls. If Postgres rejects the data, splits the transactions in halves until the
    /// bad one is alone.
    pub(super) async fn apply_with_lock(&self, batch: Batch) {
        let (mut results, mut head): (_, Position) = (Vec::new(), self.log.head());
        let mut parts = vec![&batch.transactions[..]];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match with_timeout(self.transact(part)).await {
                Ok(plan) => {
                    self.publish(&plan);
                    head = plan.head;
                    results.extend(plan.results);
                }
                Err(Error::Postgres(error)) if is_data_error(&error) && part.len() > 1 => {
                    let (earlier, later) = part.split_at(part.len() / 2);
                    parts.extend([later, earlier]);
                }
                Err(Error::Postgres(error)) if is_data_error(&error) => {
                    results.push(Ok(Outcome { rejection: rejection(&error), ..Outcome::default() }));
                }
                Err(error) => {
                    self.spare.lock().clear();
                    results.resize(batch.transactions.len(), Err(error.into()));
                    break;
                }
            }
        }
        batch.reply(results, head);
    }

    /// One Postgres transaction: lock, read, plan, write.
    async fn transact(&self, transactions: &[CheckedTransaction]) -> Result<Plan> {
        let (cluster, known, mut connection) = (&self.cluster, self.log.head(), self.connection().await?);
        let mut locked = timed("begin", connection.begin()).await?;
        let Snapshot { state, row_version } =
            timed("lock and read", state::lock_and_read(&mut locked, cluster, transactions)).await?;
        if incarnation::went_back(known, state.head) {
            incarnation::end(&mut locked, cluster, known.incarnation).await?;
            locked.commit().await?;
            return Err(errors::restored().into());
        }
        let plan = plan(state, transactions);
        if plan.log.is_empty() {
            locked.rollback().await?;
        } else {
            let write = async {
                write::delete(&mut locked, cluster, &plan.deletes).await?;
                Statement::new(cluster, &plan).run(&mut locked, &row_version).await
            };
            let version = timed("write entries", write).await?;
            version.ok_or_else(|| Fault::Internal.status("the cluster's row changed while it was locked"))?;
            timed("commit", locked.commit()).await?;
        }
        self.keep(connection);
        Ok(plan)
    }
}

fn rejection(error: &sqlx::Error) -> String {
    match error.as_database_error().and_then(|error| error.constraint()) {
        Some("entries_claim") => errors::CLAIM_TAKEN.to_owned(),
        _ => format!("Postgres refused it: {error}"),
    }
}
