//! Undoing the compression around a tar stream.

use std::io::{self, BufReader, Cursor, Read};

use crate::formats::archive::Codec;

/// Reads gzip, zstd, xz or bzip2, told by their first bytes; anything else passes unchanged.
pub fn decompress<'a>(mut reader: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut start = Vec::new();
    reader.by_ref().take(10).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(128 << 10, Cursor::new(start.clone()).chain(reader));
    let codec = match start[..] {
        [0x1f, 0x8b, 8, ..] => Codec::Gzip,
        // A zstd stream may open with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Codec::Zstd,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Codec::Xz,
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => Codec::Bzip2,
        _ => return Ok(Box::new(whole)),
    };
    codec.decoder(whole)
}
