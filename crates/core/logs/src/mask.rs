//! Masking tokens, keys and passwords of known shapes.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

const MASK: &str = "[masked]";

/// The group that matches is the secret. What a pattern matches around it is kept.
const SHAPES: &[&str] = &[
    // A private key, in lines or inside a JSON string. A log may end before the key does.
    // Key material must follow, or a mere mention of the header would hide the rest of the log.
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s*[^\n]*?(?:[A-Za-z0-9+/]{32}|Proc-Type|Version:)(?s:.*?)(?:-----END [A-Z ]*-----|\z))",
    // The rest of a private key whose start is before the start of the log.
    r"\A((?:[A-Za-z0-9+/=]*\n)+)-----END [A-Z ]*PRIVATE KEY",
    // JSON Web Tokens, which include the tokens of service accounts.
    r"(eyJ[[:word:]-]{8,}\.[[:word:]-]{8,}\.[[:word:]-]*)",
    // Tokens whose issuer gives them a prefix.
    r"\b((?:gh[pousr]_|github_pat_|gl(?:pat|rt|cbt|dt)-|xox[abeprs]-|xapp-|[rs]k_(?:live|test)_|npm_|pypi-|hv[sbr]\.|dckr_pat_|ya29\.|sha256~)[[:word:].-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[[:word:]-]{35}|hf_[A-Za-z]{30,}|sk-[[:word:]-]{32,})",
    r"hooks\.slack\.com/services/([[:word:]/]+)",
    // The password in a URL.
    r"://[^\s:/@]*:([^\s/]+|[0-9]*[^\s/0-9][^\s@]*)@",
    // HTTP credentials.
    r#"(?i:authorization)\\?["']?[:=] *\\?["'\[]?(?:(?i:bearer|basic|token|apikey) +([^\s"'\\]+)|([[:word:]+/=.-]{16,}))"#,
    r"\bBearer ([[:word:].~+/=-]{20,})",
    r#"-(?i:token|api-key): +([^\s"']+)"#,
    r"[?&](?i:sig|signature|x-amz-signature|x-goog-signature)=([^\s&]+)",
    // Flags. A user that starts with a digit is a UID, as in `docker run -u 1000:1000`.
    r#" (?:-u|--user)[ =]["']?[A-Za-z][^\s:]*:([^\s"']+)"#,
    r#"--[[:word:]-]*NAME +(?:"([^"\n]+)|'([^'\n]+)|([^\s-]\S*))"#,
    // Docker's config.json.
    r#""auth\\?" *: *\\?"([^"\\\n]+)"#,
    // A value whose name says that it is secret: NAME="VALUE", "NAME": "VALUE", NAME=VALUE or NAME: VALUE.
    r#"NAME\\?["']? *(?:=>|[:=]) *\\?"([^"\n]*[^"\n\\])"#,
    r#"NAME\\?["']? *(?:=>|[:=]) *'([^'\n]+)"#,
    r#"NAME(?:=| = )([^\s"'=\\][^\s"']*)"#,
    r#"(?i:password|passwd|passphrase): ?([^\s"'|>\\][^\s"'}]*)"#,
    // Messages such as "invalid token: expired" have this shape too, so other names must start the line, as in YAML.
    r"(?m:^)[ \t-]*[[:word:].-]*NAME: +([^\s|>]\S*)(?m:$)",
];
const SECRET_NAME: &str =
    r"(?i:password|passwd|passphrase|secret|token|(?:api|access|account|private|secret)[_-]?key|_auth|key-data)";

/// Tells in one pass whether a text has any secret. Most have none.
static ANY_SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| compile(&SHAPES.join("|")));
/// Each shape is searched for by itself. In one pattern, a shape that reads to the end of a line and then fails would do so
/// again after every match of another shape, which takes quadratic time.
static EACH_SHAPE: LazyLock<Option<Vec<Regex>>> = LazyLock::new(|| SHAPES.iter().copied().map(compile).collect());

/// Word boundaries are made ASCII, because Unicode ones turn off the fast matcher.
fn compile(shape: &str) -> Option<Regex> {
    Regex::new(&shape.replace("NAME", SECRET_NAME).replace(r"\b", r"(?-u:\b)")).ok()
}

