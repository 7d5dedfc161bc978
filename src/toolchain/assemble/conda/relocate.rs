//! Rewriting the prefix that a file was built for, in a stream.

use std::io::{self, Read, Write};

use super::package::Placeholder;

const CHUNK: u64 = 1 << 20;

/// Replaces the placeholder with `prefix`. In a binary file no offset may move, so each C string is padded
/// with NULs to its old length, and `prefix` must be no longer than the placeholder.
pub fn relocate(mut from: impl Read, to: impl Write, old: &Placeholder, prefix: &str) -> io::Result<()> {
    let finder = memchr::memmem::Finder::new(&old.text);
    let mut to = Padding { inner: io::BufWriter::new(to), pending: 0 };
    let mut buffer = Vec::new();
    loop {
        let ended = from.by_ref().take(CHUNK).read_to_end(&mut buffer)? == 0;
        let mut done = 0;
        for start in finder.find_iter(&buffer) {
            to.write(&buffer[done..start])?;
            to.write(prefix.as_bytes())?;
            to.pending += if old.binary { (old.text.len() - prefix.len()) as u64 } else { 0 };
            done = start + old.text.len();
        }
        // The end of the buffer may be the start of a placeholder.
        let held = if ended { 0 } else { old.text.len() - 1 };
        let end = buffer.len().saturating_sub(held).max(done);
        to.write(&buffer[done..end])?;
        buffer.drain(..end);
        if ended {
            to.pad()?;
            return to.inner.flush();
        }
    }
}

struct Padding<W> {
    inner: W,
    /// The NULs to add where the current string ends.
    pending: u64,
}

impl<W: Write> Padding<W> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.pending > 0
            && let Some(end) = memchr::memchr(0, bytes)
        {
            self.inner.write_all(&bytes[..end])?;
            self.pad()?;
            bytes = &bytes[end..];
        }
        self.inner.write_all(bytes)
    }

    fn pad(&mut self) -> io::Result<()> {
        io::copy(&mut io::repeat(0).take(std::mem::take(&mut self.pending)), &mut self.inner).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relocated(text: &str, binary: bool) -> String {
        let mut bytes = Vec::new();
        relocate(text.as_bytes(), &mut bytes, &Placeholder { text: "/build".into(), binary }, "/opt")
            .unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn text_shrinks_and_binary_strings_are_padded_at_their_end() {
        assert_eq!(relocated("/build/a:/build/b\n/buil", false), "/opt/a:/opt/b\n/buil");
        assert_eq!(relocated("x\0/build/a:/build/b\0y/build", true), "x\0/opt/a:/opt/b\0\0\0\0\0y/opt\0\0");
    }

    #[test]
    fn a_placeholder_is_found_across_chunks() {
        for before in CHUNK - 12..CHUNK + 2 {
            let filler = "-".repeat(before as usize);
            assert!(relocated(&format!("{filler}/build/lib\0z"), true) == format!("{filler}/opt/lib\0\0\0z"));
        }
    }
}
