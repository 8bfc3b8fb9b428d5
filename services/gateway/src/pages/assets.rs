//! The style sheet, the script and the icon. They are inside the binary.

use std::sync::{Arc, LazyLock};

use axum::{Router, routing::get};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use sha2::{Digest, Sha256};

use crate::app::App;

/// Each file's name, type and content.
const FILES: [(&str, &str, &str); 3] = [
    ("muster.css", "text/css; charset=utf-8", include_str!("../../assets/muster.css")),
    ("muster.js", "text/javascript; charset=utf-8", include_str!("../../assets/muster.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

/// Changes whenever a file does, so that browsers can keep the files.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest = FILES.iter().fold(Sha256::new(), |digest, (.., content)| digest.chain_update(content)).finalize();
    muster_text::hex(&digest[..6])
});

pub(super) fn link(name: &str) -> String {
    format!("/assets/{name}?v={}", *VERSION)
}

pub(super) fn routes() -> Router<Arc<App>> {
    FILES.into_iter().fold(Router::new(), |router, (name, media_type, content)| {
        let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, "max-age=86400")];
        router.route(&format!("/assets/{name}"), get(async move || (headers, content)))
    })
}
