//! The libFuzzer target for `src/areas/filters.rs`.

#![no_main]

use muster_fuzz::areas::filters::AREA;

libfuzzer_sys::fuzz_target!(init: AREA.write_seeds(), |input: &[u8]| AREA.fuzz(input));
