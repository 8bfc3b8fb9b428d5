//! A copy of the store's log, which also keeps what a failover or a restore undid.

use std::sync::Arc;

use muster_api::{Time, store::LogRecord};
use muster_sandbox::Postgres;
use prost::Message;
use sqlx::{Connection, PgConnection};

pub struct Commit {
    pub revision: i64,
    pub time: Time,
    pub record: LogRecord,
}

/// The time between two failovers or restores.
#[derive(Default)]
pub struct Era {
    pub began: Time,
    /// How many of the commits are from earlier eras.
    pub inherited: usize,
    /// The whole log, from revision 1.
    pub commits: Vec<Arc<Commit>>,
    incarnation: Option<i64>,
}

impl Era {
    /// Every version of every record of a kind, oldest first.
    pub fn versions<R: Message + Default>(&self, kind: &str) -> impl Iterator<Item = R> {
        let items = self.commits.iter().flat_map(|commit| &commit.record.items);
        let entries = items.filter_map(|item| item.after.as_ref()).filter(move |entry| entry.key().kind == kind);
        entries.map(|entry| R::decode(&entry.body[..]).unwrap())
    }
}

pub struct ChangeLogCopy {
    pub eras: Vec<Era>,
}

impl ChangeLogCopy {
    pub fn new() -> Self {
        Self { eras: vec![Era::default()] }
    }

    pub fn current(&self) -> &Era {
        self.eras.last().unwrap()
    }

    /// Copies what is new, once any commit that is under way has ended.
    pub async fn read(&mut self, postgres: &Postgres) {
        let (era, mut sql) = (self.eras.last_mut().unwrap(), connect(postgres).await);
        let (incarnation, head) = head(&mut sql).await;
        assert_eq!(
            *era.incarnation.get_or_insert(incarnation),
            incarnation,
            "readers were made to start afresh for nothing"
        );
        let select = "SELECT revision, (extract(epoch FROM commit_time) * 1000000)::bigint, batch FROM store.log
                      WHERE revision > $1 AND revision <= $2 ORDER BY revision";
        let query = sqlx::query_as::<_, (i64, i64, Vec<u8>)>(select).bind(era.commits.len() as i64).bind(head);
        for (last, micros, batch) in query.fetch_all(&mut sql).await.unwrap() {
            for record in muster_state_store::unpack_log_batch(&batch).unwrap() {
                let (time, record) = (Time::from_micros(micros), LogRecord::decode(record).unwrap());
                era.commits.push(Arc::new(Commit { revision: era.commits.len() as i64 + 1, time, record }));
            }
            assert_eq!(era.commits.len() as i64, last, "the log has a gap");
        }
        assert_eq!(era.commits.len() as i64, head, "the log has a gap, or has lost commits");
    }

    /// Notes that `postgres`, which no store has reached yet, holds an earlier state of the log.
    pub async fn begin_era(&mut self, postgres: &Postgres) {
        let inherited = head(&mut connect(postgres).await).await.1.try_into().unwrap();
        let commits = self.current().commits[..inherited].to_vec();
        self.eras.push(Era { began: jiff::Timestamp::now().into(), inherited, commits, incarnation: None });
    }

    /// How many commits were undone.
    pub fn undone(&self) -> usize {
        self.eras.windows(2).map(|pair| pair[0].commits.len() - pair[1].inherited).sum()
    }
}

pub async fn connect(postgres: &Postgres) -> PgConnection {
    PgConnection::connect(&postgres.url()).await.unwrap()
}

async fn head(sql: &mut PgConnection) -> (i64, i64) {
    sqlx::query_as("SELECT incarnation, revision FROM store.clusters FOR SHARE").fetch_one(sql).await.unwrap()
}
