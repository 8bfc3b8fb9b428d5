//! Turning what a program wrote into plain text that is safe to store.

use std::borrow::Cow;

use crate::{
    excerpt::{EXCERPT_CHARS, excerpt},
    mask::mask_secrets,
};

const SHORT_EXCERPT_CHARS: usize = 1500;
const SHORT_EXCERPT_LINES: usize = 20;

/// A log as plain text: valid UTF-8, with no terminal escapes, and with secrets of known shapes masked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CleanLog(String);

impl CleanLog {
    /// Cleans what a program wrote.
    pub fn new(bytes: &[u8]) -> Self {
        let text = plain_text(&String::from_utf8_lossy(bytes));
        // Masking comes last, because an escape in the middle of a token would hide the token's shape.
        match mask_secrets(&text) {
            Cow::Owned(masked) => Self(masked),
            Cow::Borrowed(_) => Self(text),
        }
    }

    /// The failing lines, in at most [`EXCERPT_CHARS`] characters. The most telling passage comes first.
    pub fn excerpt(&self) -> String {
        excerpt(&self.0, EXCERPT_CHARS, usize::MAX)
    }

    /// An excerpt that fits on one screen with the rest of an explanation.
    pub(crate) fn short_excerpt(&self) -> String {
        excerpt(&self.0, SHORT_EXCERPT_CHARS, SHORT_EXCERPT_LINES)
    }

    /// The length in bytes.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The end of the log, in at most `bytes` bytes. It starts at the start of a line, unless the last line is longer.
    pub fn tail(&self, bytes: usize) -> &str {
        let start = self.0.ceil_char_boundary(self.0.len().saturating_sub(bytes));
        let (before, tail) = self.0.split_at(start);
        match tail.split_once('\n') {
            Some((_cut_line, rest)) if !before.is_empty() && !before.ends_with('\n') && !rest.is_empty() => rest,
            _ => tail,
        }
    }
}

/// A message from the cluster with its secrets masked. It loses its escapes only if it has a secret.
pub fn mask_message(message: &str) -> String {
    match mask_secrets(&plain_text(message)) {
        Cow::Owned(masked) => masked,
        Cow::Borrowed(_) => mask_secrets(message).into_owned(),
    }
}

/// The text with no terminal escapes and no carriage returns.
fn plain_text(raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    // Escapes are removed line by line, so an escape that never ends cannot hide the rest of the log.
    for line in raw.split_inclusive('\n') {
        let start = text.len();
        let content = line.trim_end_matches(['\n', '\r']);
        // A progress bar redraws itself after a carriage return. Each drawing becomes a line.
        for drawing in content.split('\r') {
            if text.len() > start && !text.ends_with('\n') {
                text.push('\n');
            }
            // That leaves the controls beyond ASCII, and some terminals begin an escape at one of those.
            let pieces = anstream::adapter::strip_str(drawing);
            text.extend(pieces.flat_map(|piece| piece.split(|c: char| c.is_control() && c != '\t')));
        }
        if line.ends_with('\n') && !text[start..].ends_with('\n') {
            text.push('\n');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_harmless_text() {
        let cases: [(&[u8], &str); 6] = [
            (b"\x1b[31mred\x1b[0m\r\n\nnext", "red\n\nnext"),
            (b"10%\r\x1b[0K50%\rdone\n", "10%\n50%\ndone\n"),
            (b"\x1b]0;a title that never ends\nerror: kept\n", "\nerror: kept\n"),
            (b"a\0b\x07\x08\xc2\x9b\tc\n", "ab\tc\n"),
            (b"caf\xe9\n", "caf\u{fffd}\n"),
            (b"password=hun\x1b[0mter2\n", "password=[masked]\n"),
        ];
        for (written, expected) in cases {
            assert_eq!(CleanLog::new(written).tail(100), expected);
        }
    }

    #[test]
    fn colour_hides_no_secret_in_a_message() {
        assert_eq!(mask_message("\x1b[1mpassword\x1b[0m=hunter2\r\n"), "password=[masked]\n");
        assert_eq!(mask_message("\x1b[1mfailed"), "\x1b[1mfailed");
    }

    #[test]
    fn a_tail_has_whole_lines_if_it_can() {
        let log = CleanLog::new("one\ntwo\nééé\n".as_bytes());
        assert_eq!([99, 11, 10, 4].map(|bytes| log.tail(bytes)), ["one\ntwo\nééé\n", "two\nééé\n", "ééé\n", "é\n"]);
    }
}
