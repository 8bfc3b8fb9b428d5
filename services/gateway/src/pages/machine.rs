//! A machine: its health over time, and what ran and failed on it. And a fleet: what keeps its install from finishing.

use maud::{Markup, html};
use muster_api::v1::*;
use muster_model::{
    Kind,
    kinds::{Machines, Record},
};
use muster_text::path;

use super::{
    page::Drawn,
    parts::{self, Explained, fact, section, tile},
    record, timeline,
    visit::Visit,
};

pub(super) async fn draw(visit: Visit) -> Drawn {
    let answer: ExplainMachineResponse = visit.ask("Explain", Machine::INFO).await?;
    let (machine, explanation) = (answer.machine.unwrap_or_default(), answer.explanation.unwrap_or_default());
    let (health, work) = tokio::join!(
        timeline::of_record(&visit, &machine, "Health over time", machine.end_time),
        timeline::of_work_on(&visit, Machines::node(&machine), machine.create_time, machine.end_time),
    );
    let own_advice =
        Some(&machine.advice).filter(|advice| !explanation.summary.contains(*advice) && **advice != explanation.advice);
    let more = vec![fact("What to check", own_advice.map_or("", String::as_str))];
    let name_of =
        |object: &Option<ObjectReference>| object.as_ref().map(|object| object.name.clone()).unwrap_or_default();
    let addresses: Vec<_> = machine.addresses.iter().map(|address| address.address.as_str()).collect();
    let set = visit.link(MachineSet::INFO, &machine.cluster, &machine.machine_set_uid);
    let facts = vec![
        fact("Health", html! { @if !Machines::is_ended(&machine) { (parts::state(machine.health().as_str_name())) } }),
        fact("Reason", &machine.reason),
        fact("Node", name_of(&machine.node)),
        fact("Host", name_of(&machine.host)),
        fact("Set", html! { @if !machine.machine_set_uid.is_empty() { a href=(set) { (machine.machine_set) } } }),
        fact("Fleet", &machine.fleet),
        fact("Addresses", addresses.join(", ")),
        fact("Provider ID", &machine.provider_id),
        fact("Ended", parts::time(machine.end_time)),
    ];
    Ok(Explained {
        record: &machine,
        explanation: &explanation,
        more,
        content: html! { (health) (work) },
        facts,
        trace_id: "",
    }
    .page(&visit))
}

pub(super) async fn draw_fleet(visit: Visit) -> Drawn {
    let fleet: FleetStatus = visit.ask("Get", FleetStatus::INFO).await?;
    let list = |names: &[String]| html! { @if !names.is_empty() { ul.plain { @for name in names { li { (name) } } } } };
    let content = html! {
        div #figures .tiles {
            (tile(fleet.expected_count.max(fleet.machine_count), "machines expected"))
            (tile(fleet.running_count, "running"))
            (tile(fleet.healthy_count, "healthy"))
            (tile(fleet.unhealthy_count, "unhealthy"))
        }
        (section("Machines that have not come up", troubles(&visit, &fleet.not_running)))
        (section("Machines that are not healthy", troubles(&visit, &fleet.not_healthy)))
        (section("Sets that keep replacing machines", list(&fleet.looping_sets)))
        (section("Hosts that keep failing", list(&fleet.failing_hosts)))
        (timeline::of_record(&visit, &fleet, "Its state over time", None).await)
        (parts::conditions(&fleet.conditions, &fleet.message))
    };
    record::page(&visit, &fleet, Vec::new(), content).await
}

fn troubles(visit: &Visit, troubles: &[fleet_status::Trouble]) -> Markup {
    html! { @if !troubles.is_empty() { ul.brief { @for trouble in troubles {
        @let is_running = trouble.phase() == machine::Phase::Running;
        li id={ "machine-" (trouble.uid) } {
            (parts::state(if is_running { trouble.health().as_str_name() } else { trouble.phase().as_str_name() }))
            div {
                a href=(visit.link(Machine::INFO, "", &trouble.uid)) data-item { (path(&trouble.namespace, &trouble.name)) }
                p { (trouble.message) }
            }
        }
    } } } }
}
