//! The alerts that each route has lately been sent as open. While the store is down, they are repeated from here.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rules::{alarm::Notice, outbox::Call};

/// By the id of its alarm, each notice and when it was last sent.
type Sent = BTreeMap<String, (Notice, Instant)>;

/// By the name of the route.
#[derive(Default)]
pub(crate) struct OpenAlerts(Mutex<BTreeMap<String, Sent>>);

impl OpenAlerts {
    pub fn note(&self, call: &Call) {
        let mut routes = self.0.lock();
        let open = routes.entry(call.route.clone()).or_default();
        // A repeat has all that is open.
        if call.id.is_empty() {
            open.clear();
        }
        for notice in &call.notices {
            match call.resolves {
                true => open.remove(&notice.alarm_id),
                false => open.insert(notice.alarm_id.clone(), (notice.clone(), Instant::now())),
            };
        }
    }

    /// An alert that has not been sent for longer than `age` has lapsed, and is left out.
    pub fn of_route(&self, route: &str, age: Duration) -> Vec<Notice> {
        let routes = self.0.lock();
        let open = routes.get(route).into_iter().flat_map(BTreeMap::values);
        open.filter(|(_, sent)| sent.elapsed() <= age).map(|(notice, _)| notice.clone()).collect()
    }
}
