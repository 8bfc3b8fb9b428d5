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
pub fn damaged_bytes<'a>(
    samples: &'a [impl AsRef<[u8]>],
    own_scraps: &'a [&str],
    count: u64,
) -> impl Iterator<Item = (u64, Vec<u8>)> + 'a {
    (0..count).map(move |seed| {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut bytes = samples.choose(random).unwrap().as_ref().to_vec();
        for _ in 0..random.random_range(1..4) {
            let copied = bytes[some_range(&bytes, random)].to_vec();
            let scraps: Vec<_> = SCRAPS.iter().chain(own_scraps).map(|it| it.as_bytes()).chain([&copied[..]]).collect();
            bytes.splice(some_range(&bytes, random), scraps.choose(random).unwrap().iter().copied());
        }
        (seed, bytes)
    })
}

/// [`damaged_bytes`], as text.
pub fn damaged<'a>(
    samples: &'a [impl AsRef<[u8]>],
    own_scraps: &'a [&str],
    count: u64,
) -> impl Iterator<Item = (u64, String)> + 'a {
    damaged_bytes(samples, own_scraps, count).map(|(seed, bytes)| (seed, String::from_utf8_lossy(&bytes).into_owned()))
}

fn some_range(bytes: &[u8], random: &mut StdRng) -> std::ops::Range<usize> {
    let start = random.random_range(..=bytes.len());
    start..bytes.len().min(start + random.random_range(..8_usize))
}
