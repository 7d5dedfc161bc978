//! SHA-256 digests, and streams that hash what passes through them.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;
use std::sync::mpsc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

/// Written as `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

/// Some bytes, named by content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(super::json::compact(value))
    }

    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The 64 hex digits, in ASCII.
    pub fn digits(&self) -> [u8; 64] {
        // Arithmetic and no table, which compiles to a few vector instructions.
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let mut digits = [0; 64];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(self.0) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        digits
    }

    pub fn hex(&self) -> String {
        str::from_utf8(&self.digits()).expect("hex digits are ASCII").to_owned()
    }

    /// The first 12 digits, for messages.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), size: bytes.len() as u64 }
    }

    /// Hashes all of `reader`.
    pub fn read(reader: impl Read) -> io::Result<Self> {
        Self::copy(reader, io::sink())
    }

    /// Like `read`, for about `size` bytes. If they are many, a second thread reads while this one hashes.
    pub fn read_sized(mut reader: impl Read + Send, size: u64) -> io::Result<Self> {
        if size < 32 << 20 {
            return Self::read(reader);
        }
        let ((filled, ready), (spent, spare)) = (mpsc::channel(), mpsc::channel());
        (0..3).for_each(|_| drop(spent.send(vec![0; 256 << 10])));
        std::thread::scope(move |scope| {
            scope.spawn(move || {
                spare.iter().try_for_each(|mut buffer| filled.send((reader.read(&mut buffer), buffer)).ok())
            });
            // Moved here, so that a return hangs up on the reader before the scope waits for it.
            let (spent, mut hashing) = (spent, Hashing::new(()));
            for (count, buffer) in ready {
                match count {
                    Ok(0) => break,
                    Ok(count) => _ = hashing.passed(&buffer[..count]),
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    Err(cause) => return Err(cause),
                }
                drop(spent.send(buffer));
            }
            Ok(hashing.finish().1)
        })
    }

    /// Copies all of `reader` to `writer`, and names the bytes that were written.
    pub fn copy(reader: impl Read, writer: impl Write) -> io::Result<Self> {
        let mut writer = Hashing::new(writer);
        io::copy(&mut io::BufReader::with_capacity(128 << 10, reader), &mut writer)?;
        writer.flush()?;
        Ok(writer.finish().1)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sha256:")?;
        f.write_str(str::from_utf8(&self.digits()).expect("hex digits are ASCII"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a SHA-256 digest, which has 64 hex digits")]
pub struct BadDigest {
    text: String,
}

/// The `sha256:` prefix is optional, since `sha256sum` prints none.
impl FromStr for Digest {
    type Err = BadDigest;

    fn from_str(text: &str) -> Result<Self, BadDigest> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:").unwrap_or(text), &mut bytes)
            .map_err(|_| BadDigest { text: text.to_owned() })?;
        Ok(Self(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A reader or writer that hashes the bytes that pass through it.
pub struct Hashing<T> {
    inner: T,
    hasher: Sha256,
    size: u64,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hasher: Sha256::new(), size: 0 }
    }

    pub fn finish(self) -> (T, Blob) {
        (self.inner, Blob { digest: Digest(self.hasher.finalize().into()), size: self.size })
    }

    fn passed(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        bytes.len()
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        Ok(self.passed(&buffer[..count]))
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        Ok(self.passed(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_ahead_gives_the_same_hash_or_the_readers_error() {
        let bytes: Vec<u8> = (0..500_001u32).flat_map(u32::to_le_bytes).collect();
        let (start, end) = bytes.split_at(7);
        assert_eq!(Blob::read_sized(start.chain(end), u64::MAX).unwrap(), Blob::of(&bytes));
        let folder = std::fs::File::open("/").unwrap();
        assert!(Blob::read_sized(end.chain(folder), u64::MAX).is_err());
    }
}
