//! What the findings service does by its own clock: it sends the pulse, and reads the routes file again.
//!
//! The pulse is a signal. It gives the rules their time, and says what is wrong with Muster itself.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_api::{error::Fault as Error, v1::Freshness};
use muster_domain_service::Reader;
use muster_model::{
    kinds::ApiService,
    signal::{Pulse, Signal},
};
use muster_store_client::transaction;
use muster_text::as_sentence;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::Status;

use crate::{
    deliver::Courier,
    outage::{self, STORE_TIMEOUT},
    rules::alarm::Fault,
};

/// How many sentences of a service's freshness a notice quotes.
const MOST_SENTENCES: usize = 3;

/// The service's background work.
pub struct Monitor {
    pub(crate) reader: Reader,
    /// This replica's name as a holder of the lease.
    pub(crate) holder: String,
    pub(crate) courier: Arc<Courier>,
    /// How long an alarm usually waits before it is told.
    pub(crate) wait: Duration,
}

impl Monitor {
    /// Runs for ever.
    pub async fn run(self) {
        let tick = (self.wait / 6).clamp(Duration::from_millis(250), Duration::from_secs(5));
        let (outages, outage) = watch::channel(None);
        let beating = async {
            // Of several replicas, the one that led last tells of an outage. One that has never reached the store does too.
            let mut is_leader = true;
            loop {
                self.courier.routes.reload();
                let silence = |_| Error::StoreUnavailable.status("the state-store does not answer");
                let failure = timeout(STORE_TIMEOUT, self.beat(&mut is_leader)).await.map_err(silence).flatten().err();
                outages.send_replace(failure.filter(|_| is_leader).map(|status| as_sentence(status.message())));
                sleep(tick).await;
            }
        };
        tokio::join!(beating, outage::tell(outage, &self.courier, self.wait, tick));
    }

    async fn beat(&self, is_leader: &mut bool) -> Result<(), Status> {
        let lease = self.reader.store().lease(crate::NAME).await?;
        // Nobody holds the lease while the store takes no writes.
        if !lease.holder.is_empty() {
            *is_leader = lease.holder == self.holder;
        }
        if !*is_leader {
            return Ok(());
        }
        let builds = self.reader.freshness_of(ApiService::Builds).await?;
        let workers = self.reader.freshness_of(ApiService::Workers).await?;
        let machines = self.reader.freshness_of(ApiService::Machines).await?;

        let of_work: Vec<_> = builds.iter().chain(&workers).collect();
        let mut conditions = of_work.iter().copied().chain(&machines).flat_map(|freshness| &freshness.conditions);
        let pause = conditions.find(|condition| condition.r#type == "EffectsPaused");
        let faults = [
            (Fault::Blind, blindness(&of_work)),
            (Fault::BlindToMachines, blindness(&Vec::from_iter(&machines))),
            (Fault::EffectsPaused, pause.map(|condition| condition.message.clone())),
            (Fault::BadRoutes, self.courier.routes.fault()),
        ];
        let faults: BTreeMap<_, _> =
            faults.into_iter().filter_map(|(name, why)| Some((name.to_string(), why?))).collect();
        // With no service that makes builds or workers, no signal of theirs can be missing.
        let proof = of_work.iter().map(|freshness| freshness.confirmed_through).min().unwrap_or(lease.now);
        let pulse = Some(Pulse { time: lease.now, proof, faults });
        let write = Signal { id: "pulse".to_owned(), pulse, ..Signal::default() }.send();
        self.reader.store().commit(0, None, vec![transaction(Vec::new(), vec![write])]).await.map(drop)
    }
}

/// Why the records of some services are stale, if they are.
fn blindness(services: &[&Freshness]) -> Option<String> {
    let stale = services.iter().find(|freshness| freshness.stale)?;
    Some(stale.problems.iter().take(MOST_SENTENCES).cloned().collect::<Vec<_>>().join(" "))
}
