//! CertificateSigningRequests. A kubelet cannot join until its request for a client certificate is approved.

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_api::store::CertificateRequestState;
use muster_text::clip;
use serde::Deserialize;
use x509_parser::{certification_request::X509CertificationRequest, pem::parse_x509_pem, prelude::FromDer};

use crate::{
    object::{Condition, NAME_BYTES},
    source::{Api, Context, Source},
};

const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    signer_name: String,
    request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
}

pub(crate) struct CertificateRequests;

impl Source for CertificateRequests {
    type State = CertificateRequestState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("certificates.k8s.io/v1");
    const PLURAL: &'static str = "certificatesigningrequests";
    const NAMESPACED: bool = false;
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, _: CertificateRequestState, _: &Context) -> CertificateRequestState {
        // Every condition is an answer: Approved, Denied or Failed.
        let blocks_join = spec.signer_name == KUBELET_CLIENT && status.conditions.is_empty();
        CertificateRequestState {
            blocks_join,
            node: blocks_join.then(|| node_name(&spec.request)).flatten().unwrap_or_default(),
        }
    }
}

fn node_name(request: &str) -> Option<String> {
    let (_, pem) = parse_x509_pem(&STANDARD.decode(request).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let name = request.certification_request_info.subject.iter_common_name().next()?.as_str().ok()?;
    Some(clip(name.strip_prefix("system:node:")?.to_owned(), NAME_BYTES))
}
