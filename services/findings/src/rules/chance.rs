//! How likely a pattern is by chance alone, and that in words.

use statrs::{
    distribution::{Binomial, DiscreteCDF},
    stats_tests::{
        Alternative,
        mannwhitneyu::{MannWhitneyUMethod, mannwhitneyu},
    },
};

/// The chance of `hits` or more in `tries`, if each try hits at `rate`. This is the exact binomial test.
///
/// If the tries have different rates, give their mean. The answer is then too high, if anything (Hoeffding, 1956).
pub(super) fn of_at_least(hits: usize, tries: usize, rate: f64) -> f64 {
    let (Some(fewer), Ok(binomial)) = (hits.checked_sub(1), Binomial::new(rate, tries as u64)) else { return 1.0 };
    binomial.sf(fewer as u64)
}

/// The chance that `later` is this much larger than `earlier`, if both are of one distribution. This is the
/// Mann-Whitney test, which looks only at ranks, so one very slow run counts for little.
pub(super) fn of_rise(earlier: &[u32], later: &[u32]) -> f64 {
    let method = MannWhitneyUMethod::AsymptoticInclContinuityCorrection;
    mannwhitneyu(later, earlier, method, Alternative::Greater).map_or(1.0, |(_, chance)| chance)
}

/// A sentence for a chance that is under 1 in 1,000.
pub(super) fn in_words(chance: f64) -> String {
    let bounds = [(1e-6, "a million"), (1e-5, "100,000"), (1e-4, "10,000"), (1e-3, "1,000"), (1e-2, "100")];
    match bounds.iter().find(|(bound, _)| chance < *bound) {
        Some((_, times)) => format!(" Chance alone does that less than once in {times} times."),
        None => String::new(),
    }
}
