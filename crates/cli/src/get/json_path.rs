//! kubectl's JSONPath: paths such as `.labels.team`, and templates such as `{range .items[*]}{.name}{"\n"}{end}`.

use jsonpath_rust::JsonPath;
use muster_text::quote;
use serde_json::Value;

use crate::terminal::escape;

const LONGEST_PATH: usize = 500;
const DEEPEST_RANGE: usize = 16;

/// A path in the standard spelling, RFC 9535, which is stricter than kubectl's.
#[derive(Clone, Debug)]
pub(super) struct Path {
    standard: String,
    /// The first field that it names, as JSON spells it.
    pub first_field: String,
}

impl Path {
    /// Reads a path, with or without its braces and its first dot. The first field may be spelled as in a filter.
    pub fn parse(text: &str) -> Result<Self, String> {
        let bare = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text).trim();
        if bare.len() > LONGEST_PATH {
            return Err(format!("a path may have at most {LONGEST_PATH} characters"));
        }
        let (mut standard, mut names) = ("$".to_owned(), Vec::new());
        let mut rest = bare.strip_prefix(['$', '@']).unwrap_or(bare);
        while !rest.is_empty() {
            if let Some(inside) = rest.strip_prefix('[') {
                let end = closing(inside, '[', ']').ok_or_else(|| format!("{} lacks a ]", quote(text)))?;
                standard += &rest[..end + 2];
                rest = &inside[end + 1..];
                continue;
            }
            if rest.starts_with("..") {
                standard += "..";
            }
            let (name, after) = split_name(rest.trim_start_matches('.'));
            let name = if names.is_empty() { camel_case(&name) } else { name };
            match name.as_str() {
                "" => {}
                "*" => standard += "[*]",
                _ => standard += &format!("['{}']", name.replace('\\', "\\\\").replace('\'', "\\'")),
            }
            names.push(name);
            rest = after;
        }
        let first_field = names.iter().find(|name| *name != "items").cloned().unwrap_or_default();
        if ["metadata", "spec", "status"].contains(&first_field.as_str()) && names.last() != Some(&first_field) {
            return Err(format!("a record has no {first_field}; its fields are at the top, as in .name and .phase"));
        }
        Value::Null.query(&standard).map_err(|_| format!("{} is not a JSONPath", quote(text)))?;
        Ok(Self { standard, first_field })
    }

    pub fn find<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        value.query(&self.standard).unwrap_or_default()
    }

    /// What the path finds, as escaped text with `separator` between the values.
    pub fn text(&self, value: &Value, separator: &str) -> String {
        let shown = |found: &Value| escape(&found.as_str().map_or_else(|| found.to_string(), str::to_owned));
        self.find(value).into_iter().map(shown).collect::<Vec<_>>().join(separator)
    }
}

/// Splits off a field's name, in which `\.` is a dot.
fn split_name(text: &str) -> (String, &str) {
    let (mut name, mut chars) = (String::new(), text.char_indices());
    while let Some((at, c)) = chars.next() {
        match c {
            '.' | '[' => return (name, &text[at..]),
            '\\' => name.extend(chars.next().map(|(_, escaped)| escaped)),
            _ => name.push(c),
        }
    }
    (name, "")
}

/// `create_time` and `CREATE_TIME` as `createTime`.
fn camel_case(name: &str) -> String {
    let name = if name.chars().any(char::is_lowercase) { name.to_owned() } else { name.to_lowercase() };
    let mut words = name.split('_');
    let capitalised =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
    words.next().map(str::to_owned).into_iter().chain(words.map(capitalised)).collect::<Vec<String>>().concat()
}

/// Where the bracket closes that was opened just before `text`. Brackets in quotes do not count.
pub(super) fn closing(text: &str, open: char, close: char) -> Option<usize> {
    let (mut depth, mut open_quote, mut chars) = (0_usize, None, text.char_indices());
    while let Some((at, c)) = chars.next() {
        match (open_quote, c) {
            (_, '\\') => _ = chars.next(),
            (Some(mark), _) => open_quote = Some(mark).filter(|_| c != mark),
            (None, '"' | '\'') => open_quote = Some(c),
            (None, _) if c == close && depth == 0 => return Some(at),
            (None, _) if c == close => depth -= 1,
            (None, _) if c == open => depth += 1,
            (None, _) => {}
        }
    }
    None
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Path(Path),
    Range(Path, Template),
}

