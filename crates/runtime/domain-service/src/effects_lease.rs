//! The Kubernetes Lease that holds the cluster's copy of each service's effect mark.
//!
//! A Lease is used only because it is the lightest object that a cluster has: nobody holds it. Each service has one
//! annotation on it, such as `muster.dev/build-tracker: "2026-01-31T10:00:00.123456Z 3f2a"`: a time and an incarnation.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use muster_api::{DOMAIN, store::EffectMark};
use muster_connect::kubernetes::explain;
use muster_reconcile::{MarkStorage, VersionedMark};

use crate::{managed_scope::ManagedScope, settings::LeaseName};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct EffectsLease {
    managed_scope: ManagedScope,
    api: Api<Lease>,
    lease: LeaseName,
    annotation: String,
}

impl EffectsLease {
    /// Where `service` keeps its mark. `None` if the service manages nothing.
    pub(crate) fn new(managed_scope: &ManagedScope, service: &str, given: Option<LeaseName>) -> Option<Self> {
        let client = managed_scope.unchecked_client()?;
        let lease = given.unwrap_or_else(|| LeaseName {
            namespace: client.default_namespace().to_owned(),
            name: format!("muster-effects-{}", managed_scope.store.cluster()),
        });
        let api = Api::namespaced(client, &lease.namespace);
        Some(Self { managed_scope: managed_scope.clone(), api, lease, annotation: format!("{DOMAIN}/{service}") })
    }

    async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
        let cause = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => explain(&error),
            Err(_) => "the API server does not answer".to_owned(),
        };
        let LeaseName { namespace, name } = &self.lease;
        Err(format!("Muster cannot use the Lease {namespace}/{name} (MUSTER_EFFECTS_LEASE): {cause}"))
    }
}

impl MarkStorage for EffectsLease {
    fn read(&self) -> BoxFuture<'_, Result<VersionedMark, String>> {
        async move {
            // A Lease of another cluster would say nothing about this database.
            self.managed_scope.client().await.map_err(|status| status.message().to_owned())?;
            let lease = self.send(self.api.get_opt(&self.lease.name)).await?;
            let ObjectMeta { annotations, resource_version, .. } = lease.unwrap_or_default().metadata;
            let mark = annotations.unwrap_or_default().get(&self.annotation).and_then(|text| parse_mark(text));
            Ok(VersionedMark { mark, version: resource_version })
        }
        .boxed()
    }

    fn write(&self, mark: EffectMark, seen: VersionedMark) -> BoxFuture<'_, Result<bool, String>> {
        let metadata = ObjectMeta {
            namespace: Some(self.lease.namespace.clone()),
            name: Some(self.lease.name.clone()),
            annotations: Some([(self.annotation.clone(), show_mark(mark))].into()),
            resource_version: seen.version,
            ..ObjectMeta::default()
        };
        let lease = Lease { metadata, spec: None };
        let write = async move {
            let written = if lease.metadata.resource_version.is_some() {
                self.api.patch(&self.lease.name, &PatchParams::default(), &Patch::Merge(&lease)).await
            } else {
                self.api.create(&PostParams::default(), &lease).await
            };
            match written {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                written => written.map(|_| true),
            }
        };
        self.send(write).boxed()
    }
}

fn show_mark(mark: EffectMark) -> String {
    format!("{} {:x}", mark.time.unwrap_or_default(), mark.incarnation)
}

fn parse_mark(text: &str) -> Option<EffectMark> {
    let (time, incarnation) = text.split_once(' ')?;
    Some(EffectMark { time: Some(time.parse().ok()?), incarnation: i64::from_str_radix(incarnation, 16).ok()? })
}

#[cfg(test)]
mod tests {
    use muster_api::Time;

    use super::*;

    #[test]
    fn a_mark_comes_back_to_the_microsecond() {
        let mark = EffectMark { time: Some(Time::from_micros(1_769_853_600_000_001)), incarnation: 1 << 60 };
        assert_eq!(parse_mark(&show_mark(mark)), Some(mark));
        assert_eq!(parse_mark("yesterday 1"), None);
    }
}
