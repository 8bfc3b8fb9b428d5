//! The same random calls go to Postgres and to the model, and every answer must be the same but for its times.

use std::time::Duration;

use muster_api::{
    duration,
    error::Fault,
    store::{watch_request::*, *},
    v1::Transition,
};
use muster_store_client::transaction;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tonic::Status;

use super::{StoreClient, StoreUnderTest, all_things, key, thing};
use crate::harness::next;

/// Makes calls that depend only on its seed and on the answers that it has had.
struct Caller<'a> {
    client: &'a StoreClient,
    random: StdRng,
    fences: Vec<Fence>,
    sent: Vec<Transaction>,
    answers: Vec<String>,
}

fn timeless(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.iter_mut().for_each(|entry| entry.update_time = None);
    entries
}

fn sorted(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    timeless(entries)
}

impl Caller<'_> {
    fn pick(&mut self, texts: &[&str]) -> String {
        texts.choose(&mut self.random).unwrap().to_string()
    }

    fn id(&mut self) -> String {
        self.pick(&["a", "b", "c", "d", "e"])
    }

    fn write(&mut self) -> Write {
        let mut entry = thing(&self.id(), &self.pick(&["red", "blue"]));
        (entry.claim, entry.ended) = (self.pick(&["", "", "x/1", "x/2"]), self.random.random_ratio(1, 4));
        entry.subject = self.random.random_bool(0.5).then(|| key(&self.id()));
        entry.listing.as_mut().unwrap().sequence = self.random.random_range(0..3);
        let transition = self.random.random_bool(0.5).then(|| Transition { phase: self.id(), ..Transition::default() });
        Write { transition, delete: self.random.random_ratio(1, 6), ..Write::put(entry) }
    }

    async fn transaction(&mut self) -> Transaction {
        if let Some(again) = self.sent.choose(&mut self.random).filter(|_| self.random.random_ratio(1, 8)) {
            return again.clone();
        }
        let read = vec![key(&self.id())];
        let current =
            self.client.store.get(read.clone()).await.unwrap().entries.pop().map_or(0, |entry| entry.revision);
        let revision = current + i64::from(self.random.random_ratio(1, 6));
        let guards = read.into_iter().map(|key| Guard { key: Some(key), revision, quiet_since: None }).collect();
        let writes = (0..self.random.random_range(0..3)).map(|_| self.write()).collect();
        self.sent.push(transaction(guards, writes));
        self.sent.last().unwrap().clone()
    }

    async fn call(&mut self) -> Result<String, Status> {
        let (store, id, holder) = (&self.client.store, self.id(), self.pick(&["one", "two"]));
        let fence = self.fences.iter().rev().nth(self.random.random_range(0..3)).cloned();
        Ok(match self.random.random_range(0..40) {
            0..20 => {
                let mut transactions = Vec::new();
                for _ in 0..self.random.random_range(1..4) {
                    transactions.push(self.transaction().await);
                }
                let fence = fence.filter(|_| self.random.random());
                let mut answer = store.commit(self.client.incarnation().await, fence, transactions).await?;
                answer.outcomes.iter_mut().for_each(|outcome| outcome.time = None);
                format!("committed {:?}", answer.outcomes)
            }
            20..23 => {
                let won = self.client.acquire(&holder, 600, &[]).await;
                self.fences.extend(won.clone());
                format!("won {:?}", won.map(|fence| fence.epoch))
            }
            23..25 => {
                let duration = Some(duration::to_proto(Duration::from_secs(self.random.random_range(0..2) * 600)));
                let request = |cluster| RenewLeaseRequest { cluster, fence, duration, ..Default::default() };
                store.call(async |mut rpc, cluster| rpc.renew_lease(request(cluster)).await).await?;
                format!("held by {}", store.lease("lease").await?.holder)
            }
            25..28 => {
                let by = [find_request::By::ClaimPrefix("x/".into()), find_request::By::EndedAbout(id)];
                let by = by.choose(&mut self.random).cloned();
                let request = |cluster| FindRequest { cluster, kind: "thing".into(), by };
                format!(
                    "{:?}",
                    sorted(store.call(async |mut rpc, cluster| rpc.find(request(cluster)).await).await?.entries)
                )
            }
            28..31 => {
                let query = Query { filter: Some(Filter::equal("colour", "red")), ..all_things() };
                let first = store.list(query.clone(), 2, None).await?;
                let second = store.list(query, 2, first.next.clone()).await?;
                format!("{:?}", (first.next, timeless(first.entries), timeless(second.entries)))
            }
            31..33 => {
                let request = |cluster| GetHistoryRequest { cluster, key: Some(key(&id)), through_revision: i64::MAX };
                let history = store.call(async |mut rpc, cluster| rpc.get_history(request(cluster)).await).await?;
                format!("{:?}", history.transitions.iter().map(|step| &step.phase).collect::<Vec<_>>())
            }
            33..36 => {
                // The same entry may speak twice, and be refused once.
                let signs = (0..3).map(|number| put_beats_request::Sign {
                    id: if number == 1 { self.pick(&["a", "b"]) } else { id.clone() },
                    body: format!("{} {number}", self.answers.len()).into(),
                    subject_id: self.pick(&["", "", "a"]),
                    namespace: String::new(),
                });
                let found = store.put_beats("thing", signs.collect()).await?;
                let mut said: Vec<_> =
                    store.beats("thing", Vec::new(), None).await?.into_iter().map(|beat| beat.body).collect();
                said.retain(|body| body.starts_with(format!("{} ", self.answers.len()).as_bytes()));
                format!("{said:?} {:?}", timeless(found))
            }
            36..39 => self.watch(None).await?,
            _ => {
                store.call(async |mut rpc, _| rpc.mark_restored(MarkRestoredRequest {}).await).await?;
                let resume = async |mut rpc: muster_store_client::Rpc, cluster| {
                    rpc.resume_effects(ResumeEffectsRequest { cluster }).await
                };
                format!("{:?}", store.call(resume).await?)
            }
        })
    }

    /// The snapshot of the working set, or else its changes from the first through a revision.
    async fn watch(&self, through: Option<i64>) -> Result<String, Status> {
        let after = through.and(Some(Position { incarnation: self.client.incarnation().await, revision: 0 }));
        let scope = Some(Scope::WorkingSet(WorkingSet { kinds: vec!["thing".into()] }));
        let (mut stream, mut changes) =
            (self.client.store.watch(WatchRequest { scope, after, ..Default::default() }).await?, Vec::new());
        loop {
            let response = next(&mut stream).await?;
            changes.extend(response.changes);
            if response.synced && response.position.map(|position| position.revision) >= through {
                break;
            }
        }
        let outline: Vec<_> =
            changes.iter().filter(|_| through.is_some()).map(|it| (it.revision, it.removed.clone())).collect();
        Ok(format!("{outline:?} {:?}", sorted(changes.into_iter().flat_map(|change| change.entries).collect())))
    }
}

async fn answers(client: &StoreClient) -> Vec<String> {
    let random = StdRng::seed_from_u64(2022);
    let mut caller = Caller { client, random, fences: Vec::new(), sent: Vec::new(), answers: Vec::new() };
    for _ in 0..600 {
        let answer = caller.call().await.unwrap_or_else(|status| format!("{:?}", Fault::of(&status)));
        caller.answers.push(answer);
    }
    let last = client.write([super::put("last", "red")]).await;
    let log = caller.watch(Some(last)).await.unwrap();
    [caller.answers, vec![log]].concat()
}

#[tokio::test]
async fn model_answers_random_calls_as_postgres_does() {
    let (postgres, model) = (StoreUnderTest::postgres(&[]).await, StoreUnderTest::model().await);
    let (real, modelled) = tokio::join!(answers(&postgres), answers(&model));
    for (number, (real, modelled)) in real.iter().zip(&modelled).enumerate() {
        assert_eq!(real, modelled, "call {number}");
    }
    for words in ["same claim", "written twice", "conflicts: [Key", "LeaseLost", "won None", "held by one"] {
        assert!(real.iter().any(|answer| answer.contains(words)), "no call came to {words:?}");
    }
}
