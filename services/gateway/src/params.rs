//! The parameters in a URL's query, or in a form.

use std::collections::BTreeMap;

use muster_api::Time;
use muster_text::parse_duration;

/// Named values. One that is empty counts as absent, since a form sends its empty fields too.
#[derive(Clone, Default)]
pub(crate) struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(encoded).map(|(name, value)| (name.into_owned(), value.trim().to_owned()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn of(uri: &http::Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default().as_bytes())
    }

    /// A value, or the empty text.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The same with a value replaced. An empty value removes it.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.to_owned(), value.to_string());
        self.0.retain(|_, value| !value.is_empty());
        self
    }

    /// A link to `path` with these parameters.
    pub fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

/// Reads a moment: a time with its zone, such as `2026-01-31T10:00:00Z`, or how long before `now`, such as `90m`.
pub fn parse_moment(text: &str, now: Time) -> Result<Time, &'static str> {
    let absolute = text.trim().parse::<jiff::Timestamp>().map(Time::from).ok();
    let moment = absolute.or_else(|| Some(now - parse_duration(text).ok()?));
    moment.ok_or("expected a time such as 2026-01-31T10:00:00Z, or how long ago, such as 90m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_holds_any_text_and_drops_what_is_empty() {
        let params = Params::parse(b"phase=&name=+a+").with("filter", "a = \"<b>&c#\"");
        assert_eq!(params.link("/builds"), "/builds?filter=a+%3D+%22%3Cb%3E%26c%23%22&name=a");
        assert_eq!(params.with("filter", "").with("name", "").link("/"), "/");
    }
}
