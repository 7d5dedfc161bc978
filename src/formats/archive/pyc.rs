//! The time in the header of compiled Python.
//!
//! Python uses a `.pyc` only if that time is its source's. Every file in a normalised archive gets
//! `EPOCH`, so the header gets it too.

use std::io;

use super::Change;
use super::pass::Pass;
use crate::formats::archive::halt::damaged;
use crate::formats::archive::{Span, pyc_layout};
use crate::model::contract::EPOCH;

/// A time that no source has, for a file that was out of date and must stay so.
const STALE: u32 = 0;

/// `a/b.py`, for `a/b.pyc` and for `a/__pycache__/b.cpython-312.pyc`.
pub fn source_of(name: &[u8]) -> Vec<u8> {
    let (folder, file) = name.split_at(memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1));
    match folder.strip_suffix(b"__pycache__/") {
        Some(parent) => [parent, &file[..memchr::memchr(b'.', file).unwrap_or(0)], b".py"].concat(),
        None => name[..name.len() - 1].to_vec(),
    }
}

pub fn normalize(pass: &mut Pass, input: &Span, source_time: Option<i64>) -> io::Result<Span> {
    let Some((at, code)) = pyc_layout(&input.bytes(0, 4)?) else { return damaged("its version is unknown") };
    let header = input.bytes(0, code + 1)?;
    // The top bit marks an object that is referred to later.
    if header[code as usize] & 0x7f != b'c' {
        return damaged("it holds no code");
    }
    let holds_hash = at == 8 && header[4..8] != [0; 4];
    if holds_hash {
        return Ok(input.clone());
    }
    let time = u32::from_le_bytes(header[at as usize..][..4].try_into().expect("it is four bytes"));
    // Zip keeps only even seconds, and Python's zip importer allows for that.
    let stale = source_time.is_some_and(|source| source.abs_diff(time.into()) > 1);
    let wanted = if stale { STALE } else { EPOCH as u32 };
    if time == wanted {
        return Ok(input.clone());
    }
    pass.note(Change::Times, true);
    pass.room.patched(input, &[(at, wanted.to_le_bytes().to_vec())])
}
