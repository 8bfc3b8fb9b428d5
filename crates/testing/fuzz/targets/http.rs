//! The libFuzzer target for `src/areas/http.rs`.

#![no_main]

use muster_fuzz::areas::http::AREA;

libfuzzer_sys::fuzz_target!(init: AREA.write_seeds(), |input: &[u8]| AREA.fuzz(input));
