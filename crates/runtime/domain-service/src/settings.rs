//! The flags and variables that every domain service has.

use std::time::Duration;

use muster_connect::{grpc::parse_public_url, kubernetes::ManageSettings};
use muster_server::{AdminSettings, GrpcSettings};
use muster_store_client::LeaseSettings;
use muster_text::{is_dns_name, parse_duration_between, parse_namespace};

/// The settings that every domain service has.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings<const PORT: u16, const ADMIN_PORT: u16> {
    /// How old Muster's view of the cluster may be before answers are called stale
    #[arg(long, env = "MUSTER_STALE_AFTER", default_value = "30s", value_parser = parse_stale_after)]
    pub(crate) stale_after: Duration,
    /// The Kubernetes Lease in which Muster marks its writes, as NAMESPACE/NAME. It is used only if something is managed
    /// [default: muster-effects-CLUSTER, in the pod's or the kubeconfig's namespace]
    #[arg(long, env = "MUSTER_EFFECTS_LEASE")]
    pub(crate) effects_lease: Option<LeaseName>,
    /// Where people reach the gateway, such as https://muster.example. Links to the pages begin with it
    #[arg(long, env = "MUSTER_PUBLIC_URL", value_parser = parse_public_url)]
    pub(crate) public_url: Option<String>,
    #[command(flatten)]
    pub(crate) store: muster_store_client::Settings,
    #[command(flatten)]
    pub(crate) lease: LeaseSettings,
    #[command(flatten)]
    pub(crate) grpc: GrpcSettings<PORT>,
    #[command(flatten)]
    pub(crate) auth: muster_auth::Settings,
    #[command(flatten)]
    pub(crate) manage: ManageSettings,
    #[command(flatten)]
    pub(crate) kubernetes: muster_connect::kubernetes::Settings,
    #[command(flatten)]
    pub(crate) admin: AdminSettings<ADMIN_PORT>,
}

fn parse_stale_after(text: &str) -> Result<Duration, String> {
    parse_duration_between(text, Duration::from_secs(1), Duration::from_secs(3600))
}

/// The namespace and name of a Kubernetes Lease.
#[derive(Clone, Debug)]
pub(crate) struct LeaseName {
    pub namespace: String,
    pub name: String,
}

impl std::str::FromStr for LeaseName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split_once('/') {
            Some((namespace, name)) if parse_namespace(namespace).is_ok() && is_dns_name(name, 253) => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("expected NAMESPACE/NAME, such as muster/muster-effects"),
        }
    }
}
