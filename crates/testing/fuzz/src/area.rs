//! One kind of input, and the two ways to try it.

use std::{fs, panic};

use crate::growth;

/// One kind of input.
pub struct Area {
    /// Good inputs to start from.
    pub(crate) samples: fn() -> Vec<Vec<u8>>,
    /// Pieces of the format that random changes would seldom make.
    pub(crate) words: &'static [&'static str],
    /// Panics unless every property holds for an input. Returns whether Muster accepted the input.
    pub(crate) check: fn(&[u8]) -> bool,
}

impl Area {
    /// Checks the samples, and `count` damaged copies. Returns how many of those Muster accepted.
    pub fn check_damaged(&self, count: u64) -> usize {
        let samples = (self.samples)();
        for sample in &samples {
            assert!((self.check)(sample), "a sample is refused: {}", sample.escape_ascii());
        }
        let is_accepted = |(seed, input): &(u64, Vec<u8>)| {
            panic::catch_unwind(|| (self.check)(input))
                .unwrap_or_else(|_| panic!("seed {seed} fails: {}", input.escape_ascii()))
        };
        muster_testkit::damaged_bytes(&samples, self.words, count).filter(is_accepted).count()
    }

    /// Writes the samples to `corpus` and the words to `words.dict`, in the current folder, for libFuzzer.
    pub fn write_seeds(&self) {
        fs::create_dir_all("corpus").unwrap();
        for (number, sample) in (self.samples)().iter().enumerate() {
            fs::write(format!("corpus/sample-{number}"), sample).unwrap();
        }
        let escaped = |word: &str| word.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
        let lines: Vec<_> = self.words.iter().map(|word| format!("\"{}\"\n", escaped(word))).collect();
        fs::write("words.dict", lines.concat()).unwrap();
    }

    /// Checks one of libFuzzer's inputs, and now and then how its cost grows.
    pub fn fuzz(&self, input: &[u8]) {
        (self.check)(input);
        growth::check_now_and_then(input, self.words, self.check);
    }
}

/// Samples that are text.
pub(crate) fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|sample| sample.as_bytes().to_vec()).collect()
}

/// Panics if `text` has a control character other than those that are `allowed`.
#[track_caller]
pub(crate) fn assert_no_controls(text: &str, allowed: &[char]) {
    assert!(!text.contains(|c: char| c.is_control() && !allowed.contains(&c)), "a control character is in {text:?}");
}
