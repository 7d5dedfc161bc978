//! The list of formats, and telling which of them a file has.

use std::io::{self, Read};

use super::handler::Handler;
use super::{Codec, Span, ar, cpio, pyc, tar, zip};

/// The first that recognises a file has it. Tar leads, since it starts with a name, which can be anything.
///
/// Rewriting a format that was left alone before changes the bytes of outputs, so it needs a new
/// `contract::Versions::normalize`.
const FORMATS: &[Format] = &[
    Format { name: "tar", extensions: &["tar"], handler: &tar::Tar },
    Format { name: "zip", extensions: &["zip", "whl", "jar", "war", "egg", "pyz"], handler: &zip::Zip },
    Format { name: "gz", extensions: &["gz", "tgz"], handler: &Codec::Gzip },
    Format { name: "bz2", extensions: &["bz2"], handler: &Codec::Bzip2 },
    Format { name: "xz", extensions: &["xz"], handler: &Codec::Xz },
    Format { name: "zst", extensions: &["zst"], handler: &Codec::Zstd },
    // Not `a`: such a file may be a linker script.
    Format { name: "ar", extensions: &["deb"], handler: &ar::Ar },
    // Not `cpio`: such a file may be in the binary format.
    Format { name: "cpio", extensions: &[], handler: &cpio::Cpio },
    Format { name: "pyc", extensions: &["pyc"], handler: &pyc::Pyc },
];

/// How many bytes are read to recognise a format: enough for a tar header.
const HEAD: u64 = 512;

#[derive(Clone, Copy)]
pub struct Format {
    /// What reports and notices call it.
    pub name: &'static str,
    /// An output with one of these extensions gets a notice if its bytes are of no known format.
    extensions: &'static [&'static str],
    pub handler: &'static dyn Handler,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Format {
    pub fn of_head(name: &[u8], head: &[u8]) -> Option<Self> {
        FORMATS.iter().copied().find(|format| format.handler.recognizes(name, head))
    }

    /// Like `of_head`, but also finds a zip that is appended to a script or a program.
    pub fn of(name: &[u8], content: &Span) -> io::Result<Option<Self>> {
        let (head, zip) = (content.read(0, HEAD)?, Self::of_extension(b".zip"));
        Ok(match Self::of_head(name, &head) {
            None if zip::follows_prefix(&head, content, Self::of_extension(name) == zip)? => zip,
            found => found,
        })
    }

    /// Reads the start of a stream, and gives back the whole of it.
    pub fn of_stream<R: Read>(name: &[u8], mut stream: R) -> io::Result<(Option<Self>, impl Read + use<R>)> {
        let mut head = Vec::with_capacity(HEAD as usize);
        stream.by_ref().take(HEAD).read_to_end(&mut head)?;
        Ok((Self::of_head(name, &head), io::Cursor::new(head).chain(stream)))
    }

    /// The format that a file of this name should have.
    pub fn of_extension(name: &[u8]) -> Option<Self> {
        let extension = str::from_utf8(&name[memchr::memrchr(b'.', name)? + 1..]).ok()?;
        FORMATS.iter().copied().find(|format| format.extensions.contains(&extension))
    }
}
