//! Reading a file that a person saved, as text.

use std::{
    borrow::Cow,
    io::{self, Read},
};

/// The text in `source`, which may hold at most `limit` bytes.
pub fn read(source: impl Read, limit: u64) -> io::Result<String> {
    let bytes = read_bytes(source, limit)?;
    let (text, is_clean) = decode(&bytes);
    if is_clean { Ok(text.into_owned()) } else { Err(io::Error::other(NOT_TEXT)) }
}

/// The bytes in `source`, which may hold at most `limit`.
pub fn read_bytes(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// Reads bytes as UTF-8, or as UTF-16 if a byte order mark says so. The flag is false if some bytes were not text.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // YAML and JSON never hold NUL. UTF-16 with no byte order mark does, when it is read as UTF-8.
    let is_clean = !is_malformed && !text.contains('\0');
    (text, is_clean)
}

/// Why a file cannot be read as text.
pub const NOT_TEXT: &str = "it is not text in UTF-8, or in UTF-16 with a byte order mark (BOM); save it as UTF-8";

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| text.encode_utf16().flat_map(bytes).collect())
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        let [little, big] = utf16("\u{feff}é: 1\n");
        for bytes in ["é: 1\n".into(), "\u{feff}é: 1\n".into(), little, big] {
            assert_eq!(read(&bytes[..], 100).unwrap(), "é: 1\n");
        }
    }

    #[test]
    fn other_bytes_are_refused_with_the_fix() {
        let [little, big] = utf16("a: 1\n");
        for bytes in [little, big, vec![0xc3, 0x28]] {
            assert!(read(&bytes[..], 100).unwrap_err().to_string().contains("byte order mark"));
        }
        assert!(read(io::repeat(b'a'), 1 << 20).unwrap_err().to_string().contains("limit of 1 MiB"));
    }
}
