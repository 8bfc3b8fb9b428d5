//! Creating, changing and deleting managed sets, and deleting their machines.

use muster_api::{
    error::{Fault, required},
    v1::{
        CreateMachineSetRequest, DeleteMachineRequest, DeleteMachineSetRequest, Machine, MachineSet, ObjectReference,
        UpdateMachineSetRequest,
    },
};
use muster_domain_service::{Edit, lookup_of, masked};
use muster_model::{
    Kind,
    kinds::{Machines, Sets, held_host},
};
use tonic::{Request, Status};

use super::{Api, check, check_changeable, check_hosts, live_with};
use crate::rules::edits::{self, Change};

async fn members(edit: &mut Edit, set: &MachineSet) -> Result<Vec<Machine>, Status> {
    edit.list::<Machines>(live_with("machine_set_uid", &set.uid)).await
}

/// Adds a change to the edit, and returns the hosts that the change may wipe.
fn put(edit: &mut Edit, change: Change) -> Result<Vec<ObjectReference>, Status> {
    change.deleted.into_iter().try_for_each(|machine| edit.put::<Machines>(machine))?;
    change.set.into_iter().try_for_each(|set| edit.put::<Sets>(set))?;
    Ok(change.affected_hosts)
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

    pub(super) async fn create_set(&self, request: Request<CreateMachineSetRequest>) -> Result<MachineSet, Status> {
        let edit = self.sets.edit(&request).await?;
        let CreateMachineSetRequest { machine_set, request_id, validate_only } = request.into_inner();
        let given = required("machine_set", machine_set)?;
        check::set(&given, None)?;
        self.managed_scope.check_cluster(&given.cluster)?;
        self.managed_scope.check_namespace(&given.namespace)?;
        check_hosts(&edit, &given.namespace).await?;
        let named =
            MachineSet { namespace: given.namespace.clone(), name: given.name.clone(), ..MachineSet::default() };
        let new = edits::new_set(named, edit.now());
        edit.create::<Sets>(masked(new, &given, &[])?, &request_id, validate_only).await
    }

    pub(super) async fn update_set(&self, request: Request<UpdateMachineSetRequest>) -> Result<MachineSet, Status> {
        let mut edit = self.sets.edit(&request).await?;
        let UpdateMachineSetRequest { machine_set, update_mask, validate_only } = request.into_inner();
        let (given, paths) = (required("machine_set", machine_set)?, update_mask.unwrap_or_default().paths);
        self.managed_scope.check_cluster(&given.cluster)?;
        loop {
            let old = edit.find::<Sets>(&lookup_of(&given)).await?;
            check_changeable("set", old.managed, Sets::is_ended(&old))?;
            self.managed_scope.check_namespace(&old.namespace)?;
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Sets>(&old, &given.etag)?;
            let set = masked(old.clone(), &given, &paths)?;
            check::set(&set, Some(&old))?;
            let members = members(&mut edit, &old).await?;
            let mut policies = Vec::new();
            if edits::is_unpaused(&old, &set) {
                policies = self.policies.all(live_with("namespace", &old.namespace)).await?;
            }
            let change = edits::update_set(&old, set, &members, &policies, edit.now());
            if change.wipes_hosts() {
                self.check_fresh(&old.namespace).await?;
            }
            let affected_hosts = put(&mut edit, change)?;
            if let Some(set) = edit.commit::<Sets>(&old.uid, validate_only).await? {
                return Ok(MachineSet { affected_hosts, ..set });
            }
        }
    }

    pub(super) async fn delete_set(&self, request: Request<DeleteMachineSetRequest>) -> Result<MachineSet, Status> {
        let mut edit = self.sets.edit(&request).await?;
        let request = request.into_inner();
        self.managed_scope.check_cluster(&request.cluster)?;
        loop {
            let Some(old) = edit.find_to_delete::<Sets>(&request.clone().into(), request.allow_missing).await? else {
                return Ok(MachineSet::default());
            };
            check_changeable("set", old.managed, Sets::is_ended(&old))?;
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Sets>(&old, &request.etag)?;
            let members = members(&mut edit, &old).await?;
            // A deletion that keeps the hosts must be possible in a namespace that is no longer managed.
            if edits::deletion_releases_hosts(&old, &members, request.keep_hosts) {
                self.managed_scope.check_namespace(&old.namespace)?;
            }
            if edits::deletion_needs_force(&old, &members, request.keep_hosts)
                && !request.force
                && !request.validate_only
            {
                let hosts: Vec<_> =
                    members.iter().filter_map(held_host).take(20).map(|host| host.name.as_str()).collect();
                return Err(Fault::WrongState.status(format!(
                    "the set has {} machine(s); set force to wipe their hosts [{}], or keep_hosts to leave those running",
                    members.len(),
                    hosts.join(", ")
                )));
            }
            let change = edits::delete_set(&old, &members, request.keep_hosts, edit.now());
            let affected_hosts = put(&mut edit, change)?;
            if let Some(set) = edit.commit::<Sets>(&old.uid, request.validate_only).await? {
                return Ok(MachineSet { affected_hosts, ..set });
            }
        }
    }

    pub(super) async fn remove_machine(&self, request: Request<DeleteMachineRequest>) -> Result<Machine, Status> {
        let mut edit = self.machines.edit(&request).await?;
        let request = request.into_inner();
        self.managed_scope.check_cluster(&request.cluster)?;
        loop {
            let old = edit.find::<Machines>(&request.clone().into()).await?;
            check_changeable("machine", old.managed, Machines::is_ended(&old))?;
            if !request.keep_host {
                self.managed_scope.check_namespace(&old.namespace)?;
            }
            check_hosts(&edit, &old.namespace).await?;
            edit.check_etag::<Machines>(&old, &request.etag)?;
            let set = edit.get::<Sets>(&old.machine_set_uid).await?;
            let change = edits::delete_machine(old.clone(), set, &request, edit.now());
            let affected_hosts = put(&mut edit, change)?;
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