/// The text with each token, key or password of a known shape replaced by `[masked]`.
pub(crate) fn mask_secrets(text: &str) -> Cow<'_, str> {
    if ANY_SHAPE.as_ref().is_some_and(|shapes| !shapes.is_match(text)) {
        return text.into();
    }
    // A test shows that the patterns compile. If they did not, showing nothing would be the safe answer.
    let Some(shapes) = &*EACH_SHAPE else { return MASK.into() };
    let matches = shapes.iter().flat_map(|shape| shape.captures_iter(text));
    let mut secrets: Vec<_> =
        matches.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.range())).collect();
    secrets.sort_unstable_by_key(|secret| secret.start);

    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        // Secrets that overlap share one mask.
        if secret.start >= done {
            masked.extend([&text[done..secret.start], MASK]);
        }
        done = done.max(secret.end);
    }
    (masked + &text[done..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_of_known_shapes_are_masked() {
        // Built from parts, so that no scanner takes this file for a leak.
        let long = "a1B2".repeat(9);
        let key = |edge: &str| format!("-----{edge} RSA PRIVATE KEY-----");
        for (line, secret) in [
            ("token is § here", format!("ghp_{long}")),
            ("§", format!("glpat-{long}")),
            ("id §.", format!("AKIA{}", "A7".repeat(8))),
            ("got §", format!("eyJ{long}.{long}.{long}")),
            ("postgres://app:§@db:5432/app", "p@ss!".into()),
            ("> Authorization: Basic §", "dXNlcjpwYXNz".into()),
            ("+ curl -s -u ci:§ https://host", "hunter2".into()),
            ("+ docker login --password § -u ci", "hunter2".into()),
            ("+ curl -H 'Authorization: Bearer §' http://file-upload:8080/api", "hunter2".into()),
            ("+ curl -d password=§ -u ci:§ https://ci:§@nexus-us.example:8443/a", "hunter2".into()),
            ("postgres://app:§@db", "a/b".into()),
            ("https://§:§@host", format!("ghp_{long}")),
            ("> Authorization: §", long.clone()),
            ("> X-Api-Key: §\n-H \"PRIVATE-TOKEN: §\"", "hunter2".into()),
            ("run --db-password § --access-token §", "hunter2".into()),
            ("run --password '§'", "two words".into()),
            ("aws_secret_access_key = §", "hunter2".into()),
            ("12:00 INFO password: § {User:ci Password:§}", "hunter2".into()),
            (r#"{"password"=>"§", "auth":"§"}"#, "hunter2".into()),
            ("DB_PASSWORD=§ ./run", "hun;ter&2".into()),
            ("export AWS_SECRET_ACCESS_KEY='§'", "two words".into()),
            (r#"{"apiKey": "§", "user": "ci"}"#, "two words".into()),
            (r#"body="{\"password\":\"§\"}""#, "hunter2".into()),
            ("db:\n  password: §\n  user: ci", "hunter2".into()),
            ("https://bucket/x?X-Amz-Signature=§&a=b", long.clone()),
            (&format!("{}§\nafter", key("BEGIN")), format!("\n{long}\n{}", key("END"))),
            (&format!("{}§", key("BEGIN")), format!("\n{long}\n")),
            (&format!("§{}", key("END")), format!("{long}\n{long}\n")),
        ] {
            assert_eq!(mask_secrets(&line.replace('§', &secret)), line.replace('§', MASK));
        }
    }

    #[test]
    fn a_long_line_of_near_misses_has_each_of_its_secrets_masked() {
        let key_id = format!("AKIA{}", "A7".repeat(8));
        for (piece, secret) in
            [("://a:b?sig=§&", "c"), (concat!("-----BEGIN PRIVATE", " KEY----- token=§ "), "c"), ("--a-§", &key_id)]
        {
            let line = piece.repeat(10_000);
            assert!(mask_secrets(&line.replace('§', secret)) == line.replace('§', MASK), "{piece}");
        }
    }

    #[test]
    fn messages_about_secrets_are_kept() {
        for line in [
            "error: invalid token: expired",
            "SyntaxError: Unexpected token '<'",
            "secret \"registry\" not found",
            "if token == expected",
            "+ docker run -u 1000:1000 app",
            concat!("+ grep -- '-----BEGIN OPENSSH PRIVATE", " KEY-----' id\nerror: no key"),
            "pulled registry:5000/app@sha256:0af7651916cd43dd8448eb211c80319c",
            "https://registry:5000/v2/app@latest",
            "task-0af7651916cd43dd8448eb211c80319c0af7 failed",
        ] {
            assert_eq!(mask_secrets(line), line);
        }
    }
}
