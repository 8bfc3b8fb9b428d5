//! The gauges that only machines have.

use muster_api::store::Filter;
use muster_domain_service::{GroupedGauge, Service};
use muster_model::kinds::{Fleets, Hosts, Machines};
use muster_telemetry::metrics::GaugeSpec;

fn live() -> Filter {
    Filter::any(["DELETED", "LOST"].map(|phase| Filter::equal("phase", phase))).negated()
}

pub(crate) fn add_to(service: &mut Service) {
    service.add_verdict_gauge::<Machines>(GaugeSpec("machines", &["health"], "Live machines"), live());
    service.add_gauge::<Fleets>(GroupedGauge {
        spec: GaugeSpec("fleet_degraded", &["record_namespace", "fleet"], "1 for each fleet that is degraded"),
        by: &["namespace", "name"],
        filter: |_| Filter::equal("degraded", true),
        measure: Default::default(),
    });
    service.add_gauge::<Hosts>(GroupedGauge {
        spec: GaugeSpec("host_failing", &["record_namespace", "host"], "1 for each host that fails again and again"),
        by: &["namespace", "name"],
        filter: |_| Filter::all([live(), Filter::equal("failing_repeatedly", true)]),
        measure: Default::default(),
    });
}
