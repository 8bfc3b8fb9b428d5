//! Aligned columns, as kubectl prints them.

use unicode_width::UnicodeWidthStr;

use crate::terminal::{Terminal, Tone, escape, shorten};

const GAP: usize = 3;
const TIGHT_GAP: usize = 2;
/// A column under a heading is left out rather than cut to less than this.
const NARROWEST_HEADED: usize = 10;
/// These columns are never left out, and neither is the first.
const ESSENTIAL: [&str; 6] = ["NAMESPACE", "NAME", "RECORD", "PHASE", "AGE", "LABELS"];
/// The last column of an indented table is never cut to less than this.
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
    /// A table that has headings is fitted to the terminal.
    headings: Vec<String>,
    rows: Vec<Vec<Cell>>,
    widths: Vec<usize>,
    /// The columns that there was no room for. The first rendering settles this, so that later rows match the headings.
    left_out: Option<Vec<usize>>,
    /// Spaces before each row.
    indent: usize,
    /// Whether to cut the last column at the terminal's edge.
    cut: bool,
}

impl Table {
    /// A table with these headings, or with none.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self::unheaded(headings);
        if !headings.is_empty() {
            table.row(headings.iter().map(|heading| Cell::new(Tone::Strong, heading)));
        }
        table
    }

    /// A table that has these headings, and does not show them.
    pub fn unheaded(headings: &[&str]) -> Self {
        Self { headings: headings.iter().map(|heading| escape(heading)).collect(), ..Self::default() }
    }

    /// A table under a heading of its own, whose last column is cut at the terminal's edge.
    pub fn indented() -> Self {
        Self { indent: 2, cut: true, ..Self::default() }
    }

    /// Whether it was made with headings.
    pub fn has_headings(&self) -> bool {
        !self.headings.is_empty()
    }

    /// Whether [`render`](Self::render) has been called.
    pub fn has_been_rendered(&self) -> bool {
        self.left_out.is_some()
    }

    /// The headings of the columns that there was no room for.
    pub fn left_out(&self) -> Vec<&str> {
        self.left_out.iter().flatten().map(|column| self.headings[*column].as_str()).collect()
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
        let room = terminal.width.filter(|_| self.headings.len() == self.widths.len()).unwrap_or(usize::MAX);
        self.left_out = Some(self.left_out.take().unwrap_or_else(|| self.columns_beyond(room)));
        let (mut columns, gap) = self.fit(room);
        if let Some(edge) = terminal.width.filter(|_| self.cut) {
            let before: usize = columns.iter().rev().skip(1).map(|(_, width)| width + gap).sum();
            let rest = edge.saturating_sub(self.indent + before).max(NARROWEST);
            columns.iter_mut().rev().take(1).for_each(|(_, width)| *width = rest.min(*width));
        }

        let mut text = String::new();
        for row in std::mem::take(&mut self.rows) {
            let mut line = " ".repeat(self.indent);
            for (cell, width) in columns.iter().filter_map(|(column, width)| Some((row.get(*column)?, *width))) {
                let shown = shorten(&cell.text, width);
                line += &terminal.paint(cell.tone, &shown);
                line += &" ".repeat(width.saturating_sub(shown.width()) + gap);
            }
            text.extend([line.trim_end(), "\n"]);
        }
        text
    }

    fn is_essential(&self, column: usize) -> bool {
        column == 0 || self.headings.get(column).is_none_or(|heading| ESSENTIAL.contains(&heading.as_str()))
    }

    /// The width that a column keeps for as long as others can be cut or left out. What is copied stays whole.
    fn wanted_width(&self, column: usize) -> usize {
        let heading = self.headings.get(column).map_or("", String::as_str);
        let stays_whole = (self.is_essential(column) && heading != "LABELS") || heading == "UID";
        if stays_whole { self.widths[column] } else { self.least_width(column) }
    }

    fn least_width(&self, column: usize) -> usize {
        let heading = self.headings.get(column).map_or(0, |heading| heading.width());
        self.widths[column].min(heading.max(NARROWEST_HEADED))
    }

    /// The columns to leave out, from the right, so that the others fit.
    fn columns_beyond(&self, room: usize) -> Vec<usize> {
        let all = 0..self.widths.len();
        let mut needed: usize = all.clone().map(|column| self.wanted_width(column) + TIGHT_GAP).sum();
        let mut left_out = Vec::new();
        for column in all.rev().filter(|column| !self.is_essential(*column)) {
            if needed.saturating_sub(TIGHT_GAP) > room {
                needed -= self.wanted_width(column) + TIGHT_GAP;
                left_out.insert(0, column);
            }
        }
        left_out
    }

    /// Each column that is shown, with its width, and the gap between columns. The widest columns are cut first.
    fn fit(&self, room: usize) -> (Vec<(usize, usize)>, usize) {
        let is_shown = |(column, _): &(usize, usize)| !self.left_out.iter().flatten().any(|out| out == column);
        let mut columns: Vec<_> =
            self.widths.iter().map(|width| room.min(*width)).enumerate().filter(is_shown).collect();
        let total = |columns: &[(usize, usize)], gap| {
            columns.iter().map(|(_, width)| width + gap).sum::<usize>().saturating_sub(gap)
        };
        if total(&columns, GAP) <= room {
            return (columns, GAP);
        }
        for floor in [Self::wanted_width, Self::least_width] {
            while total(&columns, TIGHT_GAP) > room {
                let cuttable = columns.iter_mut().filter(|(column, width)| *width > floor(self, *column));
                let Some((_, widest)) = cuttable.max_by_key(|(_, width)| *width) else { break };
                *widest -= 1;
            }
        }
        (columns, TIGHT_GAP)
    }
}
