//! The libFuzzer target for `src/areas/dumps.rs`.

#![no_main]

use muster_fuzz::areas::dumps::AREA;

libfuzzer_sys::fuzz_target!(init: AREA.write_seeds(), |input: &[u8]| AREA.fuzz(input));
