//! The log that was captured when a container of a build or a worker failed.

use maud::html;
use muster_api::v1::{ContainerLog, GetBuildLogRequest};
use muster_model::kinds::KindInfo;
use muster_text::as_sentence;
use tonic::Code;

use super::{
    page::{Drawn, Page},
    parts, record,
    visit::Visit,
};

pub(super) async fn draw(kind: &'static KindInfo, visit: Visit) -> Drawn {
    let record = record::get(kind, &visit).await?;
    let header = record.header();
    // A worker's request has the same fields, apart from the attempt.
    let request = GetBuildLogRequest {
        cluster: visit.cluster().to_owned(),
        namespace: header.namespace.to_owned(),
        uid: header.uid.to_owned(),
        container: visit.params.get("container").to_owned(),
        previous: visit.params.get("previous") == "true",
        attempt: visit.params.get("attempt").parse().unwrap_or(0),
        ..GetBuildLogRequest::default()
    };
    let content = match visit
        .client
        .call::<ContainerLog>(kind.service, &format!("Get{}Log", kind.message), request)
        .await
    {
        Ok(log) => {
            let is_failing =
                |line: &str| !line.trim().is_empty() && log.failing_lines.lines().any(|failing| failing == line);
            html! {
                p.faint {
                    "The container " (log.container) " of the pod " (log.pod.as_ref().map_or("", |pod| &pod.name))
                    ", read " (parts::time(log.capture_time)) ". Secrets of known shapes are masked."
                    @if log.truncated { " The container wrote more before this." }
                    @if !log.failing_lines.is_empty() { " " a href="#failing" { "Go to the failing lines" } }
                }
                @let first_failing = log.text.lines().position(is_failing);
                pre.log { @for (index, line) in log.text.lines().enumerate() {
                    @if is_failing(line) { mark id=[(Some(index) == first_failing).then_some("failing")] { (line) } } @else { (line) }
                    "\n"
                } }
            }
        }
        Err(status) if status.code() == Code::NotFound => parts::empty(as_sentence(status.message())),
        Err(status) => return Err(status),
    };
    let title = format!("Log of {}", header.name);
    let body = html! {
        nav.crumbs aria-label="Where this is" { a href=(visit.link_to(&*record)) { "Back to the " (kind.singular) } }
        div.title { h1 { (title) } }
        (content)
    };
    Ok(Page::still(title, body))
}
