//! The libFuzzer target for `src/areas/tokens.rs`.

#![no_main]

use muster_fuzz::areas::tokens::AREA;

libfuzzer_sys::fuzz_target!(init: AREA.write_seeds(), |input: &[u8]| AREA.fuzz(input));
