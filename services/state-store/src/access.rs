//! What each of Muster's service accounts may write. All of them may read.

use std::sync::Arc;

use muster_api::{error::Fault, store::Fence};
use muster_auth::{AllowedCallers, Auth, Caller, Gate};
use muster_server::GrpcSettings;
use muster_text::quote;
use tonic::{Request, Status};

use crate::settings::AccessSettings;

/// The store's own account. Operators run `muster store` commands in the store's pod, and so under this account.
const OPERATOR: &str = "state-store";

/// A service's name, and the kinds of entry that it may write. The service may also hold the lease of that name, and
/// write entries whose kind is that name, such as its effect mark.
pub type Writer = (&'static str, Vec<&'static str>);

/// A permission that a call needs.
pub(crate) enum Need<'a> {
    /// To change anything about a cluster.
    Cluster(&'a str),
    /// To write entries of a kind.
    Kind(&'a str),
    /// To hold a lease.
    Lease(&'a str),
    /// To run the commands that are reserved for operators.
    Operator,
}

pub(crate) struct Access {
    /// The common prefix of the service accounts' user names.
    prefix: String,
    cluster: String,
    writers: Vec<Writer>,
}

impl<'a> Need<'a> {
    /// What a call under a lease needs. A missing fence names no lease that any service may hold.
    pub(crate) fn fenced(cluster: &'a str, fence: Option<&'a Fence>) -> [Self; 2] {
        [Self::Cluster(cluster), Self::Lease(fence.map_or("", |fence| &fence.lease))]
    }
}

impl Access {
    pub(crate) async fn new(
        settings: &AccessSettings,
        grpc: &GrpcSettings<7400>,
        writers: Vec<Writer>,
    ) -> anyhow::Result<(Self, Arc<Gate>)> {
        anyhow::ensure!(
            settings.auth.auth == Auth::None || settings.service_accounts.is_some(),
            "the store serves only Muster's service accounts; name them in MUSTER_SERVICE_ACCOUNTS, or set MUSTER_AUTH=none"
        );
        let prefix = settings.service_accounts.clone().unwrap_or_default();
        let services = writers.iter().map(|(service, _)| *service).chain([OPERATOR]);
        let allowed = AllowedCallers::Accounts(services.map(|service| format!("{prefix}{service}")).collect());
        let gate = Gate::new(&settings.auth, &settings.kubernetes, allowed, grpc.max_open_calls).await?;
        let cluster = settings.cluster.clone().unwrap_or_else(|| "default".to_owned());
        Ok((Self { prefix, cluster, writers }, Arc::new(gate)))
    }

    pub(crate) fn check<'a, T>(
        &self,
        request: &Request<T>,
        needs: impl IntoIterator<Item = Need<'a>>,
    ) -> Result<(), Status> {
        let caller = Caller::of(request)?;
        let service = caller.user().map(|user| user.strip_prefix(&self.prefix).unwrap_or_default());
        let kinds = self.writers.iter().find(|(name, _)| Some(*name) == service).map_or(&[][..], |(_, kinds)| kinds);
        for need in needs {
            let forbidden = match (service, need) {
                (None | Some(OPERATOR), Need::Operator) => {
                    tracing::info!(%caller, "an operator is changing the store");
                    continue;
                }
                (Some(_), Need::Operator) => format!("do this; run it in a pod of the {OPERATOR}"),
                (Some(_), Need::Cluster(name)) if name != self.cluster => {
                    format!("write to the cluster {}; see MUSTER_CLUSTER", quote(name))
                }
                (Some(service), Need::Kind(kind)) if kind != service && !kinds.contains(&kind) => {
                    format!("write entries of the kind {}", quote(kind))
                }
                (Some(service), Need::Lease(lease)) if lease != service => format!("hold the lease {}", quote(lease)),
                _ => continue,
            };
            return Err(Fault::PermissionDenied.status(format!("{caller} may not {forbidden}")));
        }
        Ok(())
    }
}
