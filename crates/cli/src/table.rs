//! Aligned columns, as kubectl prints them.

use unicode_width::UnicodeWidthStr;

use crate::terminal::{Terminal, Tone, escape, shorten};

const GAP: usize = 3;
/// The last column is never cut to less than this.
const NARROWEST: usize = 24;

/// One escaped value.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl Cell {
    /// A value in a tone.
    pub fn new(tone: Tone, text: &str) -> Self {
        Self { text: escape(text), tone }
    }

    /// A phase or a health verdict, in its own tone.
    pub fn state(state: &str) -> Self {
        Self::new(Tone::of(state), state)
    }

    /// The same, with a dash for nothing, so that every row has as many words.
    #[must_use]
    pub fn or_dash(self) -> Self {
        if self.text.is_empty() { Self::new(Tone::Faint, "-") } else { self }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(Tone::Plain, text.as_ref())
    }
}

/// Rows that have not been printed yet, and the widths of all so far.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
    widths: Vec<usize>,
    /// Spaces before each row.
    indent: usize,
    /// Whether to cut the last column at the terminal's edge.
    cut: bool,
}

impl Table {
    /// A table with these headings, or with none.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self::default();
        if !headings.is_empty() {
            table.row(headings.iter().map(|heading| Cell::new(Tone::Strong, heading)));
        }
        table
    }

    /// A table under a heading of its own, whose last column is cut at the terminal's edge.
    pub fn indented() -> Self {
        Self { indent: 2, cut: true, ..Self::default() }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let cells: Vec<_> = cells.into_iter().collect();
        self.widths.resize(self.widths.len().max(cells.len()), 0);
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.text.width().max(*width);
        }
        self.rows.push(cells);
    }

    /// The rows added since the last call. Columns only ever widen, so that a watch stays aligned.
    pub fn render(&mut self, terminal: Terminal) -> String {
        let mut text = String::new();
        for row in std::mem::take(&mut self.rows) {
            let (mut line, mut used) = (" ".repeat(self.indent), self.indent);
            for (index, (cell, width)) in row.iter().zip(&self.widths).enumerate() {
                let edge = terminal.width.filter(|_| self.cut && index + 1 == self.widths.len());
                let room = edge.map_or(usize::MAX, |edge| edge.saturating_sub(used).max(NARROWEST));
                line += &terminal.paint(cell.tone, &shorten(&cell.text, room));
                line += &" ".repeat(width - cell.text.width() + GAP);
                used += width + GAP;
            }
            text.extend([line.trim_end(), "\n"]);
        }
        text
    }
}
