//! The link to a build's logs. The link is not stored, so a change of MUSTER_LOGS_URL rewrites no record.

use std::{str::FromStr, sync::Arc};

use muster_api::{Time, v1::Build};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Placeholder = (&'static str, fn(&Build) -> String);

/// The end of an open build is "now", which Grafana and Kibana both understand.
const PLACEHOLDERS: [Placeholder; 10] = [
    ("cluster", |build| build.cluster.clone()),
    ("namespace", |build| build.namespace.clone()),
    ("name", |build| build.name.clone()),
    ("uid", |build| build.uid.clone()),
    ("source_uid", |build| build.source.clone().unwrap_or_default().uid),
    ("pod", |build| build.attempts.last().and_then(|attempt| attempt.pod.clone()).unwrap_or_default().name),
    ("start", |build| build.create_time.unwrap_or_default().to_string()),
    ("end", |build| end(build).map_or("now".to_owned(), |end| end.to_string())),
    ("start_ms", |build| (build.create_time.unwrap_or_default().micros() / 1000).to_string()),
    ("end_ms", |build| end(build).map_or("now".to_owned(), |end| (end.micros() / 1000).to_string())),
];

/// A second after the build's end. Kubernetes rounds the end down, which would cut off the log's last lines.
fn end(build: &Build) -> Option<Time> {
    Some(build.end_time? + std::time::Duration::from_secs(1))
}

/// A URL with placeholders such as `{name}`. Other braces, as in JSON, are left alone.
#[derive(Clone, Debug)]
pub(crate) struct LogsUrl(Arc<str>);

impl FromStr for LogsUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.is_empty() && !text.starts_with("http://") && !text.starts_with("https://") {
            return Err("expected a URL that starts with http:// or https://".to_owned());
        }
        let braced = text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let mut words =
            braced.filter(|word| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || c == '_'));
        let names = PLACEHOLDERS.map(|(name, _)| name);
        match words.find(|word| !names.contains(word)) {
            Some(word) => Err(format!("{{{word}}} is no placeholder; there are {}", names.join(", "))),
            None => Ok(Self(text.into())),
        }
    }
}

impl LogsUrl {
    /// Sets a build's `logs_url`. An empty template gives an empty link.
    pub(crate) fn added_to(&self, build: Build) -> Build {
        let fill = |url: String, (name, value): &Placeholder| {
            url.replace(&format!("{{{name}}}"), &utf8_percent_encode(&value(&build), ESCAPED).to_string())
        };
        let logs_url =
            if self.0.is_empty() { String::new() } else { PLACEHOLDERS.iter().fold(self.0.to_string(), fill) };
        Build { logs_url, ..build }
    }
}

#[cfg(test)]
mod tests {
    use muster_testkit::at;

    use super::*;

    #[test]
    fn values_are_escaped_and_other_braces_left_alone() {
        let url: LogsUrl =
            r#"https://logs.example/?q={"ns":"{namespace}"}&job={name}&from={start}&to={end_ms}"#.parse().unwrap();
        let build =
            Build { namespace: "ci".into(), name: "a&{uid}".into(), create_time: at("13:00:00"), ..Build::default() };
        let expected = r#"https://logs.example/?q={"ns":"ci"}&job=a%26%7Buid%7D&from=2026-03-01T13%3A00%3A00Z&to="#;
        assert_eq!(url.added_to(build.clone()).logs_url, format!("{expected}now"));
        assert_eq!(
            url.added_to(Build { end_time: at("13:00:00"), ..build }).logs_url,
            format!("{expected}1772370001000")
        );
    }

    #[test]
    fn a_misspelt_placeholder_or_another_scheme_is_refused() {
        assert!("https://logs.example/{job}".parse::<LogsUrl>().unwrap_err().starts_with("{job} is no placeholder"));
        assert!("javascript:{name}".parse::<LogsUrl>().unwrap_err().contains("http://"));
    }
}
