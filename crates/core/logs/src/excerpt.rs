//! Choosing the lines of a log that show why it failed.
//!
//! Each line that has a [`Sign`] of failure gets a weight, which spreads to the lines around it. The end of the log has
//! a weight too. The lines with the most weight for their length are kept. No rule knows any one CI system.

use std::collections::{BTreeSet, HashSet};

use crate::signs::{self, Sign};

/// The most characters in an excerpt.
pub const EXCERPT_CHARS: usize = 7000;
/// Stands between two passages.
const GAP: &str = "…\n";

/// The share of an error's weight that each next line keeps. A stack trace or a diff follows its error.
const KEPT_AFTER_ERROR: f32 = 0.95;
/// The share that each line before an error keeps.
const KEPT_BEFORE_ERROR: f32 = 0.6;
/// The share that each line before a command's exit keeps.
const KEPT_BEFORE_EXIT: f32 = 0.95;
/// The share that each line before the end of the log keeps.
const KEPT_BEFORE_END: f32 = 0.985;
/// Weight below this counts as none. Arithmetic on far smaller floats is slow.
const NEGLIGIBLE: f32 = 1e-6;

pub(crate) fn excerpt(log: &str, chars: usize, line_count: usize) -> String {
    // A long line is cut, so that one line cannot fill the excerpt.
    let shorten = |line| shorten(line, chars / 3);
    let mut lines: Vec<&str> = log.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(shorten).collect();
    lines.dedup();
    let signs = weigh_signs(&lines);
    let mut weights = weigh(&signs);
    // The clearest error is shown however much output came after it.
    let errors = (0..lines.len()).filter(|line| signs[*line].is_clear_error);
    if let Some(clearest) = errors.max_by(|a, b| signs[*a].error.total_cmp(&signs[*b].error)) {
        weights[clearest] = f32::MAX;
    }
    let kept = choose(&lines, &weights, chars, line_count);

    let mut passages: Vec<&[usize]> = kept.chunk_by(|line, next| line + 1 == *next).collect();
    let peak = |passage: &[usize]| passage.iter().map(|line| weights[*line]).fold(0.0, f32::max);
    passages.sort_by(|a, b| peak(b).total_cmp(&peak(a)));
    let text_of = |passage: &&[usize]| passage.iter().flat_map(|line| [lines[*line], "\n"]).collect::<String>();
    passages.iter().map(text_of).collect::<Vec<_>>().join(GAP)
}

fn shorten(line: &str, bytes: usize) -> &str {
    &line[..line.floor_char_boundary(bytes)]
}

/// How likely each line is to be part of the failure.
fn weigh(signs: &[SignWeight]) -> Vec<f32> {
    let fade = |weight: f32, kept: f32| if weight < NEGLIGIBLE { 0.0 } else { weight * kept };
    // Errors that stand together count for more than one error, but for less than their sum.
    let combine = |a: f32, b: f32| a.max(b) + 0.3 * a.min(b);

    let mut weights = Vec::with_capacity(signs.len());
    let mut from_above = 0.0;
    for sign in signs {
        from_above = combine(fade(from_above, KEPT_AFTER_ERROR), sign.error);
        weights.push(from_above);
    }
    let (mut from_below, mut from_exit, mut from_end) = (0.0, 0.0, 1.0);
    for (weight, sign) in weights.iter_mut().zip(signs).rev() {
        from_below = combine(fade(from_below, KEPT_BEFORE_ERROR), sign.error);
        from_exit = fade(from_exit, KEPT_BEFORE_EXIT).max(sign.exit);
        from_end = fade(from_end, KEPT_BEFORE_END);
        *weight = weight.max(from_below) + from_exit + from_end;
    }
    weights
}

/// The weight that a line has by its own words.
#[derive(Clone, Copy, Default)]
struct SignWeight {
    error: f32,
    exit: f32,
    is_clear_error: bool,
}

fn weigh_signs(lines: &[&str]) -> Vec<SignWeight> {
    let shapes: Vec<u16> = lines.iter().map(|line| shape(line)).collect();
    let mut repeats = vec![0.0_f32; 1 << u16::BITS];
    shapes.iter().for_each(|shape| repeats[usize::from(*shape)] += 1.0);

    let weigh = |(index, (line, shape)): (usize, (&&str, u16))| {
        let (error, exit) = match signs::of(line) {
            Sign::None => return SignWeight::default(),
            Sign::Weak => (0.15, 0.0),
            Sign::Error => (1.0, 0.0),
            Sign::Strong => (2.0, 0.0),
            Sign::Exit => (0.0, 1.0),
        };
        // A line that the log often repeats is noise, and a run usually ends soon after its failure.
        let distance_to_end = 1.0 + (lines.len() - index) as f32 / 100.0;
        let discount = (repeats[usize::from(shape)] * distance_to_end).sqrt();
        SignWeight { error: error / discount, exit: exit / discount, is_clear_error: error >= 1.0 }
    };
    lines.iter().zip(shapes).enumerate().map(weigh).collect()
}

