//! The gauges that only workers have.

use muster_api::store::Filter;
use muster_domain_service::{Service, Tally};
use muster_telemetry::metrics::GaugeSpec;

use crate::record::Pools;

pub(crate) fn add_to(service: &mut Service) {
    service.tally::<Pools>(Tally {
        dial: GaugeSpec("pool_degraded", &["record_namespace", "pool"], "1 for each pool that is degraded"),
        by: &["namespace", "name"],
        filter: |_| Filter::all([Filter::equal("phase", "ACTIVE"), Filter::equal("degraded", true)]),
        measure: Default::default(),
    });
}
