//! The `muster` command, as the system tests run it.
//!
//! Cargo rebuilds only a package's own binaries for its tests. With this one, a test never runs an old build.

fn main() -> std::process::ExitCode {
    muster::main()
}
