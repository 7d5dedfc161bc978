//! Finding whatever looks like a checksum in a stream of bytes, and computing checksums to compare.

use std::io::{self, Read};
use std::{fmt, str};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::digest;
use sha2::Digest as _;

use crate::formats::archive::{CHUNK, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

/// A checksum's algorithm and its first 16 bytes.
pub type Token = (Algorithm, [u8; 16]);

/// The length of the shortest checksum: an MD5 in base64.
const SHORTEST: usize = 24;
/// A longer word is taken for encoded data, and is not searched.
const LONGEST: usize = 4096;

pub fn token(checksum: &[u8]) -> Option<Token> {
    let algorithm = match checksum.len() {
        16 => Algorithm::Md5,
        20 => Algorithm::Sha1,
        32 => Algorithm::Sha256,
        48 => Algorithm::Sha384,
        64 => Algorithm::Sha512,
        _ => return None,
    };
    Some((algorithm, *checksum.first_chunk()?))
}

impl Algorithm {
    pub fn checksum(self, content: &Span) -> io::Result<Vec<u8>> {
        let mut chunks = (0..content.len()).step_by(CHUNK).map(|at| content.read(at, CHUNK as u64));
        let mut sha = digest::Context::new(match self {
            Self::Md5 => {
                let md5 =
                    chunks.try_fold(md5::Md5::new(), |md5, chunk| chunk.map(|chunk| md5.chain_update(chunk)));
                return Ok(md5?.finalize().to_vec());
            }
            Self::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        });
        chunks.try_for_each(|chunk| chunk.map(|chunk| sha.update(&chunk)))?;
        Ok(sha.finish().as_ref().to_vec())
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Md5 => "MD5",
            Self::Sha1 => "SHA-1",
            Self::Sha256 => "SHA-256",
            Self::Sha384 => "SHA-384",
            Self::Sha512 => "SHA-512",
        })
    }
}

/// Whether the byte is in either base64 alphabet, which includes the hex digits.
fn in_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'+' | b'/' | b'-' | b'_' | b'=')
}

pub fn scan(mut reader: impl Read, found: &mut impl FnMut(Token)) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        let ended = reader.by_ref().take(CHUNK as u64).read_to_end(&mut buffer)? < CHUNK;
        // A word at the end may go on in the next piece.
        let open =
            if ended { 0 } else { buffer.iter().rev().take(LONGEST).take_while(|b| in_word(**b)).count() };
        scan_bytes(&buffer[..buffer.len() - open], found);
        if ended {
            return Ok(());
        }
        buffer.drain(..buffer.len() - open);
    }
}

pub fn scan_bytes(bytes: &[u8], found: &mut impl FnMut(Token)) {
    // Words before `start` are done. Looking back from `start + SHORTEST` for a gap skips most bytes.
    let mut start = 0;
    while start + SHORTEST <= bytes.len() {
        let mut gap = start + SHORTEST;
        while gap > start && in_word(bytes[gap - 1]) {
            gap -= 1;
        }
        if gap > start {
            start = gap;
            continue;
        }
        let len = bytes[start..].iter().take_while(|byte| in_word(**byte)).count();
        if len <= LONGEST {
            scan_word(str::from_utf8(&bytes[start..][..len]).expect("it is ASCII"), found);
        }
        start += len;
    }
}

fn scan_word(word: &str, found: &mut impl FnMut(Token)) {
    let hex = word.split(|c: char| !c.is_ascii_hexdigit()).filter(|digits| digits.len() >= 32);
    hex.filter_map(|digits| token(&hex::decode(digits).ok()?)).for_each(&mut *found);

    // Base64 counts if it is padded or follows its algorithm's name; any long symbol would pass otherwise.
    let bare = word.trim_end_matches('=');
    let named = ["sha1", "sha256", "sha384", "sha512"]
        .iter()
        .find_map(|name| bare.strip_prefix(name)?.strip_prefix(['=', '-']));
    let padded = bare.rsplit('=').next().filter(|_| bare.len() < word.len());
    if let Some(digits) = named.or(padded)
        && let Ok(checksum) = STANDARD_NO_PAD.decode(digits.replace('-', "+").replace('_', "/"))
        && let Some(token) = token(&checksum)
    {
        found(token);
    }
}
