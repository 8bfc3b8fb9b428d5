//! The libFuzzer target for `src/areas/routes.rs`.

#![no_main]

use muster_fuzz::areas::routes::AREA;

libfuzzer_sys::fuzz_target!(init: AREA.write_seeds(), |input: &[u8]| AREA.fuzz(input));
