//! What each of Muster's service accounts may write. All of them may read.

use std::sync::Arc;

use muster_api::error::Fault;
use muster_auth::{AllowedCallers, Auth, Caller, Gate};
use muster_server::GrpcSettings;
use muster_text::quote;
use tonic::{Request, Status};

use crate::settings::AccessSettings;

/// The account of the store itself, which is the one that an operator's verbs are run under.
const OPERATOR: &str = "state-store";

/// A service, and the kinds of entry that it writes. Its name is also that of its lease, and of one more kind
/// of entry, in which it keeps its own bookkeeping.
pub type Writer = (&'static str, Vec<&'static str>);

/// One thing that not every account may do.
pub(crate) enum Need<'a> {
    /// To change anything about a cluster.
    Cluster(&'a str),
    Kind(&'a str),
    Lease(&'a str),
    Operator,
}

pub(crate) struct Access {
    /// How the user name of each service's account begins.
    prefix: String,
    cluster: String,
    writers: Vec<Writer>,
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
        let accounts =
            writers.iter().map(|(service, _)| *service).chain([OPERATOR]).map(|service| format!("{prefix}{service}"));
        let gate = Gate::new(
            &settings.auth,
            &settings.kubernetes,
            AllowedCallers::Accounts(accounts.collect()),
            grpc.max_open_calls,
        )
        .await?;
        Ok((
            Self { prefix, cluster: settings.cluster.clone().unwrap_or_else(|| "default".to_owned()), writers },
            Arc::new(gate),
        ))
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
            let refusal = match (service, need) {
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
            return Err(Fault::PermissionDenied.status(format!("{caller} may not {refusal}")));
        }
        Ok(())
    }
}
