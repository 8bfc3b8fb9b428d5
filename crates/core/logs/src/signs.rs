//! The words by which a line of a log shows a failure.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

/// What a phrase says about its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sign {
    /// Nothing. The phrase only looks like a sign, as `0 failed` does.
    None,
    /// Something may be wrong, but such lines are common in runs that pass.
    Weak,
    /// Something went wrong.
    Error,
    /// A test, a compiler or a runtime reports its failure here.
    Strong,
    /// A command ended with a failure, so the cause is above this line.
    Exit,
}

/// A phrase matches in any case, and only as whole words. The longest phrase at a position wins.
const PHRASES: [(Sign, &[&str]); 5] = [
    (
        Sign::None,
        &[
            " 0 error",
            " 0 errors",
            " 0 failed",
            " 0 failures",
            "errors: 0",
            "failed: 0",
            "failures: 0",
            "no error",
            "no errors",
            "exited with 0",
            "exited with code 0",
            "exit code 0",
            "exit code: 0",
            "exit status 0",
            "error-",
            "-error",
            "/error",
            "/errors",
            "error.",
            "errors.",
        ],
    ),
    (
        Sign::Weak,
        &[
            "warning",
            "cannot",
            "can't",
            "could not",
            "couldn't",
            "unable to",
            "invalid",
            "missing",
            "unexpected",
            "expected",
            "not found",
            "denied",
            "refused",
            "timeout",
            "unknown",
            "undefined",
            "actual",
            "errors",
            "problems",
            "offenses",
            "must",
            "mismatch",
        ],
    ),
    (
        Sign::Error,
        &[
            "error",
            "err!",
            "fail",
            "failed",
            "failure",
            "fails",
            "exception",
            "no such file",
            "timed out",
            "killed",
            "aborted",
            "aborting",
            "does not exist",
            "permission denied",
            "connection refused",
            "command not found",
            "not ok",
            "errored",
            "crashed",
        ],
    ),
    (
        Sign::Strong,
        &[
            "error:",
            "error[",
            "[error]",
            "fatal",
            "panic:",
            "panicked",
            "traceback",
            "fail:",
            "failed:",
            "failure:",
            "failures:",
            "failures!",
            "[fail]",
            "failing",
            "failed tests",
            "tests failed",
            "test failed",
            "assertion",
            "failed asserting",
            "segmentation fault",
            "out of memory",
            "no space left",
            "undefined reference",
            "caused by",
            "exception:",
            "what went wrong",
            "✗",
            "✘",
            "✖",
            "✕",
            "●",
            "❌",
        ],
    ),
    (
        Sign::Exit,
        &[
            "exited with",
            "exit code",
            "exit status",
            "non-zero exit",
            "non-zero code",
            ": ***",
            "build failed",
            "build failure",
            "no output has been received",
        ],
    ),
];

static MATCHER: LazyLock<Option<(AhoCorasick, Vec<Sign>)>> = LazyLock::new(|| {
    let rows = PHRASES.iter().flat_map(|(sign, phrases)| phrases.iter().map(|phrase| (*phrase, *sign)));
    let (phrases, signs): (Vec<_>, Vec<_>) = rows.unzip();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::DFA));
    Some((builder.build(phrases).ok()?, signs))
});

/// The strongest sign in a line.
pub(crate) fn of(line: &str) -> Sign {
    let Some((matcher, signs)) = &*MATCHER else { return Sign::None };
    let whole_words = matcher.find_iter(line).filter(|found| is_whole(line.as_bytes(), found.start(), found.end()));
    whole_words.map(|found| signs[found.pattern()]).fold(by_layout(line), Sign::max)
}

/// The sign in how a line starts, where tools have a layout in common.
fn by_layout(line: &str) -> Sign {
    let text = line.trim_start();
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit());
    // Test runners number their failures, as in `1) UserTest::testLogin`.
    let is_numbered_failure = after_number.len() < text.len() && after_number.starts_with(") ");
    if is_numbered_failure || ["FAIL", "E   ", "_____"].iter().any(|start| text.starts_with(start)) {
        return Sign::Strong;
    }
    // Compilers and linters start with a place, as in `src/main.c:12:5:`.
    let first_word = text.split(' ').next().unwrap_or_default();
    let is_place = first_word.split_once(':').is_some_and(|(file, rest)| {
        file.contains('.') && rest.starts_with(|c: char| c.is_ascii_digit()) && rest.ends_with(':')
    });
    if is_place { Sign::Weak } else { Sign::None }
}

/// Whether a match is not part of a longer word. The last word of a name such as `TypeError:` counts as whole.
fn is_whole(line: &[u8], start: usize, end: usize) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let joins_previous = is_word(&line[start]) && line[..start].last().is_some_and(is_word);
    let joins_next = is_word(&line[end - 1]) && line.get(end).is_some_and(is_word);
    let ends_a_name = line[start].is_ascii_uppercase() && line[end - 1] == b':';
    (!joins_previous || ends_a_name) && !joins_next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_have_the_sign_that_a_reader_would_give_them() {
        for (line, sign) in [
            ("Downloading thiserror v2.0.1", Sign::None),
            ("12 passed, 0 failed", Sign::None),
            ("The command \"make\" exited with 0.", Sign::None),
            ("src/main.c:12:5: note: declared here", Sign::Weak),
            ("12 passed, 10 failed", Sign::Error),
            ("TypeError: x is not a function", Sign::Strong),
            ("  1) UserTest::testLogin", Sign::Strong),
            ("--- FAIL: TestLogin (0.01s)", Sign::Strong),
            ("make: *** [all] Error 2", Sign::Exit),
        ] {
            assert_eq!(of(line), sign, "{line}");
        }
    }
}
