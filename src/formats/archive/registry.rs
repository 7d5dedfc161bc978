//! Telling what a file is from a few of its bytes.

use std::fmt;
use std::io::{self, Read};

use super::codec::Codec;
use super::span::Span;
use super::{tar, zip};

/// Enough for a tar header.
const HEAD: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Zip,
    Tar,
    Ar,
    Pyc,
    Compressed(Codec),
}

impl Format {
    pub fn of_head(name: &[u8], head: &[u8]) -> Option<Self> {
        // First, because a tar starts with a file name, which can be anything.
        if tar::is_header(head) {
            return Some(Self::Tar);
        }
        Some(match head {
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [0x1f, 0x8b, 8, ..] => Self::Compressed(Codec::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => Self::Compressed(Codec::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Compressed(Codec::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Compressed(Codec::Zstd),
            _ if head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n") => Self::Ar,
            _ if is_pyc(name, head) => Self::Pyc,
            _ => return None,
        })
    }

    /// Also finds a zip behind a script or a program.
    pub fn of(name: &[u8], content: &Span) -> io::Result<Option<Self>> {
        let head = content.read(0, HEAD)?;
        Ok(match Self::of_head(name, &head) {
            None if zip::follows_prefix(&head, content, Self::promised_by(name) == Some(Self::Zip))? => {
                Some(Self::Zip)
            }
            found => found,
        })
    }

    /// Reads the start of a stream, and gives back the whole of it.
    pub fn of_stream<R: Read>(name: &[u8], mut stream: R) -> io::Result<(Option<Self>, impl Read + use<R>)> {
        let mut head = Vec::with_capacity(HEAD as usize);
        stream.by_ref().take(HEAD).read_to_end(&mut head)?;
        Ok((Self::of_head(name, &head), io::Cursor::new(head).chain(stream)))
    }

    /// What the end of a name says that a file is. `.a` says nothing: it may be a linker script.
    pub fn promised_by(name: &[u8]) -> Option<Self> {
        Some(match name.rsplit(|&byte| byte == b'.').next().filter(|last| last.len() < name.len())? {
            b"zip" | b"whl" | b"jar" | b"war" | b"egg" | b"pyz" => Self::Zip,
            b"tar" => Self::Tar,
            b"deb" => Self::Ar,
            b"pyc" => Self::Pyc,
            b"gz" | b"tgz" => Self::Compressed(Codec::Gzip),
            b"bz2" => Self::Compressed(Codec::Bzip2),
            b"xz" => Self::Compressed(Codec::Xz),
            b"zst" => Self::Compressed(Codec::Zstd),
            _ => return None,
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Zip => "zip",
            Self::Tar => "tar",
            Self::Ar => "ar",
            Self::Pyc => "pyc",
            Self::Compressed(Codec::Gzip) => "gz",
            Self::Compressed(Codec::Bzip2) => "bz2",
            Self::Compressed(Codec::Xz) => "xz",
            Self::Compressed(Codec::Zstd) => "zst",
        })
    }
}

/// Where the time is in compiled Python, and where the code starts.
pub fn pyc_layout(head: &[u8]) -> Option<(u64, u64)> {
    let &[low, high, b'\r', b'\n', ..] = head else { return None };
    // 3.3 added the source's size, and 3.7 a word of flags.
    match u16::from_le_bytes([low, high]) {
        62011..=62211 | 3000..3210 => Some((4, 8)),
        3210..3392 => Some((4, 12)),
        3392..4000 => Some((8, 16)),
        _ => None,
    }
}

fn is_pyc(name: &[u8], head: &[u8]) -> bool {
    (name.ends_with(b".pyc") || name.ends_with(b".pyo")) && pyc_layout(head).is_some()
}
