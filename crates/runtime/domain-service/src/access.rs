//! Which kinds, namespaces and clusters a caller may read.

use futures::{StreamExt, TryStreamExt, stream};
use muster_api::{
    DOMAIN,
    error::Fault,
    store::{Filter, ListScopesRequest, Query},
    v1::{Access, GetAccessRequest},
};
use muster_auth::{Caller, RecordAddress, Right};
use muster_model::kinds::{self, KindInfo};
use tonic::{Request, Status};
use uuid::Uuid;

use crate::{records::Reader, request::check_name, stored::unreadable};

/// How many rights Kubernetes is asked about at once.
const REVIEWS_AT_ONCE: usize = 16;

/// The right to do something to the records of a kind.
pub fn right_on(verb: &str, kind: &KindInfo, namespace: &str) -> Right {
    Right::new(verb, &format!("{}.{DOMAIN}", kind.resource()), namespace, "")
}

impl Reader {
    /// The service's kinds on which the caller has all of `verbs`, and the names of the others. Fails if there is none.
    pub(crate) async fn allowed_kinds(
        &self,
        caller: &Caller,
        verbs: &[&str],
        namespace: &str,
    ) -> Result<(Vec<&'static KindInfo>, Vec<String>), Status> {
        let (mut allowed, mut forbidden, mut denial) = (Vec::new(), Vec::new(), None);
        for kind in kinds::of_service(self.gauge.lease) {
            let checks = verbs.iter().map(|verb| caller.require(right_on(verb, kind, namespace)));
            match futures::future::try_join_all(checks).await {
                Ok(_) => allowed.push(kind),
                Err(status) if Fault::of(&status) == Some(Fault::PermissionDenied) => {
                    forbidden.push(kind.name.to_owned());
                    denial = Some(status);
                }
                Err(status) => return Err(status),
            }
        }
        denial.filter(|_| allowed.is_empty()).map_or(Ok((allowed, forbidden)), Err)
    }

    /// `GetAccess`. It names only the namespaces and clusters that the caller may read.
    pub async fn access(&self, request: Request<GetAccessRequest>) -> Result<Access, Status> {
        let (caller, GetAccessRequest { cluster, namespace }) = (Caller::of(&request)?, request.into_inner());
        check_name("namespace", &namespace, 63)?;
        let all_namespaces = self.may_list_some_kind(&caller, "").await?;
        let store = self.store_of(&cluster)?;
        let scopes = store.call(async |mut rpc, cluster| rpc.list_scopes(ListScopesRequest { cluster }).await).await?;

        let mut namespaces = if namespace.is_empty() { scopes.namespaces } else { vec![namespace] };
        if !all_namespaces {
            let check = |name: String| async {
                Ok::<_, Status>(self.may_list_some_kind(&caller, &name).await?.then_some(name))
            };
            let answers: Vec<_> = stream::iter(namespaces).map(check).buffered(REVIEWS_AT_ONCE).try_collect().await?;
            namespaces = answers.into_iter().flatten().collect();
        }
        if !all_namespaces && namespaces.is_empty() {
            let user = caller.user().unwrap_or_default().escape_debug();
            return Err(Fault::PermissionDenied.status(format!(
                "{user} may not list records in any namespace that has some; have a RoleBinding give the chart's viewer role"
            )));
        }

        let own = self.store.cluster().to_owned();
        let mut clusters = vec![own.clone()];
        for other in scopes.clusters.into_iter().filter(|name| *name != own) {
            if caller.was_allowed(Right::on_cluster(&other)).await? {
                clusters.push(other);
            }
        }
        let user = caller.user().unwrap_or_default().to_owned();
        Ok(Access { user, clusters, namespaces, all_namespaces, public_url: self.public_url.to_string() })
    }

    async fn may_list_some_kind(&self, caller: &Caller, namespace: &str) -> Result<bool, Status> {
        for kind in kinds::of_service(self.gauge.lease) {
            if caller.was_allowed(right_on("list", kind, namespace)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The namespace of a record, so that the gate can authorize a get by uid. `None` if there is no such record.
    pub(crate) async fn namespace_of(self, address: RecordAddress) -> Result<Option<String>, Status> {
        let kind = kinds::of_service(self.gauge.lease).find(|kind| kind.resource() == address.resource);
        let (Some(kind), Ok(uid)) = (kind, Uuid::try_parse(&address.uid)) else { return Ok(None) };
        let query = Query { kind: kind.name.to_owned(), filter: Some(Filter::equal("uid", uid.to_string().as_str())) };
        let Some(entry) = self.store_of(&address.cluster)?.list(query, 1, None).await?.entries.pop() else {
            return Ok(None);
        };
        let record = (kind.decode)(&entry.body).map_err(|error| unreadable(&entry, &error))?;
        Ok(Some(record.header().namespace.to_owned()))
    }
}
