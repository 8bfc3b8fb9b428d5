//! Making a fault happen.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::{Fault, Part, line::Peer, run::World, store::CLUSTER};

/// How long an operator takes to look at a restored database.
const INSPECTION: Duration = Duration::from_secs(10);
const ETCD_DOWNTIME: Duration = Duration::from_secs(2);

impl World {
    /// Returns once the fault is over.
    pub(crate) async fn suffer(self, fault: Fault, lasts: Duration) {
        self.stage.tell(|| format!("FAULT {fault:?} for {lasts:?}"));
        let until = self.network.lock().trouble_for(lasts);
        let line_of = |part, number: usize| self.replicas(part).get(number).and_then(|replica| replica.line());
        match fault {
            Fault::Kill(part, number) => line_of(part, number).into_iter().for_each(|line| line.kill(lasts)),
            Fault::Pause(part, number) => line_of(part, number).into_iter().for_each(|line| line.pause(lasts)),
            Fault::Stop(part, number) => line_of(part, number).into_iter().for_each(|line| {
                *line.down_for.lock() = lasts;
                line.shutdown.cancel();
            }),
            Fault::StoreOutage => self.cut_off(Peer::Store, until),
            Fault::StoreLag => self.store.weather.lock().lag = Some(until),
            Fault::StoreSilence => {
                self.store.weather.lock().silences += 1;
                // It lasts until the readers give up.
                self.network.lock().trouble_for(muster_store_client::WATCH_SILENCE_LIMIT);
            }
            Fault::LogPruned => self.store.prune_log(),
            Fault::Skew(seconds) => *self.store.skew.lock() = seconds,
            Fault::DatabaseRestore => {
                let backup = self.store.backup();
                sleep(lasts).await;
                self.stage.tell(|| "FAULT the database is restored".to_owned());
                self.store.restore(backup);
                sleep(INSPECTION).await;
                self.store.resume_effects(CLUSTER).ok();
                // That ends every lease.
                self.network.lock().trouble_for(Duration::ZERO);
            }
            Fault::ClusterOutage => self.cut_off(Peer::Cluster, until),
            Fault::ClusterRestart => {
                self.cut_off(Peer::Cluster, until);
                sleep(lasts).await;
                self.cluster.with(|etcd| etcd.forget_history());
            }
            Fault::HalfLists => {
                self.replicas(Part::Watcher)
                    .iter()
                    .filter_map(|replica| replica.line())
                    .for_each(|line| line.kill(lasts));
                sleep(lasts).await;
                self.cluster.with(|etcd| etcd.forget_history());
                let mut network = self.network.lock();
                network.half_lists = Some(network.trouble_for(Duration::from_secs(15)));
            }
            Fault::FeedLag(kind) => self.cluster.trouble(Some(kind), |weather| weather.lag = Some(until)),
            Fault::FeedSilence(kind) => self.cluster.trouble(Some(kind), |weather| weather.silences += 1),
            Fault::FeedTrickle(kind) => self.cluster.trouble(Some(kind), |weather| weather.trickle = Some(until)),
            Fault::EtcdRestore(bump) => {
                let snapshot = self.cluster.with(|etcd| etcd.snapshot());
                sleep(lasts).await;
                self.stage.tell(|| "FAULT etcd is restored".to_owned());
                self.cut_off(Peer::Cluster, Instant::now() + ETCD_DOWNTIME);
                self.cluster.with(|etcd| etcd.restore(snapshot, bump));
            }
        }
        sleep_until(until).await;
    }

    fn cut_off(&self, peer: Peer, until: Instant) {
        self.network.lock().outages.entry(peer).and_modify(|end| *end = until.max(*end)).or_insert(until);
        match peer {
            Peer::Store => {
                self.store.weather.lock().cuts += 1;
                self.store.changed.notify_waiters();
            }
            Peer::Cluster => self.cluster.trouble(None, |weather| weather.cuts += 1),
        }
    }
}
