//! Hashing values that may be secret, so that only a change of them shows.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The first 64 bits of an HMAC.
pub(crate) fn keyed_hash(key: &[u8], bytes: &[u8]) -> u64 {
    // An HMAC takes a key of any length, so this cannot fail.
    let Ok(mac) = Hmac::<Sha256>::new_from_slice(key) else { return 0 };
    mac.chain_update(bytes).finalize().into_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
}
