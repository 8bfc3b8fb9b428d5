//! The ways in which a browser gets in: through an identity provider, with a pasted token, or with a one-time code.

mod code;
mod cookies;
mod provider;

pub use self::cookies::{Cookies, can_hold};
pub(crate) use self::{
    code::{CODE_PATH, OneTimeCode, are_equal},
    provider::{CALLBACK_PATH, Provider},
};
