//! What a page's own function draws.

use maud::Markup;
use muster_api::v1::Freshness;
use tonic::Status;

/// A page, without the header.
pub(super) struct Page {
    pub title: String,
    pub body: Markup,
    pub freshness: Option<Freshness>,
    /// Whether the script fetches it again and again.
    pub is_live: bool,
}

pub(super) type Drawn = Result<Page, Status>;

impl Page {
    pub fn live(title: impl Into<String>, body: Markup, freshness: Option<Freshness>) -> Self {
        Self { title: title.into(), body, freshness, is_live: true }
    }

    pub fn still(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, freshness: None, is_live: false }
    }
}
