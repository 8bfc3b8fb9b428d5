//! What a container wrote.

use muster_api::v1::ContainerLog;
use muster_logs::{CleanLog, EXCERPT_CHARS, stored};

use crate::{
    area::{Area, assert_no_controls, texts},
    secret::{assert_masked, planted},
};

/// Logs.
pub const AREA: Area = Area {
    samples: || {
        let failing = "\x1b[31merror[E0308]\x1b[0m: mismatched types\n --> src/é.rs:4:5\r¶FAILED a::b\n";
        let long = format!("{}Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 1\n", failing.repeat(40));
        texts(&[
            failing,
            &long,
            "+ curl -u ci:a -H 'Authorization: Bearer b' https://ci:c@host/d?sig=e§\n10%\r50%\rexit status 22\n",
            "{\"auth\": \"a\", \"apiKey\": \"b\"}§\nrun --token c¶npm ERR! code 1\nmake: *** [all] Error 2\n",
        ])
    },
    words: &[
        "§",
        "¶",
        "\x1b[",
        "\x1b]0;",
        "\x07",
        "\x08",
        "\u{9b}",
        concat!("-----BEGIN PRIVATE", " KEY-----"),
        concat!("-----END PRIVATE", " KEY-----"),
        "Proc-Type",
        "Bearer ",
        "authorization: ",
        "://a:",
        "@",
        "?sig=",
        " -u a:",
        "--password ",
        "token=",
        "secret: ",
        "eyJaaaaaaaa.",
        "error: ",
    ],
    check,
};

fn check(input: &[u8]) -> bool {
    let written = planted(input);
    let log = stored::with_text(ContainerLog::default(), written.as_bytes(), false);
    for shown in [&log.text, &log.excerpt, &log.failing_lines] {
        assert_no_controls(shown, &['\n', '\t']);
        assert_masked(shown);
    }
    assert!(log.excerpt.chars().count() <= EXCERPT_CHARS);
    assert!(log.text.trim().is_empty() || !log.excerpt.is_empty(), "a log that has text has no excerpt");
    if !log.truncated {
        for line in log.failing_lines.lines().filter(|line| *line != "…") {
            assert!(log.text.contains(line), "the log does not have the failing line {line:?}");
        }
    }

    // The bytes as they are, which need not be UTF-8.
    let (clean, limit) = (CleanLog::new(input), input.len() / 2);
    assert!(clean.tail(limit).len() <= limit && clean.tail(usize::MAX).ends_with(clean.tail(limit)));
    log.text.contains("[masked]")
}

#[test]
fn the_properties_hold_for_damaged_logs() {
    let accepted = AREA.check_damaged(800);
    assert!((600..801).contains(&accepted), "{accepted}");
}
