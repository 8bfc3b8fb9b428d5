//! Making a fault happen.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::{network::Peer, process::Component, schedule::Fault, store::CLUSTER, world::World};

/// How long an operator takes to look at a restored database.
const OPERATOR_DELAY: Duration = Duration::from_secs(10);
const ETCD_DOWNTIME: Duration = Duration::from_secs(2);

impl World {
    /// Returns once the fault is over.
    pub(crate) async fn inject(self, fault: Fault, lasts: Duration) {
        self.recorder.log(|| format!("FAULT {fault:?} for {lasts:?}"));
        let until = self.network.lock().extend_faults(lasts);
        let link_of =
            |component, number: usize| self.replicas(component).get(number).and_then(|replica| replica.link());
        match fault {
            Fault::Kill(component, number) => link_of(component, number).into_iter().for_each(|link| link.kill(lasts)),
            Fault::Pause(component, number) => {
                link_of(component, number).into_iter().for_each(|link| link.pause(lasts))
            }
            Fault::Stop(component, number) => link_of(component, number).into_iter().for_each(|link| {
                *link.down_for.lock() = lasts;
                link.shutdown.cancel();
            }),
            Fault::StoreOutage => self.cut_off(Peer::Store, until),
            Fault::StoreLag => self.store.watch_faults.lock().lag = Some(until),
            Fault::StoreSilence => {
                self.store.watch_faults.lock().silences += 1;
                // It lasts until the readers give up.
                self.network.lock().extend_faults(muster_store_client::WATCH_SILENCE_LIMIT);
            }
            Fault::ChangeLogPruned => self.store.prune_change_log(),
            Fault::Skew(seconds) => *self.store.skew.lock() = seconds,
            Fault::DatabaseRestore => {
                let backup = self.store.backup();
                sleep(lasts).await;
                self.recorder.log(|| "FAULT the database is restored".to_owned());
                self.store.restore(backup);
                self.network.lock().extend_faults(OPERATOR_DELAY);
                sleep(OPERATOR_DELAY).await;
                self.store.resume_effects(CLUSTER).ok();
            }
            Fault::ClusterOutage => self.cut_off(Peer::Cluster, until),
            Fault::ClusterRestart => {
                self.cut_off(Peer::Cluster, until);
                sleep(lasts).await;
                self.cluster.with(|etcd| etcd.forget_history());
            }
            Fault::CutFromEtcd => self.cluster.lose_etcd(until).await,
            Fault::TruncatedLists => {
                self.replicas(Component::Watcher)
                    .iter()
                    .filter_map(|replica| replica.link())
                    .for_each(|link| link.kill(lasts));
                sleep(lasts).await;
                self.cluster.with(|etcd| etcd.forget_history());
                let mut network = self.network.lock();
                network.truncated_lists_until = Some(network.extend_faults(Duration::from_secs(15)));
            }
            Fault::FeedLag(kind) => {
                self.cluster.change_watch_faults(Some(kind), |watch_faults| watch_faults.lag = Some(until))
            }
            Fault::FeedSilence(kind) => {
                self.cluster.change_watch_faults(Some(kind), |watch_faults| watch_faults.silences += 1)
            }
            Fault::FeedTrickle(kind) => {
                self.cluster.change_watch_faults(Some(kind), |watch_faults| watch_faults.trickle = Some(until))
            }
            Fault::EtcdRestore(bump) => {
                let snapshot = self.cluster.with(|etcd| etcd.snapshot());
                sleep(lasts).await;
                self.recorder.log(|| "FAULT etcd is restored".to_owned());
                let until = self.network.lock().extend_faults(ETCD_DOWNTIME);
                self.cut_off(Peer::Cluster, until);
                self.cluster.with(|etcd| etcd.restore(snapshot, bump));
            }
        }
        sleep_until(until).await;
    }

    fn cut_off(&self, peer: Peer, until: Instant) {
        self.network.lock().outages.entry(peer).and_modify(|end| *end = until.max(*end)).or_insert(until);
        match peer {
            Peer::Store => {
                self.store.watch_faults.lock().cuts += 1;
                self.store.changed.notify_waiters();
            }
            Peer::Cluster => self.cluster.change_watch_faults(None, |watch_faults| watch_faults.cuts += 1),
            Peer::Webhook => {}
        }
    }
}
