//! The one-time code by which `muster ui` knows its user's browser from the other programs on the machine.

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::params::Params;

pub(crate) const CODE_PATH: &str = "/sign-in/code";

pub(crate) struct OneTimeCode {
    /// `None` once it has been used.
    code: Mutex<Option<String>>,
    /// What the browser gets in exchange, as its cookie.
    secret: String,
}

impl OneTimeCode {
    pub fn new() -> Self {
        let random = || Uuid::new_v4().simple().to_string();
        Self { code: Mutex::new(Some(random())), secret: random() }
    }

    /// The path that uses the code, and then leads to `next`.
    pub fn path(&self, next: &str) -> String {
        let code = self.code.lock().clone().unwrap_or_default();
        Params::default().with("code", code).with("next", if next == "/" { "" } else { next }).link(CODE_PATH)
    }

    /// Uses the code up, and returns the secret.
    pub(crate) fn redeem(&self, given: &str) -> Option<&str> {
        self.code.lock().take_if(|code| are_equal(code, given)).map(|_| self.secret.as_str())
    }

    /// Whether a cookie shows that its browser brought the code.
    pub fn has_admitted(&self, cookie: Option<&str>) -> bool {
        cookie.is_some_and(|cookie| are_equal(cookie, &self.secret))
    }
}

/// Compares digests, so that the time it takes says nothing of a secret.
pub(crate) fn are_equal(one: &str, other: &str) -> bool {
    Sha256::digest(one) == Sha256::digest(other)
}
