//! Reasons as types. Records and observations store a reason as text, and rules compare that text with an enum.

/// Lets the variants of an enum be compared with stored text, as in `build.reason == Reason::Evicted`.
///
/// The enum must derive `strum::IntoStaticStr`.
#[macro_export]
macro_rules! compare_with_text {
    ($reason:ty) => {
        impl PartialEq<$reason> for str {
            fn eq(&self, reason: &$reason) -> bool {
                self == <&str>::from(reason)
            }
        }

        impl PartialEq<$reason> for String {
            fn eq(&self, reason: &$reason) -> bool {
                self == <&str>::from(reason)
            }
        }
    };
}

/// The reasons that every kind of tracked record can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
pub enum TrackingReason {
    /// Muster was told to stop tracking the record's object.
    OutOfScope,
}

compare_with_text!(TrackingReason);