/// A hash of a line's first letters. Lines that differ only in times, counts or their ends have the same shape.
fn shape(line: &str) -> u16 {
    let letters = line.bytes().filter(u8::is_ascii_alphabetic).take(16);
    letters.fold(0, |hash, letter| hash.wrapping_mul(31).wrapping_add(letter.into()))
}

/// The indexes of the lines that fit in the excerpt, in order.
fn choose(lines: &[&str], weights: &[f32], mut room: usize, line_count: usize) -> Vec<usize> {
    if lines.len() <= line_count && lines.iter().map(|line| line.len() + 1).sum::<usize>() <= room {
        return (0..lines.len()).collect();
    }
    // A line of this length is worth half as much as an empty one. Longer lines are shown only once.
    const SHORT_LINE: usize = 40;
    let worth = |line: usize| weights[line] / (lines[line].len() + SHORT_LINE) as f32;
    let mut candidates: Vec<(f32, usize)> =
        (0..lines.len()).filter(|line| weights[*line] > 0.0).map(|line| (worth(line), line)).collect();
    let best_first = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1));
    // More lines than this never fit, so the rest need no sorting.
    let most_lines = room / 2;
    if candidates.len() > most_lines {
        candidates.select_nth_unstable_by(most_lines, best_first);
        candidates.truncate(most_lines);
    }
    candidates.sort_unstable_by(best_first);

    let mut kept = BTreeSet::new();
    let mut shown = HashSet::new();
    for (_, index) in candidates {
        let line = lines[index];
        let starts_passage = !kept.contains(&(index + 1)) && !kept.contains(&index.wrapping_sub(1));
        let chars = line.chars().count() + 1 + if starts_passage { GAP.chars().count() } else { 0 };
        if chars <= room && kept.len() < line_count && (line.len() < SHORT_LINE || shown.insert(line)) {
            room -= chars;
            kept.insert(index);
        }
    }
    kept.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(log: &str) -> String {
        super::excerpt(log, EXCERPT_CHARS, usize::MAX)
    }

    fn filler(lines: usize) -> String {
        (0..lines).map(|number| format!("uploading artifact number {number} to the cache\n")).collect()
    }

    #[test]
    fn a_failure_far_from_the_end_comes_first_with_its_stack() {
        let failure = "Traceback (most recent call last):\n  File \"app.py\", line 3\nKeyError: 'user'\n";
        let found = excerpt(&[&filler(5000), failure, &filler(500)].concat());
        assert!(found.split(GAP).next().unwrap().contains(failure), "{found}");
    }

    #[test]
    fn a_short_excerpt_leads_with_the_only_error_however_much_followed_it() {
        for after in [filler(5000), "compiling\n".repeat(5000), (0..5000).map(|number| format!("{number}\n")).collect()]
        {
            let found = super::excerpt(&["error: undefined symbol\n", &after].concat(), 1500, 20);
            assert!(found.starts_with("error: undefined symbol\n") && found.lines().count() <= 22, "{found}");
        }
    }

    #[test]
    fn a_rare_error_beats_one_that_is_repeated() {
        let noise: String = (0..2000).map(|number| format!("error: retrying download {number}\n")).collect();
        assert!(excerpt(&["error: disk is corrupt\n", &noise].concat()).contains("disk is corrupt"));
    }

    #[test]
    fn a_short_log_is_shown_whole_and_in_order() {
        assert_eq!(excerpt("one\n\nerror: two\nthree"), "one\nerror: two\nthree\n");
        assert_eq!(excerpt(""), "");
    }

    #[test]
    fn no_log_gives_more_than_the_limit() {
        for log in ["é".repeat(100_000), "a\nb\n".repeat(50_000), "error\nfine\n\n".repeat(9000), filler(9000)] {
            let chars = excerpt(&log).chars().count();
            assert!((1..=EXCERPT_CHARS).contains(&chars), "{chars}");
        }
    }
}
