//! The table of figures, printed a row at a time as Markdown.

use std::{fmt, time::Duration};

/// A number and its unit.
#[derive(Clone, Copy)]
pub struct Figure(pub f64, pub &'static str);

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self(time.as_secs_f64() * 1000.0, "ms")
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            number if number >= 100.0 || number.fract() == 0.0 => 0,
            number if number >= 10.0 => 1,
            _ => 2,
        };
        write!(f, "{}", format!("{:.decimals$} {}", self.0, self.1).trim_end())
    }
}

/// What a figure should be, or its ratio if it has a baseline.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// It is only for information.
    None,
}

pub struct Report {
    missed: usize,
}

impl Report {
    pub fn begin() -> Self {
        println!("| work | Muster | baseline | ratio | target |\n|---|---|---|---|---|");
        Self { missed: 0 }
    }

    pub fn all_met(&self) -> bool {
        self.missed == 0
    }

    pub fn figure(&mut self, work: &str, figure: impl Into<Figure>, target: Target) {
        let figure = figure.into();
        println!("| {work} | {figure} | | | {} |", self.compare(figure, target));
    }

    pub fn ratio<F: Into<Figure>>(&mut self, work: &str, figure: F, (name, baseline): (&str, F), target: Target) {
        let (figure, baseline) = (figure.into(), baseline.into());
        let ratio = Figure(figure.0 / baseline.0, "");
        println!("| {work} | {figure} | {name}: {baseline} | {ratio} | {} |", self.compare(ratio, target));
    }

    fn compare(&mut self, Figure(number, unit): Figure, target: Target) -> String {
        let (words, bound, is_met) = match target {
            Target::AtLeast(bound) => ("at least", bound, number >= bound),
            Target::AtMost(bound) => ("at most", bound, number <= bound),
            Target::None => return String::new(),
        };
        self.missed += usize::from(!is_met);
        format!("{words} {}: {}", Figure(bound, unit), if is_met { "met" } else { "**missed**" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_on_the_wrong_side_of_its_bound_or_with_no_value_is_a_miss() {
        for (number, target, is_met) in [
            (8.0, Target::AtLeast(8.0), true),
            (7.9, Target::AtLeast(8.0), false),
            (4.1, Target::AtMost(4.0), false),
            (f64::NAN, Target::AtMost(4.0), false),
        ] {
            let mut report = Report { missed: 0 };
            let verdict = report.compare(Figure(number, ""), target);
            assert_eq!((report.all_met(), verdict.ends_with("met")), (is_met, is_met), "{number}");
        }
    }
}
