//! Killing and pausing Muster's fourteen processes, one at a time.

use std::time::Duration;

use muster_sandbox::{Program, Replica, Service};
use muster_store_client::Store;
use nix::sys::signal::Signal;
use tokio::time::{Instant, timeout};

use super::{journal::Journal, memory::Memory, random::Random};

/// A signal, and the name of the service that gets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault(Signal, &'static str);

impl Fault {
    pub fn all() -> Vec<Self> {
        let services = Service::with_findings().map(<&str>::from).chain(["gateway"]);
        services.flat_map(|service| [Self(Signal::SIGKILL, service), Self(Signal::SIGSTOP, service)]).collect()
    }
}

pub struct Processes<'a> {
    pub sides: [Vec<&'a mut Replica>; 2],
    /// For asking who leads.
    pub store: Store,
    /// From then on side 0 is only paused, so that it lives long enough to show a leak.
    pub spare_side_0_from: Instant,
    pub memory: Memory,
    pub journal: Journal,
    /// How many of the faults hit a process that held its lease.
    pub leaders_hit: usize,
}

impl Processes<'_> {
    /// Returns the faults that it caused. All are then running.
    pub async fn inject_faults(&mut self, mut random: Random, end: Instant) -> Vec<Fault> {
        let mut caused = Vec::new();
        for fault @ Fault(signal, service) in random.shuffled_rounds(Fault::all(), end) {
            let (leader, any, wants_leader) = (self.leader(service).await, random.pick(&[0, 1]), !random.one_in(4));
            let side = match signal {
                Signal::SIGKILL if Instant::now() > self.spare_side_0_from => 1,
                _ => leader.filter(|_| wants_leader).unwrap_or(any),
            };
            self.leaders_hit += usize::from(leader == Some(side));
            self.inspect();

            let (program, began) = (self.program(side, service), Instant::now());
            program.signal(signal);
            // Shorter or longer than a lease.
            random.wait_up_to(6).await;
            if signal == Signal::SIGKILL {
                program.start().unwrap()
            } else {
                program.signal(Signal::SIGCONT)
            }
            self.journal.note_fault(began);
            caused.push(fault);
            random.wait_up_to(4).await;
        }
        caused
    }

    /// Sees that none has ended by itself, and samples their memory.
    pub fn inspect(&mut self) {
        for Replica { name, program, .. } in self.sides.iter_mut().flatten() {
            let Some(id) = program.id() else { panic!("{} has ended:\n{}", program.name(), program.log_tail()) };
            self.memory.include(name, id);
        }
        self.memory.sample();
    }

    fn program(&mut self, side: usize, service: &str) -> &mut Program {
        &mut self.sides[side].iter_mut().find(|replica| replica.name == service).unwrap().program
    }

    /// The side that holds a service's lease, if the store can say so at once.
    async fn leader(&mut self, service: &str) -> Option<usize> {
        let holder = timeout(Duration::from_millis(500), self.store.lease(service)).await.ok()?.ok()?.holder;
        (0..2).find(|side| self.program(*side, service).id().is_some_and(|id| holder.contains(&format!("/{id}/"))))
    }
}
