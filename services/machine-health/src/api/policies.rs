//! Creating, changing and deleting policies.

use muster_api::{
    error::required,
    store::Filter,
    v1::{
        CreateMachineHealthPolicyRequest, DeleteMachineHealthPolicyRequest, MachineHealthPolicy, ObjectReference,
        UpdateMachineHealthPolicyRequest,
    },
};
use muster_domain_service::{Edit, lookup_of, masked};
use muster_model::{Kind, kinds::Policies};
use tonic::{Request, Status};

use super::{Api, check, check_changeable, check_hosts, live_with};
use crate::rules::{edits, policy};

impl Api {
    fn check_policy(&self, policy: &MachineHealthPolicy) -> Result<(), Status> {
        check::policy(policy)?;
        if policy.remediate { self.managed_scope.check_namespace(&policy.namespace) } else { Ok(()) }
    }

    /// The hosts that remediation may release once a policy is as given, by it or by one that takes its place.
    async fn exposed_hosts(&self, edit: &Edit, changed: &MachineHealthPolicy) -> Result<Vec<ObjectReference>, Status> {
        if changed.namespace.is_empty() {
            return Ok(Vec::new());
        }
        let in_namespace = || live_with("namespace", &changed.namespace);
        let before = self.policies.all(in_namespace()).await?;
        // Any policy can take machines from one that remediates, or give them to it.
        if before.iter().chain([changed]).any(|policy| policy.remediate) {
            check_hosts(edit, &changed.namespace).await?;
        }
        let checks = self
            .policies
            .all(Filter::all([
                Filter::equal("namespace", changed.namespace.as_str()),
                Filter::equal("managed", false),
                Filter::equal("phase", "ACTIVE"),
            ]))
            .await?;
        let machines = self.machines.all(in_namespace()).await?;
        Ok(edits::hosts_exposed_by_policy(changed, &before, &checks, &machines))
    }

    pub(super) async fn create_policy(
        &self,
        request: Request<CreateMachineHealthPolicyRequest>,
    ) -> Result<MachineHealthPolicy, Status> {
        let edit = self.policies.edit(&request).await?;
        let CreateMachineHealthPolicyRequest { machine_health_policy, request_id, validate_only } =
            request.into_inner();
        let given = required("machine_health_policy", machine_health_policy)?;
        self.managed_scope.check_cluster(&given.cluster)?;
        self.check_policy(&given)?;
        let named =
            MachineHealthPolicy { namespace: given.namespace.clone(), name: given.name.clone(), ..Default::default() };
        let new = edits::new_policy(masked(named, &given, &[])?, edit.now());
        let affected_hosts = self.exposed_hosts(&edit, &new).await?;
        Ok(MachineHealthPolicy { affected_hosts, ..edit.create::<Policies>(new, &request_id, validate_only).await? })
    }

    pub(super) async fn update_policy(
        &self,
        request: Request<UpdateMachineHealthPolicyRequest>,
    ) -> Result<MachineHealthPolicy, Status> {
        let mut edit = self.policies.edit(&request).await?;
        let UpdateMachineHealthPolicyRequest { machine_health_policy, update_mask, validate_only } =
            request.into_inner();
        let (given, paths) =
            (required("machine_health_policy", machine_health_policy)?, update_mask.unwrap_or_default().paths);
        self.managed_scope.check_cluster(&given.cluster)?;
        loop {
            let old = edit.find::<Policies>(&lookup_of(&given)).await?;
            check_changeable("MachineHealthCheck", old.managed, false)?;
            check_changeable("policy", true, Policies::is_ended(&old))?;
            edit.check_etag::<Policies>(&old, &given.etag)?;
            let mut policy = masked(old.clone(), &given, &paths)?;
            self.check_policy(&policy)?;
            if policy != old {
                policy.edit_time = Some(edit.now());
            }
            let affected_hosts = self.exposed_hosts(&edit, &policy).await?;
            edit.put::<Policies>(policy)?;
            if let Some(policy) = edit.commit::<Policies>(&old.uid, validate_only).await? {
                return Ok(MachineHealthPolicy { affected_hosts, ..policy });
            }
        }
    }

    pub(super) async fn delete_policy(
        &self,
        request: Request<DeleteMachineHealthPolicyRequest>,
    ) -> Result<MachineHealthPolicy, Status> {
        let mut edit = self.policies.edit(&request).await?;
        let request = request.into_inner();
        self.managed_scope.check_cluster(&request.cluster)?;
        loop {
            let Some(old) = edit.find_to_delete::<Policies>(&request.clone().into(), request.allow_missing).await?
            else {
                return Ok(MachineHealthPolicy::default());
            };
            check_changeable("MachineHealthCheck", old.managed, false)?;
            edit.check_etag::<Policies>(&old, &request.etag)?;
            let policy = policy::end(old.clone(), Some(edit.now()));
            let affected_hosts = self.exposed_hosts(&edit, &policy).await?;
            edit.put::<Policies>(policy)?;
            if let Some(policy) = edit.commit::<Policies>(&old.uid, request.validate_only).await? {
                return Ok(MachineHealthPolicy { affected_hosts, ..policy });
            }
        }
    }
}
