//! Reading text files as people really save them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// The text of a file of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    read_text_from(File::open(path)?, limit)
}

/// Text of at most `limit` bytes, in UTF-8 or UTF-16, with no byte order mark and with plain line feeds.
pub fn read_text_from(source: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(limit.saturating_add(1)).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).collect::<Result<String, _>>().ok()
    };
    // Without a mark, UTF-16 shows by the zero byte of its first character.
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| io::Error::other("it is not text in UTF-8 or UTF-16"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        for text in ["é: 1\nb\n", "\u{feff}é: 1\r\nb\r\n"] {
            let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            for bytes in [text.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
                assert_eq!(read_text_from(&bytes[..], 100).unwrap(), "é: 1\nb\n");
            }
        }
        assert!(read_text_from(&[0xc3, 0x28][..], 100).unwrap_err().to_string().contains("not text"));
        assert!(read_text_from(io::repeat(b'a'), 1 << 20).unwrap_err().to_string().contains("limit of 1 MiB"));
    }
}
