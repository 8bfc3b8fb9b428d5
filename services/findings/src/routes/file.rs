//! Reading the routes file. An error names the line, and never quotes it, since any value may be a secret in the wrong place.

use clap::ValueEnum;
use muster_api::v1::{build::FailureClass, problem::Severity};
use muster_model::{Kind, kinds};
use muster_text::{is_dns_name, parse_namespace, pasted};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{
    destination::{Destination, Format},
    yaml_error,
};
use crate::rules::choice::{Choice, MUSTER};

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RoutesFile {
    routes: Option<Vec<Written>>,
}

/// One route as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Text,
    url: Text,
    format: Option<Text>,
    secret: Option<Text>,
    token: Option<Text>,
    #[serde(default)]
    failing_lines: bool,
    labels: Option<Text>,
    #[serde(default)]
    namespaces: Vec<Text>,
    #[serde(default)]
    kinds: Vec<Text>,
    #[serde(default)]
    classes: Vec<Text>,
    #[serde(default)]
    severities: Vec<Text>,
}

pub(super) fn parse(text: &str) -> Result<Vec<(Choice, Destination)>, String> {
    let file: RoutesFile = serde_saphyr::from_str(&pasted::tidy(text))
        .map_err(|error| yaml_error::describe(&error) + &pasted::no_break_space_hint(text, 1))?;
    let mut routes = Vec::<(Choice, Destination)>::new();
    for written in file.routes.unwrap_or_default() {
        if routes.iter().any(|(known, _)| known.name == written.name.value) {
            return Err(at(&written.name, "name", "is that of an earlier route too"));
        }
        routes.push((written.choice()?, written.destination()?));
    }
    Ok(routes)
}

fn at(text: &Text, field: &str, fault: &str) -> String {
    format!("line {}: {field} {fault}", text.referenced.line())
}

/// Reads a value. `fault` says what is wrong if `read` gives nothing.
fn one<T>(text: &Text, field: &str, fault: &str, read: impl Fn(&str) -> Option<T>) -> Result<T, String> {
    read(text.value.trim()).ok_or_else(|| at(text, field, fault))
}

