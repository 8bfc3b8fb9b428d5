//! Writing for people. Text from a cluster is escaped on its way through, so that it cannot steer a terminal.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anstyle::{AnsiColor, Style};
use muster_model::column::Outlook;
pub use muster_text::brief;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a character moves the cursor, reorders text or hides in it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(c, '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// `text` on one line, with control characters and bidirectional overrides spelled out, as in `\n` and `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// [`escape`], for text whose line feeds and tabs should stay.
pub fn escape_lines(text: &str) -> String {
    let parts = text.split_inclusive(['\n', '\t']).map(|part| part.split_at(part.trim_end_matches(['\n', '\t']).len()));
    parts.map(|(words, separator)| escape(words) + separator).collect()
}

/// What a piece of text means, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// Nothing in particular.
    #[default]
    Plain,
    /// A heading or a name.
    Strong,
    /// Background.
    Faint,
    /// All is well.
    Good,
    /// Under way, or in doubt.
    Warning,
    /// Failed.
    Bad,
}

impl Tone {
    /// The tone of a phase or a health verdict.
    pub fn of(state: &str) -> Self {
        match Outlook::of(state) {
            Outlook::Good => Self::Good,
            Outlook::Bad => Self::Bad,
            Outlook::Waiting => Self::Warning,
            Outlook::Over => Self::Faint,
            Outlook::Working => Self::Plain,
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        }
    }
}

/// Where text goes. The default is a pipe: no colour, and lines of any length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    /// Whether to use colour.
    pub colour: bool,
    /// How many columns there are.
    pub width: Option<usize>,
}

impl Terminal {
    /// Standard output.
    pub fn stdout() -> Self {
        Self::of(io::stdout().is_terminal(), terminal_size::terminal_size_of(io::stdout()))
    }

    /// Standard error.
    pub fn stderr() -> Self {
        Self::of(io::stderr().is_terminal(), terminal_size::terminal_size_of(io::stderr()))
    }

    fn of(is_terminal: bool, size: Option<(terminal_size::Width, terminal_size::Height)>) -> Self {
        let is_capable = is_terminal && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self {
            colour: is_capable && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            width: size.filter(|_| is_capable).map(|(width, _)| width.0.into()),
        }
    }

    /// `text`, escaped and in colour.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = if self.colour && !text.is_empty() { tone.style() } else { Style::new() };
        format!("{style}{}{style:#}", escape(text))
    }

    /// `text`, escaped and broken between words to fit. Each line is indented and ends in a line feed.
    pub fn wrap(self, indent: usize, tone: Tone, text: &str) -> String {
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let mut lines: Vec<String> = Vec::new();
        for word in escape(text).split(' ').filter(|word| !word.is_empty()) {
            match lines.last_mut() {
                Some(line) if room == usize::MAX || line.width() + 1 + word.width() <= room => line.extend([" ", word]),
                _ => lines.push(word.to_owned()),
            }
        }
        lines.iter().map(|line| format!("{:indent$}{}\n", "", self.paint(tone, line))).collect()
    }
}

/// `text`, escaped and cut to at most `columns`, with an ellipsis where it was cut.
pub fn shorten(text: &str, columns: usize) -> String {
    let text = escape(text);
    if text.width() <= columns {
        return text;
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Writes to standard output. Unlike `print!` it does not panic once the reader has gone.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Writes findings to standard output. Their verdict stands even if nobody reads them all.
pub fn print_findings(text: &str) -> io::Result<()> {
    print(text).or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// Drops all later remarks, as while a shell completes a word.
pub(crate) fn silence_remarks() {
    IS_SILENT.store(true, Ordering::Relaxed);
}

/// Writes a remark to standard error.
pub fn remark(tone: Tone, text: &str) {
    if IS_SILENT.load(Ordering::Relaxed) {
        return;
    }
    io::stderr().write_all(Terminal::stderr().wrap(0, tone, text).as_bytes()).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_text_cannot_steer_a_terminal() {
        let text = "é\u{1b}]0;x\u{7}\r\n\u{9b}2J\u{202e}\u{2066}\\";
        assert_eq!(escape(text), r"é\u{1b}]0;x\u{7}\r\n\u{9b}2J\u{202e}\u{2066}\");
        let colour = Terminal { colour: true, width: None };
        assert_eq!(colour.paint(Tone::Bad, "a\u{1b}[0m"), "\u{1b}[31ma\\u{1b}[0m\u{1b}[0m");
    }

    #[test]
    fn wraps_and_cuts_by_columns() {
        let narrow = Terminal { colour: false, width: Some(22) };
        assert_eq!(narrow.wrap(2, Tone::Bad, "構築構築構築 has failed again"), "  構築構築構築 has\n  failed again\n");
        assert_eq!(shorten("構築構築", 6), "構築…");
    }
}
