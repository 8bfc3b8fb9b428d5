//! Where the program under test is.

/// The `muster` that is tested: the one that Cargo built, or the one that `MUSTER_TEST_BINARY` names.
pub fn binary() -> String {
    std::env::var("MUSTER_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_muster-under-test").to_owned())
}