fn each<T>(texts: &[Text], field: &str, fault: &str, read: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, String> {
    texts.iter().map(|text| one(text, field, fault, &read)).collect()
}

impl Written {
    fn choice(&self) -> Result<Choice, String> {
        let labels = self
            .labels
            .as_ref()
            .map(|labels| one(labels, "labels", "is not a label selector, such as team=web", |text| text.parse().ok()));
        let class = |text: &str| FailureClass::from_str_name(&text.to_uppercase()).filter(|class| *class as i32 > 0);
        let severity =
            |text: &str| Severity::from_str_name(&text.to_uppercase()).filter(|severity| *severity as i32 > 0);
        Ok(Choice {
            name: one(&self.name, "name", "is not up to 40 lower-case letters, digits and dashes", |name| {
                is_dns_name(name, 40).then(|| name.to_owned())
            })?,
            namespaces: each(&self.namespaces, "namespaces", "has something that is no namespace's name", |name| {
                parse_namespace(name).ok()
            })?,
            labels: labels.transpose()?.unwrap_or_default(),
            kinds: each(
                &self.kinds,
                "kinds",
                "takes finding, muster, and kinds such as build, pool and machine",
                kind,
            )?,
            classes: each(
                &self.classes,
                "classes",
                "takes WORKLOAD, INFRASTRUCTURE, CONFIGURATION and UNKNOWN",
                class,
            )?,
            severities: each(&self.severities, "severities", "takes ERROR and WARNING", severity)?,
            needs_repeats: false,
        })
    }

    fn destination(&self) -> Result<Destination, String> {
        let format = self.format.as_ref().map(|format| {
            one(format, "format", "is not json, slack or alertmanager", |text| Format::from_str(text, true).ok())
        });
        let mut destination =
            Destination::new(&self.url.value, format.transpose()?).map_err(|why| at(&self.url, "url", why))?;
        if let Some(secret) = &self.secret {
            destination.sign_with(&secret.value).map_err(|why| at(secret, "secret", why))?;
        }
        if let Some(token) = &self.token {
            destination.authorize("Bearer", &token.value).map_err(|why| at(token, "token", why))?;
        }
        Ok(Destination { wants_failing_lines: self.failing_lines, ..destination })
    }
}

/// The kind that a word names, if notices can be about that kind. A worker's trouble is told as its pool's.
fn kind(word: &str) -> Option<&'static str> {
    let word = word.to_lowercase();
    let mut told = kinds::all().filter(|kind| ![kinds::Workers::NAME, kinds::Notifications::NAME].contains(&kind.name));
    let named =
        told.find(|kind| [&[kind.name, kind.singular, kind.plural], kind.aliases].concat().contains(&word.as_str()));
    named.map(|kind| kind.name).or((word == MUSTER).then_some(MUSTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "routes:\n  - name: web\n    url: https://hooks.slack.com/hunter2\n    kinds: [Builds, pool]\n";

    #[test]
    fn a_file_gives_the_same_routes_however_it_was_saved() {
        let json =
            r#"{"routes": [{"name": "web", "url": " https://hooks.slack.com/hunter2", "kinds": ["build", "pools"]}]}"#;
        let fenced = format!("```yaml\n{GOOD}```\n");
        for text in [GOOD, &fenced, &GOOD.replace('\n', "\r\n"), &format!("# Ours.\n---\n{GOOD}\n\n"), json] {
            let [(choice, destination)] = &parse(text).unwrap()[..] else { panic!("{text}") };
            assert_eq!((&*choice.name, &choice.kinds[..]), ("web", &["build", "worker_pool"][..]));
            assert_eq!((destination.url.path(), destination.format), ("/hunter2", Format::Slack));
        }
    }

    #[test]
    fn an_error_names_its_line_and_quotes_nothing() {
        for (line, words) in [
            ("    hunter2: x", "expected `routes:`"),
            ("    failing_lines: hunter2", "true or false"),
            ("    namespaces: hunter2", "the lists namespaces"),
            ("\ttoken: hunter2", "indent with spaces"),
            ("    token: 'hunter2", "a quote is not closed"),
            ("    token: 'hunter2' x", "text follows a closing quote"),
            ("    token: \"hunter2\\q\"", "use single quotes"),
            ("    token: hunter2: x", "a colon is out of place"),
            ("    token:hunter2", "no colon and space"),
            ("    token: *hunter2", "takes for an alias"),
            ("    token: @hunter2", "put the value in quotes"),
            ("   token: hunter2", "the indentation is wrong"),
            ("    classes: [hunter2", "close each ["),
            ("    labels: {hunter2: a}", "write labels as team=web"),
            ("    token:\u{a0}hunter2", "line 5 has a no-break space"),
            ("    url: hunter2", "given twice"),
            ("  - name: hunter2", "the route has no url"),
            ("  - {name: a, url: }", "has no value"),
            ("--- {routes: [hunter2]}", "a second document"),
            ("    format: hunter2", "format is not json"),
            ("    classes: [hunter2]", "classes takes"),
            ("    labels: hunter2 in", "labels is not"),
            ("    secret: hunter2", "signs only the format json"),
            ("  - {name: web, url: 'http://hunter2'}", "earlier route"),
            ("  - {name: other, url: 'http://:80/hunter2'}", "url has no host"),
            ("  - {name: other, url: 'http://a:90930/hunter2'}", "a bad port"),
            ("  - {name: other, url: 'http://me:hunter2/x@a'}", "percent-encode"),
            ("  - {name: other, url: hunter2}", "url is not an http"),
        ] {
            let error = parse(&format!("{GOOD}{line}\n")).err().expect(line);
            assert!(error.starts_with("line 5: ") && error.contains(words) && !error.contains("hunter2"), "{error}");
        }
    }
}
