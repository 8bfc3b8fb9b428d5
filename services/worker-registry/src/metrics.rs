//! The gauges that only workers have.

use muster_api::store::Filter;
use muster_domain_service::{GroupedGauge, Service};
use muster_model::kinds::Pools;
use muster_telemetry::metrics::GaugeSpec;

pub(crate) fn add_to(service: &mut Service) {
    service.add_gauge::<Pools>(GroupedGauge {
        spec: GaugeSpec("pool_degraded", &["record_namespace", "pool"], "1 for each pool that is degraded"),
        by: &["namespace", "name"],
        filter: |_| Filter::all([Filter::equal("phase", "ACTIVE"), Filter::equal("degraded", true)]),
        measure: Default::default(),
    });
}
