//! Damaged copies of good input, for tests of what must hold for any input.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

/// Pieces that tend to break a parser of any format.
const SCRAPS: [&str; 24] = [
    "",
    "\n",
    "\r",
    "\t",
    " ",
    "\0",
    "\u{1b}",
    "\u{feff}",
    "é",
    "İ",
    "💥",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    ": ",
    ", ",
    ".",
    "%",
    "/",
    "null",
    "-1e999",
    "99999999999999999999",
];

/// For each seed below `count`, the seed and one of the `samples` with a few small parts replaced. A replacement is a
/// usual scrap, one of the format's `own_scraps`, or another part of the sample.
pub fn damaged<'a>(
    samples: &'a [impl AsRef<str>],
    own_scraps: &'a [&str],
    count: u64,
) -> impl Iterator<Item = (u64, String)> + 'a {
    (0..count).map(move |seed| {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut text = samples.choose(random).unwrap().as_ref().to_owned();
        for _ in 0..random.random_range(1..4) {
            let copied = text[some_range(&text, random)].to_owned();
            let scraps = [&SCRAPS[..], own_scraps, &[&copied]].concat();
            text.replace_range(some_range(&text, random), scraps.choose(random).unwrap());
        }
        (seed, text)
    })
}

fn some_range(text: &str, random: &mut StdRng) -> std::ops::Range<usize> {
    let start = text.floor_char_boundary(random.random_range(..=text.len()));
    start..text.floor_char_boundary(start + random.random_range(..8_usize))
}
