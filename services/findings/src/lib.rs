//! The findings service: patterns across builds and workers, and telling the right people once.
//!
//! `rules` has the patterns and the life of a notice, and `domain` says what they read. `routes` and `deliver` are all
//! that touches the outside. It may depend on the shared crates, and on no other service.

mod api;
mod deliver;
mod domain;
mod monitor;
mod outage;
mod routes;
mod rules;

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use futures::FutureExt;
use muster_api::{
    limits::PUBLIC_MESSAGE_BYTES,
    store::Filter,
    v1::{
        build::FailureClass,
        findings_server::{self, FindingsServer},
        problem::Severity,
    },
};
use muster_domain_service::{GroupedGauge, ManagedScope, Performer, Service, kinds_of};
use muster_model::{
    Domain, Memo,
    kinds::{ApiService, Findings, Notifications},
};
use muster_telemetry::metrics::GaugeSpec;
use muster_text::{parse_duration_between, quote};

use crate::{
    api::Api,
    deliver::Courier,
    domain::{FindingsDomain, WAITS_BETWEEN_REPEATS},
    routes::Routes,
    rules::{alarm::Notice, choice::MUSTER, outbox::Call},
};
pub use crate::{
    deliver::Transport,
    monitor::Monitor,
    routes::{Settings as RouteSettings, route_urls},
};

/// The service's name, which is also that of its lease.
pub const NAME: &str = ApiService::Findings.name();

/// An alert outlasts this many repeats that do not arrive.
const REPEATS_IN_ALERT_LIFE: u32 = 10;

/// Settings of the findings service.
#[derive(clap::Args)]
#[group(skip)]
pub struct Settings {
    /// How long a problem waits before it is told, so that a shared cause can gather
    #[arg(long, env = "MUSTER_NOTIFY_DELAY", default_value = "30s", value_parser = parse_delay)]
    notify_delay: Duration,
    #[command(flatten)]
    routes: RouteSettings,
    #[command(flatten)]
    service: muster_domain_service::Settings<7404, 7415>,
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(300))
}

/// Its rules, with no routes.
pub fn rules() -> impl Domain {
    FindingsDomain { routes: Arc::default(), wait: Duration::ZERO }
}

/// The kinds of entry that it writes.
pub fn kinds() -> Vec<&'static str> {
    kinds_of(&rules())
}

/// Runs the findings service until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let transport = deliver::web_transport(&settings.routes)?;
    let (mut service, api, monitor) = assemble(&settings, &ManagedScope::none(&settings.service)?, transport)?;
    service.run_beside(monitor.run());
    service.serve(&settings.service, FindingsServer::new(api).max_decoding_message_size(PUBLIC_MESSAGE_BYTES)).await
}

/// Its reconciler, its API and its background work, with no process around them.
pub fn assemble(
    settings: &Settings,
    scope: &ManagedScope,
    transport: Transport,
) -> anyhow::Result<(Service, impl findings_server::Findings + use<>, Monitor)> {
    let (routes, wait) = (Arc::new(Routes::new(&settings.routes)?), settings.notify_delay);
    let domain = FindingsDomain { routes: routes.clone(), wait };
    let reader = Service::reader_of_second_hand(NAME, &settings.service, scope, &domain);
    let courier = Arc::new(Courier {
        routes: routes.clone(),
        transport,
        cluster: reader.store().cluster().to_owned(),
        public_url: reader.public_url().to_owned(),
        alert_life: wait * WAITS_BETWEEN_REPEATS * REPEATS_IN_ALERT_LIFE,
        open_alerts: Default::default(),
    });
    let (sender, logs) = (courier.clone(), reader.clone());
    let performer: Performer<Call> = Arc::new(move |call| {
        let (sender, logs) = (sender.clone(), logs.clone());
        async move { Ok(vec![sender.send(&call, Some(&logs)).await.put()]) }.boxed()
    });
    let mut service = Service::with_performer(reader.clone(), &settings.service, scope, domain, performer);
    add_gauges(&mut service);
    let monitor = Monitor { reader: reader.clone(), holder: service.holder().to_owned(), courier, wait };
    Ok((service, Api { findings: reader.records(), notifications: reader.records(), reader, routes }, monitor))
}

fn add_gauges(service: &mut Service) {
    service.add_gauge::<Findings>(GroupedGauge {
        spec: GaugeSpec("open_findings", &["type"], "Findings that are open"),
        by: &["type"],
        filter: |_| Filter::all([Filter::equal("phase", "OPEN"), Filter::equal("whole_uid", "")]),
        measure: Default::default(),
    });
    service.add_gauge::<Notifications>(GroupedGauge {
        spec: GaugeSpec("pending_notifications", &["route"], "Notifications that a route has not taken yet"),
        by: &["route"],
        filter: |_| Filter::equal("phase", "PENDING"),
        measure: Default::default(),
    });
}

/// Sends a test notice to the route of this name, or to every route. Returns each route with its error, if it has one.
pub async fn try_routes(
    settings: &RouteSettings,
    only: Option<&str>,
    cluster: &str,
    public_url: &str,
) -> anyhow::Result<Vec<(String, Option<String>)>> {
    let routes = Arc::new(Routes::new(settings)?);
    let mut names: Vec<_> = routes.choices().iter().map(|choice| choice.name.clone()).collect();
    ensure!(!names.is_empty(), "there is no route; set MUSTER_WEBHOOK_URL or MUSTER_NOTIFY_FILE");
    if let Some(only) = only {
        ensure!(
            names.iter().any(|name| name == only),
            "there is no route {}; there are {}",
            quote(only),
            names.join(", ")
        );
        names = vec![only.to_owned()];
    }
    let (cluster, public_url, alert_life) = (cluster.to_owned(), public_url.to_owned(), Duration::from_secs(300));
    let (transport, open_alerts) = (deliver::web_transport(settings)?, Default::default());
    let courier = Courier { routes, transport, cluster, public_url, alert_life, open_alerts };
    let send = async |route: String| {
        let id = uuid::Uuid::new_v4().to_string();
        let notice = Notice {
            alarm_id: id.clone(),
            kind: MUSTER.to_owned(),
            name: "test".to_owned(),
            title: "A test from Muster".to_owned(),
            cause: format!("Someone is trying the route {route}. Nothing is wrong."),
            class: FailureClass::Unknown.into(),
            severity: Severity::Warning.into(),
            ..Notice::default()
        };
        let call = Call { route, id, notices: vec![notice], resolves: false, turn: Default::default() };
        let error = courier.send(&call, None).await.error;
        (call.route, Some(error).filter(|error| !error.is_empty()))
    };
    Ok(futures::future::join_all(names.into_iter().map(send)).await)
}
