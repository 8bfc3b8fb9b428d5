//! The logs of containers: which to capture, making them safe to store, and finding their failing lines.
//!
//! It does no I/O. It may depend on `muster-api` and `muster-model`.

mod clean;
mod excerpt;
mod mask;
mod scope;
mod signs;
pub mod stored;
mod wanted;

pub use clean::{CleanLog, mask_message};
pub use excerpt::EXCERPT_CHARS;
pub use scope::CaptureScope;
pub use wanted::{WantedLog, stage_of, wanted_logs};
