//! Creating, changing and deleting managed sets, and deleting their machines.
//!
//! A call chooses the machines that go in its own transaction, so the hosts that it lists are exactly those released.

use muster_api::{
    error::{Fault, required},
    v1::{
        CreateMachineSetRequest, DeleteMachineRequest, DeleteMachineSetRequest, Machine, MachineSet, ObjectReference,
        UpdateMachineSetRequest, machine_set::Phase,
    },
};
use muster_domain_service::{Edit, Judged, Lookup, masked};
use muster_model::Kind;
use tonic::{Request, Status};

use super::{Api, check, check_changeable, check_hosts, live_with};
use crate::{
    record::{Machines, Sets, held_host},
    rules::{Reason, release, remediation, scaling, set},
};

/// The host that a machine's deletion wipes, or may already have wiped.
fn wiped(machine: &Machine) -> Option<ObjectReference> {
    let is_begun = machine.reason == Reason::Deprovisioning;
    held_host(machine)
        .filter(|_| machine.deletion.as_ref().is_some_and(|deletion| !deletion.keep_host || is_begun))
        .cloned()
}

async fn members(edit: &mut Edit, set: &MachineSet) -> Result<Vec<Machine>, Status> {
    edit.list::<Machines>(live_with("machine_set_uid", &set.uid)).await
}

/// Writes a set with the deletions that follow from it. Returns the hosts that are to be wiped because of this.
fn apply(
    edit: &mut Edit,
    old: &MachineSet,
    mut set: MachineSet,
    mut members: Vec<Machine>,
) -> Result<Vec<ObjectReference>, Status> {
    let going = scaling::surplus(&set, &members, edit.now());
    members.retain(|member| going.iter().all(|machine| machine.uid != member.uid));
    // Deletions that were held up, or that are part of what is being asked for again.
    let resumes =
        (old.paused && !set.paused) || set.phase() == Phase::Deleting || set.drain_timeout != old.drain_timeout;
    let mut hosts: Vec<_> = going.iter().chain(members.iter().filter(|_| resumes)).filter_map(wiped).collect();
    hosts.sort_by(|a, b| a.name.cmp(&b.name));
    if set != *old || !going.is_empty() {
        set.edit_time = Some(edit.now());
    }
    going.into_iter().try_for_each(|machine| edit.put::<Machines>(machine))?;
    edit.put::<Sets>(set)?;
    Ok(hosts)
}

impl Api {
    /// Which machines go is decided by their records, so those must not be out of date.
    async fn check_fresh(&self, namespace: &str) -> Result<(), Status> {
        match self.machines.freshness("", namespace).await? {
            freshness if freshness.stale => Err(Fault::KubernetesUnavailable.status(format!(
                "Muster cannot choose which hosts to wipe while its view is stale; retry, or name them with DeleteMachine. {}",
                freshness.problems.join(" ")
            ))),
            _ => Ok(()),
        }
    }

    async fn hosts_to_remediate(&self, set: &MachineSet, members: &[Machine]) -> Result<Vec<ObjectReference>, Status> {
        let policies = self.policies.all(live_with("namespace", &set.namespace)).await?;
        let is_due = |machine: &&Machine| {
            remediation::is_candidate(machine)
                && policies.iter().any(|policy| policy.remediate && machine.policy_uids.contains(&policy.uid))
        };
        Ok(members.iter().filter(is_due).filter_map(held_host).cloned().collect())
    }

    pub(super) async fn create_set(&self, request: Request<CreateMachineSetRequest>) -> Result<MachineSet, Status> {
        let edit = self.sets.edit(&request).await?;
        let CreateMachineSetRequest { machine_set, request_id, validate_only } = request.into_inner();
        let given = required("machine_set", machine_set)?;
        check::set(&given, None)?;
        self.mandate.check_cluster(&given.cluster)?;
        self.mandate.check_namespace(&given.namespace)?;
        check_hosts(&edit, &given.namespace).await?;
        let named =
            MachineSet { namespace: given.namespace.clone(), name: given.name.clone(), ..MachineSet::default() };
        let new = set::submitted(named, edit.now());
        edit.create::<Sets>(masked(new, &given, &[])?, &request_id, validate_only).await
    }

