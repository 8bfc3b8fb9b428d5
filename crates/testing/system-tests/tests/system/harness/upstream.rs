//! The real CRDs of other projects, and objects that were captured from real clusters. They are not in this repository.

use std::{path::PathBuf, process::Command};

use muster_sandbox::Tool;

use super::lab::Lab;

#[derive(Clone, Copy, PartialEq)]
pub enum Crds {
    Minimal,
    Real,
}

/// Makes two tests of each function that takes `Crds`.
macro_rules! on_both_crds {
    ($($name:ident),*) => {$(
        mod $name {
            #[tokio::test]
            async fn on_minimal_crds() {
                super::$name(crate::harness::Crds::Minimal).await;
            }

            #[tokio::test]
            #[ignore = "needs MUSTER_UPSTREAM_DIR"]
            async fn on_real_crds() {
                super::$name(crate::harness::Crds::Real).await;
            }
        }
    )*};
}
pub(crate) use on_both_crds;

pub fn upstream(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MUSTER_UPSTREAM_DIR").expect("MUSTER_UPSTREAM_DIR is not set")).join(path)
}

impl Lab {
    /// Creates the CRDs in a folder of `crds`. They may not be served yet.
    pub async fn install_real_crds(&self, folder: &str) {
        let mut kubectl = Command::new(Tool::Kubectl.path().await.unwrap());
        kubectl
            .arg("--kubeconfig")
            .arg(&self.cluster.kubeconfig)
            .arg("--cache-dir")
            .arg(self.backend.wiring.sandbox.files());
        let output =
            kubectl.args(["create", "--validate=false", "-f"]).arg(upstream("crds").join(folder)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
