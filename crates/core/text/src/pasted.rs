//! YAML and JSON that were copied from a ticket, a chat or a web page, or joined from several files.

use std::borrow::Cow;

const FENCE: &str = "```";
const BYTE_ORDER_MARK: char = '\u{feff}';
const NO_BREAK_SPACE: char = '\u{a0}';
const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// The text without what is not part of the data: comments before it, a Markdown fence around it, and the byte order marks
/// of joined files. Every line keeps its number.
pub fn tidy(text: &str) -> Cow<'_, str> {
    let is_preamble = |line: &&str| line.trim().is_empty() || ["#", "//", FENCE].iter().any(|it| line.starts_with(it));
    let preamble_bytes = text.split_inclusive(LINE_ENDS).take_while(is_preamble).map(str::len).sum();
    let (preamble, mut data) = text.split_at(preamble_bytes);
    if let Some(inside) = data.trim_end().strip_suffix(FENCE).filter(|inside| inside.ends_with(LINE_ENDS)) {
        data = inside;
    }
    let joint = format!("\n{BYTE_ORDER_MARK}");
    if data.len() == text.len() && !data.contains(&joint) {
        return text.into();
    }
    let line_ends: String = preamble.matches(LINE_ENDS).collect();
    (line_ends + data).replace(&joint, "\n").into()
}

/// Words to add to a YAML error, if the text has a no-break space where YAML needs a plain one. The two look the same, and
/// a parser complains of something else. The text begins on `first_line` of its file.
pub fn no_break_space_hint(text: &str, first_line: usize) -> String {
    let is_misplaced = |line: &str| {
        let value = line.split_once(':').map_or("", |(_, value)| value);
        line.trim_start_matches([' ', '-']).starts_with(NO_BREAK_SPACE) || value.starts_with(NO_BREAK_SPACE)
    };
    match text.lines().position(is_misplaced) {
        Some(index) => format!("; line {} has a no-break space, so replace each with a plain one", first_line + index),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_surrounds_the_data_is_removed() {
        for (pasted, data) in [
            ("```yaml\na: 1\n```\n\n", "\na: 1\n"),
            ("# Ours.\r\n// Saved.\r\n{}", "\r\n\r\n{}"),
            ("# Ours.\ra: 1", "\ra: 1"),
            ("a: 1\n---\n\u{feff}a: 2", "a: 1\n---\na: 2"),
            ("a: |\n  # b\n  // c\n  ```\n", "a: |\n  # b\n  // c\n  ```\n"),
        ] {
            assert_eq!(tidy(pasted), data);
        }
    }

    #[test]
    fn a_no_break_space_is_named_unless_it_is_inside_a_value() {
        for text in ["a:\n\u{a0}b: 1", "a:\n  -\u{a0}b", "a: 1\nb:\u{a0}2"] {
            assert!(no_break_space_hint(text, 10).contains("line 11 has a no-break space"), "{text}");
        }
        assert_eq!(no_break_space_hint("a: 1\u{a0}GiB", 1), "");
    }
}