    pub(super) async fn update_set(&self, request: Request<UpdateMachineSetRequest>) -> Result<MachineSet, Status> {
        let mut edit = self.sets.edit(&request).await?;
        let UpdateMachineSetRequest { machine_set, update_mask, validate_only } = request.into_inner();
        let (given, paths) = (required("machine_set", machine_set)?, update_mask.unwrap_or_default().paths);
        self.mandate.check_cluster(&given.cluster)?;
        loop {
            let old = edit.find::<Sets>(&Lookup::of::<Sets>(&given)).await?;
            check_changeable("set", old.managed, Sets::is_ended(&old))?;
            self.mandate.check_namespace(&old.namespace)?;
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Sets>(&old, &given.etag)?;
            let set = masked(old.clone(), &given, &paths)?;
            check::set(&set, Some(&old))?;
            let members = members(&mut edit, &old).await?;
            let mut affected_hosts =
                if old.paused && !set.paused { self.hosts_to_remediate(&old, &members).await? } else { Vec::new() };
            if scaling::surplus(&set, &members, edit.now()).iter().any(|machine| wiped(machine).is_some()) {
                self.check_fresh(&old.namespace).await?;
            }
            affected_hosts.extend(apply(&mut edit, &old, set, members)?);
            affected_hosts.sort_by(|a, b| a.name.cmp(&b.name));
            affected_hosts.dedup();
            if let Some(set) = edit.commit::<Sets>(&old.uid, validate_only).await? {
                return Ok(MachineSet { affected_hosts, ..set });
            }
        }
    }

    pub(super) async fn delete_set(&self, request: Request<DeleteMachineSetRequest>) -> Result<MachineSet, Status> {
        let mut edit = self.sets.edit(&request).await?;
        let request = request.into_inner();
        self.mandate.check_cluster(&request.cluster)?;
        loop {
            let Some(old) = edit.find_to_delete::<Sets>(&request.clone().into(), request.allow_missing).await? else {
                return Ok(MachineSet::default());
            };
            check_changeable("set", old.managed, Sets::is_ended(&old))?;
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Sets>(&old, &request.etag)?;
            let (keep_hosts, members) = (request.keep_hosts || old.keep_hosts, members(&mut edit, &old).await?);
            // Letting go must be possible in a namespace that is no longer managed.
            if !keep_hosts && !members.is_empty() {
                self.mandate.check_namespace(&old.namespace)?;
            }
            if !members.is_empty()
                && !request.force
                && !keep_hosts
                && !request.validate_only
                && old.phase() == Phase::Active
            {
                let hosts: Vec<_> =
                    members.iter().filter_map(held_host).take(20).map(|host| host.name.as_str()).collect();
                return Err(Fault::WrongState.status(format!(
                    "the set has {} machine(s); set force to wipe their hosts [{}], or keep_hosts to leave those running",
                    members.len(),
                    hosts.join(", ")
                )));
            }
            let set = set::begin_deletion(old.clone(), keep_hosts);
            let affected_hosts = apply(&mut edit, &old, set, members)?;
            if let Some(set) = edit.commit::<Sets>(&old.uid, request.validate_only).await? {
                return Ok(MachineSet { affected_hosts, ..set });
            }
        }
    }

    pub(super) async fn remove_machine(&self, request: Request<DeleteMachineRequest>) -> Result<Machine, Status> {
        let mut edit = self.machines.edit(&request).await?;
        let request = request.into_inner();
        self.mandate.check_cluster(&request.cluster)?;
        loop {
            let old = edit.find::<Machines>(&request.clone().into()).await?;
            check_changeable("machine", old.managed, Machines::is_ended(&old))?;
            if !request.keep_host {
                self.mandate.check_namespace(&old.namespace)?;
            }
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Machines>(&old, &request.etag)?;
            // Writing the set refuses a scale-down that was decided while this machine still counted.
            if let Some(mut set) = edit.get::<Sets>(&old.machine_set_uid).await?.filter(|_| old.deletion.is_none()) {
                set.replicas = (set.replicas - i32::from(request.shrink_set)).max(0);
                edit.put::<Sets>(MachineSet { edit_time: Some(edit.now()), ..set })?;
            }
            let machine = release::begin(
                old.clone(),
                Reason::MachineDeleted,
                "Its deletion was asked for.",
                request.keep_host,
                edit.now(),
            );
            let affected_hosts = wiped(&machine).into_iter().collect();
            edit.put::<Machines>(machine)?;
            let is_stale = self.machines.freshness("", &old.namespace).await?.stale;
            if let Some(mut machine) = edit.commit::<Machines>(&old.uid, request.validate_only).await? {
                if is_stale {
                    Machines::withhold(&mut machine);
                }
                return Ok(Machine { affected_hosts, ..machine });
            }
        }
    }
}
