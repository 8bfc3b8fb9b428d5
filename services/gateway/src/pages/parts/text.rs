//! Small pieces: times, states, links and sections.

use std::time::Duration;

use maud::{Markup, Render, html};
use muster_api::{Time, v1::build::FailureClass};
use muster_model::{column::Outlook, kinds};
use muster_text::{as_sentence, brief};
use tonic::{Code, Status};

use crate::params::Params;

/// A name from the API as people write it: `ROLLED_BACK` becomes "Rolled back".
pub fn words(name: &str) -> String {
    as_sentence(&name.replace(['_', '.'], " ").to_lowercase()).trim_end_matches('.').to_owned()
}

/// Such as "1 build" or "3 builds".
pub fn counted<N: std::fmt::Display>(count: N, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}

pub fn utc(time: Time) -> String {
    jiff::Timestamp::from(time).strftime("%F %T UTC").to_string()
}

/// A time in UTC, which the script turns into local time. UTC stays in the tooltip.
pub fn time(time: Option<Time>) -> Markup {
    html! { @if let Some(time) = time { time datetime=(time.whole_seconds()) title=(utc(time)) data-local="moment" { (utc(time)) } } }
}

/// How long ago something was, in one unit.
pub fn ago(time: Option<Time>, now: Time) -> Markup {
    let age = |time| {
        let seconds = now.since(time).as_secs();
        let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
        brief(Duration::from_secs(seconds / unit * unit))
    };
    html! { @if let Some(time) = time { time datetime=(time.whole_seconds()) title=(utc(time)) { (age(time)) " ago" } } }
}

/// The class that gives an outlook its colour and its sign.
pub fn class(outlook: Outlook) -> &'static str {
    outlook.into()
}

/// A phase or a verdict, with its colour and its sign.
pub fn state(name: &str) -> Markup {
    badge(Outlook::of(name), &words(name))
}

pub fn badge(outlook: Outlook, text: &str) -> Markup {
    html! { span.badge.(class(outlook)) { (text) } }
}

/// Whose fault a failure of a class was.
pub fn fault(class: FailureClass) -> &'static str {
    match class {
        FailureClass::Workload => "Its own code",
        FailureClass::Infrastructure => "The cluster",
        FailureClass::Configuration => "Its configuration",
        FailureClass::Unknown => "Not known",
        FailureClass::Unspecified => "",
    }
}

/// A link to another site. An address from the cluster that is not http or https is shown as text.
pub fn outside_link(url: &str, text: &str) -> Markup {
    let is_web = url.split_once("://").is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()));
    html! { @if is_web { a href=(url) rel="noreferrer" { (text) " ↗" } } @else { (url) } }
}

/// A form's fields for parameters that it should keep.
pub fn hidden(params: &Params) -> Markup {
    html! { @for (name, value) in &params.0 { input type="hidden" name=(name) value=(value); } }
}

/// A part of a page under a heading. It is left out if it has no content.
pub fn section(heading: &str, content: Markup) -> Markup {
    section_with(heading, html! {}, content)
}

/// A [`section`] with something beside its heading, such as a link.
pub fn section_with(heading: &str, beside: Markup, content: Markup) -> Markup {
    let id = heading.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    html! { @if !content.0.is_empty() { section id=(id) { div.heading { h2 { (heading) } (beside) } (content) } } }
}

/// A name and its value.
pub fn fact(name: impl Into<String>, value: impl Render) -> (String, Markup) {
    (name.into(), value.render())
}

/// Names and values. Those with no value are left out.
pub fn facts(facts: impl IntoIterator<Item = (String, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if !value.0.is_empty() { div { dt { (name) } dd { (value) } } } } } }
}

/// A figure with its meaning under it.
pub fn tile(figure: impl Render, meaning: &str) -> Markup {
    html! { div.tile { strong { (figure) } span { (meaning) } } }
}

pub fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

/// Says which kinds a page leaves out, because the visitor may not read them.
pub fn forbidden_kinds(names: &[String]) -> Markup {
    let plurals: Vec<_> = names.iter().filter_map(|name| Some(kinds::named(name)?.plural)).collect();
    html! { @if !plurals.is_empty() { p #forbidden .empty.forbidden { "You may not read these, so they are left out: " (plurals.join(", ")) "." } } }
}

/// Links that set a page's period to the last hour, day and so on. `usual` is the one that applies by default.
pub fn period_choices(params: &Params, path: &str, choices: &[&str], usual: &str) -> Markup {
    let chosen = match (params.get("since"), params.get("until")) {
        ("", "") => usual,
        (since, "") => since,
        _ => "",
    };
    html! { nav.switch aria-label="Period" { @for choice in choices {
        a href=(params.clone().with("until", "").with("since", choice).link(path)) aria-current=[(*choice == chosen).then_some("true")] { (choice) }
    } } }
}

/// Draws the answer to one of a page's lesser calls, or says why there is none. The rest of the page still stands.
pub fn or_excuse<A>(answer: &Result<A, Status>, draw: impl FnOnce(&A) -> Markup) -> Markup {
    match answer {
        Ok(answer) => draw(answer),
        Err(status) if status.code() == Code::Unimplemented => html! {},
        Err(status) if status.code() == Code::PermissionDenied => {
            html! { p.empty.forbidden { "You do not have the right to see this." } }
        }
        Err(status) => html! { p.notice.waiting.failed { (as_sentence(status.message())) } },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_web_address_becomes_a_link() {
        assert!(outside_link("HTTPS://ci.example/1", "CI").0.starts_with("<a href="));
        for other in
            ["javascript://%0aalert(1)", " javascript:alert(1)", "data:text/html,https://", "//a.example", "/sign-out"]
        {
            assert_eq!(outside_link(other, "CI").0, other);
        }
    }
}
