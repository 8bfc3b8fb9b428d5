//! The gauges that only machines have.

use muster_api::store::Filter;
use muster_domain_service::{Service, Tally};
use muster_telemetry::metrics::GaugeSpec;

use crate::record::{Fleets, Hosts, Machines};

fn live() -> Filter {
    Filter::any(["DELETED", "LOST"].map(|phase| Filter::equal("phase", phase))).negated()
}

pub(crate) fn add_to(service: &mut Service) {
    service.tally_verdicts::<Machines>(GaugeSpec("machines", &["health"], "Live machines"), live());
    service.tally::<Fleets>(Tally {
        dial: GaugeSpec("fleet_degraded", &["record_namespace", "fleet"], "1 for each fleet that is degraded"),
        by: &["namespace", "name"],
        filter: |_| Filter::equal("degraded", true),
        measure: Default::default(),
    });
    service.tally::<Hosts>(Tally {
        dial: GaugeSpec("host_failing", &["record_namespace", "host"], "1 for each host that fails again and again"),
        by: &["namespace", "name"],
        filter: |_| Filter::all([live(), Filter::equal("failing_repeatedly", true)]),
        measure: Default::default(),
    });
}
