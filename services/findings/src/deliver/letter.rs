//! A notice with all that the formats need.

use muster_api::v1::build::FailureClass;
use muster_model::kinds;

use crate::rules::alarm::Notice;

pub(super) struct Letter<'a> {
    pub notice: &'a Notice,
    /// True if it tells that the problem has ended.
    pub resolves: bool,
    pub cluster: &'a str,
    /// The record's page. Nothing in it comes from the cluster. Empty if the pages have no public address.
    pub link: String,
    /// Empty unless the route asks for them.
    pub failing_lines: String,
}

impl<'a> Letter<'a> {
    pub fn new(notice: &'a Notice, resolves: bool, cluster: &'a str, public_url: &str, failing_lines: String) -> Self {
        let link = if public_url.is_empty() { String::new() } else { format!("{public_url}{}", page(notice)) };
        Self { notice, resolves, cluster, link, failing_lines }
    }

    /// The kind of the record, as people call it.
    pub fn kind(&self) -> &str {
        kinds::named(&self.notice.kind).map_or(&self.notice.kind, |kind| kind.singular)
    }

    /// The command that opens the record's page, for when there is no link.
    pub fn command(&self) -> String {
        format!("muster ui {}", page(self.notice))
    }

    /// Whose fault it is, in words.
    pub fn fault(&self) -> &'static str {
        match self.notice.class() {
            FailureClass::Workload => "the work itself",
            FailureClass::Infrastructure => "the cluster",
            FailureClass::Configuration => "its configuration",
            _ => "not known",
        }
    }
}

fn page(notice: &Notice) -> String {
    kinds::named(&notice.kind).map_or("/".to_owned(), |kind| kind.page_path("", &notice.uid))
}
