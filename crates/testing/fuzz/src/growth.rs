//! Finding inputs whose cost grows faster than their size.
//!
//! A fuzzer's inputs are too small to show that. So a part is repeated inside an input, to a small size and to a large one,
//! and the two times are compared. The seeded tests leave this out, since times vary from run to run.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const SMALL_BYTES: usize = 32 << 10;
const LARGE_BYTES: usize = 8 * SMALL_BYTES;
/// Linear cost gives a ratio of 8, and quadratic cost gives 64.
const WORST_RATIO: i64 = 28;
/// A shorter time is mostly noise.
const SHORTEST_MICROS: i64 = 10_000;
/// The fuzzer works this many times as long as a measurement took, before the next one.
const PAUSE_FACTOR: i64 = 3;

static NEXT_TURN: AtomicI64 = AtomicI64::new(0);

/// Panics if `check` is far slower than linear on `input`. The first call always measures, so a finding can be replayed.
pub(crate) fn check_now_and_then(input: &[u8], words: &[&str], check: fn(&[u8]) -> bool) {
    let began = cpu_micros();
    if input.is_empty() || began < NEXT_TURN.load(Relaxed) {
        return;
    }
    let (before, part, after) = split(input, words);
    let micros_at = |bytes: usize| {
        let stretched = [before, &part.repeat(bytes / part.len()), after].concat();
        let start = cpu_micros();
        check(&stretched);
        cpu_micros() - start
    };
    let is_too_slow = || micros_at(SMALL_BYTES).max(SHORTEST_MICROS) * WORST_RATIO < micros_at(LARGE_BYTES);
    let is_confirmed = (0..2).all(|_| is_too_slow());
    assert!(!is_confirmed, "the cost is worse than linear when this is repeated: {}", part.escape_ascii());
    let ended = cpu_micros();
    NEXT_TURN.store(ended + (ended - began) * PAUSE_FACTOR, Relaxed);
}

/// What comes before the part to repeat, the part, and what comes after it. The part is a piece of the input or a few of the
/// `words`, and is never empty. The choice depends only on the input.
fn split<'a>(input: &'a [u8], words: &[&str]) -> (&'a [u8], Vec<u8>, &'a [u8]) {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let mut random = StdRng::seed_from_u64(hasher.finish());
    let (before, after) = input.split_at(random.random_range(..input.len()));
    let part = if random.random() {
        let longest = after.len().min(1 << random.random_range(2..=10));
        after[..random.random_range(1..=longest)].to_vec()
    } else {
        let count = random.random_range(1..=4);
        words.sample(&mut random, count).flat_map(|word| word.bytes()).collect()
    };
    (before, part, after)
}

/// The processor time that this process has used. Other programs on the machine do not add to it.
fn cpu_micros() -> i64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds()
}
