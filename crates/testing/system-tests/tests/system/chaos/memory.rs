//! The resident memory of each process, over its life.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    time::{Duration, Instant},
};

/// A shorter life is all warm-up: code is still being paged in, and buffers are still filling.
pub const LEAK_WINDOW: Duration = Duration::from_secs(600);
/// For any process at any time.
const MOST_MIB: f64 = 256.0;

struct ProcessSamples {
    service: &'static str,
    began: Instant,
    /// Its age, and MiB.
    samples: Vec<(Duration, f64)>,
}

impl ProcessSamples {
    fn length(&self) -> Duration {
        self.samples.last().map_or(Duration::ZERO, |(age, _)| *age)
    }

    /// The median of each quarter of its samples.
    fn quarters(&self) -> [f64; 4] {
        std::array::from_fn(|quarter| {
            let [start, end] = [quarter, quarter + 1].map(|bound| self.samples.len() * bound / 4);
            let mut sizes: Vec<_> = self.samples[start..end].iter().map(|(_, size)| *size).collect();
            sizes.sort_by(f64::total_cmp);
            sizes.get(sizes.len() / 2).copied().unwrap_or(f64::NAN)
        })
    }
}

#[derive(Default)]
pub struct Memory {
    processes: BTreeMap<u32, ProcessSamples>,
    /// The process ids for the next sample.
    included: Vec<String>,
}

impl Memory {
    /// Has the next sample include a process.
    pub fn include(&mut self, service: &'static str, id: u32) {
        self.processes.entry(id).or_insert_with(|| ProcessSamples {
            service,
            began: Instant::now(),
            samples: Vec::new(),
        });
        self.included.push(id.to_string());
    }

    pub fn sample(&mut self) {
        let ids = std::mem::take(&mut self.included).join(",");
        let output = Command::new("ps").args(["-o", "pid=", "-o", "rss=", "-p", &ids]).output().unwrap();
        let numbers = String::from_utf8(output.stdout).unwrap();
        let numbers: Vec<u32> = numbers.split_whitespace().map(|number| number.parse().unwrap()).collect();
        for [id, kib] in numbers.as_chunks().0 {
            let process = self.processes.get_mut(id).unwrap();
            process.samples.push((process.began.elapsed(), f64::from(*kib) / 1024.0));
        }
    }

    /// Prints the longest life of each service, and returns what is wrong. That life must have lasted `at_least`.
    pub fn check(&self, at_least: Duration) -> Vec<String> {
        let mut problems = Vec::new();
        let services: BTreeSet<_> = self.processes.values().map(|process| process.service).collect();
        for service in services {
            let processes = || self.processes.values().filter(|process| process.service == service);
            let peak = processes().flat_map(|process| &process.samples).map(|(_, size)| *size).fold(0.0, f64::max);
            let longest = processes().max_by_key(|process| process.length()).unwrap();
            let (length, quarters @ [_, second, _, last]) = (longest.length(), longest.quarters());
            let figures =
                format!("{service}: peak {peak:.1} MiB; {quarters:.1?} MiB by quarter of a life of {length:.0?}");
            println!("{figures}");
            if peak > MOST_MIB || length < at_least || (length >= LEAK_WINDOW && last > second * 1.1) {
                problems.push(format!("memory is not shown to be flat: {figures}"));
            }
        }
        problems
    }
}