/// The argument of `-o jsonpath=`.
#[derive(Clone, Debug)]
pub(super) struct Template(Vec<Part>);

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        if !text.contains('{') {
            return Err("put each path in braces, as in jsonpath='{.items[*].name}'".to_owned());
        }
        Self::parse_until_end(&mut text, 0)
    }

    /// Reads parts up to the `{end}` of a range, or at a depth of 0 up to the end of the text.
    fn parse_until_end(rest: &mut &str, depth: usize) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, inside)) = rest.split_once('{') {
            parts.push(Part::Text(before.to_owned()));
            let end = closing(inside, '{', '}').ok_or("a { is never closed")?;
            let action = inside[..end].trim();
            *rest = &inside[end + 1..];
            parts.push(match action.strip_prefix("range ") {
                Some(_) if depth >= DEEPEST_RANGE => return Err(format!("ranges nest at most {DEEPEST_RANGE} deep")),
                Some(path) => Part::Range(Path::parse(path)?, Self::parse_until_end(rest, depth + 1)?),
                None if action == "end" && depth > 0 => return Ok(Self(parts)),
                None if action == "end" => return Err("an {end} has no {range}".to_owned()),
                None if action.starts_with(['"', '\'']) => Part::Text(unquote(action)?),
                None => Part::Path(Path::parse(action)?),
            });
        }
        parts.push(Part::Text((*rest).to_owned()));
        if depth == 0 { Ok(Self(parts)) } else { Err("a {range} has no {end}".to_owned()) }
    }

    pub fn render(&self, value: &Value) -> String {
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Path(path) => path.text(value, " "),
            Part::Range(path, body) => path.find(value).into_iter().map(|item| body.render(item)).collect(),
        };
        self.0.iter().map(render).collect()
    }
}

fn unquote(literal: &str) -> Result<String, String> {
    let single = literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let double = single.map_or(literal.to_owned(), |inside| format!("\"{}\"", inside.replace('"', "\\\"")));
    serde_json::from_str(&double).map_err(|_| format!("{} is not a quoted text", quote(literal)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_give_what_kubectl_would() {
        let list = json!({"items": [
            {"name": "a", "phase": "FAILED", "labels": {"app.kubernetes.io/part-of": "shop"}, "attempts": [{"exitCode": 3}]},
            {"name": "b\u{1b}", "phase": "RUNNING", "createTime": "noon", "conditions": [{"status": "True"}]},
        ]});
        for (template, expected) in [
            ("{.items[*].name}", r"a b\u{1b}"),
            ("first: {.items[0].name}!", "first: a!"),
            (r#"{range .items[*]}{.phase}{"\t"}{.create_time}{'\n'}{end}"#, "FAILED\t\nRUNNING\tnoon\n"),
            (r#"{.items[?(@.phase=="FAILED")].attempts[-1].exitCode}"#, "3"),
            (r"{.items[0].labels.app\.kubernetes\.io/part-of}", "shop"),
            ("{.items[0].labels['app.kubernetes.io/part-of']}", "shop"),
            ("{..exitCode}", "3"),
            ("{.items[0].attempts}", r#"[{"exitCode":3}]"#),
            ("{range .items[1].conditions[*]}{.status}{end}", "True"),
            (r#"{.missing}{"}"}"#, "}"),
        ] {
            assert_eq!(Template::parse(template).unwrap().render(&list), expected, "{template}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (template, words) in [
            (".name", "put each path in braces"),
            ("{.name", "never closed"),
            ("{.items[0}", "lacks a ]"),
            ("{.items[x y]}", "is not a JSONPath"),
            ("{range .items[*]}{.name}", "has no {end}"),
            ("{end}", "has no {range}"),
            ("{.items[*].metadata.name}", "a record has no metadata"),
            (&"{range .a}".repeat(10_000), "nest at most"),
        ] {
            let error = Template::parse(template).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
